//! The programs that this process has decoded, by content, so that hosts which carry the same one share the work.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use foldhash::HashMap;

use super::Program;
use crate::error::Result;

/// Recent programs may keep this part of the memory limit while no host uses them.
const SHARE_OF_LIMIT: usize = 8;

static SHELVES: LazyLock<Mutex<Shelves>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Shelves {
    /// Each has its own lock, which is held while its program is decoded.
    slots: HashMap<u128, Arc<Mutex<Slot>>>,
    recent: VecDeque<(u128, Arc<Program>)>,
    recent_bytes: usize,
}

#[derive(Default)]
struct Slot {
    verdict: Option<Verdict>,
    program: Weak<Program>,
}

#[derive(Clone)]
pub(super) struct Verdict {
    /// `None` if it cannot be decoded.
    pub fingerprint: Option<u64>,
    pub problem: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Library {
    budget: usize,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn slot(key: u128) -> Arc<Mutex<Slot>> {
    locked(&SHELVES).slots.entry(key).or_default().clone()
}

impl Library {
    pub fn within(memory_limit: usize) -> Self {
        Self { budget: memory_limit / SHARE_OF_LIMIT }
    }

    /// It outlasts the decoded program.
    pub(super) fn verdict(self, key: u128, bytes: impl FnOnce() -> Vec<u8>) -> Verdict {
        let slot = slot(key);
        let mut slot = locked(&slot);
        slot.verdict.clone().unwrap_or_else(|| self.decode(key, &mut slot, bytes()).0)
    }

    /// Never decodes, and never waits for a thread that does.
    pub fn at_hand(self, key: u128) -> Option<Arc<Program>> {
        slot(key).try_lock().ok()?.program.upgrade()
    }

    /// `None` if it is damaged. The bytes are asked for only if the program is not at hand.
    pub fn get(self, key: u128, bytes: impl FnOnce() -> Result<Vec<u8>>) -> Result<Option<Arc<Program>>> {
        let slot = slot(key);
        let mut slot = locked(&slot);
        match slot.program.upgrade() {
            None => Ok(self.decode(key, &mut slot, bytes()?).1),
            program => Ok(program),
        }
    }

    fn decode(self, key: u128, slot: &mut Slot, bytes: Vec<u8>) -> (Verdict, Option<Arc<Program>>) {
        let (problem, program) = match Program::decode(bytes) {
            Ok(program) => (program.memory_problem.clone(), Some(Arc::new(program))),
            Err(damage) => (Some(damage.0), None),
        };
        if let Some(program) = &program {
            slot.program = Arc::downgrade(program);
            let shelves = &mut *locked(&SHELVES);
            shelves.recent_bytes += program.size();
            while let Some((_, oldest)) = shelves.recent.pop_front_if(|_| shelves.recent_bytes > self.budget) {
                shelves.recent_bytes -= oldest.size();
            }
            shelves.recent.push_back((key, program.clone()));
        }
        let verdict = Verdict { fingerprint: program.as_ref().map(|program| program.fingerprint), problem };
        (slot.verdict.insert(verdict).clone(), program)
    }

    /// Frees the programs of a capture that is finished.
    pub fn release(self, is_finished: impl Fn(u128) -> bool) {
        let shelves = &mut *locked(&SHELVES);
        shelves.recent.retain(|(key, _)| !is_finished(*key));
        shelves.recent_bytes = shelves.recent.iter().map(|(_, program)| program.size()).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hlo::fingerprint::content_key;
    use crate::hlo::testing::*;

    #[test]
    fn a_program_is_decoded_once_while_it_is_in_use() {
        let bytes = program([computation("decoded once", [parameter("p", 0, "f32[]")])]).encode_to_vec();
        let (library, key) = (Library::within(1 << 30), content_key(&bytes));
        let first = library.get(key, || Ok(bytes.clone())).unwrap().unwrap();
        let second = library.get(key, || panic!("read again")).unwrap().unwrap();
        assert!(Arc::ptr_eq(&first, &second));
        let (fingerprint, weak) = (first.fingerprint, Arc::downgrade(&first));
        drop((first, second));
        library.release(|finished| finished == key);
        assert!(weak.upgrade().is_none());
        assert_eq!(library.verdict(key, || panic!("read again")).fingerprint, Some(fingerprint));
    }
}
