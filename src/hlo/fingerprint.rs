//! A hash of what a program computes, which is the same in every process that compiled it.

use xxhash_rust::xxh3::Xxh3;

use crate::xspace::wire::{Malformed, fields};

const MODULE: u64 = 1;
const COMPUTATIONS: u64 = 3;
const INSTRUCTIONS: u64 = 2;
/// Source locations, tuning choices and frontend notes differ between hosts. Ids are counters within a process.
const LEFT_OUT: [u64; 7] = [7, 35, 36, 37, 38, 43, 68];
const ID: u64 = 35;
const OPERAND_IDS: u64 = 36;

/// Lakes store the result, so a change here needs a new version of the tables that hold it.
pub fn fingerprint(program: &[u8]) -> Result<u64, Malformed> {
    let mut hash = Xxh3::new();
    for module in children(program, MODULE)? {
        for computation in children(module, COMPUTATIONS)? {
            hash_computation(&mut hash, computation)?;
        }
    }
    Ok(hash.digest())
}

fn hash_computation(hash: &mut Xxh3, computation: &[u8]) -> Result<(), Malformed> {
    // An operand is hashed by its position, which stands in for its id.
    let mut position_of_id = foldhash::HashMap::default();
    for (position, instruction) in children(computation, INSTRUCTIONS)?.into_iter().enumerate() {
        let mut id: &[u8] = &[0];
        for field in fields(instruction) {
            match field? {
                (ID, payload) => id = payload,
                (OPERAND_IDS, packed) => packed.split_inclusive(|byte| *byte < 0x80).for_each(|operand| {
                    hash.update(&position_of_id.get(operand).copied().unwrap_or(u64::MAX).to_le_bytes());
                }),
                (number, _) if LEFT_OUT.contains(&number) => {}
                (number, payload) => {
                    hash.update(&(number << 32 | payload.len() as u64).to_le_bytes());
                    hash.update(payload);
                }
            }
        }
        position_of_id.insert(id, position as u64);
    }
    Ok(())
}

fn children(message: &[u8], number: u64) -> Result<Vec<&[u8]>, Malformed> {
    fields(message)
        .filter(|field| !matches!(field, Ok((other, _)) if *other != number))
        .map(|field| Ok(field?.1))
        .collect()
}
