//! Opens a file for reading at any offset. A compressed one is first unpacked into a temporary file.

use std::fs::File;
use std::path::Path;

use xxhash_rust::xxh3::Xxh3;

use super::Rejection;
use super::sniff::diagnose;
use super::unpack::unpack;
use crate::error::{BadInput, Error, Result};
use crate::xspace::{Clock, Data, Outline};

const FINGERPRINTED_BYTES: u64 = 64 << 10;
const MEMORY_LIMIT: usize = 2 << 30;

/// What decides a file's capture.
#[derive(Debug, Clone, Copy)]
pub struct Probe {
    pub fingerprint: u64,
    pub clock: Clock,
}

fn stored(path: &Path) -> Result<Data> {
    let file = File::open(path).map_err(|error| Error::unreadable(error, None))?;
    let size = file.metadata().map_err(|error| Error::unreadable(error, None))?.len();
    Ok(Data::new(file, size))
}

pub fn open(path: &Path) -> Result<Data> {
    unpack(stored(path)?, MEMORY_LIMIT)
}

pub fn explain(path: &Path, reason: BadInput) -> Rejection {
    let reason = match stored(path) {
        Ok(data) => diagnose(&data, reason),
        Err(_) => reason,
    };
    Rejection { path: path.to_owned(), reason }
}

pub fn probe(path: &Path) -> Result<Probe> {
    let data = open(path)?;
    let clock = Outline::read(&data)?.clock(&data)?;
    let mut hash = Xxh3::new();
    hash.update(&data.size.to_le_bytes());
    hash.update(&data.read(0..data.size.min(FINGERPRINTED_BYTES))?);
    hash.update(&data.read(data.size.saturating_sub(FINGERPRINTED_BYTES)..data.size)?);
    Ok(Probe { fingerprint: hash.digest(), clock })
}
