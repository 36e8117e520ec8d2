//! What a run did, for the summary at its end.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::capture::CaptureOutput;
use super::plan::CaptureJob;
use crate::source::Rejection;
use crate::stages::combine::FrameworkOps;
use crate::stages::ops::Placement;
use crate::tables::Capture;

const TOP_OPS: usize = 5;

#[derive(Default)]
pub struct Report {
    pub ingested: Vec<CaptureReport>,
    /// The ids of captures that the lake had already.
    pub unchanged: Vec<String>,
    pub rejected: Vec<Rejection>,
}

#[derive(Serialize)]
pub struct CaptureReport {
    pub capture_id: String,
    pub date: String,
    pub root: String,
    pub host_count: usize,
    /// How many there are of each model.
    pub devices: BTreeMap<String, usize>,
    pub event_count: u64,
    pub steps: Option<StepReport>,
    pub top_ops: Vec<TopOp>,
    pub diagnostics: Vec<Finding>,
}

#[derive(Serialize)]
pub struct StepReport {
    /// Over all hosts.
    pub count: usize,
    pub incomplete: usize,
    pub common: usize,
    /// Of the complete steps, if there are any.
    pub median_duration_ps: i64,
    pub median_period_ps: Option<i64>,
    pub source: &'static str,
}

#[derive(Serialize)]
pub struct TopOp {
    pub op_name: String,
    pub placement: &'static str,
    pub self_ps: i64,
    /// Of all the op time of its placement.
    pub percent: f64,
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: &'static str,
    pub kind: &'static str,
    pub host: Option<String>,
    pub message: String,
}

impl CaptureReport {
    pub(super) fn new(job: &CaptureJob, output: &CaptureOutput) -> Self {
        let (capture, mut devices) = (&output.capture, BTreeMap::new());
        for device in capture.hosts.iter().flat_map(|host| &host.survey.devices) {
            let kind = || {
                format!("{} {}", device.vendor.as_deref().unwrap_or_default(), device.kind.to_uppercase())
                    .trim()
                    .to_owned()
            };
            *devices
                .entry(device.model.clone().filter(|_| device.kind != "sparse_core").unwrap_or_else(kind))
                .or_default() += 1;
        }
        let findings = capture.all_diagnostics().map(|(host, diagnostic)| {
            let (kind, severity) = diagnostic.kind.name_and_severity();
            Finding { severity, kind, host: host.map(|host| host.host.clone()), message: diagnostic.message.clone() }
        });
        Self {
            capture_id: job.id.clone(),
            date: job.date.clone(),
            root: job.root.clone(),
            host_count: capture.hosts.len(),
            devices,
            event_count: capture.hosts.iter().map(|host| host.survey.event_count).sum(),
            steps: step_report(capture),
            top_ops: output.ops.as_deref().map(top_ops).unwrap_or_default(),
            diagnostics: findings.collect(),
        }
    }
}

fn step_report(capture: &Capture) -> Option<StepReport> {
    let median = |mut values: Vec<i64>| {
        let middle = values.len().checked_sub(1)? / 2;
        Some(*values.select_nth_unstable(middle).1)
    };
    let steps = || capture.hosts.iter().flat_map(|host| host.steps.iter());
    let complete = || steps().filter(|step| !step.is_incomplete);
    let pairs = capture.hosts.iter().flat_map(|host| host.steps.windows(2)).filter(|pair| !pair[0].is_incomplete);
    let of_all = || median(steps().map(|step| step.duration).collect());
    Some(StepReport {
        count: steps().count(),
        incomplete: steps().count() - complete().count(),
        common: capture.alignment.as_ref()?.common,
        median_duration_ps: median(complete().map(|step| step.duration).collect()).or_else(of_all)?,
        median_period_ps: median(pairs.filter_map(|pair| pair[0].period_to(&pair[1])).collect()),
        source: steps().next()?.source.name(),
    })
}

fn top_ops(ops: &FrameworkOps) -> Vec<TopOp> {
    let placement = ops.0.keys().map(|op| op.placement).max().unwrap_or(Placement::Host);
    let placed = ops.0.iter().filter(|(op, (metrics, _))| op.placement == placement && metrics.self_ps > 0);
    let mut times: Vec<_> = placed.map(|(op, (metrics, _))| (Reverse(metrics.self_ps), &op.name)).collect();
    let total = times.iter().map(|(time, _)| time.0).sum::<i128>() as f64;
    times.sort_unstable();
    let top = |(Reverse(time), name): (Reverse<i128>, &String)| TopOp {
        op_name: name.clone(),
        placement: placement.name(),
        self_ps: time.try_into().unwrap_or(i64::MAX),
        percent: 100.0 * time as f64 / total,
    };
    times.into_iter().take(TOP_OPS).map(top).collect()
}
