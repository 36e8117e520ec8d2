//! Each collective on a device, and how much of it no computation hid.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;

use super::Part;
use super::activity::{Activity, Label};
use super::sweep::DeviceSweep;
use crate::error::Result;
use crate::flow::SpillVec;
use crate::hlo::text::recorded;
use crate::hlo::{Collective, Phase};
use crate::xspace::LineKind;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CollectiveRun {
    pub start: i64,
    /// Negative if its start or its end lies outside the capture.
    pub duration: i64,
    pub exposed: i64,
    pub call_index: u64,
    pub label: u32,
    pub plane: u32,
    pub step: u32,
    pub is_async: u32,
}

/// A collective, and its device's exposed time before it began, which is negative if its start was not seen.
type Open = (CollectiveRun, i64);

pub(super) struct CollectiveFinder<'a> {
    labels: &'a [Label],
    /// Whether the device recorded spans from start to done. If not, the two ops are paired here.
    has_spans: bool,
    calls: HashMap<(Option<u64>, &'a str), u64>,
    started: HashMap<Collective, VecDeque<Open>>,
    /// By end, then in order of arrival.
    running: BTreeMap<(i64, u64), Open>,
    arrivals: u64,
    found: &'a mut SpillVec<CollectiveRun>,
}

impl<'a> CollectiveFinder<'a> {
    pub fn new(labels: &'a [Label], plane: usize, found: &'a mut SpillVec<CollectiveRun>) -> Self {
        let has_spans = labels
            .iter()
            .any(|label| label.plane == plane && label.line == LineKind::TpuAsyncOps && label.collective.is_some());
        Self {
            labels,
            has_spans,
            calls: HashMap::default(),
            started: HashMap::default(),
            running: BTreeMap::new(),
            arrivals: 0,
            found,
        }
    }

    #[inline]
    pub fn add(&mut self, activity: &Activity, sweep: &DeviceSweep) {
        let label = &self.labels[activity.label as usize];
        let (run, exposed) = match label.collective {
            None => return,
            Some((_, Phase::Whole)) => self.open(activity, sweep),
            Some(_) if self.has_spans => return,
            Some((kind, Phase::Start)) => {
                let open = self.open(activity, sweep);
                return self.started.entry(kind).or_default().push_back(open);
            }
            Some((kind, Phase::Done)) => match self.take_start(kind, label) {
                Some(open) => open,
                None => (self.open(activity, sweep).0, -1),
            },
        };
        self.arrivals += 1;
        self.running.insert((activity.end, self.arrivals), (run, exposed));
    }

    fn open(&mut self, activity: &Activity, sweep: &DeviceSweep) -> Open {
        let (Activity { start, plane, .. }, label) = (*activity, &self.labels[activity.label as usize]);
        let calls = self.calls.entry((label.op.program_id, &label.op.name)).or_default();
        let is_async = label.line == LineKind::TpuAsyncOps
            || Phase::of(label.op.category.as_deref().unwrap_or_default(), &label.op.name) != Phase::Whole;
        let (step, is_async) = (sweep.step_at(start), is_async.into());
        let run = CollectiveRun {
            start,
            duration: -1,
            exposed: 0,
            call_index: *calls,
            label: activity.label,
            plane,
            step,
            is_async,
        };
        *calls += 1;
        (run, exposed_by(start, sweep))
    }

    /// The start that the done op names as its operand, else the oldest of its kind.
    fn take_start(&mut self, kind: Collective, done: &Label) -> Option<Open> {
        /// Far more than a device keeps in flight. It bounds the search when starts are never finished.
        const SEARCHED: usize = 256;
        let started = self.started.get_mut(&kind)?;
        let operand =
            done.op.hlo_text.as_deref().and_then(recorded::operand_list).and_then(|list| list.rsplit('%').next());
        let named = started
            .iter()
            .take(SEARCHED)
            .position(|(run, _)| Some(&*self.labels[run.label as usize].op.name) == operand);
        let names_a_start = operand.is_some_and(|operand| Collective::of_hlo(operand).is_some());
        started.remove(named.or((!names_a_start).then_some(0))?)
    }

    #[inline]
    pub fn close_until(&mut self, time: i64, sweep: &DeviceSweep) -> Result<()> {
        while let Some(entry) = self.running.first_entry().filter(|entry| entry.key().0 <= time) {
            let ((end, _), (mut run, exposed)) = entry.remove_entry();
            if exposed >= 0 {
                run.duration = end - run.start;
                run.exposed = exposed_by(end, sweep) - exposed;
            }
            self.found.push(run)?;
        }
        Ok(())
    }

    pub fn finish(mut self, sweep: &DeviceSweep) -> Result<()> {
        self.close_until(i64::MAX, sweep)?;
        let mut unfinished: Vec<_> = self.started.into_values().flatten().map(|(run, _)| run).collect();
        unfinished.sort_by_key(|run| (run.start, run.label));
        self.found.extend(&unfinished)
    }
}

fn exposed_by(time: i64, sweep: &DeviceSweep) -> i64 {
    sweep.time_in(Part::Collective, time) - sweep.time_in(Part::Compute, time)
}
