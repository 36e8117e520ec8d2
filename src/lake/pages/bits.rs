//! Parquet's encodings of numbers.

use prost::encoding::encode_varint;

const BLOCK: usize = 128;
const MINIBLOCK: usize = 32;

pub fn width_of(largest: u64) -> u32 {
    u64::BITS - largest.leading_zeros()
}

/// Lowest bits first. Eight values end on a byte.
#[inline]
fn pack<T: Copy>(groups: &[[T; 8]], bits_of: impl Fn(T) -> u64, width: u32, out: &mut Vec<u8>) {
    let (start, bytes) = (out.len(), width as usize);
    // Whole words are written, so there is room for one past the end.
    out.resize(start + groups.len() * bytes + 16, 0);
    let places = groups.iter().zip((start..).step_by(bytes));
    if width <= 8 {
        for (group, at) in places {
            let word = (0..8).fold(0, |word, number| word | bits_of(group[number]) << (width * number as u32));
            out[at..at + 8].copy_from_slice(&word.to_le_bytes());
        }
        return out.truncate(start + groups.len() * bytes);
    }
    for (group, at) in places {
        let (mut pending, mut bits, mut at) = (0_u128, 0, at);
        for value in group {
            (pending, bits) = (pending | u128::from(bits_of(*value)) << bits, bits + width);
            out[at..at + 16].copy_from_slice(&pending.to_le_bytes());
            (pending, at, bits) = (pending >> (bits & !7), at + bits as usize / 8, bits & 7);
        }
    }
    out.truncate(start + groups.len() * bytes);
}

/// With no early exit, so that it compiles to a few vector instructions.
#[inline(always)]
fn all_are<T: Copy + PartialEq, const N: usize>(values: &[T; N], value: T) -> bool {
    values.iter().fold(true, |all, other| all & (*other == value))
}

/// The hybrid of runs and bit packing, for levels and dictionary codes. A run is taken from 16 values on.
pub fn hybrid<T: Copy + PartialEq + Into<u64>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    let mut rest = values;
    while !rest.is_empty() {
        let is_run = |next: &[T; 16]| all_are(next, next[0]);
        let mixed =
            (0..rest.len()).step_by(8).find(|at| rest[*at..].first_chunk().is_some_and(is_run)).unwrap_or(rest.len());
        if mixed > 0 {
            encode_varint((mixed.div_ceil(8) as u64) << 1 | 1, out);
            let (groups, tail) = rest[..mixed].as_chunks();
            pack(groups, T::into, width, out);
            let padded = tail.first().map(|first| std::array::from_fn(|at| *tail.get(at).unwrap_or(first)));
            pack(padded.as_slice(), T::into, width, out);
            rest = &rest[mixed..];
        }
        let Some(&value) = rest.first() else { return };
        let whole = 64 * rest.as_chunks::<64>().0.iter().take_while(|chunk| all_are(chunk, value)).count();
        let run = whole + rest[whole..].iter().take_while(|other| **other == value).count();
        encode_varint((run as u64) << 1, out);
        out.extend_from_slice(&value.into().to_le_bytes()[..width.div_ceil(8) as usize]);
        rest = &rest[run..];
    }
}

/// `DELTA_BINARY_PACKED`, for at least one value.
pub fn delta(values: &[i64], out: &mut Vec<u8>) {
    let zigzag = |value: i64| (value << 1 ^ value >> 63) as u64;
    [BLOCK as u64, (BLOCK / MINIBLOCK) as u64, values.len() as u64, zigzag(values[0])]
        .into_iter()
        .for_each(|number| encode_varint(number, out));
    for (block, before) in values[1..].chunks(BLOCK).zip(values.chunks(BLOCK)) {
        let mut deltas = [0; BLOCK];
        deltas
            .iter_mut()
            .zip(block.iter().zip(before))
            .for_each(|(delta, (value, before))| *delta = value.wrapping_sub(*before));
        let least = deltas[..block.len()].iter().copied().min().unwrap_or(0);
        deltas[..block.len()].iter_mut().for_each(|delta| *delta = delta.wrapping_sub(least));
        let miniblocks = deltas.as_chunks::<MINIBLOCK>().0;
        let widths: [u8; BLOCK / MINIBLOCK] =
            std::array::from_fn(|at| width_of(miniblocks[at].iter().fold(0, |all, delta| all | *delta as u64)) as u8);
        encode_varint(zigzag(least), out);
        out.extend_from_slice(&widths);
        for (miniblock, width) in miniblocks.iter().zip(widths).filter(|(_, width)| *width > 0) {
            pack(miniblock.as_chunks().0, |delta| delta as u64, width.into(), out);
        }
    }
}

/// Booleans, as the plain encoding has them.
pub fn flags(values: &[bool], out: &mut Vec<u8>) {
    out.extend(values.chunks(8).map(|flags| flags.iter().rev().fold(0, |byte, flag| byte << 1 | u8::from(*flag))));
}

/// Values of `N` bytes each, as the plain encoding has them.
#[inline]
pub fn fixed<T: Copy, const N: usize>(values: &[T], bytes_of: impl Fn(T) -> [u8; N], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + N * values.len(), 0);
    out[start..].as_chunks_mut().0.iter_mut().zip(values).for_each(|(bytes, value)| *bytes = bytes_of(*value));
}
