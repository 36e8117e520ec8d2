//! Writes a table row by row. Only `events` needs a faster way.

use std::fs::File;
use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, Float64Builder, Int32Builder, Int64Builder, TimestampMicrosecondBuilder};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::ArrowError;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};

use super::staging::StagedPath;
use super::{Cell, ColumnType, Staging, Table, Texts, Written};
use crate::error::{Doing, Error, Result};

const BATCH_ROWS: u64 = 16 << 10;
const ROW_GROUP_BYTES: usize = 16 << 20;

/// Numbers skip the dictionary, since hashing them costs more than it saves. Text gets no statistics, for the same
/// reason, but for `capture_id`, which lets a reader skip whole files.
pub fn parquet_properties(table: &Table) -> WriterPropertiesBuilder {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(Default::default()))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_write_batch_size(16 << 10)
        .set_data_page_row_count_limit(usize::MAX)
        .set_dictionary_page_size_limit(16 << 20)
        .set_created_by(concat!("xlake version ", env!("CARGO_PKG_VERSION")).into());
    table.columns.iter().fold(properties, |mut properties, column| {
        let (name, kind) = (&*column.name, column.kind);
        if matches!(name, "capture_id" | "event_id" | "start_ps" | "time_ps" | "step") {
            properties = properties.set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk);
        }
        match kind {
            ColumnType::Int32 | ColumnType::Int64 if name != "duration_ps" => properties
                .set_column_dictionary_enabled(name.into(), false)
                .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED),
            ColumnType::Int64 | ColumnType::Double => properties.set_column_dictionary_enabled(name.into(), false),
            ColumnType::IntMap | ColumnType::UintMap | ColumnType::DoubleMap => properties
                .set_column_dictionary_enabled([name, "key_value", "value"].map(String::from).to_vec().into(), false),
            _ => properties,
        }
    })
}

/// No Arrow schema is stored, so that every reader sees the same plain types.
pub fn parquet_options(properties: WriterPropertiesBuilder) -> ArrowWriterOptions {
    ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true)
}

enum Builder {
    Bool(BooleanBuilder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Double(Float64Builder),
    /// With the code of its last value.
    String(Texts, Int32Builder, Option<i32>),
    Timestamp(TimestampMicrosecondBuilder),
}

impl Builder {
    fn new(kind: ColumnType) -> Option<Self> {
        Some(match kind {
            ColumnType::Bool => Self::Bool(Default::default()),
            ColumnType::Int32 => Self::Int32(Default::default()),
            ColumnType::Int64 => Self::Int64(Default::default()),
            ColumnType::Double => Self::Double(Default::default()),
            ColumnType::String => Self::String(Texts::default(), Default::default(), None),
            ColumnType::Timestamp => Self::Timestamp(TimestampMicrosecondBuilder::new().with_timezone("UTC")),
            _ => return None,
        })
    }

    /// Whether the cell has the column's type. A number too large for the column becomes NULL.
    fn push(&mut self, cell: &Cell) -> bool {
        match (self, cell) {
            (Self::Bool(column), Cell::Bool(value)) => column.append_value(*value),
            (Self::Int32(column), Cell::Int(value)) => column.append_option((*value).try_into().ok()),
            (Self::Int64(column), Cell::Int(value)) => column.append_option((*value).try_into().ok()),
            (Self::Double(column), Cell::Float(value)) => column.append_value(*value),
            (Self::String(texts, codes, last), Cell::Text(value)) => {
                codes.append_value(*last.insert(texts.code_after(*last, value.as_bytes())))
            }
            (Self::Timestamp(column), Cell::Time(value)) => column.append_value(*value),
            (Self::Bool(column), Cell::Null) => column.append_null(),
            (Self::Int32(column), Cell::Null) => column.append_null(),
            (Self::Int64(column), Cell::Null) => column.append_null(),
            (Self::Double(column), Cell::Null) => column.append_null(),
            (Self::String(_, column, _), Cell::Null) => column.append_null(),
            (Self::Timestamp(column), Cell::Null) => column.append_null(),
            _ => return false,
        }
        true
    }

    fn take(&mut self) -> Result<ArrayRef, ArrowError> {
        Ok(match self {
            Self::Bool(column) => Arc::new(column.finish()),
            Self::Int32(column) => Arc::new(column.finish()),
            Self::Int64(column) => Arc::new(column.finish()),
            Self::Double(column) => Arc::new(column.finish()),
            Self::String(texts, codes, last) => {
                *last = None;
                std::mem::take(texts).finish(codes.finish(), true)?
            }
            Self::Timestamp(column) => Arc::new(column.finish()),
        })
    }
}

pub struct TableWriter {
    table: &'static Table,
    staging: Staging,
    builders: Vec<Builder>,
    rows: u64,
    file: Option<(StagedPath, ArrowWriter<File>)>,
}

impl TableWriter {
    pub fn new(table: &'static Table, staging: Staging) -> Self {
        let builders = table.columns.iter().filter_map(|column| Builder::new(column.kind)).collect();
        Self { table, staging, builders, rows: 0, file: None }
    }

    /// The parts of a row, which together name every column in the schema's order.
    pub fn push(&mut self, parts: &[&[(&str, Cell)]]) -> Result<()> {
        let checks_names = self.rows == 0 || cfg!(debug_assertions);
        let mut cells = parts.iter().copied().flatten();
        let mut columns = self.table.columns.iter().zip(&mut self.builders);
        let fits = columns.all(|(column, builder)| {
            cells.next().is_some_and(|(name, cell)| (!checks_names || *name == column.name) && builder.push(cell))
        });
        if !fits || cells.next().is_some() {
            return Err(Error::bug(format!("a row does not match the schema of {}", self.table.name)));
        }
        self.rows += 1;
        if self.rows.is_multiple_of(BATCH_ROWS) { self.write_batch() } else { Ok(()) }
    }

    fn start_file(&self) -> Result<(StagedPath, ArrowWriter<File>)> {
        let (path, file) = self.staging.create()?;
        let writer = ArrowWriter::try_new_with_options(
            file,
            self.table.arrow_schema(),
            parquet_options(parquet_properties(self.table)),
        );
        let writer = writer.doing("write", path.get())?;
        Ok((path, writer))
    }

    fn write_batch(&mut self) -> Result<()> {
        let columns = self.builders.iter_mut().map(Builder::take).collect::<Result<_, _>>().map_err(Error::bug)?;
        let batch = RecordBatch::try_new(self.table.arrow_schema(), columns).map_err(Error::bug)?;
        let file = self.file.take().map_or_else(|| self.start_file(), Ok)?;
        let (path, writer) = self.file.insert(file);
        writer.write(&batch).doing("write", path.get())?;
        if writer.memory_size() > ROW_GROUP_BYTES {
            writer.flush().doing("write", path.get())?;
        }
        Ok(())
    }

    /// No rows make no file.
    pub fn finish(self) -> Result<Option<Written>> {
        (self.rows > 0).then(|| self.finish_file()).transpose()
    }

    pub(super) fn finish_file(mut self) -> Result<Written> {
        if !self.rows.is_multiple_of(BATCH_ROWS) {
            self.write_batch()?;
        }
        let (path, writer) = self.file.take().map_or_else(|| self.start_file(), Ok)?;
        let file = writer.into_inner().doing("write", path.get())?;
        path.finish(file, self.table, self.rows)
    }
}
