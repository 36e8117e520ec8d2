//! `xlake ingest`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde_json::json;

use super::{Common, print, summary};
use crate::error::{Error, Result};
use crate::flow::{Runtime, StageReport};
use crate::ingest::{Progress, Report, ingest};
use crate::lake::Lake;
use crate::pipeline::Pipeline;
use crate::{source, text};

const MIN_MEMORY_LIMIT: usize = 16 << 20;
const SOME_REJECTED: u8 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Files, captures' folders, or trees of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// `all`, `tools` (every table but events), or a TOML file
    #[arg(long, value_name = "NAME|FILE", default_value = "all")]
    pipeline: String,
    /// Threads for the heavy work [default: one per core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Past this, work moves to temporary files
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = parse_memory_limit)]
    memory_limit: usize,
    /// Label the captures; can be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// Report each stage's rows, time and memory
    #[arg(long)]
    stats: bool,
}

fn parse_memory_limit(typed: &str) -> Result<usize, String> {
    Some(text::parse_size(typed)?).filter(|size| *size >= MIN_MEMORY_LIMIT).ok_or("it must be at least 16MiB".into())
}

fn parse_label(typed: &str) -> Result<(String, String), String> {
    let (key, value) =
        typed.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

pub fn run(arguments: Arguments, common: &Common) -> Result<ExitCode> {
    let started = Instant::now();
    let mut pipeline = Pipeline::load(&arguments.pipeline)?;
    pipeline.labels.extend(arguments.labels);
    let found = source::discover(&arguments.paths)?;
    let mut lake = Lake::open(&common.lake, || print::note("waiting for another xlake to finish with this lake"))?;
    let threads =
        arguments.threads.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from);
    let runtime = Runtime::new(threads, arguments.memory_limit)?;
    let driver = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::bug)?;

    let bar = progress_bar()?;
    let shown = bar.clone();
    let progress = Progress::new(move |done, total| {
        shown.set_length(total);
        shown.set_position(done);
    });
    let outcome = driver.block_on(ingest(&runtime, &mut lake, &pipeline, found, progress, stop_signal()));
    bar.finish_and_clear();
    let (report, seconds) = (outcome?, started.elapsed().as_secs_f64());

    for rejection in &report.rejected {
        print::note(&print::safe(&format!("rejected {}: {}", rejection.path.display(), rejection.reason)));
    }
    let stages = arguments.stats.then(|| runtime.report());
    let printed = match common.json {
        true => print::json(&as_json(&report, common, seconds, stages)),
        false => {
            let stats = stages.map(|stages| format!("\n\n{}", stage_table(&stages))).unwrap_or_default();
            print::result(&(summary::describe(&report, &pipeline, &common.lake, seconds) + &stats))
        }
    };
    match printed {
        // The work is done, so its status counts even if nobody reads the summary.
        Ok(()) | Err(Error::OutputClosed) => {
            Ok(ExitCode::from(if report.rejected.is_empty() { 0 } else { SOME_REJECTED }))
        }
        Err(error) => Err(error),
    }
}

/// It draws only if standard error is a terminal.
fn progress_bar() -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left").map_err(Error::bug)?;
    Ok(ProgressBar::no_length().with_style(style))
}

async fn stop_signal() {
    #[cfg(unix)]
    let terminated =
        async { tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()).ok()?.recv().await };
    #[cfg(not(unix))]
    let terminated = async { None::<()> };
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = terminated => {}
        else => std::future::pending().await,
    }
}

fn as_json(report: &Report, common: &Common, seconds: f64, stages: Option<Vec<StageReport>>) -> serde_json::Value {
    let rejected = report.rejected.iter().map(|rejection| {
        let (path, reason) = (rejection.path.to_string_lossy(), &rejection.reason);
        json!({ "path": path, "cause": reason.cause, "byte_offset": reason.offset, "advice": reason.advice })
    });
    json!({
        "lake": common.lake.to_string_lossy(),
        "seconds": seconds,
        "ingested": report.ingested,
        "unchanged": report.unchanged,
        "rejected": rejected.collect::<Vec<_>>(),
        "stages": stages,
    })
}

fn stage_table(stages: &[StageReport]) -> String {
    let bytes = |bytes: usize| if bytes == 0 { String::new() } else { HumanBytes(bytes as u64).to_string() };
    let row = |stage: &StageReport| {
        let (rows, busy) = (indicatif::HumanCount(stage.rows).to_string(), format!("{:.3} s", stage.busy_seconds));
        vec![stage.stage.clone(), rows, busy, bytes(stage.peak_bytes), bytes(stage.spilled_bytes)]
    };
    print::columns(&["stage", "rows", "busy", "peak memory", "spilled"], stages.iter().map(row).collect())
}
