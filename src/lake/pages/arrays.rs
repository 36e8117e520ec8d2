//! Turns columns into Arrow's arrays, for rows that go to a program and not to a file.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int32Array, Int64Array, MapArray, RecordBatch,
    StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, DataType, Field, SchemaRef};

use super::{Leaf, Values};

/// Arrow spells each text out, so a few long names in many rows could pass what its offsets hold.
const MOST_TEXT_BYTES: usize = 32 << 20;

type Result<T> = std::result::Result<T, ArrowError>;

pub fn record_batches(schema: SchemaRef, leaves: &[Leaf], rows: usize) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut cursors = Vec::new();
    for field in schema.fields() {
        let parts = entry_fields(field).map_or(vec![(field.clone(), 0)], |parts| parts.map(|part| (part, 1)).into());
        for (part, depth) in parts {
            let set = depth + u8::from(part.is_nullable());
            cursors.push(Cursor { leaf: &leaves[cursors.len()], set, level: 0, value: 0 });
        }
    }
    let mut text_bytes = vec![0; rows];
    cursors.iter().for_each(|cursor| cursor.add_text_bytes(&mut text_bytes));
    let mut sizes = text_bytes.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut bytes = sizes.next()?;
        let more =
            std::iter::from_fn(|| sizes.next_if(|size| bytes + size <= MOST_TEXT_BYTES).map(|size| bytes += size));
        let (rows, mut rest) = (1 + more.count(), &mut cursors[..]);
        let columns = schema.fields().iter().map(|field| {
            let own;
            (own, rest) = std::mem::take(&mut rest).split_at_mut(if entry_fields(field).is_some() { 2 } else { 1 });
            match own {
                [keys, values] => map(field, keys, values, rows),
                _ => own[0].take(field, rows, 0),
            }
        });
        Some(columns.collect::<Result<_>>().and_then(|columns| RecordBatch::try_new(schema.clone(), columns)))
    })
}

/// A map's key and value.
fn entry_fields(field: &Field) -> Option<[Arc<Field>; 2]> {
    let DataType::Map(entry, _) = field.data_type() else { return None };
    let DataType::Struct(parts) = entry.data_type() else { return None };
    Some([parts[0].clone(), parts[1].clone()])
}

fn map(field: &Field, keys: &mut Cursor, values: &mut Cursor, rows: usize) -> Result<ArrayRef> {
    let (DataType::Map(entry, _), Some(parts)) = (field.data_type(), entry_fields(field)) else {
        return Err(ArrowError::SchemaError(format!("{} is not a map", field.name())));
    };
    let (mut levels, mut lengths) = (0, Vec::with_capacity(rows));
    for row in keys.leaf.repetition[keys.level..].chunk_by(|_, continues| *continues == 1).take(rows) {
        lengths.push(row.len() * usize::from(keys.leaf.definition[keys.level + levels]));
        levels += row.len();
    }
    let columns = vec![keys.take(&parts[0], levels, 1)?, values.take(&parts[1], levels, 1)?];
    let entries = StructArray::try_new(parts.into(), columns, None)?;
    Ok(Arc::new(MapArray::try_new(entry.clone(), OffsetBuffer::from_lengths(lengths), entries, None, false)?))
}

struct Cursor<'a> {
    leaf: &'a Leaf,
    /// The definition level of a value that is not NULL.
    set: u8,
    level: usize,
    value: usize,
}

impl Cursor<'_> {
    fn definition(&self, level: usize) -> u8 {
        if self.set == 0 { 0 } else { self.leaf.definition[level] }
    }

    fn add_text_bytes(&self, by_row: &mut [usize]) {
        let Values::Texts(texts, codes) = &self.leaf.values else { return };
        let (mut codes, mut rows) = (codes.iter(), 0);
        for level in 0..by_row.len().max(self.leaf.repetition.len()) {
            rows += usize::from(self.leaf.repetition.get(level) != Some(&1));
            if self.definition(level) == self.set {
                by_row[rows - 1] += codes.next().map_or(0, |code| texts.content(*code).len());
            }
        }
    }

    /// Levels below `least` stand for an empty map, and have no place in the array.
    fn take(&mut self, field: &Field, levels: usize, least: u8) -> Result<ArrayRef> {
        let mut positions = Vec::with_capacity(levels);
        for level in self.level..self.level + levels {
            let definition = self.definition(level);
            if definition >= least {
                positions.push((definition == self.set).then_some(self.value));
                self.value += usize::from(definition == self.set);
            }
        }
        self.level += levels;
        fn pick<T, A: FromIterator<Option<T>>>(positions: &[Option<usize>], value: impl Fn(usize) -> T) -> A {
            positions.iter().map(|position| position.map(&value)).collect()
        }
        let kind = field.data_type().clone();
        Ok(match (&self.leaf.values, field.data_type()) {
            (Values::Bools(values), _) => Arc::new(pick::<_, BooleanArray>(&positions, |at| values[at])),
            (Values::Doubles(values), _) => Arc::new(pick::<_, Float64Array>(&positions, |at| values[at])),
            (Values::Unsigned(values), _) => {
                Arc::new(pick::<_, Decimal128Array>(&positions, |at| i128::from(values[at])).with_data_type(kind))
            }
            (Values::Ints(values), DataType::Int32) => {
                Arc::new(pick::<_, Int32Array>(&positions, |at| values[at] as i32))
            }
            (Values::Ints(values), DataType::Int64) => Arc::new(pick::<_, Int64Array>(&positions, |at| values[at])),
            (Values::Ints(values), _) => {
                Arc::new(pick::<_, TimestampMicrosecondArray>(&positions, |at| values[at]).with_data_type(kind))
            }
            (Values::Texts(texts, codes), _) => match pick::<_, BinaryArray>(&positions, |at| texts.content(codes[at]))
            {
                bytes if kind == DataType::Binary => Arc::new(bytes),
                bytes => Arc::new(StringArray::try_from_binary(bytes)?),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow_schema::Schema;

    use super::*;
    use crate::lake::Texts;

    #[test]
    fn long_names_in_many_rows_are_spread_over_batches() {
        let mut texts = Texts::default();
        let codes = vec![texts.code(&vec![b'x'; MOST_TEXT_BYTES / 2]); 3];
        let leaves =
            [Leaf { repetition: Vec::new(), definition: vec![1, 0, 1, 1], values: Values::Texts(texts, codes) }];
        let schema = Arc::new(Schema::new(vec![Field::new("name", DataType::Utf8, true)]));
        let shape =
            |batch: Result<RecordBatch>| batch.map(|batch| (batch.num_rows(), batch.column(0).null_count())).unwrap();
        assert_eq!(Vec::from_iter(record_batches(schema, &leaves, 4).map(shape)), [(3, 1), (1, 0)]);
    }
}
