//! Ops: which events are runs of an op, and how much time and work each op took.

mod identify;
mod metrics;
pub mod name;
mod op;
pub mod stack;

pub use identify::{Identified, Identifier, NO_OP};
pub use metrics::{Metrics, OpMeter, OpRow, Ops};
pub use op::{Op, Placement, is_container};

use crate::xspace::{Key, Keys};

pub const KEYS: Keys = Keys::of(&[
    Key::HloOp,
    Key::HloModule,
    Key::ProgramId,
    Key::TfOp,
    Key::OuterAnnotation,
    Key::JaxName,
    Key::Shape,
    Key::CorrelationId,
    Key::DeviceOffset,
    Key::DeviceDuration,
    Key::Flops,
    Key::BytesAccessed,
    Key::InputStageId,
    Key::InputStageCategory,
]);
