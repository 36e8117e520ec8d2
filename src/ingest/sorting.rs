//! Sorts a batch of files into captures, twins, archives and rejections. It opens only those that are new or changed.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::cluster::{self, Cluster};
use super::identity::{Identities, Update, slot};
use crate::error::{BadInput, Result};
use crate::flow::Runtime;
use crate::lake::{HostEntry, Manifest};
use crate::source::store::CONCURRENCY;
use crate::source::{Inputs, Probe, Probed, Rejection, Shelf, Source, is_archive_name};

#[derive(Default)]
pub struct Sorted {
    pub updates: BTreeMap<String, Update>,
    pub twins: Vec<HostEntry>,
    /// Each with its members, which are still to be sorted.
    pub archives: Vec<(Source, Vec<Source>)>,
    pub rejections: Vec<Rejection>,
    /// The addresses of files that an earlier run rejected, and that have not changed.
    pub dead: Vec<String>,
    /// By address, the capture that each file of the last two kinds would belong to.
    pub captures_of_unreadable: HashMap<String, String>,
}

/// With `force`, every file is opened.
pub async fn sort(
    runtime: &Runtime,
    cluster: Option<Cluster<'_>>,
    manifest: &Manifest,
    inputs: &Inputs,
    sources: &[Source],
    force: bool,
) -> Result<Sorted> {
    let (mut identities, mut sorted) = (Identities::new(manifest, inputs), Sorted::default());
    // Of the files in one slot, the one that the lake has, else the first, stands for all.
    let (mut taken, mut changed) = (HashMap::new(), Vec::new());
    for source in sources {
        if !force && manifest.rejected.get(&source.address()).is_some_and(|entry| entry.still_holds(&source.stamp)) {
            sorted.dead.push(source.address());
        } else if let Some(fingerprint) = (!force).then(|| identities.add_if_unchanged(source)).flatten() {
            taken.insert(slot(&source.place), (fingerprint, source.path.clone()));
        } else {
            changed.push(source.clone());
        }
    }
    changed.sort_by_cached_key(|source| {
        identities.at(&source.place).is_none_or(|(_, known)| known.address != source.address())
    });
    let mut probed = Vec::new();
    for (host, source) in describe(runtime, cluster, manifest, inputs, changed, force, &mut sorted).await? {
        let (fingerprint, first) =
            taken.entry(slot(&source.place)).or_insert((host.fingerprint.clone(), source.path.clone()));
        if *first == source.path {
            probed.push((host, source));
            continue;
        }
        if *fingerprint != host.fingerprint {
            let cause = format!("it differs from {}, which has the same host name", first.display());
            sorted
                .rejections
                .push(Rejection::for_now(source.path, BadInput { cause, offset: None, advice: "rename one of them" }));
        }
        sorted.twins.push(host);
    }
    let unreadable = sorted.rejections.iter().map(|rejection| rejection.path.to_string_lossy().into_owned());
    let unreadable: Vec<_> = unreadable.chain(sorted.dead.clone()).collect();
    let places: Vec<_> = unreadable.iter().map(|address| inputs.search.layout.place(address.as_ref())).collect();
    identities.add(probed, &places);
    for (address, place) in
        unreadable.into_iter().zip(&places).filter(|(address, _)| !is_archive_name(address.as_ref()))
    {
        let Some(id) = identities.capture_at(place) else { continue };
        // A host is not missing if its twin was read, or if the lake has its rows from before the file was spoiled.
        let is_missing = !taken.contains_key(&slot(place)) && identities.at(place).is_none();
        let stored = manifest.captures.get(&id).map(Update::of);
        if is_missing && (stored.is_some() || identities.updates.contains_key(&id)) {
            identities
                .updates
                .entry(id.clone())
                .or_insert(stored.unwrap_or_default())
                .unreadable
                .insert(address.clone());
        }
        sorted.captures_of_unreadable.insert(address, id);
    }
    sorted.twins.append(&mut identities.twins);
    Ok(Sorted { updates: identities.updates, ..sorted })
}

/// The profiles among the files. The others are added to `sorted`.
async fn describe(
    runtime: &Runtime,
    cluster: Option<Cluster<'_>>,
    manifest: &Manifest,
    inputs: &Inputs,
    files: Vec<Source>,
    force: bool,
    sorted: &mut Sorted,
) -> Result<Vec<(HostEntry, Source)>> {
    let (cx, shelf, layout) =
        (runtime.context("identify"), Arc::new(Shelf::default()), Arc::new(inputs.search.layout.clone()));
    let twin_of =
        |source: &Source| manifest.twins.get(&source.address()).filter(|twin| !force && twin.has_stamp(&source.stamp));
    let unknown = || files.iter().filter(|source| twin_of(source).is_none()).cloned().collect();
    let elsewhere =
        RefCell::new(cluster.map_or(Ok(HashMap::new()), |cluster| cluster::probe(cluster, unknown(), &layout))?);
    let look = async |source: Source| {
        let probed = elsewhere.borrow_mut().remove(&source.path);
        match (twin_of(&source), probed) {
            (Some(twin), _) => Ok((source, Probed::Profile(twin.probe()))),
            (_, Some(probed)) => Ok(probed),
            _ => source.probe(&cx, shelf.clone(), layout.clone()).await.inspect(|_| cx.count_rows(1)),
        }
    };
    let (mut looks, mut profiles) =
        (stream::iter(files).map(&look).buffered(CONCURRENCY.max(runtime.threads())), Vec::new());
    while let Some((source, probed)) = looks.try_next().await? {
        match probed {
            Probed::Profile(probe) => profiles.push((entry(&source, probe), source)),
            Probed::Archive(members) if members.is_empty() && layout.inputs.contains(&source.path) => {
                let (cause, advice) =
                    ("an archive with no *.xplane.pb file in it".into(), "pack the profiler's log folder");
                sorted.rejections.push(Rejection::for_now(source.path, BadInput { cause, offset: None, advice }));
            }
            Probed::Archive(members) => sorted.archives.push((source, members)),
            Probed::Rejected(rejection) => sorted.rejections.push(rejection),
        }
    }
    Ok(profiles)
}

fn entry(source: &Source, probe: Probe) -> HostEntry {
    HostEntry {
        host: source.place.host.clone(),
        rank: source.place.rank.clone(),
        address: source.address(),
        archive: source.archive().map(Source::address),
        size: source.stamp.size,
        version: source.stamp.version.clone(),
        fingerprint: format!("{:016x}", probe.fingerprint),
        start_unix_ns: probe.clock.start_unix_ns,
        stop_unix_ns: probe.clock.stop_unix_ns,
        ..HostEntry::default()
    }
}
