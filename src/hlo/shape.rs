//! The sizes of shapes, without padding.

use super::proto::Shape;

const TUPLE: i32 = 13;
const TOKEN: i32 = 17;

pub(super) fn bytes(shape: &Shape) -> Option<u64> {
    let element: u64 = match shape.element_type {
        TUPLE => return shape.tuple_shapes.iter().try_fold(0_u64, |sum, part| sum.checked_add(bytes(part)?)),
        TOKEN => 0,
        1 | 2 | 6 | 19 | 20 => 1,
        3 | 7 | 10 | 16 => 2,
        4 | 8 | 11 => 4,
        5 | 9 | 12 | 15 => 8,
        18 => 16,
        _ => return None,
    };
    shape.dimensions.iter().try_fold(element, |size, dimension| size.checked_mul(u64::try_from(*dimension).ok()?))
}

/// What stands between the brackets after the opcode, in `%name = shape opcode(shape %operand, ...), attributes`.
pub fn operand_list(instruction: &str) -> Option<&str> {
    let (rest, mut depth, mut first) = (instruction.split_once(" = ")?.1, 0, None);
    for (at, byte) in rest.bytes().enumerate() {
        match byte {
            // A tuple shape opens the text, and a layout's brackets are inside braces.
            b'(' if depth == 0 && at > 0 => (depth, first) = (1, Some(at + 1)),
            b'(' | b'{' => depth += 1,
            b')' if depth == 1 && first.is_some() => return rest.get(first?..at),
            b')' | b'}' => depth -= 1,
            _ => {}
        }
    }
    None
}

pub fn operand_bytes(instruction: &str) -> Option<u64> {
    let mut shapes = operand_list(instruction)?
        .split_inclusive(']')
        .filter_map(|part| part.strip_suffix(']')?.rsplit_once('['))
        .peekable();
    shapes.peek()?;
    let bits = shapes.try_fold(0_u64, |sum, (before, dimensions)| {
        let element: u64 = match before.rsplit([' ', '(', '/']).next()? {
            "token" => 0,
            "pred" => 8,
            name => name
                .split(|character: char| !character.is_ascii_digit())
                .find(|digits| !digits.is_empty())?
                .parse()
                .ok()?,
        };
        let mut sizes = dimensions.split(',').filter(|size| !size.is_empty());
        sum.checked_add(sizes.try_fold(element, |bits, size| bits.checked_mul(size.parse().ok()?))?)
    });
    Some(bits?.div_ceil(8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operands_are_read_past_tuples_and_layouts() {
        let text = "%a = (f32[8]{0:T(128)S(1)}, u32[]) all-gather-start(bf16[4,3]{1,0:T(8,128)(2,1)} %p, f8e4m3fn[5] %q, s32[] %r), groups=[2,4]<=[8]";
        assert_eq!(operand_bytes(text), Some(24 + 5 + 4));
        assert_eq!(operand_bytes("%a = f32[8] all-reduce(%p)"), None);
        assert_eq!(operand_bytes("all-reduce.1"), None);
    }
}
