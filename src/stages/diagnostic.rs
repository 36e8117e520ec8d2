//! Something lost, rejected or doubtful.

use rkyv::{Archive, Deserialize, Serialize};

#[derive(Debug, Clone, Archive, Serialize, Deserialize)]
pub struct Diagnostic {
    pub kind: Kind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Archive, Serialize, Deserialize)]
pub enum Kind {
    Rejected,
    ProfilerError,
    ProfilerWarning,
    Empty,
    DroppedEvents,
    UnsortedLine,
    UnnamedEvents,
    NegativeDuration,
    DamagedProgram,
    MissingEvents,
    NoSteps,
    OverlappingSteps,
    NoCommonStep,
    AlignedByPosition,
    StepsDropped,
}

impl Kind {
    pub fn says(self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { kind: self, message: message.into() }
    }

    pub fn name_and_severity(self) -> (&'static str, &'static str) {
        match self {
            Self::Rejected => ("rejected", "error"),
            Self::ProfilerError => ("profiler_error", "error"),
            Self::ProfilerWarning => ("profiler_warning", "warning"),
            Self::Empty => ("empty", "warning"),
            Self::DroppedEvents => ("dropped_events", "warning"),
            Self::UnsortedLine => ("unsorted_line", "info"),
            Self::UnnamedEvents => ("unnamed_events", "warning"),
            Self::NegativeDuration => ("negative_duration", "warning"),
            Self::DamagedProgram => ("damaged_program", "warning"),
            Self::MissingEvents => ("missing_events", "warning"),
            Self::NoSteps => ("no_steps", "info"),
            Self::OverlappingSteps => ("overlapping_steps", "warning"),
            Self::NoCommonStep => ("no_common_step", "warning"),
            Self::AlignedByPosition => ("aligned_by_position", "warning"),
            Self::StepsDropped => ("steps_dropped", "info"),
        }
    }
}
