//! Answers that span captures. They read only a lake's tables.

pub mod diff;
mod names;
mod rows;
pub mod scratch;
pub mod selection;
mod step_times;

pub use rows::Rows;
