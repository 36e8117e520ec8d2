//! Column builders that look at each distinct text once.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, DictionaryArray, Int32Array, MapArray, PrimitiveArray, StringArray,
    StructArray,
};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType};
use hashbrown::HashTable;

/// The distinct texts of a column within one row group.
pub struct Texts {
    bytes: Vec<u8>,
    offsets: Vec<i32>,
    /// One more than the code of each entry of a plane's dictionary, or 0.
    by_position: Vec<i32>,
    by_content: HashTable<(u64, i32)>,
    hasher: foldhash::fast::RandomState,
}

impl Default for Texts {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            offsets: vec![0],
            by_position: Vec::new(),
            by_content: HashTable::new(),
            hasher: Default::default(),
        }
    }
}

impl Texts {
    #[inline]
    pub fn code_at(&mut self, position: u32, text: &str) -> i32 {
        match self.by_position.get(position as usize) {
            Some(code) if *code > 0 => code - 1,
            _ => self.add_at(position as usize, text),
        }
    }

    #[cold]
    fn add_at(&mut self, position: usize, text: &str) -> i32 {
        self.by_position.resize(self.by_position.len().max(position + 1), 0);
        let code = self.add(text.as_bytes());
        self.by_position[position] = code + 1;
        code
    }

    #[inline]
    pub fn find(&self, text: &[u8]) -> Option<i32> {
        let content =
            |code: i32| &self.bytes[self.offsets[code as usize] as usize..self.offsets[code as usize + 1] as usize];
        self.by_content.find(self.hasher.hash_one(text), |(_, code)| content(*code) == text).map(|(_, code)| *code)
    }

    pub fn code(&mut self, text: &[u8]) -> i32 {
        self.find(text).unwrap_or_else(|| {
            let (hash, code) = (self.hasher.hash_one(text), self.add(text));
            self.by_content.insert_unique(hash, (hash, code), |(hash, _)| *hash);
            code
        })
    }

    fn add(&mut self, text: &[u8]) -> i32 {
        self.bytes.extend_from_slice(text);
        self.offsets.push(self.bytes.len() as i32);
        self.offsets.len() as i32 - 2
    }

    pub fn finish(self, codes: Int32Array, is_text: bool) -> Result<ArrayRef, ArrowError> {
        i32::try_from(self.bytes.len()).map_err(|_| ArrowError::OffsetOverflowError(self.bytes.len()))?;
        let (offsets, bytes) = (OffsetBuffer::new(self.offsets.into()), self.bytes.into());
        let values: ArrayRef = match is_text {
            true => Arc::new(StringArray::try_new(offsets, bytes, None)?),
            false => Arc::new(BinaryArray::try_new(offsets, bytes, None)?),
        };
        Ok(Arc::new(DictionaryArray::<Int32Type>::try_new(codes, values)?))
    }
}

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
    pub fn new(rows: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { names: Texts::default(), keys: Vec::new(), values: Vec::new(), offsets }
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
