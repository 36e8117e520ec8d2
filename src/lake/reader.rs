//! Reads a table's files back, row by row.

use std::fs::File;
use std::ops::ControlFlow;
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::Cell;
use crate::error::{Doing, Result};

/// Gives a row's cell by its position among the columns that were asked for. A column that the file lacks is NULL.
pub type Row<'a> = &'a dyn Fn(usize) -> Cell<'static>;

pub fn read_rows(
    path: &Path,
    columns: &[&str],
    mut visit: impl FnMut(Row) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    read_batches(File::open(path).doing("open", path)?, path, columns, |batch| visit_rows(batch, columns, &mut visit))
}

pub(super) fn read_batches(
    file: File,
    path: &Path,
    columns: &[&str],
    mut visit: impl FnMut(&RecordBatch) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file).doing("read", path)?;
    let positions = columns.iter().filter_map(|name| builder.schema().index_of(name).ok());
    let projection = ProjectionMask::roots(builder.parquet_schema(), positions);
    for batch in builder.with_projection(projection).build().doing("read", path)? {
        if visit(&batch.doing("read", path)?)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

pub fn visit_rows(
    batch: &RecordBatch,
    columns: &[&str],
    mut visit: impl FnMut(Row) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let arrays: Vec<_> = columns.iter().map(|name| batch.column_by_name(name)).collect();
    for row in 0..batch.num_rows() {
        if visit(&|column| arrays[column].map_or(Cell::Null, |array| cell(array, row)))?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

fn cell(array: &dyn Array, row: usize) -> Cell<'static> {
    match array.data_type() {
        _ if array.is_null(row) => Cell::Null,
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Int32 => Cell::Int(array.as_primitive::<Int32Type>().value(row).into()),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value(row).into(),
        DataType::Float64 => array.as_primitive::<Float64Type>().value(row).into(),
        DataType::Utf8 => array.as_string::<i32>().value(row).to_owned().into(),
        // Other tools write these, when they edit `labels`.
        DataType::LargeUtf8 => array.as_string::<i64>().value(row).to_owned().into(),
        DataType::Utf8View => array.as_string_view().value(row).to_owned().into(),
        DataType::Binary => Cell::Bytes(array.as_binary::<i32>().value(row).to_owned()),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            Cell::Time(array.as_primitive::<TimestampMicrosecondType>().value(row))
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let entries = map.value_offsets()[row] as usize..map.value_offsets()[row + 1] as usize;
            let entry = |at| match cell(map.keys(), at) {
                Cell::Text(key) => Some((key.into_owned(), cell(map.values(), at))),
                _ => None,
            };
            Cell::Map(entries.filter_map(entry).collect())
        }
        _ => Cell::Null,
    }
}
