//! Adds a stage and a table from outside the crate: each line's events, and the longest of them.
//!
//! `cargo run --example custom_table -- samples/jax-multihost lake`

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use xlake::arrow_array::cast::AsArray;
use xlake::arrow_array::types::Int64Type;
use xlake::arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use xlake::{Ingest, Stage, StageResult};

pub const DECLARATION: &str = r#"
version = 1
grain = "a line's name on a host"
columns = [
  { name = "line", type = "string", about = "The thread or stream." },
  { name = "event_count", type = "int64", about = "Its events." },
  { name = "longest_ps", type = "int64", about = "The longest of them." },
]
"#;

#[derive(Default)]
pub struct Lines(BTreeMap<String, (i64, i64)>);

impl Stage for Lines {
    fn add(&mut self, events: &RecordBatch) -> StageResult {
        let (lines, durations) = (events["line"].as_string::<i32>(), events["duration_ps"].as_primitive::<Int64Type>());
        for (line, duration) in lines.iter().flatten().zip(durations.values()) {
            let (count, longest) = self.0.entry(line.to_owned()).or_default();
            (*count, *longest) = (*count + 1, *duration.max(longest));
        }
        Ok(None)
    }

    fn finish(&mut self) -> StageResult {
        let columns: [(_, ArrayRef); 3] = [
            ("line", Arc::new(StringArray::from_iter_values(self.0.keys()))),
            ("event_count", Arc::new(Int64Array::from_iter_values(self.0.values().map(|line| line.0)))),
            ("longest_ps", Arc::new(Int64Array::from_iter_values(self.0.values().map(|line| line.1)))),
        ];
        Ok(Some(RecordBatch::try_from_iter(columns)?))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [logs, lake]: [_; 2] = Vec::from_iter(std::env::args().skip(1)).try_into().map_err(|_| "give LOGS and LAKE")?;
    let ingested =
        Ingest::new([logs]).pipeline("tools").table("custom_lines", DECLARATION, Lines::default).run(&lake)?;
    let mut rows = 0;
    for batch in xlake::read_lake(&lake, "custom_lines")? {
        rows += batch?.num_rows();
    }
    println!("{} captures were written, and custom_lines has {rows} rows", ingested.written.len());
    Ok(())
}
