//! The types of a tensor's elements, and random values of each.

use half::{bf16, f16};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Float,
    BrainFloat,
    Complex,
    Signed,
    Unsigned,
    Bool,
    Text,
    /// Its values can come only from a file.
    Opaque,
}

#[derive(Clone, Copy)]
pub struct Element {
    pub name: &'static str,
    pub kind: Kind,
    pub bits: usize,
}

impl Element {
    /// From `LiteRtElementType`. Resources and variants are no data, and give `None`.
    pub fn of(code: i32) -> Option<Self> {
        use Kind::*;
        let (name, kind, bits) = match code {
            1 => ("float32", Float, 32),
            2 => ("int32", Signed, 32),
            3 => ("uint8", Unsigned, 8),
            4 => ("int64", Signed, 64),
            5 => ("string", Text, 0),
            6 => ("bool", Bool, 8),
            7 => ("int16", Signed, 16),
            8 => ("complex64", Complex, 64),
            9 => ("int8", Signed, 8),
            10 => ("float16", Float, 16),
            11 => ("float64", Float, 64),
            12 => ("complex128", Complex, 128),
            13 => ("uint64", Unsigned, 64),
            16 => ("uint32", Unsigned, 32),
            17 => ("uint16", Unsigned, 16),
            18 => ("int4", Signed, 4),
            19 => ("bfloat16", BrainFloat, 16),
            20 => ("int2", Signed, 2),
            21 => ("uint4", Unsigned, 4),
            22 => ("float8_e4m3fn", Opaque, 8),
            23 => ("float8_e5m2", Opaque, 8),
            _ => return None,
        };
        Some(Self { name, kind, bits })
    }

    pub fn bytes(self, count: usize) -> usize {
        count.saturating_mul(self.bits).div_ceil(8)
    }

    /// The least and the greatest value, for the types that take a range.
    pub fn limits(self) -> Option<[f64; 2]> {
        let (half, mirrored) = (2_f64.powi(self.bits as i32 - 1), |most: f64| Some([-most, most]));
        match (self.kind, self.bits) {
            (Kind::Signed, _) => Some([-half, half - 1.0]),
            (Kind::Unsigned, _) => Some([0.0, 2.0 * half - 1.0]),
            (Kind::Bool, _) => Some([0.0, 1.0]),
            (Kind::Float, 16) => mirrored(f16::MAX.into()),
            (Kind::Float, 64) | (Kind::Complex, 128) => mirrored(f64::MAX),
            (Kind::Float | Kind::BrainFloat | Kind::Complex, _) => mirrored(f32::MAX.into()),
            (Kind::Text | Kind::Opaque, _) => None,
        }
    }

    pub fn is_whole(self) -> bool {
        matches!(self.kind, Kind::Signed | Kind::Unsigned | Kind::Bool)
    }

    /// As in `benchmark_model`. Wide integers are often indices, so they stay small.
    pub fn usual_range(self) -> [f64; 2] {
        match (self.kind, self.bits) {
            (Kind::Signed, 8) => [-127.0, 127.0],
            (Kind::Unsigned, 8) => [0.0, 254.0],
            (Kind::Signed | Kind::Unsigned, 16..) => [0.0, 99.0],
            _ => self.limits().filter(|_| self.is_whole()).unwrap_or([-0.5, 0.5]),
        }
    }

    /// Evenly spread, with both ends included. Elements under a byte are packed from its low bits.
    pub fn random(self, count: usize, [low, high]: [f64; 2], uniform: &mut impl FnMut() -> f64) -> Vec<u8> {
        let (count, bits) = if self.kind == Kind::Complex { (2 * count, self.bits / 2) } else { (count, self.bits) };
        let mut bytes = vec![0; (count * bits).div_ceil(8)];
        for at in (0..count).map(|index| index * bits) {
            let share = uniform();
            let real = low * (1.0 - share) + high * share;
            let whole = || (low + (share * (high - low + 1.0)).floor()).min(high);
            let pattern = match (self.kind, bits) {
                (Kind::Signed, _) => whole() as i64 as u64,
                (Kind::Unsigned | Kind::Bool, _) => whole() as u64,
                (Kind::BrainFloat, _) => bf16::from_f64(real).to_bits().into(),
                (_, 16) => f16::from_f64(real).to_bits().into(),
                (_, 32) => (real as f32).to_bits().into(),
                _ => real.to_bits(),
            };
            match bits {
                ..8 => bytes[at / 8] |= (pattern as u8 & ((1 << bits) - 1)) << (at % 8),
                _ => bytes[at / 8..][..bits / 8].copy_from_slice(&pattern.to_le_bytes()[..bits / 8]),
            }
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The two ends of the usual range.
    fn ends(code: i32) -> Vec<u8> {
        let (element, mut shares) = (Element::of(code).unwrap(), [0.0, 1.0].into_iter().cycle());
        element.random(2, element.usual_range(), &mut || shares.next().unwrap())
    }

    #[test]
    fn each_type_has_its_own_encoding_and_range() {
        assert_eq!(ends(1), [(-0.5_f32).to_le_bytes(), 0.5_f32.to_le_bytes()].concat());
        assert_eq!(ends(11), [(-0.5_f64).to_le_bytes(), 0.5_f64.to_le_bytes()].concat());
        assert_eq!(ends(8), ends(1).repeat(2));
        assert_eq!([ends(10), ends(19)], [[0, 0xb8, 0, 0x38], [0, 0xbf, 0, 0x3f]]);
        assert_eq!([ends(9), ends(3), ends(6)], [[0x81, 127], [0, 254], [0, 1]]);
        assert_eq!(ends(2), [0, 0, 0, 0, 99, 0, 0, 0]);
        assert_eq!([ends(18), ends(21), ends(20)], [[0x78], [0xf0], [0b0110]]);
    }
}
