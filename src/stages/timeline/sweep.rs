//! Gives each instant of a device's window to one part and to one step.

use super::{NO_STEP, Part};

pub(super) struct DeviceSweep {
    window_end: i64,
    /// Time before this is given out.
    now: i64,
    /// When the work of each part that has started so far ends. Idleness never does.
    until: [i64; 5],
    sums: [i64; 5],
    steps: Vec<(i64, i64, u32)>,
    in_steps: Vec<[i64; 5]>,
    /// The first step that has not ended.
    next_step: usize,
}

impl DeviceSweep {
    pub fn new((start, window_end): (i64, i64), steps: Vec<(i64, i64, u32)>) -> Self {
        let until = [i64::MIN, i64::MIN, i64::MIN, i64::MIN, i64::MAX];
        Self { window_end, now: start, until, sums: [0; 5], in_steps: vec![[0; 5]; steps.len()], steps, next_step: 0 }
    }

    /// Work must come in start order.
    #[inline]
    pub fn add(&mut self, part: Option<Part>, start: i64, end: i64) {
        self.advance(start);
        if let Some(part) = part {
            self.until[part as usize] = self.until[part as usize].max(end);
        }
    }

    #[inline]
    fn advance(&mut self, to: i64) {
        loop {
            while self.steps.get(self.next_step).is_some_and(|step| step.1 <= self.now) {
                self.next_step += 1;
            }
            if self.now >= to {
                return;
            }
            let step = self.steps.get(self.next_step);
            let is_inside = step.is_some_and(|step| step.0 <= self.now);
            let boundary = to.min(step.map_or(i64::MAX, |step| if is_inside { step.1 } else { step.0 }));
            for (part, until) in self.until.into_iter().enumerate() {
                let time = boundary.min(until).max(self.now) - self.now;
                self.now += time;
                self.sums[part] += time;
                if is_inside {
                    self.in_steps[self.next_step][part] += time;
                }
            }
        }
    }

    /// The time so far in the parts up to `last`, at a moment before which nothing more will start.
    #[inline]
    pub fn time_in(&self, last: Part, at: i64) -> i64 {
        let until = self.until[..=last as usize].iter().fold(self.now, |latest, until| latest.max(*until));
        self.sums[..=last as usize].iter().sum::<i64>() + at.min(until).max(self.now) - self.now
    }

    #[inline]
    pub fn step_at(&self, time: i64) -> u32 {
        if let Some(step) = self.steps.get(self.next_step).filter(|step| (step.0..step.1).contains(&time)) {
            return step.2;
        }
        let last_begun = self.steps.partition_point(|step| step.0 <= time).checked_sub(1).map(|at| self.steps[at]);
        last_begun.filter(|step| time < step.1).map_or(NO_STEP, |step| step.2)
    }

    pub fn finish(mut self) -> Vec<(Option<u32>, [i64; 5])> {
        self.advance(self.window_end);
        let outside =
            std::array::from_fn(|part| self.sums[part] - self.in_steps.iter().map(|times| times[part]).sum::<i64>());
        self.steps.iter().map(|step| Some(step.2)).zip(self.in_steps).chain([(None, outside)]).collect()
    }
}
