//! Finds a host's programs by id or name, and decodes only those that are asked for.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use prost::Message;

use super::Program;
use crate::error::{Error, Result};
use crate::xspace::proto::{EventEntry, stat::Value};
use crate::xspace::{Index, Plane};

pub struct Catalog {
    index: Arc<Index>,
    entries: Vec<Entry>,
    by_id: HashMap<u64, usize>,
    /// `None` where several programs share the name.
    by_name: HashMap<String, Option<usize>>,
    /// The programs that could not be decoded, each with its cause.
    pub damaged: Vec<String>,
}

struct Entry {
    plane: usize,
    range: Range<u64>,
    decoded: Option<Option<Arc<Program>>>,
}

struct Stored {
    id: u64,
    name: String,
    proto: Option<Vec<u8>>,
}

impl Catalog {
    pub fn read(index: Arc<Index>) -> Result<Self> {
        let (mut entries, mut by_id, mut by_name) = (Vec::new(), HashMap::default(), HashMap::default());
        for (number, plane) in index.planes.iter().enumerate() {
            for range in &plane.programs {
                let stored = Stored::read(&index, plane, range.clone())?;
                if stored.proto.is_some() {
                    by_id.insert(stored.id, entries.len());
                    by_name.entry(stored.name).and_modify(|entry| *entry = None).or_insert(Some(entries.len()));
                    entries.push(Entry { plane: number, range: range.clone(), decoded: None });
                }
            }
        }
        Ok(Self { index, entries, by_id, by_name, damaged: Vec::new() })
    }

    /// The name is used only by events that carry no id.
    pub fn find(&mut self, id: Option<u64>, name: Option<&str>) -> Result<Option<Arc<Program>>> {
        let position = match id {
            Some(id) => self.by_id.get(&id).copied(),
            None => name.and_then(|name| *self.by_name.get(name)?),
        };
        let Some(entry) = position.map(|position| &mut self.entries[position]) else { return Ok(None) };
        if entry.decoded.is_none() {
            let stored = Stored::read(&self.index, &self.index.planes[entry.plane], entry.range.clone())?;
            let program = Program::decode(stored.id, &stored.proto.unwrap_or_default());
            let program = program.map_err(|cause| self.damaged.push(format!("{}: {cause}", stored.name)));
            entry.decoded = Some(program.ok().map(Arc::new));
        }
        Ok(entry.decoded.clone().flatten())
    }
}

impl Stored {
    fn read(index: &Index, plane: &Plane, range: Range<u64>) -> Result<Self> {
        let start = range.start;
        let entry = EventEntry::decode(&*index.data.read(range)?).map_err(|error| Error::damaged(error, start))?;
        let metadata = entry.value.unwrap_or_default();
        let full_name = String::from_utf8_lossy(&metadata.name);
        let (name, mut id) = split_program_id(&full_name);
        let mut proto = None;
        for stat in metadata.stats {
            let stat_name = &plane.dictionary.texts[plane.dictionary.stat_position(stat.metadata_id as u64) as usize];
            match (&**stat_name, stat.value) {
                ("Hlo Proto" | "HLO Proto", Some(Value::Blob(bytes))) => proto = Some(bytes),
                ("program_id", Some(Value::Uint(value))) => id = Some(value),
                ("program_id", Some(Value::Int(value))) => id = Some(value as u64),
                _ => {}
            }
        }
        Ok(Self { id: id.unwrap_or(entry.key as u64), name: name.to_owned(), proto })
    }
}

/// Takes `name(id)` apart.
pub fn split_program_id(full: &str) -> (&str, Option<u64>) {
    let parts = full.strip_suffix(')').and_then(|rest| rest.rsplit_once('('));
    parts.and_then(|(name, id)| Some((name, Some(id.parse().ok()?)))).unwrap_or((full, None))
}
