//! The bytes of an XSpace, which many threads read at chosen offsets.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::file;

/// The most that is read in one piece: an event, a name, or a dictionary entry with its program.
const MAX_MESSAGE: u64 = 2 << 30;

/// Where an XSpace's bytes come from: a file, a part of one, or an object in a bucket.
pub trait ReadAt: Send + Sync {
    /// Fills the whole buffer.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()>;
}

impl ReadAt for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        file::read_at(self, buffer, offset).map_err(|error| Error::unreadable(error, Some(offset)))
    }
}

impl ReadAt for Vec<u8> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let bytes = self.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).ok_or_else(|| Error::bug("a read past the end"))
    }
}

/// The bytes of an XSpace.
#[derive(Clone)]
pub struct Data {
    bytes: Arc<dyn ReadAt>,
    pub size: u64,
}

impl Default for Data {
    fn default() -> Self {
        Self::new(Vec::new(), 0)
    }
}

impl ReadAt for Data {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.bytes.read_at(buffer, offset)
    }
}

impl Data {
    pub fn new(bytes: impl ReadAt + 'static, size: u64) -> Self {
        Self { bytes: Arc::new(bytes), size }
    }

    /// The bytes in order, for a library that wants a stream. Its errors wrap xlake's own.
    pub fn stream(&self) -> Stream {
        Stream { data: self.clone(), at: 0 }
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_into(&mut bytes, range)?;
        Ok(bytes)
    }

    pub(super) fn read_into(&self, bytes: &mut Vec<u8>, range: Range<u64>) -> Result<()> {
        if range.end - range.start > MAX_MESSAGE {
            return Err(Error::damaged("a single event, name or program is larger than 2 GiB", range.start));
        }
        bytes.resize((range.end - range.start) as usize, 0);
        self.read_at(bytes, range.start)
    }
}

pub struct Stream {
    data: Data,
    at: u64,
}

impl io::Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.data.size.saturating_sub(self.at).min(buffer.len() as u64) as usize;
        if length > 0 {
            self.data.read_at(&mut buffer[..length], self.at).map_err(io::Error::other)?;
        }
        self.at += length as u64;
        Ok(length)
    }
}

impl io::Seek for Stream {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        let at = match to {
            io::SeekFrom::Start(at) => Some(at),
            io::SeekFrom::End(offset) => self.data.size.checked_add_signed(offset),
            io::SeekFrom::Current(offset) => self.at.checked_add_signed(offset),
        };
        self.at = at.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}
