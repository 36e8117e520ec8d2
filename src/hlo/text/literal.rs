//! The values of small constants.

use prost::Message;

use super::joined;
use crate::hlo::program::{Instruction, Program};
use crate::hlo::proto::Literal;

/// XLA's own limit.
const MAX_PRINTED_ELEMENTS: u64 = 10;
const MAX_PRINTED_RANK: usize = 16;

impl Program {
    /// `None` if it is large, or of a rare type.
    pub fn constant_text(&self, op: &Instruction) -> Option<String> {
        let count = op.shape.elements().filter(|count| (1..=MAX_PRINTED_ELEMENTS).contains(count))?;
        let mut values = values(Literal::decode(&*self.details(op)?.literal).ok()?);
        let rank = op.shape.dimensions.len();
        // A literal is stored in its layout's order, which is the order of the text only for the usual layout.
        let is_in_order = op.shape.dimensions.iter().filter(|size| **size > 1).count() <= 1
            || op.shape.layout.starts_with(&format!("{{{}", joined((0..rank).rev(), ",")));
        if values.len() as u64 != count || rank > MAX_PRINTED_RANK || !is_in_order {
            return None;
        }
        for (depth, size) in op.shape.dimensions.iter().rev().enumerate() {
            let space = if depth == 0 && rank == 1 { "" } else { " " };
            values =
                values.chunks(*size as usize).map(|row| format!("{{{space}{}{space}}}", joined(row, ", "))).collect();
        }
        values.pop()
    }
}

fn values(literal: Literal) -> Vec<String> {
    let pairs = |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes));
    let ints = (literal.u8.iter().map(|value| i128::from(*value)))
        .chain(literal.s8.iter().map(|value| (*value as i8).into()))
        .chain(pairs(&literal.u16).into_iter().map(i128::from))
        .chain(pairs(&literal.s16).into_iter().map(|value| (value as i16).into()))
        .chain(literal.s32.into_iter().map(i128::from))
        .chain(literal.u32.into_iter().map(i128::from))
        .chain(literal.s64.into_iter().map(i128::from))
        .chain(literal.u64.into_iter().map(i128::from));
    let singles = (literal.f32.into_iter())
        .chain(pairs(&literal.bf16).into_iter().map(|bits| f32::from_bits(u32::from(bits) << 16)))
        .chain(pairs(&literal.f16).into_iter().map(from_half));
    (literal.pred.iter().map(bool::to_string))
        .chain(ints.map(|value| value.to_string()))
        .chain(singles.map(float))
        .chain(literal.f64.into_iter().map(float))
        .chain(
            literal
                .c64
                .as_chunks()
                .0
                .iter()
                .map(|[real, imaginary]| format!("({}, {})", float(*real), float(*imaginary))),
        )
        .collect()
}

/// The shortest text that reads back as the same value.
pub(super) fn float(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").trim_end_matches(".0").to_lowercase()
}

fn from_half(bits: u16) -> f32 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 0x1f), f32::from(bits & 0x3ff));
    let size = match exponent {
        0 => fraction * 2_f32.powi(-24),
        31 if fraction == 0.0 => f32::INFINITY,
        31 => f32::NAN,
        _ => (1024.0 + fraction) * 2_f32.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -size } else { size }
}
