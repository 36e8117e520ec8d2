//! `xlake report`

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::fleet::captures::Captures;
use super::running::{Resources, rejections_as_json, report_rejections};
use super::{Common, print};
use crate::error::{Error, Result};
use crate::fleet::Rows;
use crate::fleet::selection::Selection;
use crate::report;

#[derive(clap::Args)]
pub struct Arguments {
    /// A capture's path or files, the id of a capture or a benchmark in the lake, or labels such as job=llama [default: the lake's latest]
    #[arg(value_name = "CAPTURE")]
    captures: Vec<String>,
    /// Report on the whole lake, from its rollup
    #[arg(long, conflicts_with = "captures")]
    fleet: bool,
    /// Where to write, or `-` for standard output
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    #[command(flatten)]
    resources: Resources,
}

pub fn run(Arguments { captures, fleet, output, resources }: Arguments, common: &Common) -> Result<ExitCode> {
    let is_piped = output == *"-";
    if is_piped && common.json {
        return Err(Error::Usage("--json and `-o -` both need standard output; name a file".into()));
    }
    let selections: Vec<_> = captures.iter().map(|typed| Selection::parse(typed)).collect();
    let paths = selections.iter().filter(|selection| matches!(selection, Selection::Path(_))).count();
    if paths > 0 && paths < selections.len() {
        return Err(Error::Usage("a report is of one capture; name it by its files or in the lake, not both".into()));
    }
    if let Some(model) = captures.iter().find(|typed| paths > 0 && typed.to_lowercase().ends_with(".tflite")) {
        return Err(Error::Usage(format!(
            "{model} is a model; run `xlake benchmark` on it, and give the id that it prints"
        )));
    }
    report::check_replaceable(&output)?;
    let opened = Captures::open_all(selections, &report::TABLES, &resources, common)?;
    let source = opened.first().ok_or_else(|| Error::bug("nothing was opened"))?;
    let (status, rows) = (report_rejections(&source.rejected), source.rows());
    let (mut page, capture_id) = if fleet {
        (report::fleet(rows)?, None)
    } else {
        let advice = if paths > 0 { "no file there could be read" } else { "the lake is empty; run `xlake ingest`" };
        let id = latest(rows)?.ok_or_else(|| Error::Failed(format!("there is no capture to report on: {advice}")))?;
        if rows.captures.len() > 1 {
            let count = print::count(rows.captures.len() as u64, "capture");
            print::note(&format!("This is {id}, the latest of {count}. Name another by its path, id or labels."));
        }
        let page =
            if rows.snapshot.manifest.captures[&id].is_benchmark() { report::benchmark } else { report::capture };
        (page(Rows { captures: &BTreeSet::from([id.clone()]), ..rows })?, Some(id))
    };
    page.set("is_from_files", paths > 0);
    page.set("rejected", rejections_as_json(&source.rejected));
    let (kind, file) = (page.kind, page.write(&output)?);
    let file = file.to_string_lossy();
    if common.json {
        let rejected = rejections_as_json(&source.rejected);
        print::json(&json!({ "file": file, "kind": kind, "capture_id": capture_id, "rejected": rejected }))?;
    } else if !is_piped {
        print::result(&format!("Wrote {}", print::safe(&file)))?;
    }
    Ok(status)
}

/// One with no start time counts from the start of its date.
fn latest(rows: Rows) -> Result<Option<String>> {
    let mut latest = None;
    for table in ["captures", "model_benchmarks"] {
        rows.each(table, ["capture_id", "start_time"], |[id, start]| {
            let date = rows.snapshot.manifest.captures.get(id.name()).map(|capture| &capture.date);
            latest = latest.take().max(Some((date, start.int(), id.name().to_owned())));
        })?;
    }
    Ok(latest.map(|(.., id)| id))
}
