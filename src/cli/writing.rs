//! What the commands that write a lake share: the lease, signals, the row in `runs`, the log and the metrics.

use std::path::PathBuf;

use serde_json::json;

use super::{Common, log, metrics, print};
use crate::error::Result;
use crate::flow::stop;
use crate::lake::Lake;
use crate::lake::upkeep::{Counts, Run};

#[derive(clap::Args)]
pub struct Monitoring {
    /// Write the run's counts and duration there, for Prometheus
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,
}

pub fn on_wait() {
    print::note("waiting for another xlake to finish with this lake");
}

impl Monitoring {
    /// Logs the run and writes its metrics, however it ends.
    pub fn watch<T>(
        &self,
        command: &'static str,
        common: &Common,
        work: impl FnOnce(&mut Run) -> Result<T>,
    ) -> Result<T> {
        let (mut run, lake) = (Run::start(command), common.lake.to_string_lossy());
        log::event("run_started", &format!("{command} started"), json!({ "command": command, "lake": lake }));
        let outcome = work(&mut run);
        let (status, seconds) = (run.status(outcome.as_ref().err()), run.started.elapsed().as_secs_f64());
        let fields =
            json!({ "command": command, "lake": lake, "status": status, "seconds": seconds, "counts": run.counts });
        log::event("run_finished", &format!("{command} ended: {status}"), fields);
        let written = self
            .metrics_file
            .as_ref()
            .map_or(Ok(()), |path| metrics::write(path, &common.lake, &run, outcome.as_ref().err()));
        outcome.and_then(|done| written.map(|()| done))
    }

    /// Runs work on a lake that exists, and commits what it leaves. If it fails, it must leave nothing half done.
    pub fn write<T>(
        &self,
        command: &'static str,
        common: &Common,
        work: impl FnOnce(&mut Lake, &mut Counts) -> Result<T>,
    ) -> Result<T> {
        self.watch(command, common, |run| {
            stop::listen()?;
            let mut lake = Lake::open_existing(&common.lake, on_wait)?;
            let outcome = work(&mut lake, &mut run.counts);
            run.finish(&mut lake, outcome)
        })
    }
}
