//! Gives each instant of a window to the highest kind of work that is under way.

use super::Work;

#[derive(Clone)]
pub struct Sweep {
    window_end: i64,
    /// Time before this is given out.
    now: i64,
    /// When the work of each kind that has started so far ends.
    until: [i64; Work::COUNT],
    /// A bit for each kind whose work may not have ended.
    under_way: u16,
    totals: [i64; Work::COUNT],
    /// From the start of the first work to the end of the last.
    pub extent: Option<(i64, i64)>,
}

impl Sweep {
    pub const UNBOUNDED: (i64, i64) = (i64::MIN, i64::MAX);

    pub fn new((start, end): (i64, i64)) -> Self {
        Self {
            window_end: end,
            now: start,
            until: [i64::MIN; Work::COUNT],
            under_way: 0,
            totals: [0; Work::COUNT],
            extent: None,
        }
    }

    /// Work must come in start order.
    #[inline]
    pub fn add(&mut self, work: Work, start: i64, end: i64) {
        self.extent = Some(self.extent.map_or((start, end), |extent| (extent.0, extent.1.max(end))));
        self.advance(start);
        self.until[work as usize] = self.until[work as usize].max(end);
        self.under_way |= 1 << work as u16;
    }

    #[inline]
    fn advance(&mut self, to: i64) {
        let to = to.min(self.window_end);
        while self.under_way != 0 && self.now < to {
            let work = self.under_way.trailing_zeros() as usize;
            let stop = to.min(self.until[work]).max(self.now);
            self.totals[work] += stop - self.now;
            self.now = stop;
            self.under_way &= !(u16::from(self.until[work] <= stop) << work);
        }
        self.now = self.now.max(to);
    }

    pub fn totals(&mut self) -> &[i64; Work::COUNT] {
        self.advance(i64::MAX);
        &self.totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn higher_work_hides_lower_and_the_window_clips() {
        let mut sweep = Sweep::new((10, 100));
        let work =
            [(Work::HostCompute, 0, 60), (Work::Collective, 20, 50), (Work::Compute, 30, 40), (Work::Compute, 90, 200)];
        work.into_iter().for_each(|(work, start, end)| sweep.add(work, start, end));
        let totals = *sweep.totals();
        assert_eq!(
            [Work::Compute, Work::Collective, Work::HostCompute].map(|work| totals[work as usize]),
            [20, 20, 20]
        );
        assert_eq!(sweep.extent, Some((0, 200)));
    }
}
