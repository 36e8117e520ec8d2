//! Finding capture files, reading what their paths say, and opening them.

mod discover;
mod layout;
mod open;
mod sniff;

use std::path::PathBuf;

pub use discover::{check_unchanged, discover};
pub use layout::Place;
pub use open::{Probe, open, probe};
pub use sniff::explain;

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
