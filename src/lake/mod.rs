//! The lake: table schemas, Parquet files, and the manifest that says which of them are live. See `docs/lake.md`.

mod cell;
mod commit;
mod manifest;
mod reader;
mod schema;
mod staging;
mod state_cache;
mod texts;
mod writer;

pub use cell::Cell;
pub(crate) use cell::row;
pub use commit::Lake;
pub use manifest::{CaptureEntry, FileEntry, HostEntry, Manifest, RejectedEntry};
pub use reader::read_rows;
pub use schema::{Column, ColumnType, Table};
pub use staging::{StagedPath, Staging, Written};
pub use state_cache::StateCache;
pub use texts::Texts;
pub use writer::{TableWriter, parquet_options, parquet_properties};

/// Everything that is not a table lies here. Spark skips folders that start with an underscore.
const CONTROL_FOLDER: &str = "_xlake";
