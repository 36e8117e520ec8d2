//! A Parquet file of a table, to which encoded row groups are appended.

use std::fs::File;
use std::sync::Arc;

use parquet::arrow::ArrowSchemaConverter;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::staging::StagedPath;
use super::{RowGroup, Staging, Table, Written};
use crate::error::{Doing, Error, Result};

pub struct TableFile {
    table: &'static Table,
    path: StagedPath,
    writer: SerializedFileWriter<File>,
    pub schema: Arc<SchemaDescriptor>,
    pub rows: u64,
}

impl TableFile {
    pub fn create(table: &'static Table, staging: &Staging) -> Result<Self> {
        let schema = Arc::new(ArrowSchemaConverter::new().convert(&table.arrow_schema()).map_err(Error::bug)?);
        let properties =
            WriterProperties::builder().set_created_by(concat!("xlake version ", env!("CARGO_PKG_VERSION")).into());
        let (path, file) = staging.create()?;
        let writer = SerializedFileWriter::new(file, schema.root_schema_ptr(), properties.build().into())
            .doing("write", path.get())?;
        Ok(Self { table, path, writer, schema, rows: 0 })
    }

    pub fn append(&mut self, group: RowGroup) -> Result<()> {
        self.rows += group.rows as u64;
        let append = || -> Result<_, ParquetError> {
            let mut row_group = self.writer.next_row_group()?;
            group.chunks.into_iter().try_for_each(|(bytes, chunk)| row_group.append_column(&bytes, chunk))?;
            row_group.close().map(drop)
        };
        append().doing("write", self.path.get())
    }

    pub fn finish(self) -> Result<Written> {
        let file = self.writer.into_inner().doing("write", self.path.get())?;
        self.path.finish(file, self.table, self.rows)
    }
}
