//! Runs a command for another program, which gets what the command would print. This keeps Python's calls its mirror.

use std::cell::RefCell;
use std::ffi::OsString;
use std::rc::Rc;

use clap::Parser;

use super::Arguments;
use crate::error::{Error, Result};

pub trait Embedder {
    fn result(&self, text: &str) -> Result<()>;
    fn log(&self, level: &str, message: &str);
    fn has_cluster(&self) -> bool;
    /// As a [`crate::ingest::Cluster`] does.
    fn run_tasks(&self, purpose: &str, tasks: Vec<String>) -> Result<Vec<String>>;
}

thread_local! {
    /// A command prints only from the thread that it runs on.
    static CURRENT: RefCell<Option<Rc<dyn Embedder>>> = const { RefCell::new(None) };
}

pub(super) fn current() -> Option<Rc<dyn Embedder>> {
    CURRENT.with_borrow(Clone::clone)
}

/// The thread must be the command's own.
pub fn run(arguments: Vec<OsString>, embedder: impl Embedder + 'static) -> Result<()> {
    let Arguments { command, common } = Arguments::try_parse_from(arguments).map_err(|error| {
        let message = error.to_string();
        let lines = message.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
        let lines = lines.map(str::trim).filter(|line| !line.is_empty() && !line.contains("use '-- "));
        Error::Usage(Vec::from_iter(lines).join(" ").trim_start_matches("error: ").to_owned())
    })?;
    CURRENT.set(Some(Rc::new(embedder)));
    let outcome = command.run(&common);
    CURRENT.take();
    outcome.map(drop)
}
