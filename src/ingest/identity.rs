//! Decides which capture each file belongs to, and assigns the ids that never change. See `docs/lake.md`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use chrono::DateTime;
use xxhash_rust::xxh3::xxh3_64;

use crate::lake::{HostEntry, Manifest};
use crate::source::{Place, Probe, Source};

/// Hosts of one profiling start, and name their folders, within this many seconds of each other.
const NEAR_SECONDS: i64 = 30;

/// The files of this run that belong to one capture.
pub struct Update {
    pub date: String,
    pub root: String,
    pub hosts: Vec<HostEntry>,
    /// Where to read each host, by id. An address may have lost bytes that are not text.
    pub paths: HashMap<String, PathBuf>,
}

/// What decides whether two files are of one profiling.
struct Member {
    place: Place,
    /// In Unix nanoseconds.
    window: Option<(i64, i64)>,
}

impl Member {
    fn of(host: &HostEntry) -> Self {
        let window = host.start_unix_ns.map(|start| (start, host.stop_unix_ns.unwrap_or(start).max(start)));
        Self { place: Place::of(Path::new(&host.address)), window }
    }

    /// Negative if they overlap.
    fn gap_ns(&self, other: &Self) -> Option<i64> {
        self.window.zip(other.window).map(|(a, b)| a.0.max(b.0) - a.1.min(b.1))
    }

    /// How weak the evidence is that both are of one profiling. `None` if there is none.
    fn distance(&self, other: &Self) -> Option<i64> {
        let (a, b, gap) = (&self.place, &other.place, self.gap_ns(other));
        let seconds_apart = a.folder_time.zip(b.folder_time).map(|(a, b)| (a - b).num_seconds().abs());
        let is_near = gap.is_none_or(|gap| gap <= NEAR_SECONDS * 1_000_000_000);
        match seconds_apart {
            _ if a.folder == b.folder && a.is_session_folder => Some(0),
            _ if gap.is_some_and(|gap| gap <= 0) => Some(1),
            Some(seconds) => Some(2 + seconds).filter(|_| seconds <= NEAR_SECONDS),
            None => Some(2).filter(|_| is_near && !a.is_session_folder && !b.is_session_folder),
        }
    }

    /// A host profiles once at a time, so its two files are of one profiling only if they overlap.
    fn excludes(&self, other: &Self) -> bool {
        (&self.place.host, &self.place.rank) == (&other.place.host, &other.place.rank)
            && self.gap_ns(other).is_none_or(|gap| gap > 0)
    }
}

pub struct Identities<'a> {
    manifest: &'a Manifest,
    /// By folder and host name, so that a compressed twin is the same host.
    by_place: HashMap<(PathBuf, String), (&'a String, &'a HostEntry)>,
    by_fingerprint: HashMap<&'a str, Vec<(&'a String, &'a HostEntry)>>,
    /// By root, then by capture.
    members: HashMap<PathBuf, BTreeMap<String, Vec<Member>>>,
    host_ids: HashSet<String>,
    updates: BTreeMap<String, Update>,
}

impl<'a> Identities<'a> {
    pub fn new(manifest: &'a Manifest) -> Self {
        let (by_place, by_fingerprint, members, host_ids, updates) = Default::default();
        let mut identities = Self { manifest, by_place, by_fingerprint, members, host_ids, updates };
        for (id, capture) in &manifest.captures {
            for host in &capture.hosts {
                let member = Member::of(host);
                identities.by_place.insert((member.place.folder.clone(), host.host.clone()), (id, host));
                identities.by_fingerprint.entry(&host.fingerprint).or_default().push((id, host));
                identities.host_ids.insert(host.host_id.clone());
                identities.enrol(id, member);
            }
        }
        identities
    }

    fn enrol(&mut self, capture_id: &str, member: Member) {
        self.members
            .entry(member.place.root.clone())
            .or_default()
            .entry(capture_id.to_owned())
            .or_default()
            .push(member);
    }

    fn at_place(&self, source: &Source) -> Option<(&'a String, &'a HostEntry)> {
        self.by_place.get(&(source.place.folder.clone(), source.place.host.clone())).copied()
    }

    /// Adds the file if the lake has it as it is, which needs no look inside it.
    pub fn add_if_unchanged(&mut self, source: &Source) -> bool {
        let is_same = |host: &HostEntry| {
            (&*host.address, host.size, &*host.version)
                == (&source.path.to_string_lossy(), source.size, &source.modified_unix_ns.to_string())
        };
        let known = self.at_place(source).filter(|(_, host)| is_same(host));
        known.inspect(|(capture_id, host)| self.record(capture_id, (*host).clone(), source)).is_some()
    }

    pub fn add(&mut self, probed: Vec<(Source, Probe)>) {
        // Known files go first, so that a new one can join a capture that has moved.
        let mut unknown = Vec::new();
        for (source, probe) in probed {
            let host = describe(&source, probe);
            match self.at_place(&source).or_else(|| self.take_moved(&host)) {
                Some((capture_id, known)) => {
                    self.join(capture_id, HostEntry { host_id: known.host_id.clone(), ..host }, &source)
                }
                None => unknown.push((host, source)),
            }
        }
        unknown
            .sort_by_cached_key(|(host, source)| (source.place.folder_time, host.start_unix_ns, source.path.clone()));
        for (mut host, source) in unknown {
            let capture_id = self.nearest_capture(&Member::of(&host)).unwrap_or_else(|| {
                let is_free = |id: &String| !self.manifest.captures.contains_key(id) && !self.updates.contains_key(id);
                free_id('c', &host.fingerprint, &host.address, is_free)
            });
            let name = format!("{capture_id}/{}/{}", host.rank.as_deref().unwrap_or_default(), host.host);
            host.host_id = free_id('h', &name, &host.address, |id| !self.host_ids.contains(id));
            self.host_ids.insert(host.host_id.clone());
            self.join(&capture_id, host, &source);
        }
    }

    /// A host with this name and content, whose file is no longer where it was. A copy is a new capture.
    fn take_moved(&mut self, host: &HostEntry) -> Option<(&'a String, &'a HostEntry)> {
        let candidates = self.by_fingerprint.get_mut(&*host.fingerprint)?;
        let is_gone = |known: &HostEntry| Path::new(&known.address).try_exists().is_ok_and(|exists| !exists);
        let position = candidates.iter().position(|(_, known)| known.host == host.host && is_gone(known))?;
        Some(candidates.remove(position))
    }

    fn nearest_capture(&self, member: &Member) -> Option<String> {
        let captures = self.members.get(&member.place.root)?.iter();
        let near = captures.filter_map(|(id, members)| {
            Some((members.iter().filter_map(|other| member.distance(other)).min()?, id, members))
        });
        let allowed =
            near.filter(|(distance, _, members)| *distance == 0 || !members.iter().any(|other| member.excludes(other)));
        allowed.min_by_key(|(distance, id, _)| (*distance, *id)).map(|(_, id, _)| id.clone())
    }

    fn join(&mut self, capture_id: &str, host: HostEntry, source: &Source) {
        self.enrol(capture_id, Member::of(&host));
        self.record(capture_id, host, source);
    }

    fn record(&mut self, capture_id: &str, host: HostEntry, source: &Source) {
        let update = self.updates.entry(capture_id.to_owned()).or_insert_with(|| {
            let day = |ns| DateTime::from_timestamp_nanos(ns).date_naive();
            let date = host
                .start_unix_ns
                .map(day)
                .or(source.place.folder_time.map(|time| time.date()))
                .unwrap_or(day(source.modified_unix_ns));
            let date = self.manifest.captures.get(capture_id).map_or(date.to_string(), |capture| capture.date.clone());
            Update {
                date,
                root: source.place.root.to_string_lossy().into_owned(),
                hosts: Vec::new(),
                paths: HashMap::new(),
            }
        });
        update.paths.insert(host.host_id.clone(), source.path.clone());
        update.hosts.push(host);
    }

    pub fn finish(self) -> BTreeMap<String, Update> {
        self.updates
    }
}

/// The capture that a file which cannot be read would belong to, going by its path.
pub fn capture_of_unreadable(
    manifest: &Manifest,
    paths: impl Iterator<Item = impl AsRef<Path>>,
) -> Vec<Option<String>> {
    let mut identities = None;
    let mut capture = |path: &Path| {
        let (identities, place) = (identities.get_or_insert_with(|| Identities::new(manifest)), Place::of(path));
        let known = identities.by_place.get(&(place.folder.clone(), place.host.clone())).map(|(id, _)| (*id).clone());
        known.or_else(|| identities.nearest_capture(&Member { place, window: None }))
    };
    paths.map(|path| capture(path.as_ref())).collect()
}

fn describe(source: &Source, probe: Probe) -> HostEntry {
    HostEntry {
        host_id: String::new(),
        host: source.place.host.clone(),
        rank: source.place.rank.clone(),
        address: source.path.to_string_lossy().into_owned(),
        size: source.size,
        version: source.modified_unix_ns.to_string(),
        fingerprint: format!("{:016x}", probe.fingerprint),
        start_unix_ns: probe.clock.start_unix_ns,
        stop_unix_ns: probe.clock.stop_unix_ns,
        events_version: None,
    }
}

/// A hash of `name`, so that the same files get the same ids in any lake. If that is taken, the address is hashed too.
fn free_id(letter: char, name: &str, address: &str, is_free: impl Fn(&String) -> bool) -> String {
    let salted = (0_u64..).map(|attempt| format!("{name} {address} {attempt}"));
    let mut ids =
        [name.to_owned()].into_iter().chain(salted).map(|text| format!("{letter}{:016x}", xxh3_64(text.as_bytes())));
    ids.find(is_free).unwrap_or_default()
}
