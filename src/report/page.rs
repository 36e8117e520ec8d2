//! Puts the data, the scripts and the charting library into one file.

use std::path::{Path, PathBuf};

use hashbrown::HashMap;
use serde_json::{Map, Value as Json, json};

use super::query::{Dataset, Query, Value};
use crate::error::Result;
use crate::export::Export;
use crate::lake::Cell;

/// A kernel's name or an op's text can run to megabytes.
const MAX_TEXT_CHARS: usize = 600;

macro_rules! assets {
    ($($name:literal),* $(,)?) => { concat!($(include_str!(concat!("page/", $name)), "\n"),*) };
}

const TEMPLATE: &str = assets!("page.html");
const STYLE: &str = assets!("page.css");
const LIBRARY: &str = assets!("echarts/echarts.min.js");
const LICENCES: &str = assets!("echarts/NOTICE", "echarts/LICENSE", "echarts/LICENSE-d3", "echarts/LICENSE-zrender");
const SCRIPT: &str = assets!(
    "data.js",
    "units.js",
    "layout.js",
    "table.js",
    "chart.js",
    "spans.js",
    "capture/verdict.js",
    "capture/steps.js",
    "capture/timeline.js",
    "capture/ops.js",
    "capture/memory.js",
    "capture/input.js",
    "distribution.js",
    "benchmark.js",
    "comparison.js",
    "fleet.js",
    "main.js",
);

pub struct Page {
    /// `capture`, `benchmark`, `comparison` or `fleet`.
    pub kind: &'static str,
    facts: Map<String, Json>,
    datasets: Map<String, Json>,
}

impl Page {
    pub(super) fn new(kind: &'static str) -> Self {
        Self { kind, facts: Map::new(), datasets: Map::new() }
    }

    /// For what the scripts need besides rows.
    pub fn set(&mut self, name: &str, fact: impl Into<Json>) {
        self.facts.insert(name.into(), fact.into());
    }

    pub(super) fn add(&mut self, name: &str, query: Query) -> Result<Dataset> {
        let dataset = query.run()?;
        self.insert(name, &dataset);
        Ok(dataset)
    }

    pub(super) fn insert(&mut self, name: &str, dataset: &Dataset) {
        let columns: Map<_, _> = dataset.columns.iter().map(|name| (name.to_string(), encode(dataset.column(name)))).collect();
        self.datasets.insert(name.into(), json!({ "sql": dataset.sql, "total": dataset.total, "columns": columns }));
    }

    pub fn write(self, path: &Path) -> Result<PathBuf> {
        let Self { kind, facts, datasets } = self;
        let data = json!({ "kind": kind, "version": env!("CARGO_PKG_VERSION"), "facts": facts, "datasets": datasets });
        // With no `<`, no text from a profile can end the element that holds it.
        let data = data.to_string().replace('<', "\\u003c");
        let licences = LICENCES.replace('&', "&amp;").replace('<', "&lt;");
        let pieces = TEMPLATE.split("@@").map(|piece| match piece {
            "style" => STYLE,
            "licences" => &licences,
            "data" => &data,
            "library" => LIBRARY,
            "script" => SCRIPT,
            markup => markup,
        });
        Export::write(path, false, pieces)
    }
}

/// A column of text lists each text once, and then their positions. A time is in Unix milliseconds.
fn encode<'a>(column: impl Iterator<Item = &'a Value>) -> Json {
    let (mut texts, mut positions) = (Vec::new(), HashMap::new());
    let value = |cell: &'a Value| match cell {
        Cell::Text(text) => json!(positions.entry(text).or_insert_with(|| {
            texts.push(shortened(text));
            texts.len() - 1
        })),
        Cell::Int(number) => i64::try_from(*number).map_or(json!(*number as f64), Json::from),
        Cell::Float(number) => json!(number),
        Cell::Bool(is_true) => json!(is_true),
        Cell::Time(microseconds) => json!(microseconds / 1000),
        Cell::Null | Cell::Bytes(_) | Cell::Map(_) => Json::Null,
    };
    let values: Vec<_> = column.map(value).collect();
    if texts.is_empty() { json!({ "values": values }) } else { json!({ "values": values, "texts": texts }) }
}

pub(super) fn shortened(text: &str) -> String {
    text.char_indices().nth(MAX_TEXT_CHARS).map_or(text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}
