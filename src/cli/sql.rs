//! `xlake sql`

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use super::Common;
use crate::error::{Error, Result};
use crate::file;
use crate::flow::stop;
use crate::lake::Snapshot;

#[derive(clap::Args)]
#[command(
    after_help = "Every table is a view. DuckDB is `duckdb` on the PATH, or the program that XLAKE_DUCKDB names."
)]
pub struct Arguments {
    /// Without it, queries come from standard input, or DuckDB's shell opens
    #[arg(allow_hyphen_values = true)]
    query: Option<String>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
    #[value(alias = "md")]
    Markdown,
}

pub fn run(Arguments { query, format }: Arguments, common: &Common) -> Result<ExitCode> {
    // DuckDB would take a mistyped flag for a comment, and succeed.
    if let Some(flag) = query.as_deref().filter(|query| query.starts_with('-') && !query.contains('\n')) {
        return Err(Error::Usage(format!("'{flag}' is neither a flag nor a query; see `xlake sql --help`")));
    }
    let mut script =
        tempfile::Builder::new().prefix("xlake-").suffix(".sql").tempfile().map_err(file::temporary_failure)?;
    script.write_all(Snapshot::open(&common.lake)?.views()?.as_bytes()).map_err(file::temporary_failure)?;
    let program = std::env::var_os("XLAKE_DUCKDB").map(PathBuf::from).or_else(beside_python).unwrap_or("duckdb".into());
    let mut duckdb = Command::new(&program);
    // Unlike -init, this leaves the user's own ~/.duckdbrc in force, which may hold a bucket's secret.
    duckdb.arg("-cmd").arg(format!(".read '{}'", script.path().display()));
    duckdb.args(match if common.json { Format::Json } else { format } {
        Format::Table => None,
        Format::Csv => Some("-csv"),
        Format::Json => Some("-json"),
        Format::Markdown => Some("-markdown"),
    });
    duckdb.args((query.is_some() || !std::io::stdin().is_terminal()).then_some("-bail"));
    duckdb.args(query.iter().flat_map(|query| ["-c", query]));
    // In the shell, Ctrl-C is DuckDB's way to cancel a query.
    stop::ignore_interrupts()?;
    match duckdb.status() {
        Ok(status) => Ok(ExitCode::from(u8::from(!status.success()))),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::Failed(format!(
            "DuckDB is not installed as '{}'; run `pip install duckdb-cli` or see https://duckdb.org/install, \
            or name it in XLAKE_DUCKDB",
            program.display()
        ))),
        Err(error) => Err(Error::Failed(format!("cannot run {}: {error}; check XLAKE_DUCKDB", program.display()))),
    }
}

/// A virtual environment's programs can be run without its folder being on the PATH.
fn beside_python() -> Option<PathBuf> {
    let own = PathBuf::from(super::own_command().get_program());
    Some(own.with_file_name(format!("duckdb{}", std::env::consts::EXE_SUFFIX))).filter(|path| path.is_file())
}
