//! Breaks down steps on GPUs. Only those under way have sweeps, which are several times the size of a step.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::draft::Draft;
use super::sweep::Sweep;
use super::{Breakdown, Step, Work};

/// One sweep for a step on its host, and one for each of its GPUs.
struct StepSweeps {
    step: Sweep,
    devices: Vec<(u32, Sweep)>,
}

/// Work must come in start order, over all steps.
pub(super) struct UnderWay<'a> {
    drafts: &'a mut [Option<Draft>],
    observed: &'a [Work],
    sweeps: Vec<Option<Box<StepSweeps>>>,
    /// When each step that has sweeps ends, and its position.
    ends: BinaryHeap<Reverse<(i64, usize)>>,
}

impl<'a> UnderWay<'a> {
    pub fn new(drafts: &'a mut [Option<Draft>], observed: &'a [Work]) -> Self {
        let [on_host, on_gpu] = [observed, &Work::ON_GPU].map(|kinds| Breakdown::of(&[0; Work::COUNT], kinds));
        for Draft { step, .. } in drafts.iter_mut().flatten() {
            step.breakdown = on_host;
            step.devices.iter_mut().for_each(|device| device.breakdown = on_gpu);
        }
        Self { sweeps: drafts.iter().map(|_| None).collect(), drafts, observed, ends: BinaryHeap::new() }
    }

    /// Work on the host has no plane. A position that is no step's is ignored.
    #[inline]
    pub fn add(&mut self, position: usize, plane: Option<u32>, work: Work, (start, end): (i64, i64)) {
        if self.sweeps.get(position).is_some_and(Option::is_none) {
            self.open(position, start);
        }
        let Some(Some(sweeps)) = self.sweeps.get_mut(position) else { return };
        sweeps.step.add(work, start, end);
        if let Some((_, sweep)) = sweeps.devices.iter_mut().find(|device| Some(device.0) == plane) {
            sweep.add(work, start, end);
        }
    }

    #[cold]
    fn open(&mut self, position: usize, now: i64) {
        let Some(Draft { step, .. }) = &self.drafts[position] else { return };
        let Step { start, duration, devices, .. } = step;
        let end = devices.iter().fold(start + duration, |end, device| end.max(device.end));
        if now < end {
            let devices = devices.iter().map(|device| (device.device, Sweep::new((device.start, device.end))));
            let sweeps = StepSweeps { step: Sweep::new((*start, start + duration)), devices: devices.collect() };
            self.close_until(now);
            self.sweeps[position] = Some(Box::new(sweeps));
            self.ends.push(Reverse((end, position)));
        }
    }

    fn close_until(&mut self, now: i64) {
        while let Some(&Reverse((_, position))) = self.ends.peek().filter(|Reverse((end, _))| *end <= now) {
            self.ends.pop();
            let (Some(draft), Some(mut sweeps)) = (&mut self.drafts[position], self.sweeps[position].take()) else {
                continue;
            };
            draft.step.breakdown = Breakdown::of(sweeps.step.totals(), self.observed);
            for (device, (_, sweep)) in draft.step.devices.iter_mut().zip(&mut sweeps.devices) {
                device.breakdown = Breakdown::of(sweep.totals(), &Work::ON_GPU);
            }
        }
    }

    pub fn finish(mut self) {
        self.close_until(i64::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::super::Source;
    use super::*;

    #[test]
    fn steps_that_have_ended_hold_no_sweeps_and_late_work_changes_nothing() {
        let draft = |number: i64| {
            let mut draft = Draft::unmarked(Source::Annotation);
            draft.set_span((10 * number, 10 * number + 15));
            Some(draft)
        };
        let mut drafts: Vec<_> = (0..101).map(draft).collect();
        let mut under_way = UnderWay::new(&mut drafts, &Work::ALL);
        for (position, start) in (0..100).zip((0..).step_by(10)) {
            under_way.add(position, None, Work::Compute, (start, start + 3));
            // The step before has 5 left, and the one before that has ended.
            for earlier in (1..=2).filter_map(|back| position.checked_sub(back)) {
                under_way.add(earlier, None, Work::Compute, (start, start + 100));
            }
            assert!(under_way.sweeps.iter().flatten().count() <= 2);
        }
        under_way.finish();
        let times: Vec<_> = drafts.iter().flatten().map(|draft| draft.step.breakdown.get(Work::Compute)).collect();
        assert_eq!(times, [vec![Some(8); 99], vec![Some(3), Some(0)]].concat());
    }
}
