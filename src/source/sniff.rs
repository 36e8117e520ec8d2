//! Says what a file that could not be read really is.

use std::io::Read;
use std::path::Path;

use memchr::memmem;

use super::Rejection;
use super::open::{Stream, stream};
use crate::error::BadInput;

const HEAD_BYTES: u64 = 64 << 10;
const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();

/// Replaces the reader's complaint with a more useful one, where the file's first bytes allow.
pub fn explain(path: &Path, reason: BadInput) -> Rejection {
    let mut head = Vec::new();
    let read = stream(path).and_then(|stream| match stream {
        Stream::Plain(file) => file.take(HEAD_BYTES).read_to_end(&mut head),
        Stream::Unpacking(reader) => reader.take(HEAD_BYTES).read_to_end(&mut head),
    });
    let better = read.ok().and_then(|_| recognise(&head));
    let reason = better.map_or(reason, |(cause, offset, advice)| BadInput {
        cause: cause.into(),
        offset: Some(offset as u64),
        advice,
    });
    Rejection { path: path.to_owned(), reason }
}

fn recognise(head: &[u8]) -> Option<(&'static str, usize, &'static str)> {
    // The head may end inside a character.
    let is_text = str::from_utf8(head).map_or_else(|error| error.error_len().is_none(), |_| true);
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    let first_lost_byte = memmem::find(head, REPLACEMENT).filter(|_| is_text);
    let (cause, advice) = match (text.first(), first_lost_byte) {
        _ if head.is_empty() => {
            ("the file is empty", "the disk was full or the job was killed, so record the capture again")
        }
        _ if head.starts_with(b"version https://git-lfs") => {
            ("a Git LFS pointer, not the capture", "run `git lfs pull`")
        }
        (_, Some(offset)) if head[0] != b'{' => {
            return Some(("damaged by being saved as text", offset, "copy the original again, as binary"));
        }
        (Some(b'{' | b'['), _) if is_text => {
            ("JSON, such as a Chrome trace, and not an XSpace", "use the .xplane.pb file that was written beside it")
        }
        (Some(b'<'), _) if is_text => ("a web page, not an XSpace", "download the raw file"),
        _ if head.starts_with(b"PK\x03\x04") || head.get(257..262) == Some(b"ustar") => {
            ("an archive, not an XSpace", "unpack it first")
        }
        _ if head.starts_with(b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f") => {
            ("a Riegeli file, which xlake cannot read", "record the capture as .xplane.pb")
        }
        _ if head.iter().all(|byte| *byte == 0) => {
            ("it starts with nothing but zero bytes", "the write did not finish, so copy it again")
        }
        _ => return None,
    };
    Some((cause, 0, advice))
}
