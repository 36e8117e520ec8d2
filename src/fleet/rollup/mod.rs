//! Keeps the `fleet_` tables up to date. A lake has one rollup, so no sum over a table counts a capture twice.

mod captures;
mod history;
mod hours;
mod models;
mod period;
mod ranking;
mod shifts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use chrono::{NaiveDate, NaiveTime, Weekday};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::rows::Rows;
use crate::error::{Error, Result};
use crate::flow::stop;
use crate::lake::{Lake, Manifest, Table};
use crate::pipeline::rollup::{Every, RollupOptions};
use crate::text::suggest;
use captures::MAX_WEIGHT;
use period::Period;

/// The tables of captures that it reads, besides those that every pipeline writes.
const SOURCES: [&str; 7] =
    ["overview", "steps", "device_time", "op_metrics", "kernel_stats", "stragglers", "straggler_verdicts"];
const RECORD_KEY: &str = "rollup";

/// The last three name labels.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub every: Every,
    pub by: BTreeSet<String>,
    pub job: String,
    pub weight: String,
}

/// What the lake's rollup was made from. Its maps are by the first day of a period.
#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    spec: Spec,
    /// Without them, every period is redone.
    #[serde(default)]
    versions: BTreeMap<String, u32>,
    /// A hash of the period's captures and their generations.
    periods: BTreeMap<String, String>,
    /// A hash of its rows in `fleet_regressions`.
    shifts: BTreeMap<String, String>,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub spec: Spec,
    /// The rollup that the lake had, if it was another.
    pub replaced: Option<Spec>,
    /// The first day of each.
    pub periods_redone: Vec<String>,
    pub periods_removed: Vec<String>,
    pub periods_unchanged: usize,
    pub captures_read: usize,
    /// The rows of `fleet_regressions` in the periods in which it changed.
    pub shifts: Vec<history::Summary>,
    pub warnings: Vec<String>,
}

impl Spec {
    fn new(options: &RollupOptions, stored: Option<&Self>) -> Self {
        let label = |given: &Option<String>, stored: Option<&String>, default| {
            given.as_ref().or(stored).map_or(default, |label| label.trim()).to_owned()
        };
        let job = label(&options.job, stored.map(|stored| &stored.job), "job");
        let by = options
            .by
            .as_ref()
            .map(|by| by.iter().map(|key| key.trim()).filter(|key| !key.is_empty()).map(String::from).collect());
        Self {
            every: options.every.or(stored.map(|stored| stored.every)).unwrap_or(Every::Day),
            by: by.or(stored.map(|stored| stored.by.clone())).unwrap_or([job.clone()].into()),
            weight: label(&options.weight, stored.map(|stored| &stored.weight), "weight"),
            job,
        }
    }

    /// A lake can do without the job and weight labels of the usual names.
    fn labels_asked_for(&self) -> BTreeSet<&str> {
        let renamed =
            [(&self.job, "job"), (&self.weight, "weight")].into_iter().filter(|(label, usual)| label != usual);
        let by = self.by.iter().filter(|key| **key != self.job);
        by.chain(renamed.map(|(label, _)| label)).map(String::as_str).filter(|key| !key.is_empty()).collect()
    }
}

pub fn tables() -> impl Iterator<Item = &'static Table> {
    period::TABLES.into_iter().chain([history::TABLE]).map(Table::named)
}

/// Redoes the periods whose captures changed, or all with `rebuilds`. It reads what is committed, and the caller commits.
pub fn roll_up(lake: &mut Lake, options: &RollupOptions, rebuilds: bool, threads: usize) -> Result<Report> {
    let versions: BTreeMap<_, _> = tables().map(|table| (table.name.to_owned(), table.version)).collect();
    let stored = lake.manifest().derived.get(RECORD_KEY).and_then(|record| Record::deserialize(record).ok());
    if stored.iter().flat_map(|stored| &stored.versions).any(|(name, version)| versions.get(name) < Some(version)) {
        return Err(Error::Failed("a newer xlake wrote the lake's rollup; upgrade xlake".into()));
    }
    let spec = Spec::new(options, stored.as_ref().map(|stored| &stored.spec));
    if let Some(pair) = spec.by.iter().chain([&spec.job, &spec.weight]).find(|key| key.contains('=')) {
        return Err(Error::Usage(format!(
            "a rollup takes the names of labels, and '{pair}' has a value; leave that out"
        )));
    }
    let replaced = stored.as_ref().map(|stored| stored.spec.clone()).filter(|stored| *stored != spec);
    let stored = stored.filter(|stored| !rebuilds && stored.spec == spec && stored.versions == versions);
    let is_anew = stored.is_none();
    let (known, known_shifts) = stored.map(|stored| (stored.periods, stored.shifts)).unwrap_or_default();

    let mut members = periods(lake.manifest(), spec.every)?;
    let hashes: BTreeMap<_, _> =
        members.iter().map(|(day, ids)| (day.to_string(), hash(lake.manifest(), ids))).collect();
    let kept: BTreeSet<_> =
        hashes.iter().filter(|(day, hash)| known.get(*day) == Some(hash)).map(|(day, _)| day.clone()).collect();
    let unchanged: Members = members.extract_if(.., |day, _| kept.contains(&day.to_string())).collect();
    let mut report = Report {
        spec: spec.clone(),
        replaced,
        periods_redone: members.keys().map(NaiveDate::to_string).collect(),
        periods_removed: known.keys().filter(|day| !hashes.contains_key(*day)).cloned().collect(),
        periods_unchanged: kept.len(),
        captures_read: members.values().map(BTreeSet::len).sum(),
        shifts: Vec::new(),
        warnings: Vec::new(),
    };
    lake.keep_readable(tables());
    if !is_anew && hashes == known {
        return Ok(report);
    }

    let mut redone = each_period(lake, &members, &spec, threads)?;
    report.warnings = warnings(lake, &members, &redone, is_anew.then_some(&spec));
    let mut points = history::read(lake.snapshot(), &kept)?;
    for (day, captures) in &unchanged {
        let rows = Rows { snapshot: lake.snapshot(), captures };
        let benchmarks = models::read(Rows { captures: &models::partition(rows).0, ..rows }, start_of(day), &spec)?;
        points.extend(benchmarks.into_iter().map(|benchmark| benchmark.point));
    }
    redone.values_mut().for_each(|period| points.append(&mut period.points));
    let shifted = history::shifts(lake, &points, &spec)?;
    let shifts: BTreeMap<_, _> = shifted.iter().map(|(day, rows)| (day.clone(), rows.hash.clone())).collect();
    let has_same_shifts = |day: &str| known_shifts.get(day).is_some_and(|hash| shifts.get(day) == Some(hash));

    lake.all_or_nothing(|lake| {
        lake.remove_files(|file| match &*file.table {
            _ if file.is_placeholder() => false,
            history::TABLE => !has_same_shifts(file.date()),
            table => period::TABLES.contains(&table) && !kept.contains(file.date()),
        });
        for (day, period) in redone {
            period.files.into_iter().flatten().try_for_each(|file| lake.add_file(&day.to_string(), "rollup", file))?;
        }
        for (day, mut rows) in shifted.into_iter().filter(|(day, _)| !has_same_shifts(day)) {
            rows.writer.finish()?.into_iter().try_for_each(|file| lake.add_file(&day, "rollup", file))?;
            report.shifts.append(&mut rows.summaries);
        }
        let record = serde_json::to_value(Record { spec, versions, periods: hashes, shifts: shifts.clone() })
            .map_err(Error::bug)?;
        lake.edit_manifest().derived.insert(RECORD_KEY.into(), record);
        Ok(())
    })?;
    Ok(report)
}

/// The ids of each period's captures, by its first day.
type Members = BTreeMap<NaiveDate, BTreeSet<String>>;

fn periods(manifest: &Manifest, every: Every) -> Result<Members> {
    let mut periods = Members::new();
    for (id, capture) in &manifest.captures {
        let day = capture.date.parse::<NaiveDate>().ok();
        let first =
            if every == Every::Week { day.and_then(|day| day.week(Weekday::Mon).checked_first_day()) } else { day };
        let damaged = || Error::Failed(format!("the lake's manifest is damaged: capture {id} has no date; restore it"));
        periods.entry(first.ok_or_else(damaged)?).or_default().insert(id.clone());
    }
    Ok(periods)
}

/// In Unix microseconds.
fn start_of(day: &NaiveDate) -> i64 {
    day.and_time(NaiveTime::MIN).and_utc().timestamp_micros()
}

fn hash(manifest: &Manifest, ids: &BTreeSet<String>) -> String {
    let mut hash = Xxh3::new();
    for id in ids {
        hash.update(id.as_bytes());
        hash.update(&manifest.captures[id].generation.to_le_bytes());
    }
    format!("{:016x}", hash.digest())
}

fn each_period(lake: &Lake, members: &Members, spec: &Spec, threads: usize) -> Result<BTreeMap<NaiveDate, Period>> {
    let (snapshot, staging, queue) = (lake.snapshot(), &lake.staging, Mutex::new(members.iter()));
    let one = |(day, captures): (&NaiveDate, _)| {
        stop::check()?;
        Ok((*day, period::roll_up(Rows { snapshot, captures }, start_of(day), spec, staging)?))
    };
    let work = || std::iter::from_fn(|| queue.lock().ok()?.next()).map(one).collect::<Result<Vec<_>>>();
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads.min(members.len())).map(|_| scope.spawn(stop::inheriting(work))).collect();
        workers.into_iter().try_fold(BTreeMap::new(), |mut all, worker| {
            all.extend(worker.join().map_err(|_| Error::bug("a thread of the rollup stopped"))??);
            Ok(all)
        })
    })
}

/// `whole` is given if every period was read, since only then is it known that no capture has a label.
fn warnings(lake: &Lake, members: &Members, redone: &BTreeMap<NaiveDate, Period>, whole: Option<&Spec>) -> Vec<String> {
    let mut warnings = Vec::new();
    for table in SOURCES {
        let lacks = |id: &&String| {
            let entry = &lake.manifest().captures[*id];
            !entry.is_benchmark() && !entry.tables.contains_key(table)
        };
        let lacking: Vec<_> = members.values().flatten().filter(lacks).collect();
        warnings.extend(lacking.first().map(|id| {
            let count = lacking.len();
            format!("{table} is missing for {count} of the captures, such as {id}; ingest them with --pipeline fleet")
        }));
    }
    let bad_weights: Vec<_> = redone.values().flat_map(|period| &period.bad_weights).collect();
    warnings.extend(bad_weights.first().map(|(id, typed)| {
        let count = bad_weights.len();
        format!("the weight of {count} of the captures is not a number from 0 to {MAX_WEIGHT:e}, such as '{typed}' of {id}; they count once")
    }));
    let seen: BTreeSet<_> = redone.values().flat_map(|period| &period.label_keys).map(String::as_str).collect();
    for key in whole.filter(|_| !redone.is_empty()).map(Spec::labels_asked_for).unwrap_or_default().difference(&seen) {
        let hint =
            if seen.is_empty() { "set it with `xlake label`".into() } else { suggest(key, seen.iter().copied()) };
        warnings.push(format!("no capture has the label '{key}'; {hint}"));
    }
    warnings
}
