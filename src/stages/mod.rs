//! The stages that turn events into partial states, and the merges that combine hosts.

pub mod alignment;
pub mod combine;
pub mod diagnostic;
pub mod grouping;
pub mod kernels;
pub mod ops;
pub mod reorder;
pub mod state;
pub mod steps;
pub mod survey;
pub mod tf_data;
mod windows;

use xxhash_rust::xxh3::xxh3_64;

use crate::flow::Rows;
use crate::xspace::{Batch, Value};

impl Rows for Batch {
    fn rows(&self) -> usize {
        self.events.len()
    }
}

/// Stands for a text within one plane. Most texts are in the dictionary, and need no hashing.
#[inline]
fn text_code(value: Option<Value>) -> u64 {
    match value {
        Some(Value::Shared(position, _)) => position.into(),
        Some(Value::Text(bytes)) if !bytes.is_empty() => xxh3_64(bytes) | 1 << 63,
        _ => 0,
    }
}

/// Remembers one fact about each event name of the plane that is being read.
struct PerName<T> {
    plane: Option<usize>,
    facts: Vec<Option<T>>,
}

impl<T> Default for PerName<T> {
    fn default() -> Self {
        Self { plane: None, facts: Vec::new() }
    }
}

impl<T: Copy> PerName<T> {
    fn of(&mut self, batch: &Batch) -> &mut [Option<T>] {
        if self.plane.replace(batch.line().plane) != self.plane {
            self.facts = vec![None; batch.plane().dictionary.events.len()];
        }
        &mut self.facts
    }
}
