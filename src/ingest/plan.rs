//! Compares a capture's files with what the lake has of it, and says what is left to do.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;

use super::identity::Update;
use crate::error::{Error, Result};
use crate::lake::{CaptureEntry, Cell, HostEntry, Lake, Table, read_rows};
use crate::pipeline::Pipeline;
use crate::stages::state::Parts;

#[derive(Clone, Default)]
pub struct CaptureJob {
    pub id: String,
    pub date: String,
    pub root: String,
    /// By name, then by rank.
    pub hosts: Vec<HostJob>,
    pub tables: Vec<&'static Table>,
    pub labels: BTreeMap<String, String>,
    pub max_steps: Option<usize>,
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

    pub fn lacks_events(&self) -> bool {
        self.entry.events_version != Some(Table::named("events").version)
    }
}

impl CaptureJob {
    /// `None` if the lake is up to date.
    pub fn plan(id: &str, update: Update, pipeline: &Pipeline, lake: &Lake) -> Result<Option<Self>> {
        let nothing = CaptureEntry::default();
        let stored = lake.manifest.captures.get(id).unwrap_or(&nothing);
        refuse_newer_tables(id, stored)?;
        let hosts = host_jobs(stored, &update);
        // Tables that a wider pipeline wrote are kept up to date along with the rest.
        let is_wanted = |table: &&Table| {
            stored.tables.contains_key(table.name) || pipeline.tables.iter().any(|other| other.name == table.name)
        };
        let tables: Vec<_> = Table::all().iter().filter(is_wanted).collect();
        let asks_for = |name| pipeline.tables.iter().any(|table| table.name == name);
        let max_steps =
            if asks_for("steps") || asks_for("device_steps") { pipeline.max_steps } else { stored.max_steps };
        let lacks_events = |host: &HostJob| host.was_given && asks_for("events") && host.lacks_events();
        let is_current = hosts.iter().all(|host| host.stored.as_ref() == Some(&host.entry) && !lacks_events(host))
            && tables.iter().all(|table| stored.tables.get(table.name) == Some(&table.version))
            && max_steps == stored.max_steps;
        if is_current && pipeline.labels.is_empty() {
            return Ok(None);
        }
        let stored_labels = read_labels(stored, lake)?;
        let labels = stored_labels.clone().into_iter().chain(pipeline.labels.clone()).collect();
        let job = Self { id: id.to_owned(), date: update.date, root: update.root, hosts, tables, labels, max_steps };
        Ok((!is_current || job.labels != stored_labels).then_some(job))
    }

    pub fn writes(&self, table: &str) -> bool {
        self.tables.iter().any(|other| other.name == table)
    }

    pub fn parts(&self) -> Parts {
        let any = |tables: &[&str]| tables.iter().any(|table| self.writes(table));
        Parts {
            ops: any(&["op_metrics", "framework_op_stats", "hlo_stats"]),
            kernels: any(&["kernel_stats"]),
            steps: any(&["steps", "device_steps"]),
        }
    }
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
    for host in &update.hosts {
        let stored = jobs.remove(&host.host_id).and_then(|job| job.stored);
        let mut job =
            HostJob { entry: host.clone(), path: update.paths[&host.host_id].clone(), stored, was_given: true };
        job.entry.events_version =
            job.stored.as_ref().filter(|_| job.is_stored_as_it_is()).and_then(|stored| stored.events_version);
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
