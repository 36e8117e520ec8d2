//! Finding capture files, reading what their paths say, and opening them.

#[allow(dead_code)]
pub mod archive;
mod discover;
mod layout;
mod open;
pub mod sniff;
pub mod unpack;

use std::path::PathBuf;

pub use discover::{check_unchanged, discover};
pub use layout::Place;
pub use open::{Probe, explain, open, probe};

use crate::error::BadInput;

/// A file that should hold one host's profile.
#[derive(Debug, Clone)]
pub struct Source {
    /// Absolute, with the links in its folder resolved.
    pub path: PathBuf,
    pub size: u64,
    pub modified_unix_ns: i64,
    pub place: Place,
}

#[derive(Debug, Clone)]
pub struct Rejection {
    pub path: PathBuf,
    pub reason: BadInput,
}
