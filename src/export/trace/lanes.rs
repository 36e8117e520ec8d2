//! Viewers need the slices of a thread to nest, so one that overlaps another in part goes to a further thread.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Default)]
pub struct Lanes {
    /// The ends of the open slices of the first lane, where slices nest.
    nested: Vec<i64>,
    /// The other lanes hold one slice at a time: when each of those that are in use is free again, and the rest.
    busy: BinaryHeap<Reverse<(i64, usize)>>,
    free: BinaryHeap<Reverse<usize>>,
}

impl Lanes {
    /// Slices must come in start order. Lanes are numbered from 0 as they are first needed.
    pub fn place(&mut self, start: i64, end: i64) -> usize {
        while self.nested.pop_if(|open| *open <= start).is_some() {}
        if self.nested.last().is_none_or(|open| end <= *open) {
            self.nested.push(end);
            return 0;
        }
        while let Some(&Reverse((_, lane))) = self.busy.peek().filter(|next| next.0.0 <= start) {
            self.busy.pop();
            self.free.push(Reverse(lane));
        }
        let lane = self.free.pop().map_or(self.busy.len() + 1, |lane| lane.0);
        self.busy.push(Reverse((end, lane)));
        lane
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_partial_overlaps_leave_the_first_lane() {
        let mut lanes = super::Lanes::default();
        let slices = [(0, 10), (2, 5), (4, 12), (4, 13), (10, 20), (12, 25)];
        assert_eq!(slices.map(|(start, end)| lanes.place(start, end)), [0, 0, 1, 2, 0, 1]);
    }
}
