//! Each device's timeline: how its time divides, its longest gaps, its program runs and its collectives.
//!
//! A host with no accelerator counts as a device, with its XLA:CPU ops as the work.

mod activity;
mod collectives;
mod gaps;
mod runs;
mod sweep;
mod walk;

use std::sync::Arc;

use rkyv::{Archive, Deserialize, Serialize};

pub use activity::{Activities, Label};
pub use collectives::CollectiveRun;
pub use gaps::Gap;
pub use runs::ProgramRun;

use crate::flow::Records;
use crate::xspace::{Index, Key, Keys};

pub const KEYS: Keys =
    Keys::of(&[Key::CorrelationId, Key::RunId, Key::MemcpyDetails, Key::DeviceOffset, Key::DeviceDuration]);
pub const NO_STEP: u32 = u32::MAX;

/// The parts of a device's time. Each hides those after it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Part {
    Compute,
    Collective,
    Copy,
    Unknown,
    Idle,
}

#[derive(Archive, Serialize, Deserialize)]
pub struct DeviceTime {
    pub device: String,
    /// For each step, and then for the time outside any, the time in each [`Part`].
    pub rows: Vec<(Option<u32>, [i64; 5])>,
    /// Longest first.
    pub gaps: Vec<Gap>,
}

impl DeviceTime {
    /// With no gaps, and with all the steps as one.
    pub fn totals(&self) -> Self {
        let total = |step: Option<u32>| {
            let rows = self.rows.iter().filter(|row| row.0.is_some() == step.is_some());
            (step, std::array::from_fn(|part| rows.clone().map(|row| row.1[part]).sum()))
        };
        Self { device: self.device.clone(), rows: vec![total(Some(0)), total(None)], gaps: Vec::new() }
    }
}

pub struct Timeline {
    pub index: Arc<Index>,
    pub devices: Arc<Vec<DeviceTime>>,
    pub labels: Vec<Label>,
    pub runs: Records<ProgramRun>,
    pub collectives: Records<CollectiveRun>,
}
