//! What the unit tests of programs share.

#[allow(dead_code)]
#[path = "../../tests/command/hlo/build.rs"]
mod build;

pub use build::*;
pub use prost::Message;

use super::Program;
pub(super) use super::proto;
use crate::xspace::proto::{Space, stat::Value};

pub const RECORDED_HOST: &[u8] = include_bytes!("../../samples/jax-multihost/host0.xplane.pb");

pub fn decoded(computations: impl IntoIterator<Item = Computation>) -> Program {
    Program::decode(program(computations).encode_to_vec()).unwrap_or_else(|damage| panic!("{}", damage.0))
}

/// A training step that JAX compiled.
pub fn recorded_program() -> Vec<u8> {
    let planes =
        Space::decode(RECORDED_HOST).unwrap().planes.into_iter().filter(|plane| plane.name == b"/host:metadata");
    let stats = planes.flat_map(|plane| plane.event_entries).flat_map(|entry| entry.value.unwrap().stats);
    stats.filter_map(|stat| if let Value::Blob(bytes) = stat.value? { Some(bytes) } else { None }).next().unwrap()
}
