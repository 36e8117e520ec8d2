//! The compiled XLA programs that a capture embeds.

mod catalog;
mod fingerprint;
mod program;

pub use catalog::{Catalog, split_program_id};
pub use program::Program;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/hlo.rs"));
}
