//! What a file may hold. `docs/formats.md` states each of these.

use std::fmt::Display;

use crate::error::{Error, Result};

/// Anything may unpack to this size.
const FREE_UNPACKED_BYTES: u64 = 256 << 20;
/// Half of what gzip makes of a run of zeros. Events differ in their times, so they stay far below it.
const EXPANSION: u64 = 500;

pub fn exceeded(what: impl Display, offset: Option<u64>, advice: &'static str) -> Error {
    Error::bad_input(format!("past a limit: {what}"), offset, advice)
}

pub fn needs_more_memory(what: &str) -> Error {
    Error::bad_input(format!("{what} larger than the memory limit"), None, "raise --memory-limit")
}

/// `inflation` is that of the packed bytes, so that layers of compression share one limit.
pub fn check_expansion(packed: u64, inflation: u64, unpacked: u64) -> Result<()> {
    if unpacked.saturating_sub(FREE_UNPACKED_BYTES) <= packed.saturating_mul(EXPANSION) / inflation {
        return Ok(());
    }
    let what = format!("it unpacks to more than {EXPANSION} times its size, as a compression bomb does");
    Err(exceeded(what, None, "if you trust it, unpack it yourself"))
}
