//! What every kind of device shares in making steps: choosing groups, matching devices, ordering and flagging.

use std::sync::Arc;

use super::{Breakdown, DeviceStep, Source, Step};
use crate::error::Result;
use crate::flow::{Account, Reservation};
use crate::stages::grouping::{Cause, Group, Groups, Origin};
use crate::stages::windows::Windows;
use crate::xspace::{Batch, Index, PlaneKind};

/// A step whose devices are still named by their planes.
pub(super) struct Draft {
    pub step: Step,
    pub group: Option<usize>,
    /// How much of the step was seen, where the capture's window may have cut it short.
    pub seen: Option<u64>,
}

impl Draft {
    pub fn unmarked(source: Source) -> Self {
        let step = Step {
            name: None,
            step_num: None,
            source,
            is_measured_on_device: false,
            start: 0,
            duration: 0,
            is_incomplete: false,
            breakdown: Breakdown::default(),
            devices: Vec::new(),
        };
        Self { step, group: None, seen: None }
    }

    pub fn of_group(position: usize, group: &Group) -> Self {
        let mut draft = Self::unmarked(match group.origin {
            Origin::Annotation => Source::Annotation,
            Origin::FunctionRun => Source::FunctionRun,
            Origin::LoopIteration => Source::LoopIteration,
            Origin::Stored => Source::StoredGroup,
        });
        (draft.step.name, draft.step.step_num) = (group.name.as_deref().map(str::to_owned), group.step_num);
        draft.group = Some(position);
        draft
    }

    pub fn set_span(&mut self, (start, end): (i64, i64)) {
        (self.step.start, self.step.duration) = (start, end - start);
    }

    /// Takes the time and the breakdown of the slowest device.
    pub fn measure_on_device(&mut self) {
        let step = &mut self.step;
        if let Some(slowest) = step.devices.iter().rev().max_by_key(|device| device.duration) {
            (step.start, step.duration, step.breakdown) = (slowest.start, slowest.duration, slowest.breakdown);
            step.is_measured_on_device = true;
            self.seen = Some(step.devices.iter().map(|device| device.event_count).sum());
        }
    }
}

/// One entry per group. Where some groups are annotated, the others are not steps.
pub(super) fn drafts_by_group(groups: &Groups) -> Vec<Option<Draft>> {
    let is_annotated = groups.list.iter().any(|group| group.origin == Origin::Annotation);
    let draft = |(position, group): (usize, &Group)| {
        (!is_annotated || group.origin == Origin::Annotation).then(|| Draft::of_group(position, group))
    };
    groups.list.iter().enumerate().map(draft).collect()
}

/// Joins the devices' spans, each list in start order, into steps: by position or by overlap.
pub(super) fn match_devices<T>(mut devices: Vec<Vec<T>>, span: impl Fn(&T) -> (i64, i64)) -> Vec<Vec<T>> {
    devices.sort_by_key(|spans| std::cmp::Reverse(spans.len()));
    let reference: Vec<_> = devices.first().map(|spans| spans.iter().map(&span).collect()).unwrap_or_default();
    let mut steps: Vec<Vec<T>> = reference.iter().map(|_| Vec::new()).collect();
    for (number, spans) in devices.into_iter().enumerate() {
        let mut free = 0;
        let mut best_match = |(start, end): (i64, i64)| {
            let first = free + reference[free..].partition_point(|other| other.1 <= start);
            let overlapping = (first..reference.len()).take_while(|at| reference[*at].0 < end);
            let best = overlapping.min_by_key(|at| reference[*at].0.max(start) - reference[*at].1.min(end));
            best.inspect(|best| free = best + 1)
        };
        let matches: Vec<_> = spans.iter().map(|item| best_match(span(item))).collect();
        // Short runs on different devices may not overlap at all, so only overlaps with another position tell against it.
        let shifted =
            matches.iter().enumerate().filter(|(position, found)| found.is_some_and(|at| at != *position)).count();
        let by_position =
            number == 0 || (spans.len() == reference.len() && 2 * shifted <= matches.iter().flatten().count());
        for (position, (item, found)) in spans.into_iter().zip(matches).enumerate() {
            match if by_position { Some(position) } else { found } {
                Some(step) => steps[step].push(item),
                None => steps.push(vec![item]),
            }
        }
    }
    steps
}

pub struct Resolved {
    pub steps: Arc<Vec<Step>>,
    step_of_group: Vec<Option<u32>>,
    /// For each plane, the spans of steps that claim events which are in no step's group.
    spans: Vec<Vec<(i64, i64, u32)>>,
    _memory: Reservation,
}

impl Resolved {
    pub fn step_of_group(&self, group: usize) -> Option<u32> {
        self.step_of_group[group]
    }

    /// The start, end and position of each step on a plane, cut so that none overlaps the next.
    pub fn windows(&self, index: &Index, plane: usize) -> Vec<(i64, i64, u32)> {
        let device = index.planes[..plane].iter().filter(|plane| plane.kind.is_device()).count() as u32;
        let span = |step: &Step| match index.planes[plane].kind.is_device() {
            true => step
                .devices
                .iter()
                .find(|other| other.device == device)
                .map(|on_device| (on_device.start, on_device.end)),
            false => Some((step.start, step.start + step.duration)),
        };
        let mut windows: Vec<_> = self
            .steps
            .iter()
            .zip(0..)
            .filter_map(|(step, at)| span(step).map(|(start, end)| (start, end, at)))
            .collect();
        windows.sort_unstable();
        (1..windows.len()).for_each(|next| windows[next - 1].1 = windows[next - 1].1.min(windows[next].0));
        windows
    }

    pub(super) fn new(mut drafts: Vec<Draft>, groups: &Groups, index: &Index, account: &Account) -> Self {
        // A host runs ahead of its devices, so steps that are timed on each are in order only by their roots.
        let root_start = |draft: &Draft| Some(groups.list[draft.group?].span?.0);
        let by_roots = drafts.iter().all(|draft| root_start(draft).is_some());
        drafts.sort_by_key(|draft| root_start(draft).filter(|_| by_roots).unwrap_or(draft.step.start));
        flag_incomplete(&mut drafts, index.has_device_events());
        let (mut step_of_group, mut spans) = (vec![None; groups.list.len()], vec![Vec::new(); index.planes.len()]);
        let planes_where =
            |test: fn(PlaneKind) -> bool| (0..spans.len()).filter(move |at| test(index.planes[*at].kind));
        let (devices, hosts): (Vec<_>, Vec<_>) =
            (planes_where(PlaneKind::is_device).collect(), planes_where(|kind| kind == PlaneKind::Host).collect());
        for (Draft { step, group, .. }, number) in drafts.iter_mut().zip(0..) {
            group.iter().for_each(|group| step_of_group[*group] = Some(number));
            if group.is_none() && step.devices.is_empty() {
                hosts.iter().for_each(|plane| spans[*plane].push((step.start, step.start + step.duration, number)));
            }
            step.devices.sort_by_key(|device| device.device);
            for DeviceStep { device, start, end, .. } in &mut step.devices {
                if !(groups.is_stored && group.is_some()) {
                    spans[*device as usize].push((*start, *end, number));
                }
                *device = devices.partition_point(|plane| *plane < *device as usize) as u32;
            }
        }
        spans.iter_mut().for_each(|spans| spans.sort_unstable());
        let steps: Vec<_> = drafts.into_iter().map(|draft| draft.step).collect();
        let size = |step: &Step| size_of::<Step>() + step.devices.capacity() * size_of::<DeviceStep>();
        let _memory = account.reserve(steps.iter().map(size).sum());
        Self { steps: Arc::new(steps), step_of_group, spans, _memory }
    }
}

fn flag_incomplete(drafts: &mut [Draft], has_device: bool) {
    let most_devices = drafts.iter().map(|draft| draft.step.devices.len()).max().unwrap_or(0);
    let is_seen = |draft: &Draft| draft.seen.is_some();
    let (first, last) = (drafts.iter().position(is_seen).unwrap_or(0), drafts.iter().rposition(is_seen).unwrap_or(0));
    let least_seen_inside =
        drafts.get(first + 1..last).and_then(|inner| inner.iter().filter_map(|draft| draft.seen).min());
    for (position, Draft { step, seen, .. }) in drafts.iter_mut().enumerate() {
        // Counts repeat exactly from step to step. Times do not, so only a large shortfall tells.
        let slack = if step.devices.is_empty() && step.source != Source::ProgramRepeats { 2 } else { 1 };
        let is_short = seen.zip(least_seen_inside).is_some_and(|(seen, least)| seen.saturating_mul(slack) < least);
        let lacks_device = step.devices.len() < most_devices.max(has_device.into());
        step.is_incomplete = lacks_device || (is_short && (position == first || position == last));
    }
}

/// Gives each event its step, on a second reading of the file.
pub struct StepOfEvent {
    groups: Arc<Groups>,
    resolved: Arc<Resolved>,
    plane: Option<usize>,
    spans: Windows<u32>,
}

impl StepOfEvent {
    pub fn new(groups: Arc<Groups>, resolved: Arc<Resolved>) -> Self {
        Self { groups, resolved, plane: None, spans: Windows::default() }
    }

    pub fn steps(&mut self, batch: &Batch, nodes: &[u32]) -> Result<Vec<Option<u32>>> {
        let (line, mut lookup) = (batch.line(), self.groups.lookup());
        if self.plane.replace(line.plane) != self.plane {
            self.spans = Windows::default();
            self.spans.items.clone_from(&self.resolved.spans[line.plane]);
        }
        let mut steps = Vec::with_capacity(nodes.len());
        for (event, node) in batch.iter().zip(nodes) {
            let by_group =
                lookup.group(Cause::of(event, *node, line.kind))?.and_then(|group| self.resolved.step_of_group(group));
            let by_time = || event.has_start().then(|| self.spans.find(event.start, event.end()).copied())?;
            steps.push(by_group.or_else(by_time));
        }
        Ok(steps)
    }
}

#[cfg(test)]
mod tests {
    use super::match_devices;

    #[test]
    fn devices_match_by_overlap_when_one_missed_a_step() {
        let steps = match_devices(vec![vec![(0, 9), (10, 19)], vec![(11, 20), (21, 30)]], |span| *span);
        assert_eq!(steps, [vec![(0, 9)], vec![(10, 19), (11, 20)], vec![(21, 30)]]);
    }

    #[test]
    fn devices_match_by_position_when_their_clocks_are_apart() {
        let steps = match_devices(vec![vec![(0, 9), (10, 19)], vec![(100, 109), (110, 119)]], |span| *span);
        assert_eq!(steps, [[(0, 9), (100, 109)], [(10, 19), (110, 119)]]);
    }
}
