//! `xlake show`

use std::cmp::Ordering;
use std::ops::ControlFlow;

use super::filter::{Condition, SortKey};
use super::render::{Format, Renderer};
use super::{Common, print};
use crate::error::{Error, Result};
use crate::lake::{Cell, Snapshot, Table};

const DEFAULT_TABLE_ROWS: usize = 20;
/// Sorted rows and the rows of a table are held in memory.
const MAX_HELD_ROWS: usize = 250_000;

#[derive(clap::Args)]
pub struct Arguments {
    table: String,
    /// Keep the rows where COLUMN is =, !=, <, <=, > or >= a value or `null`, or contains (~) a text; can be repeated
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<String>,
    /// Sort by these columns
    #[arg(long, value_name = "COLUMN[:desc]", value_delimiter = ',')]
    sort: Vec<String>,
    /// Print at most this many rows [default: 20 in a table, else all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print these columns, or `all` [default: the main ones in a table, else all]
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    columns: Vec<String>,
    #[arg(long, value_enum, default_value = "table", conflicts_with = "json")]
    format: Format,
}

struct Query {
    table: &'static Table,
    shown: Vec<&'static str>,
    sort: Vec<SortKey>,
    conditions: Vec<Condition>,
}

impl Query {
    fn parse(table: &'static Table, arguments: &Arguments, format: Format) -> Result<Self, String> {
        let all: Vec<_> = table.columns.iter().map(|column| column.name.clone()).collect();
        let names = match &arguments.columns[..] {
            [] if format == Format::Table => &table.brief,
            [] => &all,
            [only] if only == "all" => &all,
            names => names,
        };
        Ok(Self {
            table,
            shown: names.iter().map(|name| table.column(name).map(|column| &*column.name)).collect::<Result<_, _>>()?,
            sort: arguments.sort.iter().map(|key| SortKey::parse(table, key)).collect::<Result<_, _>>()?,
            conditions: arguments
                .conditions
                .iter()
                .map(|typed| Condition::parse(table, typed))
                .collect::<Result<_, _>>()?,
        })
    }

    /// Compares rows that hold the sort keys' cells, and then the shown ones.
    fn order(&self, a: &[Cell], b: &[Cell]) -> Ordering {
        self.sort
            .iter()
            .zip(a.iter().zip(b))
            .map(|(key, (a, b))| key.order(a, b))
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    }
}

pub fn run(arguments: Arguments, common: &Common) -> Result<()> {
    let format = if common.json { Format::Json } else { arguments.format };
    let snapshot = Snapshot::open(&common.lake);
    // A mistake in the query shows even where there is no lake.
    let table =
        snapshot.as_ref().map_or_else(|_| Table::find(&arguments.table), |lake| lake.manifest.table(&arguments.table));
    let query = table.and_then(|table| Query::parse(table, &arguments, format)).map_err(Error::Usage)?;
    let limit = arguments.limit.unwrap_or(if format == Format::Table { DEFAULT_TABLE_ROWS } else { usize::MAX });
    let snapshot = snapshot?;
    snapshot.written_table(query.table.name)?;
    let (keys, row_width) = (query.sort.len(), query.sort.len() + query.shown.len());
    let sort_names = query.sort.iter().map(|key| &*key.column.name);
    let names: Vec<_> =
        sort_names.chain(query.shown.clone()).chain(query.conditions.iter().map(|test| &*test.column.name)).collect();
    let (mut renderer, mut held, mut matched) = (Renderer::new(format, &query.shown)?, Vec::<Vec<Cell>>::new(), 0);
    let keep_best = |held: &mut Vec<Vec<Cell>>| {
        held.sort_by(|a, b| query.order(a, b));
        held.truncate(limit);
    };
    snapshot.read_rows(query.table, None, &names, |cell| {
        if !query.conditions.iter().zip(row_width..).all(|(condition, at)| condition.holds(&cell(at))) {
            return Ok(ControlFlow::Continue(()));
        }
        matched += 1;
        if (keys > 0 || format == Format::Table) && matched.min(limit) > MAX_HELD_ROWS {
            let advice = "lower --limit, narrow it with --where, or use DuckDB";
            return Err(Error::Usage(format!("show sorts or lays out at most {MAX_HELD_ROWS} rows; {advice}")));
        }
        let row = || (0..row_width).map(cell).collect::<Vec<_>>();
        match keys {
            0 if matched > limit => return Ok(ControlFlow::Break(())),
            0 => renderer.add(&row())?,
            _ if held.len() > limit.saturating_mul(2).max(1024) => {
                held.push(row());
                keep_best(&mut held);
            }
            _ => held.push(row()),
        }
        Ok(ControlFlow::Continue(()))
    })?;
    keep_best(&mut held);
    held.iter().try_for_each(|row| renderer.add(&row[keys..]))?;
    renderer.finish()?;
    if matched > limit && arguments.limit.is_none() {
        print::note(&format!(
            "These are the first {limit} rows. --limit shows more, and `--columns all` shows every column."
        ));
    }
    Ok(())
}
