//! The compiled XLA programs that a capture embeds.

mod catalog;
mod collective;
mod fingerprint;
mod program;
pub mod shape;

pub use catalog::{Catalog, split_program_id};
pub use collective::{Collective, Phase};
pub use program::Program;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/hlo.rs"));
}
