//! `xlake ingest`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use indicatif::HumanBytes;
use serde_json::json;

use super::running::{Resources, rejections_as_json, report_rejections, stop_signal};
use super::{Common, print, summary};
use crate::error::{Error, Result};
use crate::flow::StageReport;
use crate::ingest::{Report, ingest};
use crate::lake::Lake;
use crate::pipeline::Pipeline;
use crate::source;

#[derive(clap::Args)]
pub struct Arguments {
    /// Files, captures' folders, or trees of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// `all`, `tools` (every table but events), or a TOML file
    #[arg(long, value_name = "NAME|FILE", default_value = "all")]
    pipeline: String,
    #[command(flatten)]
    resources: Resources,
    /// Label the captures; can be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// Report each stage's rows, time and memory
    #[arg(long)]
    stats: bool,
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
    let (runtime, report) = arguments
        .resources
        .run(async |runtime, progress| ingest(runtime, &mut lake, &pipeline, found, progress, stop_signal()).await)?;
    let (status, seconds) = (report_rejections(&report.rejected), started.elapsed().as_secs_f64());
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
        Ok(()) | Err(Error::OutputClosed) => Ok(status),
        Err(error) => Err(error),
    }
}

fn as_json(report: &Report, common: &Common, seconds: f64, stages: Option<Vec<StageReport>>) -> serde_json::Value {
    json!({
        "lake": common.lake.to_string_lossy(),
        "seconds": seconds,
        "ingested": report.ingested,
        "unchanged": report.unchanged,
        "rejected": rejections_as_json(&report.rejected),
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
