//! The manifest: the lake's captures, their sources, and the files that are live.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{CONTROL_FOLDER, Table};
use crate::error::{Doing, Error, Result};
use crate::stages::options::Options;

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    /// Counts commits.
    pub generation: u64,
    pub captures: BTreeMap<String, CaptureEntry>,
    /// By address.
    pub rejected: BTreeMap<String, RejectedEntry>,
    /// Files of no capture: the rows for rejected files, and the schemas of empty tables.
    pub files: Vec<FileEntry>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CaptureEntry {
    pub date: String,
    pub root: String,
    pub hosts: Vec<HostEntry>,
    /// The version of each table that was computed for it, even if that gave no rows.
    pub tables: BTreeMap<String, u32>,
    #[serde(flatten)]
    pub options: Options,
    /// The addresses of its files that could not be read.
    pub unreadable_files: BTreeSet<String>,
    pub files: Vec<FileEntry>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HostEntry {
    pub host_id: String,
    pub host: String,
    pub rank: Option<String>,
    pub address: String,
    pub size: u64,
    pub version: String,
    pub fingerprint: String,
    pub start_unix_ns: Option<i64>,
    pub stop_unix_ns: Option<i64>,
    /// The capture that had a file of the same content first.
    pub copy_of: Option<String>,
    /// The version of each table with a file per host that was computed for it.
    pub tables: BTreeMap<String, u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    pub table: String,
    /// Set where the file holds one host's rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_id: Option<String>,
    /// From the lake's folder, with forward slashes.
    pub path: String,
    pub rows: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RejectedEntry {
    pub capture_id: Option<String>,
    pub host: String,
    pub byte_offset: Option<u64>,
    pub message: String,
}

#[derive(Deserialize)]
struct Version {
    format_version: u32,
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            format_version: FORMAT_VERSION,
            generation: 0,
            captures: BTreeMap::new(),
            rejected: BTreeMap::new(),
            files: Vec::new(),
        }
    }
}

impl Manifest {
    pub(super) fn path(lake: &Path) -> PathBuf {
        lake.join(CONTROL_FOLDER).join("manifest.json")
    }

    /// For readers, which need no lease: the manifest is replaced whole.
    pub fn read(lake: &Path) -> Result<Self> {
        let hint =
            || format!("there is no lake at {}; make one with `xlake ingest`, or name one with --lake", lake.display());
        Self::read_if_any(lake)?.ok_or_else(|| Error::Failed(hint()))
    }

    pub fn read_if_any(lake: &Path) -> Result<Option<Self>> {
        let path = Self::path(lake);
        let bytes = match std::fs::read(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
            bytes => bytes.doing("read", &path)?,
        };
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::Failed(format!(
                "{} is damaged: {cause}; restore it from a backup, or ingest into a new lake",
                path.display()
            ))
        };
        let Version { format_version } = serde_json::from_slice(&bytes).map_err(|error| damaged(&error))?;
        if format_version > FORMAT_VERSION {
            return Err(Error::Failed(format!(
                "the lake at {} has format version {format_version}, and this xlake knows only {FORMAT_VERSION}; upgrade xlake",
                lake.display()
            )));
        }
        let manifest: Self = serde_json::from_slice(&bytes).map_err(|error| damaged(&error))?;
        if let Some(stray) = manifest.path_parts().find(|part| !is_inside(part)) {
            return Err(damaged(&format!("'{stray}' leads out of the lake")));
        }
        Ok(Some(manifest))
    }

    fn path_parts(&self) -> impl Iterator<Item = &String> {
        let names = self
            .captures
            .iter()
            .flat_map(|(id, capture)| capture.hosts.iter().map(|host| &host.host_id).chain([id, &capture.date]));
        names.chain(self.live_files().map(|file| &file.path))
    }

    pub fn live_files(&self) -> impl Iterator<Item = &FileEntry> {
        self.captures.values().flat_map(|capture| &capture.files).chain(&self.files)
    }

    pub fn files_of<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a FileEntry> {
        self.live_files().filter(|file| file.table == table.name)
    }
}

/// A commit deletes files by these paths, so none may lead out of the lake.
pub(super) fn is_inside(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}
