//! The commands that answer questions across hosts, captures and jobs.

use std::process::ExitCode;

use super::Common;
use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: Command, _: &Common) -> Result<ExitCode> {
    match command {}
}
