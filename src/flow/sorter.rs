//! A merge sort whose runs can spill.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use bytemuck::Pod;

use super::{Account, SpillVec};
use crate::error::Result;

/// Small enough to be sorted in the processor's cache.
const RUN_ITEMS: usize = 32 << 10;
/// Items of each run that a merge holds.
const MERGE_ITEMS: usize = 256;

/// A record that a [`Sorter`] can order. Records with equal keys keep the order in which they were pushed.
pub trait Keyed: Pod {
    type Key: Ord + Copy;

    fn key(&self) -> Self::Key;
}

pub struct Sorter<T> {
    unsorted: Vec<T>,
    items: SpillVec<T>,
    runs: Vec<Range<usize>>,
}

impl<T: Keyed> Sorter<T> {
    pub fn new(account: &Account) -> Self {
        Self { unsorted: Vec::new(), items: SpillVec::sequential(account), runs: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, item: T) -> Result<()> {
        self.unsorted.push(item);
        if self.unsorted.len() == RUN_ITEMS { self.end_run() } else { Ok(()) }
    }

    fn end_run(&mut self) -> Result<()> {
        self.unsorted.sort_by_key(T::key);
        let Some(first) = self.unsorted.first() else { return Ok(()) };
        let start = self.items.len();
        // Input that is mostly in order makes a few long runs, which merge faster.
        let continues = start > 0 && self.items.get(start - 1)?.key() <= first.key();
        self.items.extend(&self.unsorted)?;
        match self.runs.last_mut() {
            Some(run) if continues => run.end = self.items.len(),
            _ => self.runs.push(start..self.items.len()),
        }
        self.unsorted.clear();
        Ok(())
    }

    /// Reads everything pushed so far, in order. It can be called again.
    pub fn sorted(&mut self) -> Result<Sorted<'_, T>> {
        self.end_run()?;
        let mut sorted = Sorted { items: &mut self.items, runs: Vec::new(), heads: BinaryHeap::new() };
        for (number, unread) in self.runs.iter().cloned().enumerate() {
            let mut run = Run { unread, buffer: Vec::new(), at: 0 };
            run.refill(sorted.items)?;
            sorted.heads.push(Reverse((run.buffer[0].key(), number)));
            sorted.runs.push(run);
        }
        Ok(sorted)
    }
}

struct Run<T> {
    unread: Range<usize>,
    buffer: Vec<T>,
    at: usize,
}

impl<T: Pod> Run<T> {
    fn refill(&mut self, items: &mut SpillVec<T>) -> Result<()> {
        self.buffer.clear();
        self.at = 0;
        if !self.unread.is_empty() {
            let end = self.unread.end.min(self.unread.start + MERGE_ITEMS);
            self.buffer.extend_from_slice(items.slice(self.unread.start, end)?);
            self.unread.start += self.buffer.len();
        }
        Ok(())
    }
}

pub struct Sorted<'a, T: Keyed> {
    items: &'a mut SpillVec<T>,
    runs: Vec<Run<T>>,
    heads: BinaryHeap<Reverse<(T::Key, usize)>>,
}

impl<T: Keyed> Sorted<'_, T> {
    #[inline]
    pub fn peek_key(&self) -> Option<T::Key> {
        self.heads.peek().map(|head| head.0.0)
    }

    pub fn peek(&self) -> Option<T> {
        self.heads.peek().map(|head| &self.runs[head.0.1]).map(|run| run.buffer[run.at])
    }

    #[inline]
    pub fn pop(&mut self) -> Result<Option<T>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let run = &mut self.runs[head.0.1];
        let item = run.buffer[run.at];
        run.at += 1;
        if run.at == run.buffer.len() {
            run.refill(self.items)?;
        }
        match run.buffer.get(run.at) {
            Some(next) => head.0.0 = next.key(),
            None => drop(PeekMut::pop(head)),
        }
        Ok(Some(item))
    }

    /// The next item, if it has this key.
    #[inline]
    pub fn pop_equal(&mut self, key: T::Key) -> Result<Option<T>> {
        self.pop_if(|next| next == key)
    }

    #[inline]
    pub fn pop_if(&mut self, test: impl FnOnce(T::Key) -> bool) -> Result<Option<T>> {
        if self.peek_key().is_some_and(test) { self.pop() } else { Ok(None) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flow::memory::Budget;

    impl Keyed for [u32; 2] {
        type Key = u32;

        fn key(&self) -> u32 {
            self[0]
        }
    }

    #[test]
    fn equals_a_stable_sort_when_it_spills_and_can_be_read_twice() {
        let account = Account::new(Budget::new(0));
        let scattered = (0..150_000_u32).map(|at| [at.wrapping_mul(2_654_435_761) % 1000, at]);
        let mut items: Vec<_> = scattered.chain((0..100_000).map(|at| [at / 50, at])).collect();
        let mut sorter = Sorter::new(&account);
        items.iter().for_each(|item| sorter.push(*item).unwrap());
        items.sort_by_key(|item| item[0]);
        for _ in 0..2 {
            let mut sorted = sorter.sorted().unwrap();
            assert!(std::iter::from_fn(|| sorted.pop().unwrap()).eq(items.iter().copied()));
        }
        assert!(account.spilled() > 0);
    }
}
