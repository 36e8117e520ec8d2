//! Steps: where each begins and ends, and what its time went to.
//!
//! [`StepEvents`] keeps what is needed of each event while the file is read. Once groups are known, the module for the
//! host's kind of device turns that into steps.

mod cpu;
mod draft;
mod events;
mod gpu;
mod sweep;
mod tpu;
mod under_way;
mod work;

use rkyv::{Archive, Deserialize, Serialize};

pub use draft::{Resolved, StepOfEvent};
pub use events::StepEvents;
pub use gpu::refine as refine_gpu_work;
pub use work::Work;

use crate::xspace::{Key, Keys};

pub const KEYS: Keys = Keys::of(&[
    Key::CorrelationId,
    Key::MemcpyDetails,
    Key::Shape,
    Key::HloOp,
    Key::HloModule,
    Key::TfOp,
    Key::OuterAnnotation,
    Key::ProgramId,
    Key::RunId,
    Key::DeviceOffset,
    Key::DeviceDuration,
    Key::InputStageName,
]);

#[derive(Debug, Clone, Copy, PartialEq, Archive, Serialize, Deserialize)]
pub enum Source {
    DeviceSteps,
    Annotation,
    FunctionRun,
    LoopIteration,
    StoredGroup,
    ProgramRepeats,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::DeviceSteps => "device_steps",
            Self::Annotation => "annotation",
            Self::FunctionRun => "function_run",
            Self::LoopIteration => "loop_iteration",
            Self::StoredGroup => "stored_group",
            Self::ProgramRepeats => "program_repeats",
        }
    }
}

/// Time by kind of work, with no instant counted twice.
#[derive(Debug, Clone, Copy, Default, Archive, Serialize, Deserialize)]
pub struct Breakdown {
    times: [i64; Work::COUNT],
    /// A bit for each kind. The others' times are unknown.
    observed: u16,
}

impl Breakdown {
    fn of(totals: &[i64; Work::COUNT], observed: &[Work]) -> Self {
        let mut breakdown = Self::default();
        observed.iter().for_each(|work| breakdown.set(*work, totals[*work as usize]));
        breakdown
    }

    fn set(&mut self, work: Work, time: i64) {
        self.times[work as usize] = time;
        self.observed |= 1 << work as u16;
    }

    pub fn get(&self, work: Work) -> Option<i64> {
        (self.observed & 1 << work as u16 != 0).then_some(self.times[work as usize])
    }

    pub fn device_compute(&self) -> Option<i64> {
        self.sum([Work::Compute, Work::Compute16])
    }

    pub fn input(&self) -> Option<i64> {
        self.sum([Work::InputWait, Work::HostToDevice])
    }

    /// Those that are neither input nor output.
    pub fn other_copies(&self) -> Option<i64> {
        self.sum([Work::DeviceToDevice, Work::HostCopy])
    }

    fn sum(&self, kinds: [Work; 2]) -> Option<i64> {
        kinds.into_iter().filter_map(|work| self.get(work)).reduce(|a, b| a + b)
    }

    pub fn idle(&self, duration: i64) -> i64 {
        duration - self.times.iter().sum::<i64>()
    }
}

#[derive(Debug, Clone, Archive, Serialize, Deserialize)]
pub struct Step {
    pub name: Option<String>,
    pub step_num: Option<i64>,
    pub source: Source,
    pub is_measured_on_device: bool,
    pub start: i64,
    pub duration: i64,
    pub is_incomplete: bool,
    pub breakdown: Breakdown,
    pub devices: Vec<DeviceStep>,
}

impl Step {
    /// Unknown from a start on the host to one on a device, or back.
    pub fn period_to(&self, next: &Self) -> Option<i64> {
        Some(next.start - self.start)
            .filter(|period| *period >= 0 && self.is_measured_on_device == next.is_measured_on_device)
    }
}

#[derive(Debug, Clone, Archive, Serialize, Deserialize)]
pub struct DeviceStep {
    /// A position among the host's devices.
    pub device: u32,
    pub start: i64,
    /// On the line's clock. On a TPU the duration is on the device's own, so it need not be `end - start`.
    pub end: i64,
    pub duration: i64,
    pub event_count: u64,
    pub breakdown: Breakdown,
    /// The part of its idle time that lies inside a `while` or the like.
    pub in_containers: i64,
}
