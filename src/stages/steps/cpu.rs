//! Steps that are measured on the host alone.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::draft::{Draft, drafts_by_group};
use super::events::HostWork;
use super::sweep::Sweep;
use super::{Breakdown, Source, Work};
use crate::error::Result;
use crate::flow::Sorter;
use crate::stages::grouping::{Cause, Groups, Origin};
use crate::stages::windows::Windows;
use crate::xspace::{EventRef, Key};

/// A start, an end and a number of ops.
type Run = (i64, i64, u64);

/// The name of each compiled program, and its runs by their ids.
#[derive(Default)]
pub(super) struct ProgramRuns(BTreeMap<i64, (Option<String>, HashMap<i64, Run>)>);

impl ProgramRuns {
    #[inline]
    pub fn add(&mut self, event: EventRef) {
        if let Some((program, id)) = event.int(Key::ProgramId).zip(event.run_id()) {
            let (_, runs) = self
                .0
                .entry(program)
                .or_insert_with(|| (event.text(Key::HloModule).map(String::from), HashMap::default()));
            let run = runs.entry(id).or_insert((event.start, event.end(), 0));
            *run = (run.0.min(event.start), run.1.max(event.end()), run.2 + 1);
        }
    }

    /// The program that took the most time, among those that ran more than once.
    fn dominant(self) -> (Option<String>, Vec<Run>) {
        let repeated = self.0.into_values().filter(|(_, runs)| runs.len() > 1);
        let (name, runs) = repeated
            .max_by_key(|(_, runs)| runs.values().map(|run| i128::from(run.1 - run.0)).sum::<i128>())
            .unwrap_or_default();
        let mut runs: Vec<_> = runs.into_values().collect();
        runs.sort_unstable();
        (name, runs)
    }
}

pub(super) fn steps(
    groups: &Groups,
    host: &mut Sorter<HostWork>,
    runs: ProgramRuns,
    has_device: bool,
) -> Result<Vec<Draft>> {
    let by_group = group_steps(groups, host, has_device)?;
    if by_group.is_empty() { repeat_steps(runs, host) } else { Ok(by_group) }
}

/// Sweeps the host's work of each group within that group's window.
pub(super) fn sweep_groups(
    groups: &Groups,
    host: &mut Sorter<HostWork>,
    window: impl Fn(usize) -> (i64, i64),
) -> Result<Vec<Sweep>> {
    let mut sweeps: Vec<_> = (0..groups.list.len()).map(|group| Sweep::new(window(group))).collect();
    if !sweeps.is_empty() {
        let (mut sorted, mut lookup) = (host.sorted()?, groups.lookup());
        while let Some(work) = sorted.pop()? {
            if let Some(group) = lookup.group(Cause::node(work.node))? {
                sweeps[group].add(work.work(), work.start, work.end);
            }
        }
    }
    Ok(sweeps)
}

fn group_steps(groups: &Groups, host: &mut Sorter<HostWork>, has_device: bool) -> Result<Vec<Draft>> {
    let marker = |group: usize| groups.list[group].span.filter(|_| groups.list[group].origin == Origin::Annotation);
    let sweeps = sweep_groups(groups, host, |group| marker(group).unwrap_or(Sweep::UNBOUNDED))?;
    let finish = |(group, (draft, mut sweep)): (usize, (Option<Draft>, Sweep))| {
        // Where a device did the work, a call that never reached it is not a step.
        let mut draft = draft.filter(|_| marker(group).is_some() || !has_device)?;
        let root = groups.list[group].span;
        let hull = || sweep.extent.map(|work| root.map_or(work, |root| (root.0.min(work.0), root.1.max(work.1))));
        draft.set_span(marker(group).or_else(hull)?);
        draft.seen = root.is_none().then_some(draft.step.duration as u64);
        // With a TPU, only the host's input work was kept.
        let observed = if has_device { &Work::ON_CPU[..2] } else { &Work::ON_CPU };
        draft.step.breakdown = Breakdown::of(sweep.totals(), observed);
        Some(draft)
    };
    Ok(drafts_by_group(groups).into_iter().zip(sweeps).enumerate().filter_map(finish).collect())
}

fn repeat_steps(runs: ProgramRuns, host: &mut Sorter<HostWork>) -> Result<Vec<Draft>> {
    let ((name, runs), mut sweeps) = (runs.dominant(), Windows::default());
    if runs.is_empty() {
        return Ok(Vec::new());
    }
    runs.iter().for_each(|&(start, end, _)| sweeps.push(start, end, Sweep::new((start, end))));
    let mut sorted = host.sorted()?;
    while let Some(work) = sorted.pop()? {
        if let Some(sweep) = sweeps.find(work.start, work.end) {
            sweep.add(work.work(), work.start, work.end);
        }
    }
    let draft = |((start, end, mut sweep), (_, _, ops)): ((i64, i64, Sweep), (i64, i64, u64))| {
        let mut draft = Draft { seen: Some(ops), ..Draft::unmarked(Source::ProgramRepeats) };
        draft.set_span((start, end));
        draft.step.name = name.clone();
        draft.step.breakdown = Breakdown::of(sweep.totals(), &[Work::Collective, Work::HostCompute]);
        draft
    };
    Ok(sweeps.items.into_iter().zip(runs).map(draft).collect())
}
