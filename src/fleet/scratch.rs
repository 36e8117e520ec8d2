//! A temporary lake, for commands that are given captures in place of one.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::error::{Doing, Result};
use crate::flow::{Runtime, stop};
use crate::ingest::{Progress, Request, ingest};
use crate::lake::{Lake, Snapshot};
use crate::pipeline::Pipeline;
use crate::source::{self, Rejection};

/// The lake has only `tables` and lasts as long as its folder, which is returned with it.
pub async fn ingested(
    runtime: &Runtime,
    paths: &[PathBuf],
    tables: &[&str],
    progress: Progress,
) -> Result<(TempDir, Snapshot, Vec<Rejection>)> {
    let mut pipeline = Pipeline::load("all")?;
    pipeline.tables.retain(|table| table.needs.is_empty() && !table.file_per_host || tables.contains(&table.name));
    let found = source::list(paths, &Default::default())?;
    // From here on a signal ends the work in good order, so the folder is removed.
    stop::listen()?;
    let folder = TempDir::with_prefix("xlake-").doing("make a temporary folder in", &std::env::temp_dir())?;
    let mut lake = Lake::open(folder.path(), || ())?;
    let request = Request::new(&pipeline, progress);
    let (report, outcome) = ingest(runtime, &mut lake, &request, found).await;
    outcome.and_then(|()| lake.commit())?;
    let snapshot = Snapshot::open(folder.path())?;
    Ok((folder, snapshot, report.rejected))
}
