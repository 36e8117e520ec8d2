//! A lake as its last commit left it. Readers need no lease.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;

use super::reader::{Row, read_batches, visit_rows};
use super::{Cell, FileEntry, Manifest, Table};
use crate::error::{Doing, Result};

pub type Labels = BTreeMap<String, String>;

pub struct Snapshot {
    folder: PathBuf,
    pub manifest: Manifest,
}

impl Snapshot {
    pub fn open(lake: &Path) -> Result<Self> {
        Ok(Self { folder: lake.to_owned(), manifest: Manifest::read(lake)? })
    }

    /// The batches hold those of `columns` that the file has. A file may hold rows of several captures of one date.
    pub fn read_batches(
        &self,
        file: &FileEntry,
        columns: &[&str],
        visit: impl FnMut(&RecordBatch) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let path = self.folder.join(&file.path);
        read_batches(File::open(&path).doing("open", &path)?, &path, columns, visit)
    }

    /// Visits the table's rows, or only those of some captures.
    pub fn read_rows(
        &self,
        table: &Table,
        captures: Option<&BTreeSet<String>>,
        columns: &[&str],
        mut visit: impl FnMut(Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let is_wanted = |id: &String| captures.is_none_or(|captures| captures.contains(id));
        let own = self.manifest.captures.iter().filter(|(id, _)| is_wanted(id)).flat_map(|(_, capture)| &capture.files);
        let files = own.chain(self.manifest.files.iter().filter(|_| captures.is_none()));
        for file in files.filter(|file| file.table == table.name) {
            if self.read_batches(file, columns, |batch| visit_rows(batch, columns, &mut visit))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// By capture. One with no labels is left out.
    pub fn labels(&self, captures: Option<&BTreeSet<String>>) -> Result<BTreeMap<String, Labels>> {
        let mut labels = BTreeMap::<_, Labels>::new();
        self.read_rows(Table::named("labels"), captures, &["capture_id", "key", "value"], |cell| {
            if let [Cell::Text(id), Cell::Text(key), Cell::Text(value)] = [0, 1, 2].map(cell) {
                labels.entry(id.into_owned()).or_default().insert(key.into_owned(), value.into_owned());
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(labels)
    }
}
