//! Labels as people type them: in flags, and in files with one on each line.

use std::io::Read;
use std::path::Path;

use crate::error::{Error, Result};
use crate::text;

const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn parse(typed: &str) -> Result<(String, String), String> {
    let (key, value) =
        typed.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

/// Blank lines and lines that start with `#` are skipped. A value may be in quotes.
pub fn read(path: &Path) -> Result<Vec<(String, String)>> {
    let (mut bytes, name) = (Vec::new(), path.display());
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Error::Usage(format!("cannot read {name}: {error}; check the path")))? as u64
        > MAX_FILE_BYTES
    {
        return Err(Error::Usage(format!("{name} is larger than 1 MiB, so it is not a label file; check the path")));
    }
    // Some editors end a file with Ctrl-Z.
    let text = text::decode(&bytes);
    let lines = text.trim_end_matches('\u{1a}').lines().map(str::trim).zip(1..);
    let label = |(line, number): (&str, usize)| {
        let (key, value) = parse(line).map_err(|advice| Error::Usage(format!("{name}, line {number}: {advice}")))?;
        let quotes = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
        let quoted = quotes.into_iter().find_map(|(open, close)| value.strip_prefix(open)?.strip_suffix(close));
        Ok((key, quoted.unwrap_or(&value).to_owned()))
    };
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(label).collect()
}
