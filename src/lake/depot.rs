//! Where other machines leave rows for the lake's writer: in its staging folder, out of every reader's sight.
//!
//! Each attempt at a task uses names of its own, and only the attempt whose answer reaches the writer is committed.

use std::io::Write;
use std::ops::{ControlFlow, Range};
use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::commit::{STAGING, unique_name};
use super::home::Home;
use super::reader::OpenFile;
use super::staging::{Content, StagedPath};
use super::{Lake, Staging, StateCache, TableWriter, Written};
use crate::error::{Doing, Error, Result};
use crate::xspace::Data;

/// A worker's side, for one attempt at one task.
pub struct Depot {
    home: Home,
    attempt: String,
    pub staging: Staging,
    files: Vec<(Written, String)>,
    /// Small files, one after another, so that they take one request.
    parcel: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Deposit {
    table: super::BuiltIn,
    rows: u64,
    path: String,
    form: Form,
}

#[derive(Serialize, Deserialize)]
enum Form {
    File { bytes: u64, checksum: u64 },
    InParcel(Range<usize>),
}

impl Depot {
    pub fn open(lake: &Path) -> Result<Self> {
        let (home, attempt) = (Home::at(lake)?, unique_name());
        if home.bucket.is_none() && !home.address_of(STAGING).is_dir() {
            let advice = "if its run is still going, put it in a bucket or on a file system that all machines share";
            return Err(Error::Failed(format!("this machine sees no open lake at {}; {advice}", lake.display())));
        }
        let own = || Staging::at(home.address_of(&format!("{STAGING}/{attempt}")));
        let staging = if home.bucket.is_some() { Staging::temporary() } else { own() }?;
        Ok(Self { home, attempt, staging, files: Vec::new(), parcel: Vec::new() })
    }

    pub fn state_cache(&self) -> StateCache {
        StateCache::new(self.home.clone(), self.staging.clone())
    }

    fn parcel_path(&self) -> String {
        format!("{STAGING}/{}.parcel", self.attempt)
    }

    /// It arrives with [`Self::deliver`].
    pub fn add(&mut self, written: Written) -> Result<Deposit> {
        let (table, rows) = (written.table, written.rows);
        if let Content::File { bytes, checksum, .. } = *written.content {
            let path = format!("{STAGING}/{}-{}.part", self.attempt, self.files.len());
            self.files.push((written, path.clone()));
            return Ok(Deposit { table, rows, path, form: Form::File { bytes, checksum } });
        }
        let (file, start) = (written.into_file(&self.staging)?, self.parcel.len());
        let path = file.path().ok_or_else(|| Error::bug("rows have no file"))?.get();
        self.parcel.extend(std::fs::read(path).doing("read", path)?);
        Ok(Deposit { table, rows, path: self.parcel_path(), form: Form::InParcel(start..self.parcel.len()) })
    }

    pub fn deliver(self) -> Result<()> {
        let (mut parcel, parcel_path) = (self.staging.create()?, self.parcel_path());
        parcel.write_all(&self.parcel).doing("write", &self.home.address_of(&parcel_path))?;
        let files = self.files.iter().filter_map(|(written, path)| Some((written.path()?, &**path)));
        self.home.publish(files.chain((!self.parcel.is_empty()).then_some((&parcel.path, &*parcel_path))).collect())
    }
}

impl Drop for Depot {
    fn drop(&mut self) {
        self.staging.close();
    }
}

/// The writer's side. A large file stays where it is until the commit moves it.
#[derive(Default)]
pub struct Collector {
    parcel: (String, Bytes),
}

impl Collector {
    pub fn collect(&mut self, lake: &Lake, Deposit { table, rows, path, form }: Deposit) -> Result<Written> {
        let (home, address) = (&lake.snapshot.home, lake.snapshot.home.address_of(&path));
        let range = match form {
            Form::File { bytes, checksum } => {
                let content = Content::File { path: StagedPath(address), bytes, checksum }.into();
                return Ok(Written { table, rows, content });
            }
            Form::InParcel(range) => range,
        };
        let gone = || Error::Failed(format!("{} is missing; run again", address.display()));
        if self.parcel.0 != path {
            self.parcel = (path.clone(), home.read(&path)?.ok_or_else(gone)?.0);
        }
        let (bytes, mut writer) =
            (self.parcel.1.get(range).ok_or_else(gone)?, TableWriter::new(table, lake.staging.clone()));
        let file = OpenFile::new(Data::new(bytes.to_vec(), bytes.len() as u64), address.clone())?;
        let _ = file.read(&table.column_names(), |batch| writer.push_batch(&[], batch).map(ControlFlow::Continue))?;
        writer.finish()?.ok_or_else(gone)
    }
}

impl Lake {
    /// Commits, and removes what workers left, also in attempts and runs that failed.
    pub fn empty_depot(&mut self) -> Result<()> {
        self.commit()?;
        let home = &self.snapshot.home;
        // In a folder it goes with the writer's own staging, and an attempt that lost may still be at work there.
        if home.bucket.is_some() { home.remove(&home.list(vec![STAGING])?) } else { Ok(()) }
    }
}
