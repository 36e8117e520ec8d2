//! Builders for the columns of `events`.

use crate::lake::{Leaf, Texts, Values};

pub fn required(values: Values) -> Leaf {
    Leaf { repetition: Vec::new(), definition: Vec::new(), values }
}

/// A column whose rows are NULL unless they are set, each at most once and in order.
pub struct Sparse<T> {
    values: Vec<T>,
    is_set: Vec<u8>,
}

impl<T> Sparse<T> {
    pub fn new(rows: usize) -> Self {
        Self { values: Vec::with_capacity(rows), is_set: vec![0; rows] }
    }

    #[inline]
    pub fn set(&mut self, row: usize, value: T) {
        self.values.push(value);
        self.is_set[row] = 1;
    }

    pub fn finish(self, values: impl FnOnce(Vec<T>) -> Values) -> Leaf {
        Leaf { repetition: Vec::new(), definition: self.is_set, values: values(self.values) }
    }
}

/// A map from stat names to values of one type.
pub struct StatMap<T> {
    pub names: Texts,
    keys: Vec<u32>,
    values: Vec<T>,
    /// For each entry, and for each row that has none: whether it continues a row, and whether it is an entry.
    repetition: Vec<u8>,
    definition: Vec<u8>,
    /// The positions among those of the entries that have no value.
    nulls: Vec<usize>,
    /// The rows so far, as far as the last that has an entry.
    rows: usize,
}

impl<T> StatMap<T> {
    /// Room that is never used costs no memory, and growing would copy.
    pub fn new(room: usize) -> Self {
        let [repetition, definition] = std::array::from_fn(|_| Vec::with_capacity(room));
        let (keys, values) = (Vec::with_capacity(room), Vec::with_capacity(room));
        Self { names: Texts::default(), keys, values, repetition, definition, nulls: Vec::new(), rows: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, row: usize, key: u32, value: Option<T>) {
        if row > self.rows {
            self.add_empty_rows(row);
        }
        match value {
            Some(value) => self.values.push(value),
            None => self.nulls.push(self.definition.len()),
        }
        self.keys.push(key);
        self.repetition.push(u8::from(row < self.rows));
        self.definition.push(1);
        self.rows = row + 1;
    }

    fn add_empty_rows(&mut self, end: usize) {
        let length = self.definition.len() + end - self.rows;
        self.repetition.resize(length, 0);
        self.definition.resize(length, 0);
    }

    pub fn finish(mut self, rows: usize, is_nullable: bool, values: impl FnOnce(Vec<T>) -> Values) -> [Leaf; 2] {
        self.add_empty_rows(rows);
        let mut definition: Vec<_> = self.definition.iter().map(|level| level << u8::from(is_nullable)).collect();
        self.nulls.iter().for_each(|null| definition[*null] = 1);
        let values = Leaf { repetition: self.repetition.clone(), definition, values: values(self.values) };
        [
            Leaf {
                repetition: self.repetition,
                definition: self.definition,
                values: Values::Texts(self.names, self.keys),
            },
            values,
        ]
    }
}
