//! Encodes row groups of events, and appends them to a host's file.

use std::fs::File;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;

use super::{PlacedEvents, row_group};
use crate::error::{Doing, Error, Result};
use crate::lake::{StagedPath, Staging, Table, Written, parquet_options, parquet_properties};

pub struct EventsFile {
    path: StagedPath,
    writer: SerializedFileWriter<File>,
    encoder: Arc<Encoder>,
    rows: u64,
}

/// The part of writing that any number of threads can do at once.
pub struct Encoder {
    schema: SchemaRef,
    factory: ArrowRowGroupWriterFactory,
    host_key: [String; 3],
}

pub struct RowGroup {
    chunks: Vec<ArrowColumnChunk>,
    pub rows: usize,
}

impl EventsFile {
    pub fn create(staging: &Staging, host_key: [String; 3]) -> Result<Self> {
        let ((path, file), schema) = (staging.create()?, Table::named("events").arrow_schema(true));
        let writer = ArrowWriter::try_new_with_options(file, schema.clone(), parquet_options(properties()));
        let (writer, factory) = writer.and_then(ArrowWriter::into_serialized_writer).doing("write", path.get())?;
        Ok(Self { path, writer, encoder: Arc::new(Encoder { schema, factory, host_key }), rows: 0 })
    }

    pub fn encoder(&self) -> Arc<Encoder> {
        self.encoder.clone()
    }

    pub fn append(&mut self, group: RowGroup) -> Result<()> {
        self.rows += group.rows as u64;
        let append = |writer: &mut SerializedFileWriter<File>| {
            let mut row_group = writer.next_row_group()?;
            group.chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut row_group))?;
            row_group.close()
        };
        append(&mut self.writer).map(drop).doing("write", self.path.get())
    }

    /// No rows make no file.
    pub fn finish(self) -> Result<Option<Written>> {
        let file = self.writer.into_inner().doing("write", self.path.get())?;
        (self.rows > 0).then(|| self.path.finish(file, Table::named("events"), self.rows)).transpose()
    }
}

impl Encoder {
    /// The batches must be of one plane.
    pub fn encode(&self, batches: Vec<Arc<PlacedEvents>>) -> Result<RowGroup> {
        let encode = || -> Result<RowGroup, ParquetError> {
            let columns = row_group::build(&self.schema, &self.host_key, &batches)?;
            drop(batches);
            let (rows, mut writers) = (columns[0].len(), self.factory.create_column_writers(0)?.into_iter());
            let mut chunks = Vec::new();
            for (field, column) in self.schema.fields().iter().zip(columns) {
                for (leaf, mut writer) in compute_leaves(field, &column)?.iter().zip(&mut writers) {
                    writer.write(leaf)?;
                    chunks.push(writer.close()?);
                }
            }
            Ok(RowGroup { chunks, rows })
        };
        encode().map_err(Error::bug)
    }
}

/// Numbers skip the dictionary, since hashing them costs more than it saves. Only what queries filter on has statistics.
fn properties() -> WriterPropertiesBuilder {
    let mut properties = parquet_properties()
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_write_batch_size(16 << 10)
        .set_data_page_row_count_limit(usize::MAX)
        .set_dictionary_page_size_limit(16 << 20);
    for column in
        ["event_id", "parent_id", "consumer_id", "line_id", "start_ps", "step", "correlation_id", "run_id", "step_num"]
    {
        properties = properties
            .set_column_dictionary_enabled(column.into(), false)
            .set_column_encoding(column.into(), Encoding::DELTA_BINARY_PACKED);
    }
    let map_values = ["int_stats", "uint_stats", "double_stats"]
        .map(|map| ColumnPath::new([map, "key_value", "value"].map(String::from).into()));
    for column in ["duration_ps", "occurrences"].map(ColumnPath::from).into_iter().chain(map_values) {
        properties = properties.set_column_dictionary_enabled(column, false);
    }
    for column in ["capture_id", "host_id", "plane", "event_id", "start_ps", "step"] {
        properties = properties.set_column_statistics_enabled(column.into(), EnabledStatistics::Chunk);
    }
    properties
}
