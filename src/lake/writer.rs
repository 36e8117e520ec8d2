//! Writes a table row by row. Only `events` needs a faster way.

use std::fs::File;
use std::sync::Arc;

use arrow_array::builder::{
    BooleanBuilder, Float64Builder, Int32Builder, Int64Builder, StringBuilder, TimestampMicrosecondBuilder,
};
use arrow_array::{ArrayRef, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};

use super::staging::StagedPath;
use super::{Cell, ColumnType, Staging, Table, Written};
use crate::error::{Doing, Error, Result};

const BATCH_ROWS: u64 = 4096;
const ROW_GROUP_BYTES: usize = 16 << 20;

pub fn parquet_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(Default::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_created_by(concat!("xlake version ", env!("CARGO_PKG_VERSION")).into())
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
    String(StringBuilder),
    Timestamp(TimestampMicrosecondBuilder),
}

impl Builder {
    fn new(kind: ColumnType) -> Option<Self> {
        Some(match kind {
            ColumnType::Bool => Self::Bool(Default::default()),
            ColumnType::Int32 => Self::Int32(Default::default()),
            ColumnType::Int64 => Self::Int64(Default::default()),
            ColumnType::Double => Self::Double(Default::default()),
            ColumnType::String => Self::String(Default::default()),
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
            (Self::String(column), Cell::Text(value)) => column.append_value(value),
            (Self::Timestamp(column), Cell::Time(value)) => column.append_value(*value),
            (Self::Bool(column), Cell::Null) => column.append_null(),
            (Self::Int32(column), Cell::Null) => column.append_null(),
            (Self::Int64(column), Cell::Null) => column.append_null(),
            (Self::Double(column), Cell::Null) => column.append_null(),
            (Self::String(column), Cell::Null) => column.append_null(),
            (Self::Timestamp(column), Cell::Null) => column.append_null(),
            _ => return false,
        }
        true
    }

    fn take(&mut self) -> ArrayRef {
        match self {
            Self::Bool(column) => Arc::new(column.finish()),
            Self::Int32(column) => Arc::new(column.finish()),
            Self::Int64(column) => Arc::new(column.finish()),
            Self::Double(column) => Arc::new(column.finish()),
            Self::String(column) => Arc::new(column.finish()),
            Self::Timestamp(column) => Arc::new(column.finish()),
        }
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
        let mut cells = parts.iter().copied().flatten();
        let mut columns = self.table.columns.iter().zip(&mut self.builders);
        let fits = columns.all(|(column, builder)| {
            cells.next().is_some_and(|(name, cell)| *name == column.name && builder.push(cell))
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
            self.table.arrow_schema(false),
            parquet_options(parquet_properties()),
        );
        let writer = writer.doing("write", path.get())?;
        Ok((path, writer))
    }

    fn write_batch(&mut self) -> Result<()> {
        let columns = self.builders.iter_mut().map(Builder::take).collect();
        let batch = RecordBatch::try_new(self.table.arrow_schema(false), columns).map_err(Error::bug)?;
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
