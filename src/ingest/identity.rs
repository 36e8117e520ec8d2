//! Decides which capture each file belongs to, and assigns the ids that never change. See `docs/lake.md`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use chrono::DateTime;
use futures::{StreamExt, TryStreamExt, stream};
use xxhash_rust::xxh3::xxh3_64;

use super::neighbours::{Member, Neighbours};
use crate::error::{BadInput, Error, Result};
use crate::flow::Runtime;
use crate::lake::{HostEntry, Manifest};
use crate::source::{self, Place, Probe, Rejection, Source};

/// The files of this run that belong to one capture.
#[derive(Default)]
pub struct Update {
    pub date: String,
    pub root: String,
    /// Each with where to read it. An address may have lost bytes that are not text.
    pub hosts: Vec<(HostEntry, PathBuf)>,
    /// The addresses of its files that could not be read.
    pub unreadable: BTreeSet<String>,
}

/// Sorts the files into captures. Those that cannot be read are added to `rejections`.
pub async fn identify(
    runtime: &Runtime,
    manifest: &Manifest,
    sources: &[Source],
    rejections: &mut Vec<Rejection>,
) -> Result<BTreeMap<String, Update>> {
    let (cx, mut identities) = (runtime.context("identify"), Identities::new(manifest));
    // A file and its twin have one folder and one host name. The one that the lake has, else the first, stands for both.
    let mut taken = HashMap::new();
    let mut changed = Vec::new();
    for source in sources {
        match identities.add_if_unchanged(source) {
            Some(fingerprint) => drop(taken.insert(slot(&source.place), (fingerprint, source.path.clone()))),
            None => changed.push(source.clone()),
        }
    }
    cx.count_rows(changed.len());
    let probes = stream::iter(changed).map(|source| {
        move || match source::probe(&source.path) {
            Ok(probe) => Ok(Ok((describe(&source, probe), source))),
            Err(Error::BadInput(reason)) => Ok(Err(source::explain(&source.path, *reason))),
            Err(error) => Err(error),
        }
    });
    let (mut probes, mut probed) = (cx.compute_each(probes), Vec::new());
    while let Some(outcome) = probes.try_next().await? {
        let Ok((host, source)) = outcome.map_err(|rejection| rejections.push(rejection)) else { continue };
        let (fingerprint, first) =
            taken.entry(slot(&source.place)).or_insert((host.fingerprint.clone(), source.path.clone()));
        if *first == source.path {
            probed.push((host, source));
        } else if *fingerprint != host.fingerprint {
            let cause = format!("it differs from {}, which has the same host name", first.display());
            rejections.push(Rejection {
                path: source.path,
                reason: BadInput { cause, offset: None, advice: "rename one of them" },
            });
        }
    }
    identities.add(probed);
    for Rejection { path, .. } in rejections.iter() {
        // A host is not missing if its twin was read, or if the lake has its rows from before the file was spoiled.
        let place = Some(Place::of(path))
            .filter(|place| !taken.contains_key(&slot(place)) && !identities.by_slot.contains_key(&slot(place)));
        if let Some(update) =
            place.and_then(|place| identities.capture_at(place)).and_then(|id| identities.updates.get_mut(&id))
        {
            update.unreadable.insert(path.to_string_lossy().into_owned());
        }
    }
    Ok(identities.updates)
}

/// The capture that each of these unreadable files would belong to.
pub fn captures_of_unreadable(manifest: &Manifest, rejections: &[Rejection]) -> Vec<Option<String>> {
    if rejections.is_empty() {
        return Vec::new();
    }
    let mut identities = Identities::new(manifest);
    identities.add(Vec::new());
    rejections.iter().map(|rejection| identities.capture_at(Place::of(&rejection.path))).collect()
}

type Slot = (PathBuf, String);
/// A capture's id, and one of its hosts.
type Known<'a> = (&'a String, &'a HostEntry);

fn slot(place: &Place) -> Slot {
    (place.folder.clone(), place.host.clone())
}

struct Identities<'a> {
    manifest: &'a Manifest,
    by_slot: HashMap<Slot, Known<'a>>,
    by_content: HashMap<&'a str, Vec<Known<'a>>>,
    /// The hosts that this run has a file for.
    seen: HashSet<String>,
    /// By run root.
    neighbours: HashMap<PathBuf, Neighbours>,
    updates: BTreeMap<String, Update>,
}

impl<'a> Identities<'a> {
    fn new(manifest: &'a Manifest) -> Self {
        let (mut by_slot, mut by_content) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for known @ (_, host) in all_hosts(manifest) {
            by_slot.insert(slot(&Place::of(Path::new(&host.address))), known);
            by_content.entry(&*host.fingerprint).or_default().push(known);
        }
        Self {
            manifest,
            by_slot,
            by_content,
            seen: HashSet::new(),
            neighbours: HashMap::new(),
            updates: BTreeMap::new(),
        }
    }

    /// Adds the file if the lake has it as it is, which needs no look inside it. Returns its fingerprint then.
    fn add_if_unchanged(&mut self, source: &Source) -> Option<String> {
        let (capture_id, host) = *self.by_slot.get(&slot(&source.place))?;
        let is_same = host.address == source.path.to_string_lossy()
            && host.size == source.size
            && host.version == source.modified_unix_ns.to_string();
        is_same.then(|| self.record(capture_id, host.clone(), source)).map(|()| host.fingerprint.clone())
    }

    fn add(&mut self, probed: Vec<(HostEntry, Source)>) {
        let new_content: HashMap<_, _> =
            probed.iter().map(|(host, source)| (slot(&source.place), host.fingerprint.clone())).collect();
        let has_left = |known: &HostEntry| match new_content.get(&slot(&Place::of(Path::new(&known.address)))) {
            Some(fingerprint) => *fingerprint != known.fingerprint,
            None => Path::new(&known.address).try_exists().is_ok_and(|exists| !exists),
        };
        // In this order: files that were only touched, files that moved or were renamed, and files whose content changed.
        let mut rest = self.match_known(probed, |identities, host, source| {
            identities
                .by_slot
                .get(&slot(&source.place))
                .copied()
                .filter(|(_, known)| known.fingerprint == host.fingerprint)
        });
        for may_be_renamed in [false, true] {
            rest = self.match_known(rest, |identities, host, _| {
                let mut alike = identities
                    .by_content
                    .get(&*host.fingerprint)?
                    .iter()
                    .filter(|(_, known)| may_be_renamed || known.host == host.host);
                alike.find(|(_, known)| !identities.seen.contains(&known.host_id) && has_left(known)).copied()
            });
        }
        rest = self.match_known(rest, |identities, _, source| identities.by_slot.get(&slot(&source.place)).copied());
        let unseen = all_hosts(self.manifest).filter(|(_, host)| !self.seen.contains(&host.host_id));
        for (capture_id, host) in unseen
            .chain(self.updates.iter().flat_map(|(id, update)| update.hosts.iter().map(move |(host, _)| (id, host))))
        {
            let member = Member::of(host);
            self.neighbours.entry(member.place.root.clone()).or_default().enrol(capture_id, member);
        }
        self.add_unknown(rest);
    }

    /// Returns the files for which `find` gives no host that is still free.
    fn match_known(
        &mut self,
        mut files: Vec<(HostEntry, Source)>,
        find: impl Fn(&Self, &HostEntry, &Source) -> Option<Known<'a>>,
    ) -> Vec<(HostEntry, Source)> {
        files.retain(|(host, source)| {
            let Some((capture_id, known)) =
                find(self, host, source).filter(|(_, known)| !self.seen.contains(&known.host_id))
            else {
                return true;
            };
            let copy_of = known.copy_of.clone().filter(|_| known.fingerprint == host.fingerprint);
            self.record(capture_id, HostEntry { host_id: known.host_id.clone(), copy_of, ..host.clone() }, source);
            false
        });
        files
    }

    fn add_unknown(&mut self, mut files: Vec<(HostEntry, Source)>) {
        let mut host_ids: HashSet<_> = all_hosts(self.manifest).map(|(_, host)| host.host_id.clone()).collect();
        let mut first_with_content: HashMap<_, _> =
            all_hosts(self.manifest).map(|(id, host)| (host.fingerprint.clone(), id.clone())).collect();
        files.sort_by_cached_key(|(host, Source { place, path, .. })| {
            (place.folder_time, place.folder.clone(), host.start_unix_ns, path.clone())
        });
        for unit in files.chunk_by(|(_, a), (_, b)| a.place.is_session_folder && a.place.folder == b.place.folder) {
            let (members, (first, source)): (Vec<_>, _) =
                (unit.iter().map(|(host, _)| Member::of(host)).collect(), &unit[0]);
            let neighbours = self.neighbours.entry(source.place.root.clone()).or_default();
            let is_free = |id: &String| !self.manifest.captures.contains_key(id) && !self.updates.contains_key(id);
            let capture_id = neighbours
                .nearest(&members)
                .map_or_else(|| free_id('c', &first.fingerprint, &first.address, is_free), str::to_owned);
            members.into_iter().for_each(|member| neighbours.enrol(&capture_id, member));
            for (host, source) in unit {
                let name = format!("{capture_id}/{}/{}", host.rank.as_deref().unwrap_or_default(), host.host);
                let host_id = free_id('h', &name, &host.address, |id| !host_ids.contains(id));
                host_ids.insert(host_id.clone());
                let original = first_with_content.entry(host.fingerprint.clone()).or_insert(capture_id.clone());
                let copy_of = Some(original.clone()).filter(|original| *original != capture_id);
                self.record(&capture_id, HostEntry { host_id, copy_of, ..host.clone() }, source);
            }
        }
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
            Update { date, root: source.place.root.to_string_lossy().into_owned(), ..Update::default() }
        });
        self.seen.insert(host.host_id.clone());
        update.hosts.push((host, source.path.clone()));
    }

    fn capture_at(&self, place: Place) -> Option<String> {
        let known = self.by_slot.get(&slot(&place)).map(|(id, _)| id.as_str());
        known.or_else(|| self.neighbours.get(&place.root)?.nearest_by_path(place)).map(str::to_owned)
    }
}

fn all_hosts(manifest: &Manifest) -> impl Iterator<Item = Known<'_>> {
    manifest.captures.iter().flat_map(|(id, capture)| capture.hosts.iter().map(move |host| (id, host)))
}

fn describe(source: &Source, probe: Probe) -> HostEntry {
    HostEntry {
        host: source.place.host.clone(),
        rank: source.place.rank.clone(),
        address: source.path.to_string_lossy().into_owned(),
        size: source.size,
        version: source.modified_unix_ns.to_string(),
        fingerprint: format!("{:016x}", probe.fingerprint),
        start_unix_ns: probe.clock.start_unix_ns,
        stop_unix_ns: probe.clock.stop_unix_ns,
        ..HostEntry::default()
    }
}

/// A hash of `name`, so that the same files get the same ids in any lake. If that is taken, the address is hashed too.
fn free_id(letter: char, name: &str, address: &str, is_free: impl Fn(&String) -> bool) -> String {
    let salted = (0_u64..).map(|attempt| format!("{name} {address} {attempt}"));
    let mut ids =
        [name.to_owned()].into_iter().chain(salted).map(|text| format!("{letter}{:016x}", xxh3_64(text.as_bytes())));
    ids.find(is_free).unwrap_or_default()
}
