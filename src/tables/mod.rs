//! Fills each table's columns from the stages' results.

pub mod bookkeeping;
pub mod events;
pub mod ops;
pub mod steps;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::lake::{Cell, HostEntry, Written, row};
use crate::stages::alignment::Alignment;
use crate::stages::diagnostic::Diagnostic;
use crate::stages::steps::Step;
use crate::stages::survey::Survey;

/// What is kept of every host until its capture is finished.
pub struct HostSummary {
    pub entry: HostEntry,
    pub survey: Arc<Survey>,
    pub steps: Arc<Vec<Step>>,
    pub diagnostics: Vec<Diagnostic>,
    /// `None` if its events stay as the lake has them. A host with no events has no file.
    pub new_events: Option<Option<Written>>,
}

pub struct Capture {
    pub root: String,
    pub labels: BTreeMap<String, String>,
    pub hosts: Vec<HostSummary>,
    /// `None` if the pipeline computes no steps.
    pub alignment: Option<Alignment>,
    /// Those that concern no single host.
    pub diagnostics: Vec<Diagnostic>,
}

fn host_key<'a>(capture_id: &'a str, host: &'a HostEntry) -> [(&'static str, Cell<'a>); 3] {
    row![capture_id: capture_id, host: &host.host, host_id: &host.host_id]
}
