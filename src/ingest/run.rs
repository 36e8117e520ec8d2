//! Takes a run's files from discovery to their commit.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use super::capture::{self, CaptureOutput};
use super::hosts::Workplace;
use super::identity::{captures_of_unreadable, identify};
use super::plan::CaptureJob;
use super::{CaptureReport, Progress, Report};
use crate::error::{Error, Result};
use crate::flow::Runtime;
use crate::lake::{CaptureEntry, Lake, RejectedEntry, Table, TableWriter};
use crate::pipeline::Pipeline;
use crate::source::{Place, Rejection, Source};
use crate::tables::{Host, bookkeeping};

/// A commit rewrites the manifest, so one covers all the captures that finish in this time.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

/// The batches between a host's stages should take a small part of the limit.
pub fn batch_bytes(runtime: &Runtime, pipeline: &Pipeline) -> u64 {
    pipeline.batch_bytes.min(runtime.memory_limit() / (64 * (runtime.threads() + 8))) as u64
}

/// Stops early, with whatever is finished committed, when `cancelled` resolves.
pub async fn ingest(
    runtime: &Runtime,
    lake: &mut Lake,
    pipeline: &Pipeline,
    (sources, rejections): (Vec<Source>, Vec<Rejection>),
    progress: Progress,
    cancelled: impl Future<Output = ()>,
) -> Result<Report> {
    let batch_bytes = batch_bytes(runtime, pipeline);
    let (staging, cache) = (lake.staging.clone(), lake.state_cache());
    let workplace =
        Workplace { staging, cache, batch_bytes, progress, rejections: std::rc::Rc::new(rejections.into()) };
    let mut report = Report::default();
    let outcome = tokio::select! {
        biased;
        () = cancelled => Err(Error::Interrupted),
        outcome = ingest_captures(runtime, lake, pipeline, &sources, &workplace, &mut report) => outcome,
    };
    report.rejected = workplace.rejections.take();
    report.rejected.sort_by(|a, b| a.path.cmp(&b.path));
    let outcome = outcome.and_then(|()| record_rejections(lake, &sources, &report.rejected));
    let tables: &[_] = if outcome.is_ok() { &pipeline.tables } else { &[] };
    outcome.and(lake.commit(tables)).map(|()| report)
}

async fn ingest_captures(
    runtime: &Runtime,
    lake: &mut Lake,
    pipeline: &Pipeline,
    sources: &[Source],
    workplace: &Workplace,
    report: &mut Report,
) -> Result<()> {
    let mut jobs = Vec::new();
    let mut rejections = workplace.rejections.take();
    let updates = identify(runtime, &lake.manifest, sources, &mut rejections).await?;
    workplace.rejections.replace(rejections);
    for (id, update) in updates {
        match CaptureJob::plan(&id, update, pipeline, lake)? {
            Some(job) => jobs.push(job),
            None => report.unchanged.push(id),
        }
    }
    jobs.sort_by(|a, b| (&a.date, &a.root).cmp(&(&b.date, &b.root)));
    workplace.progress.set_total(jobs.iter().flat_map(|job| &job.hosts).map(|host| host.entry.size).sum());
    let mut last_commit = Instant::now();
    for job in jobs {
        let (graph, output) = capture::graph(job.clone(), workplace.clone());
        match graph.run(runtime).await {
            Ok(()) => {
                let mut output = output.only().await?;
                let mut labels = TableWriter::new(Table::named("labels"), lake.staging.clone());
                bookkeeping::labels(&mut labels, &job.id, &job.labels)?;
                output.tables.extend(labels.finish()?);
                report.ingested.extend(record_capture(lake, &job, output));
            }
            Err(Error::BadInput(reason)) => {
                let mut rejections = workplace.rejections.borrow_mut();
                let given = job
                    .hosts
                    .iter()
                    .filter(|host| host.was_given && !rejections.iter().any(|other| other.path == host.path));
                let mut refused: Vec<_> = given.collect();
                if refused.iter().any(|host| !host.is_stored_as_it_is()) {
                    refused.retain(|host| !host.is_stored_as_it_is());
                }
                rejections.extend(
                    refused.into_iter().map(|host| Rejection { path: host.path.clone(), reason: (*reason).clone() }),
                );
            }
            Err(error) => return Err(error),
        }
        if last_commit.elapsed() > COMMIT_INTERVAL {
            lake.commit(&pipeline.tables)?;
            last_commit = Instant::now();
        }
    }
    Ok(())
}

/// `None` if every file of the capture was rejected.
fn record_capture(lake: &mut Lake, job: &CaptureJob, output: CaptureOutput) -> Option<CaptureReport> {
    let hosts = Some(&output.capture.hosts).filter(|hosts| !hosts.is_empty())?;
    let report = CaptureReport::new(job, &output);
    let stored = lake.manifest.captures.remove(&job.id).unwrap_or_default();
    let mut kept: HashMap<_, _> =
        stored.files.into_iter().filter_map(|file| Some(((file.host_id.clone()?, file.table.clone()), file))).collect();
    let mut files = Vec::new();
    for Host { entry, new_files, .. } in hosts {
        files.extend(entry.tables.keys().filter_map(|table| match new_files.iter().find(|(name, _)| name == table) {
            Some((_, written)) => Some(lake.place(written.clone()?, &job.date, &job.id, Some(&entry.host_id))),
            None => kept.remove(&(entry.host_id.clone(), table.clone())),
        }));
    }
    files.extend(output.tables.into_iter().map(|written| lake.place(written, &job.date, &job.id, None)));
    let entry = CaptureEntry {
        date: job.date.clone(),
        root: job.root.clone(),
        hosts: hosts.iter().map(|host| host.entry.clone()).collect(),
        tables: job.tables.iter().map(|table| (table.name.to_owned(), table.version)).collect(),
        options: job.options.clone(),
        unreadable_files: job.unreadable_files.clone(),
        files,
    };
    lake.manifest.captures.insert(job.id.clone(), entry);
    Some(report)
}

/// Rejected files share one file of `diagnostics`. A file leaves it when it can be read, or is gone.
fn record_rejections(lake: &mut Lake, sources: &[Source], rejections: &[Rejection]) -> Result<()> {
    let mut rejected = lake.manifest.rejected.clone();
    let given: HashSet<_> = sources.iter().map(|source| source.path.to_string_lossy()).collect();
    rejected.retain(|address, _| !given.contains(&**address) && Path::new(address).try_exists().unwrap_or(true));
    let captures = captures_of_unreadable(&lake.manifest, rejections);
    for (Rejection { path, reason }, capture_id) in rejections.iter().zip(captures) {
        let entry = RejectedEntry {
            capture_id,
            host: Place::of(path).host,
            byte_offset: reason.offset,
            message: reason.to_string(),
        };
        rejected.insert(path.to_string_lossy().into_owned(), entry);
    }
    let is_intact = lake.manifest.files.iter().all(|file| file.rows == 0 || lake.folder().join(&file.path).exists());
    if rejected == lake.manifest.rejected && is_intact {
        return Ok(());
    }
    let mut writer = TableWriter::new(Table::named("diagnostics"), lake.staging.clone());
    bookkeeping::rejections(&mut writer, &rejected)?;
    let today = chrono::Utc::now().date_naive().to_string();
    let file = writer.finish()?.map(|written| lake.place(written, &today, "rejected", None));
    lake.manifest.files.retain(|file| file.table != "diagnostics");
    lake.manifest.files.extend(file);
    lake.manifest.rejected = rejected;
    Ok(())
}
