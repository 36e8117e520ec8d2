//! Text reaches the Parquet writer as a dictionary, so that it looks at each distinct value once.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, BinaryArray, DictionaryArray, Int32Array, StringArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::ArrowError;
use hashbrown::HashTable;

/// The distinct texts of a column within one batch of rows.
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
    fn content(&self, code: i32) -> &[u8] {
        &self.bytes[self.offsets[code as usize] as usize..self.offsets[code as usize + 1] as usize]
    }

    #[inline]
    pub fn find(&self, text: &[u8]) -> Option<i32> {
        self.by_content.find(self.hasher.hash_one(text), |(_, code)| self.content(*code) == text).map(|(_, code)| *code)
    }

    /// For a column that mostly repeats its last value.
    #[inline]
    pub fn code_after(&mut self, last: Option<i32>, text: &[u8]) -> i32 {
        last.filter(|code| self.content(*code) == text).unwrap_or_else(|| self.code(text))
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
