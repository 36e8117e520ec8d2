//! Walks each device's activities in time order, once the steps are known.

use std::sync::Arc;

use foldhash::HashMap;

use super::activity::{Activity, Label, NO_ID};
use super::collectives::CollectiveFinder;
use super::gaps::GapFinder;
use super::runs::{Launch, RunFinder};
use super::sweep::DeviceSweep;
use super::{CollectiveRun, DeviceTime, ProgramRun, Timeline};
use crate::error::Result;
use crate::flow::{Account, IdTable, Packed, Records, Sorter};
use crate::stages::steps::Resolved;
use crate::stages::windows::Windows;
use crate::xspace::{Index, LineKind};

/// What the walks of all of a host's lanes share.
pub struct Recording {
    pub(super) index: Arc<Index>,
    pub(super) labels: Vec<Label>,
    pub(super) window: (i64, i64),
    pub(super) gaps: GapFinder,
    pub(super) launches: IdTable<Launch>,
    pub(super) account: Account,
}

/// The activities of some devices.
pub struct Lane {
    pub(super) activities: Sorter<Activity>,
    pub(super) unclocked_runs: HashMap<u32, Windows<Option<(i64, i64)>>>,
}

pub struct Walked {
    devices: Vec<DeviceTime>,
    runs: Packed<ProgramRun>,
    collectives: Packed<CollectiveRun>,
}

impl Recording {
    pub fn walk(&self, mut lane: Lane, steps: &Resolved) -> Result<Walked> {
        let (mut runs, mut collectives) = (Packed::new(&self.account), Packed::new(&self.account));
        let (mut sorted, mut devices, labels) = (lane.activities.into_sorted()?, Vec::new(), &self.labels);
        while let Some((plane, _)) = sorted.peek_key() {
            let mut unclocked_runs = lane.unclocked_runs.remove(&plane).unwrap_or_default();
            let mut sweep = DeviceSweep::new(self.window, steps.windows(&self.index, plane as usize));
            let mut run_finder = RunFinder::new(labels, plane as usize, self.launches.clone(), &mut runs);
            let mut collective_finder = CollectiveFinder::new(labels, plane as usize, &mut collectives);
            while let Some(mut activity) = sorted.pop_if(|key| key.0 == plane)? {
                let label = &labels[activity.label as usize];
                if label.line == LineKind::TpuModules && activity.detail == NO_ID {
                    let extent = unclocked_runs.find(activity.start, activity.end).and_then(|extent| *extent);
                    activity.detail = extent.map_or(activity.end - activity.start, |(first, last)| last - first);
                }
                collective_finder.close_until(activity.start, &sweep)?;
                run_finder.close_until(activity.start, &sweep)?;
                sweep.add(label.part, activity.start, activity.end);
                collective_finder.add(&activity, &sweep);
                run_finder.add(&activity, &sweep)?;
            }
            collective_finder.finish(&sweep)?;
            run_finder.finish(&sweep)?;
            let gaps = self.gaps.of_device(plane, &sweep, labels, &self.index);
            let device = self.index.planes[plane as usize].name.clone();
            devices.push(DeviceTime { device, rows: sweep.finish(), gaps });
        }
        Ok(Walked { devices, runs, collectives })
    }

    pub fn finish(self, lanes: Vec<Walked>) -> Timeline {
        let (devices, runs, collectives): (Vec<_>, _, _) =
            lanes.into_iter().map(|lane| (lane.devices, lane.runs, lane.collectives)).collect();
        Timeline {
            index: self.index,
            devices: Arc::new(devices.into_iter().flatten().collect()),
            labels: self.labels,
            runs: Records(runs),
            collectives: Records(collectives),
        }
    }
}
