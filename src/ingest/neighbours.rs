//! Finds the capture that new files belong to, by their folders and times. See `docs/lake.md`.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use crate::lake::HostEntry;
use crate::source::{Layout, Place};

/// What decides whether two files are of one profiling.
pub struct Member {
    pub place: Place,
    /// In Unix nanoseconds.
    window: Option<(i64, i64)>,
    fingerprint: String,
}

impl Member {
    pub fn of(host: &HostEntry, layout: &Layout) -> Self {
        let window = host.start_unix_ns.map(|start| (start, host.stop_unix_ns.unwrap_or(start).max(start)));
        Self { place: layout.place(Path::new(&host.address)), window, fingerprint: host.fingerprint.clone() }
    }

    pub fn has_a_time(&self) -> bool {
        match &self.place.group {
            Some(group) => self.place.is_session_folder && group.starts_with(&self.place.folder),
            None => self.window.is_some() || self.place.is_session_folder,
        }
    }

    fn folder_seconds(&self) -> Option<i64> {
        self.place.folder_time.map(|time| time.and_utc().timestamp())
    }
}

/// Negative if they overlap.
fn gap_ns(a: (i64, i64), b: (i64, i64)) -> i64 {
    a.0.max(b.0) - a.1.min(b.1)
}

#[derive(Default)]
struct Outline {
    id: String,
    /// From the first host's start to the last one's stop.
    window: Option<(i64, i64)>,
    is_in_plain_folder: bool,
    members: HashMap<(String, Option<String>), Vec<Member>>,
}

impl Outline {
    /// A host profiles once at a time, so two of its files are of one profiling only if they overlap, and are no copies.
    fn excludes(&self, new: &Member) -> bool {
        let overlaps = |other: &Member| new.window.zip(other.window).is_some_and(|(a, b)| gap_ns(a, b) <= 0);
        let mut namesakes = self.members.get(&(new.place.host.clone(), new.place.rank.clone())).into_iter().flatten();
        namesakes.any(|other| !overlaps(other) || other.fingerprint == new.fingerprint)
    }
}

/// The captures of one run root. Numbers are positions in `captures`.
#[derive(Default)]
pub struct Neighbours {
    near_seconds: i64,
    captures: Vec<Outline>,
    by_id: HashMap<String, usize>,
    by_folder: HashMap<PathBuf, BTreeSet<usize>>,
    by_folder_time: BTreeSet<(i64, usize)>,
    by_start: BTreeSet<(i64, usize)>,
    longest_ns: i64,
    /// Those with no time folder and no clock.
    timeless: Vec<usize>,
}

impl Neighbours {
    pub fn new(near_seconds: i64) -> Self {
        Self { near_seconds, ..Self::default() }
    }

    pub fn enrol(&mut self, capture_id: &str, member: Member) {
        let number = *self.by_id.entry(capture_id.to_owned()).or_insert(self.captures.len());
        if number == self.captures.len() {
            self.captures.push(Outline { id: capture_id.to_owned(), ..Outline::default() });
            self.timeless.extend((member.window.is_none() && !member.place.is_session_folder).then_some(number));
        }
        let capture = &mut self.captures[number];
        self.by_folder.entry(member.place.folder.clone()).or_default().insert(number);
        self.by_folder_time.extend(member.folder_seconds().map(|seconds| (seconds, number)));
        if let Some((start, stop)) = member.window {
            let window = capture.window.map_or((start, stop), |window| (window.0.min(start), window.1.max(stop)));
            if let Some((old_start, _)) = capture.window.replace(window) {
                self.by_start.remove(&(old_start, number));
            }
            self.by_start.insert((window.0, number));
            self.longest_ns = self.longest_ns.max(window.1 - window.0);
        }
        capture.is_in_plain_folder |= !member.place.is_session_folder;
        capture.members.entry((member.place.host.clone(), member.place.rank.clone())).or_default().push(member);
    }

    /// For the new files of one session folder, which stay together, or for one file of another folder.
    pub fn nearest(&self, files: &[Member]) -> Option<&str> {
        let (first, near_ns) = (files.first()?, self.near_seconds * 1_000_000_000);
        if first.place.group.is_some() {
            return self.captures.first().map(|capture| &*capture.id);
        }
        if first.place.is_session_folder
            && let Some(number) = self.by_folder.get(&first.place.folder).and_then(BTreeSet::first)
        {
            return Some(&self.captures[*number].id);
        }
        // Each candidate comes with how weak the evidence for it is.
        let mut candidates = BTreeSet::new();
        if let Some(window) = files.iter().filter_map(|file| file.window).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) {
            let starts = (window.0.saturating_sub(self.longest_ns).saturating_sub(near_ns), 0)
                ..=(window.1.saturating_add(near_ns), usize::MAX);
            for (_, number) in self.by_start.range(starts) {
                let capture = &self.captures[*number];
                let reach = if capture.is_in_plain_folder && !first.place.is_session_folder { near_ns } else { 0 };
                let gap = capture.window.map(|other| gap_ns(window, other)).filter(|gap| *gap <= reach);
                candidates.extend(gap.map(|gap| (i64::from(gap > 0), *number)));
            }
        } else if !first.place.is_session_folder {
            candidates.extend(self.timeless.iter().map(|number| (1, *number)));
        }
        if let Some(seconds) = first.folder_seconds() {
            let near =
                self.by_folder_time.range((seconds - self.near_seconds, 0)..=(seconds + self.near_seconds, usize::MAX));
            candidates.extend(near.map(|(other, number)| (2 + (other - seconds).abs(), *number)));
        }
        let mut captures = candidates.into_iter().map(|(_, number)| &self.captures[number]);
        captures.find(|capture| !files.iter().any(|file| capture.excludes(file))).map(|capture| &*capture.id)
    }

    /// For a file that cannot be read, so that only its path tells.
    pub fn nearest_by_path(&self, place: Place) -> Option<&str> {
        match self.by_folder.get(&place.folder).filter(|numbers| numbers.len() == 1).and_then(BTreeSet::first) {
            Some(only) => Some(&self.captures[*only].id),
            None => self.nearest(&[Member { place, window: None, fingerprint: String::new() }]),
        }
    }
}
