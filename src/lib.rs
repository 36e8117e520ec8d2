//! xlake turns the profiles that TensorFlow, JAX and PyTorch/XLA record into Parquet tables.
//!
//! Its interface is the `xlake` command and the tables; this crate exports only the command's entry point.

// Each module depends only on those before it.
mod error;

mod file;

mod text;

mod xspace;

mod hlo;

mod flow;

mod source;

mod stages;

mod lake;

mod tables;

mod pipeline;

mod ingest;

mod fleet;

mod export;

mod litert;

mod cli;

#[cfg(fuzzing)]
#[path = "../fuzz/entry_points.rs"]
pub mod fuzz;

/// Runs the `xlake` command with the process's arguments.
pub fn run_command_line() -> std::process::ExitCode {
    cli::run()
}
