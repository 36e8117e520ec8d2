//! Mutates one field of a protobuf and mends the lengths around it. Plain mutations nearly always break a length, and
//! so stop at the first parser.

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;

const EDGES: [i64; 10] = [0, 1, -1, 1 << 31, 1 << 32, 1 << 60, (1 << 61) - 1, 1 - (1 << 61), i64::MAX, i64::MIN];

#[derive(Clone)]
struct Field {
    tag: u64,
    /// Without its length.
    payload: Vec<u8>,
}

pub fn mutate_message(bytes: &mut [u8], size: usize, room: usize, seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    let mut message = bytes[..size].to_vec();
    (0..random.u32(1..5)).for_each(|_| mutate(&mut message, &mut random));
    if message.len() > room || random.u32(..16) == 0 {
        return fuzzer_mutate(bytes, size, room);
    }
    bytes[..message.len()].copy_from_slice(&message);
    message.len()
}

fn mutate(message: &mut Vec<u8>, random: &mut Rng) {
    let Some(mut fields) = parse(message).filter(|fields| !fields.is_empty()) else { return mutate_bytes(message) };
    let [mut chosen, other] = [(); 2].map(|()| random.usize(..fields.len()));
    // By size, or else a plane's few lines would be lost among its many names.
    if random.bool() {
        let mut left = random.isize(0..message.len() as isize);
        let holds = |field: &Field| {
            left -= field.payload.len() as isize;
            left < 0
        };
        chosen = fields.iter().position(holds).unwrap_or(chosen);
    }
    match (random.u32(..24), fields[chosen].tag & 7) {
        (0, _) => drop(fields.remove(chosen)),
        (1, _) => fields.insert(other, fields[chosen].clone()),
        (2, _) => fields.swap(chosen, other),
        (3, _) => fields.push(Field { tag: random.u64(1..100) >> random.u32(..4) << 3, payload: number(0, random) }),
        (_, 0) => fields[chosen].payload = number(take_varint(&mut &*fields[chosen].payload).unwrap_or(0), random),
        (4, 2) => mutate_bytes(&mut fields[chosen].payload),
        (5, 2) if fields[chosen].payload.len() < 16 => fields[chosen].payload = number(0, random),
        (_, 2) => mutate(&mut fields[chosen].payload, random),
        _ => random.fill(&mut fields[chosen].payload),
    }
    message.clear();
    for Field { tag, payload } in fields {
        message.extend(varint(tag));
        message.extend(if tag & 7 == 2 { varint(payload.len() as u64) } else { Vec::new() });
        message.extend(payload);
    }
}

fn mutate_bytes(bytes: &mut Vec<u8>) {
    let size = bytes.len();
    bytes.resize(size + 64, 0);
    let size = fuzzer_mutate(bytes, size, size + 64);
    bytes.truncate(size);
}

fn number(old: u64, random: &mut Rng) -> Vec<u8> {
    varint(match random.u32(..4) {
        0 => EDGES[random.usize(..EDGES.len())] as u64,
        1 => old.wrapping_add_signed(random.i64(-3..4)),
        2 => random.u64(..40),
        _ => random.u64(..) >> random.u32(..64),
    })
}

fn parse(mut bytes: &[u8]) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let tag = take_varint(&mut bytes).filter(|tag| *tag >= 8)?;
        let length = match tag & 7 {
            0 => bytes.iter().position(|byte| *byte < 0x80)? + 1,
            1 => 8,
            2 => take_varint(&mut bytes)? as usize,
            5 => 4,
            _ => return None,
        };
        fields.push(Field { tag, payload: bytes.split_off(..length)?.to_vec() });
    }
    Some(fields)
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

fn varint(value: u64) -> Vec<u8> {
    let length = (value | 1).ilog2() / 7 + 1;
    (0..length).map(|at| (value >> (7 * at)) as u8 & 0x7f | u8::from(at + 1 < length) << 7).collect()
}
