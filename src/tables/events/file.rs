//! Encodes row groups of events, and appends them to a host's file.

use std::fs::File;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::properties::EnabledStatistics;
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;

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
        let ((path, file), schema) = (staging.create()?, Table::named("events").arrow_schema());
        let properties = parquet_properties(Table::named("events"))
            .set_column_statistics_enabled("capture_id".into(), EnabledStatistics::None);
        let writer = ArrowWriter::try_new_with_options(file, schema.clone(), parquet_options(properties));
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
            let [capture_id, _, host_id] = &self.host_key;
            let constants = [
                ("capture_id", capture_id),
                ("host_id", host_id),
                ("plane", &batches[0].nested.batch.plane().name.clone()),
            ];
            drop(batches);
            let (rows, mut writers) = (columns[0].len(), self.factory.create_column_writers(0)?.into_iter());
            let mut chunks = Vec::new();
            for (field, column) in self.schema.fields().iter().zip(columns) {
                for (leaf, mut writer) in compute_leaves(field, &column)?.iter().zip(&mut writers) {
                    writer.write(leaf)?;
                    let mut chunk = writer.close()?;
                    constants
                        .iter()
                        .filter(|(name, _)| name == field.name())
                        .try_for_each(|(_, text)| state_constant(&mut chunk, text))?;
                    chunks.push(chunk);
                }
            }
            Ok(RowGroup { chunks, rows })
        };
        encode().map_err(Error::bug)
    }
}

/// Finding the least and the greatest of a column's texts is slow, and needless where they are all one.
fn state_constant(chunk: &mut ArrowColumnChunk, text: &str) -> Result<(), ParquetError> {
    let (metadata, value) = (&mut chunk.close_mut().metadata, Some(ByteArray::from(text)));
    let statistics = Statistics::byte_array(value.clone(), value, None, Some(0), false);
    *metadata = metadata.clone().into_builder().set_statistics(statistics).build()?;
    Ok(())
}
