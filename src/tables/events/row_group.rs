//! Turns batches of one plane into the columns of a row group.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int32Array, Int64Array};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, NullBuffer};
use arrow_schema::{ArrowError, Schema};
use foldhash::HashMap;

use super::PlacedEvents;
use super::columns::{Sparse, StatMap};
use crate::lake::Texts;
use crate::xspace::{Dictionary, EventRef, Key, LineKind, Stat, Value};

const NO_VALUE: i32 = -1;
/// Positions among the text stats that have a column.
const PROGRAM_ID: usize = 2;

/// A stat, with its column chosen and its texts coded.
#[derive(Clone, Copy)]
enum Coded {
    TextColumn(usize, i32),
    IntColumn(usize, i64),
    Int(i32, i64),
    Uint(i32, u64),
    Double(i32, f64),
    String(i32, i32),
    Bytes(i32, i32),
}

struct Stats<'a> {
    dictionary: &'a Dictionary,
    /// `hlo_op`, `hlo_module`, `program_id` and `tf_op`.
    text_columns: [(Texts, Sparse<Int32Type>); 4],
    /// `correlation_id`, `run_id` and `step_num`.
    int_columns: [Sparse<Int64Type>; 3],
    ints: StatMap<i64>,
    uints: StatMap<i128>,
    doubles: StatMap<f64>,
    strings: (StatMap<i32>, Texts),
    bytes: (StatMap<i32>, Texts),
    program_ids: HashMap<u64, i32>,
    /// For each stat name, one more than the last row that had it, and how often that row had it.
    seen: Vec<(u32, u32)>,
    /// The stats of each event name are coded once. This says where they are in `inherited`.
    inherited_by_name: Vec<Option<Range<u32>>>,
    inherited: Vec<Coded>,
}

impl<'a> Stats<'a> {
    fn new(dictionary: &'a Dictionary, rows: usize) -> Self {
        Self {
            dictionary,
            text_columns: std::array::from_fn(|_| (Texts::default(), Sparse::new(rows))),
            int_columns: std::array::from_fn(|_| Sparse::new(rows)),
            ints: StatMap::new(rows, 3 * rows),
            uints: StatMap::new(rows, 3 * rows),
            doubles: StatMap::new(rows, 0),
            strings: (StatMap::new(rows, 3 * rows), Texts::default()),
            bytes: (StatMap::new(rows, 0), Texts::default()),
            program_ids: HashMap::default(),
            seen: vec![(0, 0); dictionary.texts.len()],
            inherited_by_name: vec![None; dictionary.events.len()],
            inherited: Vec::new(),
        }
    }

    #[inline]
    fn add_row(&mut self, row: usize, event: EventRef) {
        for (stat, value) in event.own_stats().filter(|(stat, _)| stat.key != Key::Occurrences) {
            let coded = match self.count(row, stat) {
                1 => self.code(stat, value),
                repeat => self.code_repeat(stat, value, repeat),
            };
            self.put(row, coded);
        }
        let stats = &event.metadata().stats;
        if !stats.is_empty() {
            let positions =
                self.inherited_by_name[event.name as usize].clone().unwrap_or_else(|| self.code_inherited(event));
            for (stat, position) in stats.iter().zip(positions) {
                let coded = match self.count(row, stat) {
                    1 => self.inherited[position as usize],
                    repeat => self.code_repeat(stat, self.dictionary.value(stat), repeat),
                };
                self.put(row, coded);
            }
        }
        self.ints.end_row();
        self.uints.end_row();
        self.doubles.end_row();
        self.strings.0.end_row();
        self.bytes.0.end_row();
    }

    #[inline(always)]
    fn count(&mut self, row: usize, stat: &Stat) -> u32 {
        let seen = &mut self.seen[stat.name as usize];
        *seen = (row as u32 + 1, if seen.0 == row as u32 + 1 { seen.1 + 1 } else { 1 });
        seen.1
    }

    #[cold]
    fn code_inherited(&mut self, event: EventRef) -> Range<u32> {
        let start = self.inherited.len() as u32;
        for stat in &event.metadata().stats {
            let coded = self.code(stat, self.dictionary.value(stat));
            self.inherited.push(coded);
        }
        self.inherited_by_name[event.name as usize].insert(start..self.inherited.len() as u32).clone()
    }

    #[inline(always)]
    fn code(&mut self, stat: &Stat, value: Value) -> Coded {
        let mut text = |column: usize| {
            code_text(&mut self.text_columns[column].0, value).map(|code| Coded::TextColumn(column, code))
        };
        let int = |column| value.int().map(|int| Coded::IntColumn(column, int));
        let in_column = match stat.key {
            Key::HloOp => text(0),
            Key::HloModule => text(1),
            Key::TfOp => text(3),
            Key::ProgramId => value.int().map(|id| self.code_program_id(id as u64)),
            Key::CorrelationId => int(0),
            Key::RunId => int(1),
            Key::StepNum => int(2),
            _ => None,
        };
        let name = &self.dictionary.texts[stat.name as usize];
        in_column.unwrap_or_else(|| self.code_for_map(value, |names| names.code_at(stat.name, name)))
    }

    fn code_program_id(&mut self, id: u64) -> Coded {
        let texts = &mut self.text_columns[PROGRAM_ID].0;
        Coded::TextColumn(
            PROGRAM_ID,
            *self.program_ids.entry(id).or_insert_with(|| texts.code(id.to_string().as_bytes())),
        )
    }

    /// A map holds a key once, and DuckDB refuses one that does not.
    #[cold]
    fn code_repeat(&mut self, stat: &Stat, value: Value, repeat: u32) -> Coded {
        let name = format!("{}#{repeat}", self.dictionary.texts[stat.name as usize]);
        self.code_for_map(value, |names| names.code(name.as_bytes()))
    }

    #[inline(always)]
    fn code_for_map(&mut self, value: Value, key: impl FnOnce(&mut Texts) -> i32) -> Coded {
        match value {
            Value::Int(value) => Coded::Int(key(&mut self.ints.names), value),
            Value::Uint(value) => Coded::Uint(key(&mut self.uints.names), value),
            Value::Float(value) => Coded::Double(key(&mut self.doubles.names), value),
            _ => match (code_text(&mut self.strings.1, value), value) {
                (None, Value::Text(bytes) | Value::Bytes(bytes)) => {
                    Coded::Bytes(key(&mut self.bytes.0.names), self.bytes.1.code(bytes))
                }
                (code, _) => Coded::String(key(&mut self.strings.0.names), code.unwrap_or(NO_VALUE)),
            },
        }
    }

    #[inline(always)]
    fn put(&mut self, row: usize, coded: Coded) {
        match coded {
            Coded::TextColumn(column, code) => self.text_columns[column].1.set(row, code),
            Coded::IntColumn(column, value) => self.int_columns[column].set(row, value),
            Coded::Int(key, value) => self.ints.push(key, value),
            Coded::Uint(key, value) => self.uints.push(key, value.into()),
            Coded::Double(key, value) => self.doubles.push(key, value),
            Coded::String(key, code) => self.strings.0.push(key, code),
            Coded::Bytes(key, code) => self.bytes.0.push(key, code),
        }
    }

    fn finish(self, schema: &Schema, columns: &mut Vec<ArrayRef>) -> Result<(), ArrowError> {
        for (texts, codes) in self.text_columns {
            columns.push(texts.finish(codes.finish(), true)?);
        }
        columns.extend(self.int_columns.map(|column| Arc::new(column.finish()) as ArrayRef));
        let map = |name| schema.field_with_name(name).map(|field| field.data_type());
        let decimals = |values| Decimal128Array::from(values).with_precision_and_scale(20, 0);
        let nullable = |codes: Vec<i32>| {
            let nulls = NullBuffer::new(BooleanBuffer::collect_bool(codes.len(), |at| codes[at] != NO_VALUE));
            Int32Array::new(codes.into(), Some(nulls).filter(|nulls| nulls.null_count() > 0))
        };
        columns.extend([
            self.ints.finish(map("int_stats")?, |values| Ok(Arc::new(Int64Array::from(values))))?,
            self.uints.finish(map("uint_stats")?, |values: Vec<i128>| Ok(Arc::new(decimals(values)?)))?,
            self.doubles.finish(map("double_stats")?, |values| Ok(Arc::new(Float64Array::from(values))))?,
            self.strings.0.finish(map("string_stats")?, |codes| self.strings.1.finish(nullable(codes), true))?,
            self.bytes.0.finish(map("bytes_stats")?, |codes| self.bytes.1.finish(codes.into(), false))?,
        ]);
        Ok(())
    }
}

/// `None` unless the value is valid text.
#[inline(always)]
fn code_text(texts: &mut Texts, value: Value) -> Option<i32> {
    match value {
        Value::Shared(position, text) => Some(texts.code_at(position, text)),
        Value::Text(bytes) => texts.find(bytes).or_else(|| str::from_utf8(bytes).is_ok().then(|| texts.code(bytes))),
        _ => None,
    }
}

/// `host_key` holds the capture's id, the host's name and the host's id.
pub fn build(
    schema: &Schema,
    host_key: &[String; 3],
    batches: &[Arc<PlacedEvents>],
) -> Result<Vec<ArrayRef>, ArrowError> {
    let (plane, rows) = (batches[0].nested.batch.plane(), batches.iter().map(|placed| placed.steps.len()).sum());
    let mut stats = Stats::new(&plane.dictionary, rows);
    let [mut line_names, mut names, mut display_names] = std::array::from_fn(|_| Texts::default());
    let [mut event_ids, mut line_ids, mut durations] = std::array::from_fn(|_| Vec::<i64>::with_capacity(rows));
    let [mut lines, mut depths, mut name_codes] = std::array::from_fn(|_| Vec::<i32>::with_capacity(rows));
    let [mut parents, mut consumers, mut starts, mut occurrences] =
        std::array::from_fn(|_| Sparse::<Int64Type>::new(rows));
    let [mut display_codes, mut steps] = std::array::from_fn(|_| Sparse::<Int32Type>::new(rows));
    let mut is_derived = BooleanBufferBuilder::new(rows);
    for placed in batches {
        let (batch, first_row) = (&placed.nested.batch, event_ids.len());
        let (line, end_row) = (batch.line(), first_row + batch.events.len());
        event_ids.extend((batch.first_event as i64..).take(batch.events.len()));
        line_ids.resize(end_row, line.id);
        lines.resize(end_row, line_names.code(line.name.as_bytes()));
        is_derived.append_n(batch.events.len(), line.kind == LineKind::Derived);
        for [producer, consumer] in &placed.handoffs {
            consumers.set(first_row + (producer - batch.first_event) as usize, *consumer as i64);
        }
        for (((event, &(depth, parent)), step), row) in
            batch.iter().zip(&placed.nested.parents).zip(&placed.steps).zip(first_row..)
        {
            let metadata = event.metadata();
            depths.push(depth as i32);
            durations.push(event.duration);
            name_codes.push(names.code_at(event.name, &metadata.name));
            if depth > 0 {
                parents.set(row, parent as i64);
            }
            if !metadata.display_name.is_empty() {
                display_codes.set(row, display_names.code_at(event.name, &metadata.display_name));
            }
            match event.int(Key::Occurrences) {
                Some(count) => occurrences.set(row, count),
                None => starts.set(row, event.start),
            }
            step.iter().for_each(|step| steps.set(row, *step as i32));
            stats.add_row(row, event);
        }
    }
    let zeros = Int32Array::from(vec![0; rows]);
    let constant = |text: &String| {
        let mut texts = Texts::default();
        texts.code(text.as_bytes());
        texts.finish(zeros.clone(), true)
    };
    let mut columns: Vec<ArrayRef> = host_key.iter().map(constant).collect::<Result<_, _>>()?;
    columns.extend::<[ArrayRef; 14]>([
        Arc::new(Int64Array::from(event_ids)),
        Arc::new(parents.finish()),
        Arc::new(consumers.finish()),
        constant(&plane.name)?,
        Arc::new(Int64Array::from(line_ids)),
        line_names.finish(lines.into(), true)?,
        Arc::new(BooleanArray::new(is_derived.finish(), None)),
        Arc::new(Int32Array::from(depths)),
        names.finish(name_codes.into(), true)?,
        display_names.finish(display_codes.finish(), true)?,
        Arc::new(starts.finish()),
        Arc::new(Int64Array::from(durations)),
        Arc::new(occurrences.finish()),
        Arc::new(steps.finish()),
    ]);
    stats.finish(schema, &mut columns)?;
    Ok(columns)
}
