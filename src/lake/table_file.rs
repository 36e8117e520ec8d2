//! A Parquet file of a table, to which encoded row groups are appended.

use std::path::PathBuf;
use std::sync::Arc;

use parquet::arrow::ArrowSchemaConverter;
use parquet::errors::ParquetError;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::staging::Sink;
use super::{RowGroup, Staging, Table, Written};
use crate::error::{Doing, Error, Result};

pub struct TableFile {
    table: &'static Table,
    path: PathBuf,
    writer: SerializedFileWriter<Sink>,
    pub schema: Arc<SchemaDescriptor>,
    pub rows: u64,
}

impl TableFile {
    pub fn create(table: &'static Table, staging: &Staging) -> Result<Self> {
        let schema = Arc::new(ArrowSchemaConverter::new().convert(&table.arrow_schema()).map_err(Error::bug)?);
        let sink = staging.create()?;
        let path = sink.path.get().to_owned();
        let writer = SerializedFileWriter::new(sink, schema.root_schema_ptr(), properties().build().into())
            .doing("write", &path)?;
        Ok(Self { table, path, writer, schema, rows: 0 })
    }

    pub fn append(&mut self, group: RowGroup) -> Result<()> {
        self.rows += group.rows as u64;
        let append = || -> Result<_, ParquetError> {
            let mut row_group = self.writer.next_row_group()?;
            group.chunks.into_iter().try_for_each(|(bytes, chunk)| row_group.append_column(&bytes, chunk))?;
            row_group.close().map(drop)
        };
        append().doing("write", &self.path)
    }

    pub fn finish(self) -> Result<Written> {
        Ok(self.writer.into_inner().doing("write", &self.path)?.finish(self.table, self.rows))
    }
}

pub(super) fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_created_by(concat!("xlake version ", env!("CARGO_PKG_VERSION")).into())
}
