//! Opens a file for reading at any offset. A compressed one is first unpacked into a temporary file.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use xxhash_rust::xxh3::Xxh3;

use crate::error::{Error, Result};
use crate::file;
use crate::xspace::{Clock, Data, Outline};

const FINGERPRINTED_BYTES: u64 = 64 << 10;

/// What decides a file's capture.
#[derive(Debug, Clone, Copy)]
pub struct Probe {
    pub fingerprint: u64,
    pub clock: Clock,
}

pub enum Stream {
    Plain(File),
    Unpacking(Box<dyn Read>),
}

/// Tells the compression by content, since names lie.
pub fn stream(path: &Path) -> io::Result<Stream> {
    let (mut file, mut magic) = (File::open(path)?, Vec::new());
    (&file).take(4).read_to_end(&mut magic)?;
    file.rewind()?;
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Stream::Unpacking(Box::new(flate2::read::MultiGzDecoder::new(file))),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Stream::Unpacking(Box::new(zstd::Decoder::new(file)?))
        }
        _ => Stream::Plain(file),
    })
}

pub fn open(path: &Path) -> Result<Data> {
    match stream(path).map_err(|error| Error::unreadable(error, None))? {
        Stream::Plain(file) => {
            let size = file.metadata().map_err(|error| Error::unreadable(error, None))?.len();
            Ok(Data::new(file, size))
        }
        Stream::Unpacking(reader) => unpack(reader),
    }
}

fn unpack(mut reader: Box<dyn Read>) -> Result<Data> {
    let (mut spool, mut size, mut buffer) = (file::temporary()?, 0, vec![0; 256 << 10]);
    loop {
        let length = reader.read(&mut buffer).map_err(|error| {
            let cause = format!("its compression is cut off or damaged: {error}");
            Error::bad_input(cause, Some(size), "copy the original again")
        })?;
        if length == 0 {
            return Ok(Data::new(spool, size));
        }
        // An XSpace starts with one of its four fields. Anything else is refused before it fills the disk.
        if size == 0 && !matches!(buffer[0], 0x0a | 0x12 | 0x1a | 0x22) {
            return Err(Error::damaged("it does not start with a plane", 0));
        }
        spool.write_all(&buffer[..length]).map_err(file::temporary_failure)?;
        size += length as u64;
    }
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
