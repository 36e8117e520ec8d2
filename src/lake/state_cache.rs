//! Each host's partial state, kept so that a late host does not make the others be read again.
//!
//! It is a cache and no part of the lake's format: whatever is missing, stale or damaged counts as absent.

use std::io::{Read, Write};
use std::path::PathBuf;

use rkyv::rancor;
use rkyv::util::AlignedVec;

use super::{HostEntry, Staging, Table};
use crate::error::{Doing, Error, Result};
use crate::stages::state::{HostState, LAYOUT_VERSION};

#[derive(Clone, Default)]
pub struct StateCache {
    folder: PathBuf,
    staging: Staging,
}

impl StateCache {
    pub(super) fn new(folder: PathBuf, staging: Staging) -> Self {
        Self { folder, staging }
    }

    fn path(&self, host: &HostEntry) -> PathBuf {
        self.folder.join(format!("{}.state", host.host_id))
    }

    pub fn load(&self, host: &HostEntry) -> Option<HostState> {
        let stored = std::fs::read(self.path(host)).ok()?;
        let (mut bytes, mut aligned) = (Vec::new(), AlignedVec::<16>::new());
        zstd::Decoder::new(stored.strip_prefix(header(host).as_bytes())?).ok()?.read_to_end(&mut bytes).ok()?;
        aligned.extend_from_slice(&bytes);
        rkyv::from_bytes::<_, rancor::Error>(&aligned).ok()
    }

    pub fn store(&self, host: &HostEntry, state: &HostState) -> Result<()> {
        let bytes = rkyv::to_bytes::<rancor::Error>(state).map_err(Error::bug)?;
        let ((staged, mut file), path) = (self.staging.create()?, self.path(host));
        let mut write = || {
            let mut compressor = zstd::bulk::Compressor::new(1)?;
            compressor.include_checksum(true)?;
            file.write_all(header(host).as_bytes())?;
            file.write_all(&compressor.compress(&bytes)?)?;
            std::fs::create_dir_all(&self.folder)?;
            std::fs::rename(staged.get(), &path)
        };
        write().doing("write", &path)
    }
}

/// A state holds for one version of a file, and for one version of every table.
fn header(host: &HostEntry) -> String {
    let tables: Vec<_> = Table::of_captures().map(|table| table.version).collect();
    format!("xlake state {LAYOUT_VERSION} {tables:?} {} {} {}\n", host.fingerprint, host.size, host.version)
}
