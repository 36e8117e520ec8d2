//! Gets at the captures that an argument names, in the lake or in files.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::cli::Common;
use crate::cli::running::Resources;
use crate::error::Result;
use crate::fleet::selection::{Query, Selection};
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
            Selection::InLake(query) => Self::in_lake(&[query], common),
        }
    }

    /// With no selection, the whole lake. Paths are read together, since they may be the hosts of one capture.
    pub fn open_all(
        selections: Vec<Selection>,
        tables: &[&str],
        resources: &Resources,
        common: &Common,
    ) -> Result<Vec<Self>> {
        let (mut paths, mut queries) = (Vec::new(), Vec::new());
        for selection in selections {
            match selection {
                Selection::Path(path) => paths.push(path),
                Selection::InLake(query) => queries.push(query),
            }
        }
        let in_lake = (paths.is_empty() || !queries.is_empty()).then(|| Self::in_lake(&queries, common));
        let in_files = std::iter::once_with(|| (!paths.is_empty()).then(|| Self::ingest(&paths, tables, resources)));
        in_lake.into_iter().chain(in_files.flatten()).collect()
    }

    fn in_lake(queries: &[Query], common: &Common) -> Result<Self> {
        let snapshot = Snapshot::open(&common.lake)?;
        let mut ids: BTreeSet<_> = snapshot.manifest.captures.keys().filter(|_| queries.is_empty()).cloned().collect();
        for query in queries {
            ids.extend(query.find(&snapshot)?);
        }
        Ok(Self { ids, snapshot, rejected: Vec::new(), _folder: None })
    }

    fn ingest(paths: &[PathBuf], tables: &[&str], resources: &Resources) -> Result<Self> {
        let (_, (folder, snapshot, rejected)) =
            resources.run(async |runtime, progress| scratch::ingested(runtime, paths, tables, progress).await)?;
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
