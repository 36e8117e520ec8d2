//! The lake: table schemas, Parquet files, and the manifest that says which of them are live. See `docs/lake.md`.

mod cell;
mod commit;
mod manifest;
mod pages;
mod reader;
mod schema;
mod snapshot;
mod staging;
mod state_cache;
mod table_file;
mod writer;

pub use cell::Cell;
pub(crate) use cell::row;
pub use commit::Lake;
pub use manifest::{CaptureEntry, FileEntry, HostEntry, Manifest, RejectedEntry};
pub use pages::{Leaf, RowGroup, Texts, Values};
pub use reader::read_rows;
pub use schema::{Column, ColumnType, Table};
pub use snapshot::Snapshot;
pub use staging::{Staging, Written};
pub use state_cache::StateCache;
pub use table_file::TableFile;
pub use writer::TableWriter;

/// Everything that is not a table lies here. Spark skips folders that start with an underscore.
const CONTROL_FOLDER: &str = "_xlake";
