//! What to measure. It crosses to the worker as JSON.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Request {
    pub library: PathBuf,
    pub flex_library: Option<PathBuf>,
    pub model: PathBuf,
    pub signature: Option<String>,
    pub layers: Layers,
    pub settings: Settings,
    /// `None` prepares the model and runs nothing.
    pub pace: Option<Pace>,
    pub is_profiled: bool,
    pub wants_peak_memory: bool,
    pub wants_outputs: bool,
    /// Set by [`super::worker::run`], for a model whose outputs grow as it runs.
    pub has_growing_outputs: bool,
}

/// What a sweep varies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub use_gpu: bool,
    pub threads: u32,
    pub use_xnnpack: bool,
}

/// The `--input_layer` flags.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layers {
    pub names: Vec<String>,
    /// One for each name, or none.
    pub shapes: Vec<Vec<i32>>,
    pub ranges: Vec<ValueRange>,
    /// Each is `NAME:PATH`. Both may hold colons, so only the model's names can split it.
    pub files: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ValueRange {
    pub name: String,
    pub ends: [f64; 2],
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pace {
    pub warmup: Phase,
    pub steady: Phase,
    /// For each phase.
    pub longest: Duration,
    /// At most one of these two is set.
    pub delay: Option<Duration>,
    pub runs_per_second: Option<f64>,
}

/// It lasts until both are reached.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Phase {
    pub runs: u32,
    pub time: Duration,
}

impl Settings {
    pub fn accelerator(self) -> &'static str {
        if self.use_gpu { "gpu" } else { "cpu" }
    }
}

impl Request {
    pub fn describe(&self) -> String {
        let Settings { threads, use_xnnpack, .. } = self.settings;
        let words = [
            Some(self.settings.accelerator().to_owned()),
            Some(format!("{threads} thread{}", if threads == 1 { "" } else { "s" })),
            Some(if use_xnnpack { "xnnpack" } else { "no xnnpack" }.to_owned()),
            self.is_profiled.then(|| "profiled".to_owned()),
            self.pace.and_then(|pace| pace.delay).map(|delay| format!("{} s between runs", delay.as_secs_f64())),
            self.pace.and_then(|pace| pace.runs_per_second).map(|rate| format!("{rate} runs a second")),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
