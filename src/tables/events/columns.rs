//! Builders for the columns of `events`.

use std::sync::Arc;

use arrow_array::{ArrayRef, ArrowPrimitiveType, MapArray, PrimitiveArray, StructArray};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType};

use crate::lake::Texts;

/// A column whose rows are NULL until they are set.
pub struct Sparse<T: ArrowPrimitiveType> {
    values: Vec<T::Native>,
    is_set: BooleanBufferBuilder,
}

impl<T: ArrowPrimitiveType> Sparse<T> {
    pub fn new(rows: usize) -> Self {
        let mut is_set = BooleanBufferBuilder::new(rows);
        is_set.append_n(rows, false);
        Self { values: vec![T::Native::default(); rows], is_set }
    }

    #[inline]
    pub fn set(&mut self, row: usize, value: T::Native) {
        self.values[row] = value;
        self.is_set.set_bit(row, true);
    }

    pub fn finish(mut self) -> PrimitiveArray<T> {
        let nulls = Some(NullBuffer::new(self.is_set.finish())).filter(|nulls| nulls.null_count() > 0);
        PrimitiveArray::new(self.values.into(), nulls)
    }
}

/// A map from stat names to values of one type.
pub struct StatMap<T> {
    pub names: Texts,
    keys: Vec<i32>,
    values: Vec<T>,
    offsets: Vec<i32>,
}

impl<T> StatMap<T> {
    /// Room that is never used costs no memory, and growing would copy.
    pub fn new(rows: usize, room: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { names: Texts::default(), keys: Vec::with_capacity(room), values: Vec::with_capacity(room), offsets }
    }

    #[inline]
    pub fn push(&mut self, key: i32, value: T) {
        self.keys.push(key);
        self.values.push(value);
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.offsets.push(self.keys.len() as i32);
    }

    pub fn finish(
        self,
        map: &DataType,
        values: impl FnOnce(Vec<T>) -> Result<ArrayRef, ArrowError>,
    ) -> Result<ArrayRef, ArrowError> {
        let not_a_map = || ArrowError::SchemaError(format!("{map} is not a map"));
        let DataType::Map(entry, _) = map else { return Err(not_a_map()) };
        let DataType::Struct(fields) = entry.data_type() else { return Err(not_a_map()) };
        let columns = vec![self.names.finish(self.keys.into(), true)?, values(self.values)?];
        let entries = StructArray::try_new(fields.clone(), columns, None)?;
        Ok(Arc::new(MapArray::try_new(entry.clone(), OffsetBuffer::new(self.offsets.into()), entries, None, false)?))
    }
}
