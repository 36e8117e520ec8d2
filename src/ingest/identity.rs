//! Decides which capture each file belongs to, and assigns the ids that never change. See `docs/lake.md`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use chrono::DateTime;
use xxhash_rust::xxh3::xxh3_64;

use super::neighbours::{Member, Neighbours};
use crate::lake::{ArchiveEntry, CaptureEntry, HostEntry, Manifest};
use crate::source::{Inputs, Layout, Place, Source};

/// The files of this run that belong to one capture.
#[derive(Default)]
pub struct Update {
    pub date: String,
    pub root: String,
    /// Each with where to read it, which may be a twin of the file at its address.
    pub hosts: Vec<(HostEntry, Source)>,
    /// The addresses of its files that could not be read.
    pub unreadable: BTreeSet<String>,
    /// The tables whose rows it lost with a file that someone deleted.
    pub lost_tables: BTreeSet<String>,
}

impl Update {
    /// For a capture that has to be redone though none of its files was given.
    pub fn of(stored: &CaptureEntry) -> Self {
        Self { date: stored.date.clone(), root: stored.root.clone(), ..Self::default() }
    }
}

pub type Slot = (PathBuf, String);
/// A capture's id, and one of its hosts.
type Known<'a> = (&'a String, &'a HostEntry);

/// A file and its compressed twin have one folder and one host name.
pub fn slot(place: &Place) -> Slot {
    (place.folder.clone(), place.host.clone())
}

pub struct Identities<'a> {
    manifest: &'a Manifest,
    inputs: &'a Inputs,
    layout: &'a Layout,
    /// By the slot's hash, which takes a fraction of its memory.
    by_slot: HashMap<u64, Known<'a>>,
    by_content: HashMap<&'a str, Vec<Known<'a>>>,
    /// The hosts that this run has a file for.
    seen: HashSet<String>,
    /// By run root, or by what the flags make one capture.
    neighbours: HashMap<(bool, PathBuf), Neighbours>,
    pub updates: BTreeMap<String, Update>,
    pub twins: Vec<HostEntry>,
}

fn slot_hash(place: &Place) -> u64 {
    xxh3_64(&[place.folder.as_os_str().as_encoded_bytes(), b"\0", place.host.as_bytes()].concat())
}

impl<'a> Identities<'a> {
    pub fn new(manifest: &'a Manifest, inputs: &'a Inputs) -> Self {
        let (mut by_slot, mut by_content, layout) =
            (HashMap::new(), HashMap::<_, Vec<_>>::new(), &inputs.search.layout);
        for known @ (_, host) in all_hosts(manifest) {
            by_slot.insert(slot_hash(&layout.place(host.address.as_ref())), known);
            by_content.entry(&*host.fingerprint).or_default().push(known);
        }
        let (seen, neighbours, updates, twins) = Default::default();
        Self { manifest, inputs, layout, by_slot, by_content, seen, neighbours, updates, twins }
    }

    pub fn at(&self, place: &Place) -> Option<Known<'a>> {
        self.by_slot.get(&slot_hash(place)).copied()
    }

    /// Adds the file if the lake has it as it is, which needs no look inside it. Returns its fingerprint then.
    pub fn add_if_unchanged(&mut self, source: &Source) -> Option<String> {
        let (capture_id, host) = self.at(&source.place)?;
        let is_same = host.address == source.path.to_string_lossy() && host.has_stamp(&source.stamp);
        is_same.then(|| self.record(capture_id, host.clone(), source)).map(|()| host.fingerprint.clone())
    }

    /// The neighbours of `other_places` are found too, for [`Self::capture_at`].
    pub fn add(&mut self, probed: Vec<(HostEntry, Source)>, other_places: &[Place]) {
        let new_content: HashMap<_, _> =
            probed.iter().map(|(host, source)| (slot_hash(&source.place), host.fingerprint.clone())).collect();
        let (manifest, inputs, layout) = (self.manifest, self.inputs, self.layout);
        let has_left = |known: &HostEntry| match new_content.get(&slot_hash(&layout.place(known.address.as_ref()))) {
            Some(fingerprint) => *fingerprint != known.fingerprint,
            None => has_left(known, manifest, inputs),
        };
        // In this order: files that were only touched, files that moved or were renamed, and files whose content changed.
        let mut rest = self.match_known(probed, |identities, host, source| {
            identities.at(&source.place).filter(|(_, known)| known.fingerprint == host.fingerprint)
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
        // Outside a time folder, new content in place of a forgotten file is another profiling.
        rest = self.match_known(rest, |identities, _, source| {
            identities
                .at(&source.place)
                .filter(|(id, _)| source.place.is_session_folder || identities.manifest.captures.contains_key(*id))
        });
        let twins = self.drop_archived_twins(&mut rest);
        self.find_neighbours(rest.iter().map(|(_, source)| &source.place).chain(other_places), &twins);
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

    /// An archive that was made of a folder, or unpacked into one, holds the same hosts and not more of them.
    /// Returns the twins of known hosts, each with its capture.
    fn drop_archived_twins(&mut self, files: &mut Vec<(HostEntry, Source)>) -> Vec<(&'a String, HostEntry)> {
        let (mut archives, mut twins) = (HashMap::new(), Vec::new());
        files.retain(|(host, source)| {
            let is_twin = |(_, known): &&Known| known.host == host.host && known.archive != host.archive;
            let known = self.by_content.get(&*host.fingerprint).and_then(|alike| alike.iter().find(is_twin)).copied();
            if let Some((capture_id, known)) = known.filter(|(_, known)| !self.seen.contains(&known.host_id)) {
                self.record(capture_id, known.clone(), source);
            }
            let first = archives.entry((host.fingerprint.clone(), host.host.clone())).or_insert(host.archive.clone());
            let is_new = known.is_none() && *first == host.archive;
            self.twins.extend((!is_new).then(|| host.clone()));
            twins.extend(known.map(|(capture_id, _)| (capture_id, host.clone())));
            is_new
        });
        twins
    }

    fn find_neighbours<'p>(&mut self, places: impl Iterator<Item = &'p Place>, twins: &[(&String, HostEntry)]) {
        self.neighbours.extend(places.map(|place| (place.neighbourhood(), Neighbours::new(self.layout.gap_seconds))));
        let unseen = all_hosts(self.manifest).filter(|(_, host)| !self.seen.contains(&host.host_id));
        let given = self.updates.iter().flat_map(|(id, update)| update.hosts.iter().map(move |(host, _)| (id, host)));
        let twins = twins.iter().map(|(capture_id, host)| (*capture_id, host));
        for (capture_id, host) in
            unseen.chain(given).chain(twins).take(if self.neighbours.is_empty() { 0 } else { usize::MAX })
        {
            let member = Member::of(host, self.layout);
            // A file that joins a forgotten capture is never read, so it takes a time to show that it belongs there.
            if (member.has_a_time() || !self.manifest.forgotten.contains_key(capture_id))
                && let Some(neighbours) = self.neighbours.get_mut(&member.place.neighbourhood())
            {
                neighbours.enrol(capture_id, member);
            }
        }
    }

    fn add_unknown(&mut self, mut files: Vec<(HostEntry, Source)>) {
        let known_ids: HashSet<_> = all_hosts(self.manifest).map(|(_, host)| &host.host_id).collect();
        let (mut first_with_content, manifest) = (HashMap::new(), self.manifest);
        files.sort_by_cached_key(|(host, Source { place, path, .. })| {
            (place.folder_time, place.folder.clone(), host.start_unix_ns, path.clone())
        });
        for unit in files.chunk_by(|(_, a), (_, b)| a.place.stays_with(&b.place)) {
            let (members, (first, source)): (Vec<_>, _) =
                (unit.iter().map(|(host, _)| Member::of(host, self.layout)).collect(), &unit[0]);
            let Some(neighbours) = self.neighbours.get_mut(&source.place.neighbourhood()) else { continue };
            let is_free = |id: &String| {
                !manifest.captures.contains_key(id)
                    && !manifest.forgotten.contains_key(id)
                    && !self.updates.contains_key(id)
            };
            let capture_id = neighbours
                .nearest(&members)
                .map_or_else(|| free_id('c', &first.fingerprint, &first.address, is_free), str::to_owned);
            members.into_iter().for_each(|member| neighbours.enrol(&capture_id, member));
            for (host, source) in unit {
                let name = format!("{capture_id}/{}/{}", host.rank.as_deref().unwrap_or_default(), host.host);
                // A file that was finished and then moved has neither its place nor its content.
                let is_predecessor = |known: &&HostEntry| {
                    (&known.host, &known.rank) == (&host.host, &host.rank)
                        && !self.seen.contains(&known.host_id)
                        && has_left(known, manifest, self.inputs)
                };
                let stored = manifest.captures.get(&capture_id).filter(|_| source.place.group.is_none());
                let host_id = match stored.and_then(|capture| capture.hosts.iter().find(is_predecessor)) {
                    Some(known) => known.host_id.clone(),
                    None => free_id('h', &name, &host.address, |id| !known_ids.contains(id) && !self.seen.contains(id)),
                };
                let mut alike = self.by_content.get(&*host.fingerprint).into_iter().flatten();
                let known = alike.find(|(id, known)| known.copy_of.is_none() && manifest.captures.contains_key(*id));
                let original = first_with_content
                    .entry(&host.fingerprint)
                    .or_insert(known.map_or(&capture_id, |known| known.0).clone());
                let copy_of = Some(original.clone()).filter(|original| *original != capture_id);
                self.record(&capture_id, HostEntry { host_id, copy_of, ..host.clone() }, source);
            }
        }
    }

    fn record(&mut self, capture_id: &str, host: HostEntry, source: &Source) {
        let update = self.updates.entry(capture_id.to_owned()).or_insert_with(|| {
            let day = |ns| DateTime::from_timestamp_nanos(ns).date_naive();
            let date = host.start_unix_ns.map(day).or(source.place.folder_time.map(|time| time.date()));
            let date = date.unwrap_or(day(source.stamp.modified_unix_ns)).to_string();
            let known = self.manifest.captures.get(capture_id).or(self.manifest.forgotten.get(capture_id));
            let root = self.layout.place(Path::new(&host.address)).root.to_string_lossy().into_owned();
            Update { date: known.map_or(date, |capture| capture.date.clone()), root, ..Update::default() }
        });
        self.seen.insert(host.host_id.clone());
        update.hosts.push((host, source.clone()));
    }

    /// The capture that a file which cannot be read would belong to.
    pub fn capture_at(&self, place: &Place) -> Option<String> {
        let known = self.at(place).map(|(id, _)| id.as_str());
        known.or_else(|| self.neighbours.get(&place.neighbourhood())?.nearest_by_path(place.clone())).map(str::to_owned)
    }
}

/// An archive that was packed anew is recorded before its members are sorted.
fn has_left(known: &HostEntry, manifest: &Manifest, inputs: &Inputs) -> bool {
    let Some(archive) = &known.archive else { return inputs.has_left(&known.address) };
    let name = known.address.get(archive.len() + 1..).unwrap_or_default();
    let lacks_it = |entry: &ArchiveEntry| entry.members.binary_search_by(|member| (*member.0).cmp(name)).is_err();
    inputs.has_left(archive) || manifest.archives.get(archive).is_some_and(lacks_it)
}

/// Those of live captures come last, so that they win a slot.
fn all_hosts(manifest: &Manifest) -> impl Iterator<Item = Known<'_>> {
    let captures = manifest.forgotten.iter().chain(&manifest.captures);
    captures.flat_map(|(id, capture)| capture.hosts.iter().map(move |host| (id, host)))
}

/// A hash of `name`, so that the same files get the same ids in any lake. If that is taken, the address is hashed too.
fn free_id(letter: char, name: &str, address: &str, is_free: impl Fn(&String) -> bool) -> String {
    let salted = (0_u64..).map(|attempt| format!("{name} {address} {attempt}"));
    let mut ids =
        [name.to_owned()].into_iter().chain(salted).map(|text| format!("{letter}{:016x}", xxh3_64(text.as_bytes())));
    ids.find(is_free).unwrap_or_default()
}
