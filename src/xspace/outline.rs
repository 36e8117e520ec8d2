//! The first look at a file: where its planes, lines and dictionary entries are. It skips by lengths.

use std::ops::Range;

use super::reader::Reader;
use super::wire::{BYTES, Malformed, Wire, tag};
use super::{Clock, Data, Dictionary, PlaneKind};
use crate::error::{Error, Result};

const READ_AHEAD: u64 = 16 << 10;

pub struct Outline {
    pub planes: Vec<PlaneOutline>,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub hostnames: Vec<String>,
}

#[derive(Default)]
pub struct PlaneOutline {
    pub name: String,
    pub range: Range<u64>,
    pub lines: Vec<Range<u64>>,
    pub event_entries: Vec<Range<u64>>,
    pub stat_entries: Vec<Range<u64>>,
    pub stats: Vec<Range<u64>>,
}

impl Outline {
    /// Also takes a part of an XSpace, which may be empty.
    pub(super) fn of_part(data: &Data) -> Result<Self> {
        let mut outline = Self { planes: Vec::new(), errors: Vec::new(), warnings: Vec::new(), hostnames: Vec::new() };
        let mut reader = Reader::new(data, 0..data.size, READ_AHEAD);
        while let Some(field) = reader.next_field()? {
            match field.number {
                1 => outline.planes.push(PlaneOutline::read(data, field.bytes()?)?),
                2 => outline.errors.push(reader.text(&field)?),
                3 => outline.warnings.push(reader.text(&field)?),
                4 => outline.hostnames.push(reader.text(&field)?),
                _ => {}
            }
        }
        Ok(outline)
    }

    pub fn read(data: &Data) -> Result<Self> {
        let outline = Self::of_part(data)?;
        // Other protobufs can parse by chance, but they have no plane with a name.
        let has_text = !(outline.errors.is_empty() && outline.warnings.is_empty() && outline.hostnames.is_empty());
        let is_named = |plane: &PlaneOutline| !plane.name.is_empty() && !plane.name.contains(char::is_control);
        if outline.planes.iter().any(is_named) || (outline.planes.is_empty() && has_text) {
            Ok(outline)
        } else {
            Err(Error::bad_input("not an XSpace: it has no planes", Some(0), "give the profiler's .xplane.pb file"))
        }
    }

    /// Whether an XSpace can start with these bytes.
    pub fn can_start_with(head: &[u8]) -> bool {
        matches!(head.first(), Some(0x0a | 0x12 | 0x1a | 0x22)) && starts_well(head, &[1, 3, 4])
    }

    /// When the profile was taken, without reading anything else.
    pub fn clock(&self, data: &Data) -> Result<Clock> {
        match self.planes.iter().find(|plane| PlaneKind::of(&plane.name) == PlaneKind::Environment) {
            Some(plane) => Ok(Clock::stated_by(&Dictionary::read(data, plane)?)),
            None => Ok(Clock::default()),
        }
    }
}

/// Checks the fields of a message as far as its bytes go, and those of the messages along a path of field numbers.
fn starts_well(bytes: &[u8], path: &[u64]) -> bool {
    let mut wire = Wire::new(bytes);
    loop {
        let (found, length) = match wire.varint().and_then(|tag| Ok((tag, wire.header(tag)?.1))) {
            Ok(header) => header,
            Err(malformed) => return malformed == Malformed::Overrun,
        };
        let payload = &bytes[wire.at..][..length.min((bytes.len() - wire.at) as u64) as usize];
        if path.first().is_some_and(|number| found == tag(*number, BYTES)) && !starts_well(payload, &path[1..]) {
            return false;
        }
        wire.at += payload.len();
    }
}

impl PlaneOutline {
    fn read(data: &Data, range: Range<u64>) -> Result<Self> {
        let mut plane = Self { range: range.clone(), ..Self::default() };
        let mut reader = Reader::new(data, range, READ_AHEAD);
        while let Some(field) = reader.next_field()? {
            match field.number {
                1 => drop(field.int()?),
                2 => plane.name = reader.text(&field)?,
                3 => plane.lines.push(field.bytes()?),
                4 => plane.event_entries.push(field.bytes()?),
                5 => plane.stat_entries.push(field.bytes()?),
                6 => plane.stats.push(field.bytes()?),
                _ => {}
            }
        }
        Ok(plane)
    }

    /// The size of both dictionaries on the wire. Programs are left out, since they are read one at a time.
    pub fn dictionary_bytes(&self) -> u64 {
        let holds_programs = PlaneKind::of(&self.name) == PlaneKind::Programs;
        let events = self.event_entries.iter().filter(|_| !holds_programs);
        events.chain(&self.stat_entries).map(|entry| entry.end - entry.start).sum()
    }
}
