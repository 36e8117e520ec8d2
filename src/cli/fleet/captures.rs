//! Gets at the captures that an argument names, in the lake or in files.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::cli::Common;
use crate::cli::running::{Resources, stop_signal};
use crate::error::Result;
use crate::fleet::selection::Selection;
use crate::fleet::{Rows, scratch};
use crate::lake::Snapshot;
use crate::source::Rejection;

pub struct Captures {
    snapshot: Snapshot,
    ids: BTreeSet<String>,
    pub rejected: Vec<Rejection>,
    _folder: Option<TempDir>,
}

impl Captures {
    /// Of files, only `tables` are computed.
    pub fn open(selection: Selection, tables: &[&str], resources: &Resources, common: &Common) -> Result<Self> {
        match selection {
            Selection::Path(path) => Self::ingest(&[path], tables, resources),
            Selection::InLake(query) => {
                let snapshot = Snapshot::open(&common.lake)?;
                Ok(Self { ids: query.find(&snapshot)?, snapshot, rejected: Vec::new(), _folder: None })
            }
        }
    }

    fn ingest(paths: &[PathBuf], tables: &[&str], resources: &Resources) -> Result<Self> {
        let (_, (folder, snapshot, rejected)) = resources
            .run(async |runtime, progress| scratch::ingested(runtime, paths, tables, progress, stop_signal()).await)?;
        Ok(Self {
            ids: snapshot.manifest.captures.keys().cloned().collect(),
            snapshot,
            rejected,
            _folder: Some(folder),
        })
    }

    pub fn rows(&self) -> Rows<'_> {
        Rows { snapshot: &self.snapshot, captures: &self.ids }
    }
}
