//! The command line: arguments and printing.

mod benchmark;
mod explain;
mod export;
mod filter;
mod fleet;
mod hlo;
mod ingest;
mod inputs;
mod labels;
mod log;
mod metrics;
mod print;
mod render;
mod running;
mod show;
mod summary;
mod tables;
mod upkeep;
mod writing;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error::Error;

/// Turns TensorFlow, JAX and PyTorch/XLA profiles into Parquet tables.
#[derive(Parser)]
#[command(
    name = "xlake",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 wrong usage, 3 done but some files were rejected."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// The lake's folder, or a gs://, s3:// or az:// URL
    #[arg(long, global = true, value_name = "DIR", default_value = "lake")]
    lake: PathBuf,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// How notes and errors are written to standard error
    #[arg(long, global = true, value_enum, value_name = "FORMAT", default_value = "text")]
    log_format: log::Format,
}

#[derive(Subcommand)]
enum Command {
    /// Read captures into a lake
    Ingest(ingest::Arguments),
    /// List the tables and their columns
    Tables(tables::Arguments),
    /// Print rows of a table
    Show(show::Arguments),
    /// Convert one capture for another tool
    Export(export::Arguments),
    /// List, print, extract and draw compiled XLA programs
    #[command(subcommand)]
    Hlo(hlo::Command),
    /// Time a LiteRT (TensorFlow Lite) model, and keep the results in a lake
    Benchmark(Box<benchmark::Arguments>),
    #[command(name = benchmark::WORKER, hide = true)]
    BenchmarkWorker,
    #[command(flatten)]
    Fleet(fleet::Command),
    #[command(flatten)]
    Upkeep(upkeep::Command),
    /// Print the stages that a pipeline runs
    Explain(explain::Arguments),
}

/// Starts this program again.
fn own_command() -> std::process::Command {
    std::process::Command::new(std::env::current_exe().unwrap_or("xlake".into()))
}

pub fn run() -> ExitCode {
    let Arguments { command, common } = Arguments::parse();
    log::set_format(common.log_format);
    let outcome = match command {
        Command::Upkeep(command) => upkeep::run(command, &common),
        Command::Ingest(arguments) => ingest::run(arguments, &common),
        Command::Export(arguments) => export::run(arguments, &common),
        Command::Hlo(command) => hlo::run(command, &common),
        Command::Benchmark(arguments) => benchmark::run(*arguments, &common),
        Command::BenchmarkWorker => crate::litert::worker::serve(),
        Command::Fleet(command) => fleet::run(command, &common),
        Command::Tables(arguments) => tables::run(arguments, &common).map(|()| ExitCode::SUCCESS),
        Command::Show(arguments) => show::run(arguments, &common).map(|()| ExitCode::SUCCESS),
        Command::Explain(arguments) => explain::run(arguments, &common).map(|()| ExitCode::SUCCESS),
    };
    match outcome {
        Ok(status) => status,
        Err(Error::OutputClosed) => ExitCode::SUCCESS,
        Err(error) => {
            let message = error.to_string();
            log::error(&message);
            if common.json {
                // The error is on standard error already, whatever becomes of this.
                let _ = print::json(&serde_json::json!({ "error": message }));
            }
            ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
        }
    }
}
