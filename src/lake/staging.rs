//! Files that are being written, out of every reader's sight.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Table;
use crate::error::{Doing, Result};

#[derive(Clone, Default)]
pub struct Staging(Arc<(PathBuf, AtomicU64)>);

/// Dropping it deletes the file, unless a commit has moved it.
pub struct StagedPath(PathBuf);

/// A finished file of a table, waiting for its commit.
#[derive(Clone)]
pub struct Written {
    pub table: &'static Table,
    pub rows: u64,
    pub(super) path: Arc<StagedPath>,
}

impl Staging {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self(Arc::new((folder, AtomicU64::new(0))))
    }

    /// The name does not end in `.parquet`, so not even a glob over the whole lake finds it.
    pub fn create(&self) -> Result<(StagedPath, File)> {
        let path = self.0.0.join(format!("{}.part", self.0.1.fetch_add(1, Relaxed)));
        let file = File::create(&path).doing("create", &path)?;
        Ok((StagedPath(path), file))
    }
}

impl StagedPath {
    pub fn get(&self) -> &Path {
        &self.0
    }

    /// Makes the file durable.
    pub fn finish(self, file: File, table: &'static Table, rows: u64) -> Result<Written> {
        file.sync_data().doing("write", self.get())?;
        Ok(Written { table, rows, path: Arc::new(self) })
    }
}

impl Drop for StagedPath {
    fn drop(&mut self) {
        // The next writer clears whatever is left.
        let _ = std::fs::remove_file(&self.0);
    }
}
