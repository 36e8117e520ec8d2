//! Takes a run's files from discovery to their commit.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};

use super::capture::{self, CaptureOutput, Workplace};
use super::identity::{Identities, Update, capture_of_unreadable};
use super::plan::CaptureJob;
use super::{CaptureReport, Progress, Report};
use crate::error::{Error, Result};
use crate::flow::Runtime;
use crate::lake::{CaptureEntry, Lake, Manifest, RejectedEntry, Table, TableWriter};
use crate::pipeline::Pipeline;
use crate::source::{self, Place, Rejection, Source};
use crate::tables::{HostSummary, bookkeeping};

/// A commit rewrites the manifest, so one covers all the captures that finish in this time.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

/// Stops early, with whatever is finished committed, when `cancelled` resolves.
pub async fn ingest(
    runtime: &Runtime,
    lake: &mut Lake,
    pipeline: &Pipeline,
    (sources, rejections): (Vec<Source>, Vec<Rejection>),
    progress: Progress,
    cancelled: impl Future<Output = ()>,
) -> Result<Report> {
    // The batches between a host's stages should take a small part of the limit.
    let batch_bytes = pipeline.batch_bytes.min(runtime.memory_limit() / (64 * (runtime.threads() + 8))) as u64;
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
    for (id, update) in identify(runtime, &lake.manifest, sources, workplace).await? {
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
            Ok(()) => report.ingested.extend(record_capture(lake, &job, output.only().await?)),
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

async fn identify(
    runtime: &Runtime,
    manifest: &Manifest,
    sources: &[Source],
    workplace: &Workplace,
) -> Result<BTreeMap<String, Update>> {
    let (cx, mut identities) = (runtime.context("identify"), Identities::new(manifest));
    let changed: Vec<_> = sources.iter().filter(|source| !identities.add_if_unchanged(source)).cloned().collect();
    cx.count_rows(changed.len());
    let probes = stream::iter(changed).map(|source| {
        move || match source::probe(&source.path) {
            Ok(probe) => Ok(Ok((source, probe))),
            Err(Error::BadInput(reason)) => Ok(Err(source::explain(&source.path, *reason))),
            Err(error) => Err(error),
        }
    });
    let (mut probes, mut probed) = (cx.compute_each(probes), Vec::new());
    while let Some(outcome) = probes.try_next().await? {
        match outcome {
            Ok(source) => probed.push(source),
            Err(rejection) => workplace.rejections.borrow_mut().push(rejection),
        }
    }
    identities.add(probed);
    Ok(identities.finish())
}

/// `None` if every file of the capture was rejected.
fn record_capture(lake: &mut Lake, job: &CaptureJob, output: CaptureOutput) -> Option<CaptureReport> {
    let hosts = Some(&output.capture.hosts).filter(|hosts| !hosts.is_empty())?;
    let report = CaptureReport::new(job, &output);
    let stored = lake.manifest.captures.remove(&job.id).unwrap_or_default();
    let mut stored_events: HashMap<_, _> =
        stored.files.into_iter().filter_map(|file| Some((file.host_id.clone()?, file))).collect();
    let events_file = |host: &HostSummary| match host.new_events.clone() {
        Some(written) => Some(lake.place(written?, &job.date, &job.id, Some(&host.entry.host_id))),
        None => stored_events.remove(&host.entry.host_id),
    };
    let mut files: Vec<_> = hosts.iter().filter_map(events_file).collect();
    files.extend(output.tables.into_iter().map(|written| lake.place(written, &job.date, &job.id, None)));
    let entry = CaptureEntry {
        date: job.date.clone(),
        root: job.root.clone(),
        hosts: hosts.iter().map(|host| host.entry.clone()).collect(),
        tables: job.tables.iter().map(|table| (table.name.to_owned(), table.version)).collect(),
        max_steps: job.max_steps,
        files,
    };
    lake.manifest.captures.insert(job.id.clone(), entry);
    Some(report)
}

/// Rejected files share one file of `diagnostics`. A file leaves it when it is next given and can be read.
fn record_rejections(lake: &mut Lake, sources: &[Source], rejections: &[Rejection]) -> Result<()> {
    let mut rejected = lake.manifest.rejected.clone();
    let given: HashSet<_> = sources.iter().map(|source| (&*source.place.folder, &*source.place.host)).collect();
    rejected.retain(|address, entry| {
        !Path::new(address).parent().is_some_and(|folder| given.contains(&(folder, &entry.host)))
    });
    let captures = capture_of_unreadable(&lake.manifest, rejections.iter().map(|rejection| &rejection.path));
    for (Rejection { path, reason }, capture_id) in rejections.iter().zip(captures) {
        let entry = RejectedEntry {
            capture_id,
            host: Place::of(path).host,
            byte_offset: reason.offset,
            message: reason.to_string(),
        };
        rejected.insert(path.to_string_lossy().into_owned(), entry);
    }
    if rejected == lake.manifest.rejected {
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
