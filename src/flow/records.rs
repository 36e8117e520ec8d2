//! Finished lists that can spill, for several readers.

use std::sync::{Mutex, PoisonError};

use bytemuck::Pod;

use super::{Account, Keyed, Sorter, SpillVec};
use crate::error::Result;

pub struct Records<T>(Mutex<SpillVec<T>>);

impl<T: Pod> Records<T> {
    pub fn new(items: SpillVec<T>) -> Self {
        Self(Mutex::new(items))
    }

    pub fn try_for_each(&self, mut visit: impl FnMut(T) -> Result<()>) -> Result<()> {
        let mut items = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (0..items.len()).try_for_each(|at| visit(items.get(at)?))
    }
}

/// Records by key. It is fastest when keys are asked for in about their order.
pub struct IdTable<T> {
    items: SpillVec<T>,
    next: usize,
}

impl<T: Keyed> IdTable<T> {
    pub fn new(mut sorter: Sorter<T>, account: &Account) -> Result<Self> {
        let (mut sorted, mut items) = (sorter.sorted()?, SpillVec::random(account));
        while let Some(item) = sorted.pop()? {
            items.push(item)?;
        }
        Ok(Self { items, next: 0 })
    }

    pub fn get(&mut self, key: T::Key) -> Result<Option<T>> {
        let position = self.items.find_near(&mut self.next, |item| item.key().cmp(&key))?;
        position.map(|position| self.items.get(position)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flow::memory::Budget;

    #[test]
    fn keys_are_found_in_any_order() {
        let account = Account::new(Budget::new(1 << 20));
        let mut sorter = Sorter::new(&account);
        (0..500_u32).for_each(|at| sorter.push([3 * at, at]).unwrap());
        let mut table = IdTable::new(sorter, &account).unwrap();
        for key in (0..3000_u32).map(|at| at * 7919 % 1600) {
            assert_eq!(table.get(key).unwrap(), (key % 3 == 0 && key < 1500).then_some([key, key / 3]));
        }
    }
}
