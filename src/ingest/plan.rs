//! Compares a capture's files with what the lake has of it, and says what is left to do.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::identity::Update;
use crate::error::{Error, Result};
use crate::lake::{CaptureEntry, Cell, HostEntry, Lake, Table, read_rows};
use crate::pipeline::Pipeline;
use crate::stages::options::Options;
use crate::stages::state::Part;

#[derive(Clone, Default)]
pub struct CaptureJob {
    pub id: String,
    pub date: String,
    pub root: String,
    /// By name, then by rank.
    pub hosts: Vec<HostJob>,
    pub unreadable_files: BTreeSet<String>,
    pub tables: Vec<&'static Table>,
    pub labels: BTreeMap<String, String>,
    pub options: Options,
}

#[derive(Clone)]
pub struct HostJob {
    pub entry: HostEntry,
    pub path: PathBuf,
    /// What the lake has of this host.
    pub stored: Option<HostEntry>,
    /// Whether its file was among this run's inputs.
    pub was_given: bool,
}

impl HostJob {
    pub fn is_stored_as_it_is(&self) -> bool {
        let content = |host: &HostEntry| (host.size, host.version.clone(), host.fingerprint.clone());
        self.stored.as_ref().is_some_and(|stored| content(stored) == content(&self.entry))
    }
}

/// Those of the tables that have a file per host, and are missing or stale for this host.
pub fn lacking(host: &HostEntry, tables: &[&'static Table]) -> Vec<&'static Table> {
    tables
        .iter()
        .copied()
        .filter(|table| table.file_per_host && host.tables.get(table.name) != Some(&table.version))
        .collect()
}

impl CaptureJob {
    /// `None` if the lake is up to date.
    pub fn plan(id: &str, update: Update, pipeline: &Pipeline, lake: &Lake) -> Result<Option<Self>> {
        let listed = lake.manifest.captures.get(id);
        let stored = listed.map(|listed| without_deleted_files(listed, lake)).unwrap_or_default();
        refuse_newer_tables(id, &stored)?;
        let hosts = host_jobs(&stored, &update);
        let asks_for = |name: &str| pipeline.tables.iter().any(|table| table.name == name);
        // Tables that a wider pipeline wrote are kept up to date along with the rest, and keep their options.
        let tables: Vec<_> = Table::of_captures()
            .filter(|table| stored.tables.contains_key(table.name) || asks_for(table.name))
            .collect();
        let options = pipeline.options_over(&stored.options);
        let is_still_unread = |address: &&String| {
            Path::new(address).exists() && !hosts.iter().any(|host| host.entry.address == **address)
        };
        let unreadable_files: BTreeSet<_> =
            stored.unreadable_files.iter().filter(is_still_unread).chain(&update.unreadable).cloned().collect();
        let is_done = |host: &HostJob| {
            host.stored.as_ref() == Some(&host.entry)
                && (!host.was_given || lacking(&host.entry, &pipeline.tables).is_empty())
        };
        let is_current = listed == Some(&stored)
            && hosts.iter().all(is_done)
            && tables.iter().all(|table| stored.tables.get(table.name) == Some(&table.version))
            && (&options, &unreadable_files) == (&stored.options, &stored.unreadable_files);
        if is_current && pipeline.labels.is_empty() {
            return Ok(None);
        }
        let stored_labels = read_labels(&stored, lake)?;
        let labels = stored_labels.clone().into_iter().chain(pipeline.labels.clone()).collect();
        let job = Self {
            id: id.to_owned(),
            date: update.date,
            root: update.root,
            hosts,
            unreadable_files,
            tables,
            labels,
            options,
        };
        Ok((!is_current || job.labels != stored_labels).then_some(job))
    }

    pub fn writes(&self, table: &str) -> bool {
        self.tables.iter().any(|other| other.name == table)
    }

    pub fn parts(&self) -> Vec<Part> {
        parts_for(&self.tables)
    }
}

fn parts_for(tables: &[&Table]) -> Vec<Part> {
    tables.iter().flat_map(|table| table.needs.clone()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// A table whose files someone deleted counts as never computed, so it comes back only if a pipeline asks for it.
fn without_deleted_files(listed: &CaptureEntry, lake: &Lake) -> CaptureEntry {
    let mut stored = listed.clone();
    for file in
        stored.files.extract_if(.., |file| lake.folder().join(&file.path).try_exists().is_ok_and(|exists| !exists))
    {
        stored.tables.remove(&file.table);
        if let Some(host) = stored.hosts.iter_mut().find(|host| Some(&host.host_id) == file.host_id.as_ref()) {
            host.tables.remove(&file.table);
        }
    }
    // Other hosts' files of such a table are still live.
    let live = stored.files.iter().filter_map(|file| listed.tables.get_key_value(&file.table));
    stored.tables.extend(live.map(|(table, version)| (table.clone(), *version)));
    stored
}

/// Rewriting such a capture would lose what a newer release knows about it.
fn refuse_newer_tables(id: &str, stored: &CaptureEntry) -> Result<()> {
    match stored.tables.iter().find(|(name, version)| !Table::find(name).is_ok_and(|table| table.version >= **version))
    {
        Some((name, _)) => {
            Err(Error::Failed(format!("a newer xlake wrote the table '{name}' of capture {id}; upgrade xlake")))
        }
        None => Ok(()),
    }
}

fn host_jobs(stored: &CaptureEntry, update: &Update) -> Vec<HostJob> {
    let as_stored = |host: &HostEntry| HostJob {
        entry: host.clone(),
        path: host.address.clone().into(),
        stored: Some(host.clone()),
        was_given: false,
    };
    let mut jobs: BTreeMap<_, _> = stored.hosts.iter().map(|host| (&host.host_id, as_stored(host))).collect();
    for (host, path) in &update.hosts {
        let stored = jobs.remove(&host.host_id).and_then(|job| job.stored);
        let mut job = HostJob { entry: host.clone(), path: path.clone(), stored, was_given: true };
        job.entry.tables = job
            .stored
            .as_ref()
            .filter(|stored| job.is_stored_as_it_is() && stored.host == host.host)
            .map(|stored| stored.tables.clone())
            .unwrap_or_default();
        jobs.insert(&host.host_id, job);
    }
    let mut jobs: Vec<_> = jobs.into_values().collect();
    jobs.sort_by(|a, b| (&a.entry.host, &a.entry.rank).cmp(&(&b.entry.host, &b.entry.rank)));
    jobs
}

/// Labels are kept only in their table, where a user may have edited them.
fn read_labels(stored: &CaptureEntry, lake: &Lake) -> Result<BTreeMap<String, String>> {
    let mut labels = BTreeMap::new();
    for file in stored.files.iter().filter(|file| file.table == "labels") {
        let _ = read_rows(&lake.folder().join(&file.path), &["key", "value"], |cell| {
            if let (Cell::Text(key), Cell::Text(value)) = (cell(0), cell(1)) {
                labels.insert(key.into_owned(), value.into_owned());
            }
            Ok(ControlFlow::Continue(()))
        })?;
    }
    Ok(labels)
}
