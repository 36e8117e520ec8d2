//! `xlake tables`

use serde_json::json;

use super::{Common, print};
use crate::error::{Error, Result};
use crate::lake::{Column, Manifest, Snapshot, Table};

#[derive(clap::Args)]
pub struct Arguments {
    /// Describe each column of these tables
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
}

pub fn run(arguments: Arguments, common: &Common) -> Result<()> {
    // The tables can be listed before there is a lake, but a lake that was asked for has to exist.
    let lake =
        if common.lake == *"lake" { Snapshot::open_if_any(&common.lake)? } else { Some(Snapshot::open(&common.lake)?) };
    let no_lake = Manifest::default();
    let manifest = lake.as_ref().map_or(&no_lake, |lake| &lake.manifest);
    let named = arguments
        .tables
        .iter()
        .map(|name| manifest.table(name))
        .collect::<Result<Vec<_>, _>>()
        .map_err(Error::Usage)?;
    let tables = if named.is_empty() { manifest.tables().collect() } else { named };
    let rows = |table: &Table| manifest.files_of(table).map(|file| file.rows).reduce(|a, b| a + b);
    if common.json {
        let column = |column: &Column| json!({ "name": column.name, "type": column.kind.sql_name(), "unit": column.unit(), "nullable": !column.required, "about": column.about });
        let table = |table: &&Table| {
            let columns: Vec<_> = table.columns.iter().map(column).collect();
            json!({ "name": table.name, "version": table.version, "grain": table.grain, "about": table.about, "rows": rows(table), "columns": columns })
        };
        return print::json(&tables.iter().map(table).collect::<Vec<_>>());
    }
    let describe = |table: &&Table| {
        let rows = rows(table).map(|rows| format!(" ({})", print::count(rows, "row"))).unwrap_or_default();
        let title = format!("{}{rows}: a row is {}", table.name, table.grain);
        if arguments.tables.is_empty() {
            return format!("{title}\n{}", wrapped_names(&table.columns));
        }
        let row = |column: &Column| vec![column.name.clone(), column.kind.sql_name().into(), column.about.clone()];
        format!(
            "{title}\n{}\n\n{}\n",
            table.about,
            print::columns(&["column", "type", "meaning"], table.columns.iter().map(row).collect())
        )
    };
    let hint = if arguments.tables.is_empty() { "\n\n`xlake tables TABLE` says what each column means." } else { "" };
    print::result(&(tables.iter().map(describe).collect::<Vec<_>>().join("\n") + hint))
}

fn wrapped_names(columns: &[Column]) -> String {
    let mut lines: Vec<String> = Vec::new();
    for Column { name, .. } in columns {
        match lines.last_mut().filter(|line| line.len() + name.len() < 98) {
            Some(line) => *line += &format!(", {name}"),
            None => lines.push(format!("    {name}")),
        }
    }
    lines.join(",\n")
}
