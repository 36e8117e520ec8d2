//! A host's partial state: all that the tables need of its file, except its events.

use std::sync::Arc;

use rkyv::{Archive, Deserialize, Serialize};

use super::diagnostic::Diagnostic;
use super::kernels::KernelRows;
use super::ops::{OpRow, Ops};
use super::steps::Step;
use super::survey::Survey;

/// Which of a state's optional parts are computed.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Parts {
    pub ops: bool,
    pub kernels: bool,
    pub steps: bool,
}

#[derive(Archive, Serialize, Deserialize)]
pub struct HostState {
    pub survey: Arc<Survey>,
    pub ops: Option<Arc<Ops>>,
    pub kernels: Option<Arc<KernelRows>>,
    pub steps: Option<Arc<Vec<Step>>>,
}

impl HostState {
    pub fn has(&self, parts: Parts) -> bool {
        self.ops.is_some() >= parts.ops
            && self.kernels.is_some() >= parts.kernels
            && self.steps.is_some() >= parts.steps
    }

    pub fn op_rows(&self) -> &[OpRow] {
        self.ops.as_ref().map_or(&[], |ops| &ops.rows)
    }

    pub fn diagnostics(&self) -> impl Iterator<Item = &Diagnostic> {
        self.survey.diagnostics.iter().chain(self.ops.iter().flat_map(|ops| &ops.diagnostics))
    }
}
