//! A finished benchmark, as rows of the lake.

use std::hash::{BuildHasher, RandomState};

use chrono::{DateTime, Utc};

use super::measure::{Measurement, in_ps};
use super::{Library, ModelFile, Request, machine};
use crate::error::Result;
use crate::fleet::step_times::{median_error, sorted};
use crate::lake::upkeep::replace_labels;
use crate::lake::{Cell, Labels, Lake, Table, TableWriter, row};
use crate::stages::overview::{percentile, spread};

pub type Row<'a> = Vec<(&'static str, Cell<'a>)>;

pub struct Benchmark<'a> {
    pub id: String,
    pub model: &'a ModelFile,
    pub library: &'a Library,
    pub request: Request,
    pub start_time: DateTime<Utc>,
    pub measurement: Measurement,
    pub hardware: String,
    /// The sweep's id, and its rank in it.
    pub sweep: Option<(String, usize)>,
    /// Sorted.
    pub steady_ps: Vec<i64>,
}

/// The same model is benchmarked again and again, so no id can come from the content.
fn new_id(letter: char) -> String {
    format!("{letter}{:016x}", RandomState::new().hash_one((Utc::now(), std::process::id())))
}

impl<'a> Benchmark<'a> {
    /// The measurement must have a steady run.
    pub fn new(
        model: &'a ModelFile,
        library: &'a Library,
        request: Request,
        start_time: DateTime<Utc>,
        measurement: Measurement,
    ) -> Self {
        let steady_ps = sorted(measurement.runs.iter().skip(measurement.warmup_runs).map(|run| run.duration_ps));
        let (id, hardware) = (new_id('c'), machine::processor());
        Self { id, model, library, request, start_time, measurement, hardware, sweep: None, steady_ps }
    }

    /// Makes them one sweep, with the fastest first.
    pub fn rank(benchmarks: &mut [Self]) {
        let id = new_id('s');
        benchmarks.sort_by_key(|benchmark| benchmark.percentile(50));
        benchmarks.iter_mut().zip(1..).for_each(|(benchmark, rank)| benchmark.sweep = Some((id.clone(), rank)));
    }

    pub fn percentile(&self, percent: usize) -> i64 {
        percentile(&self.steady_ps, percent).unwrap_or_default()
    }

    pub fn first_ps(&self) -> i64 {
        self.measurement.runs.first().map_or(0, |run| run.duration_ps)
    }

    pub fn warmup_mean_ps(&self) -> Option<i64> {
        let runs = self.measurement.runs.iter().take(self.measurement.warmup_runs);
        spread(runs.map(|run| run.duration_ps as f64)).0.map(|mean| mean.round() as i64)
    }

    pub fn mean_and_deviation_ps(&self) -> (i64, Option<i64>) {
        let (mean, deviation) = spread(self.steady_ps.iter().map(|ps| *ps as f64));
        (mean.unwrap_or_default().round() as i64, deviation.map(|deviation| deviation.round() as i64))
    }

    /// From a sum over the steady runs.
    pub fn per_run(&self, sum_ps: i64) -> i64 {
        (sum_ps as f64 / self.steady_ps.len() as f64).round() as i64
    }

    pub fn ops_ps(&self) -> i64 {
        self.measurement.ops.iter().fold(0, |sum, op| op.self_ps.saturating_add(sum))
    }

    /// Of `model_benchmarks`.
    pub fn row(&self) -> Row<'_> {
        let Self { model, request, measurement, .. } = self;
        let (mean_ps, stddev_ps) = self.mean_and_deviation_ps();
        Vec::from(row![
            capture_id: &self.id,
            start_time: Cell::Time(self.start_time.timestamp_micros()),
            model: model.name(),
            model_path: model.path.to_string_lossy().into_owned(),
            model_fingerprint: &model.fingerprint,
            model_bytes: model.bytes,
            signature: &measurement.signature,
            settings: request.describe(),
            accelerator: request.settings.accelerator(),
            num_threads: request.settings.threads,
            use_xnnpack: request.settings.use_xnnpack,
            is_profiled: request.is_profiled,
            run_delay_ps: request.pace.and_then(|pace| pace.delay).map(in_ps),
            runs_per_second: request.pace.and_then(|pace| pace.runs_per_second),
            is_fully_delegated: measurement.is_fully_delegated,
            inputs: measurement.inputs.join("; "),
            input_bytes: measurement.input_bytes,
            input_fingerprint: &measurement.input_fingerprint,
            output_fingerprint: &measurement.output_fingerprint,
            machine: machine::name(),
            hardware: &self.hardware,
            runtime_version: &self.library.version,
            sweep_id: self.sweep.as_ref().map(|(id, _)| id),
            sweep_rank: self.sweep.as_ref().map(|(_, rank)| *rank),
            init_ps: measurement.init_ps,
            first_ps: self.first_ps(),
            warmup_runs: measurement.warmup_runs,
            warmup_mean_ps: self.warmup_mean_ps(),
            runs: self.steady_ps.len(),
            mean_ps: mean_ps,
            stddev_ps: stddev_ps,
            min_ps: self.percentile(0),
            p50_ps: self.percentile(50),
            p90_ps: self.percentile(90),
            p95_ps: self.percentile(95),
            p99_ps: self.percentile(99),
            max_ps: self.percentile(100),
            p50_error_percent: 100.0 * median_error(&self.steady_ps).unwrap_or_default(),
            init_memory_bytes: measurement.init_memory_bytes,
            overall_memory_bytes: measurement.overall_memory_bytes,
            peak_memory_bytes: measurement.peak_memory_bytes,
        ])
    }

    /// Of `model_ops`.
    pub fn op_rows(&self) -> impl Iterator<Item = Row<'_>> {
        let all_ps = self.ops_ps();
        self.measurement.ops.iter().enumerate().map(move |(position, op)| {
            Vec::from(row![
                capture_id: &self.id,
                position: position,
                subgraph: op.subgraph,
                node: op.node,
                kind: &op.kind,
                op_type: &op.op_type,
                name: &op.name,
                calls: op.calls,
                total_ps: op.total_ps,
                self_ps: op.self_ps,
                mean_ps: self.per_run(op.self_ps),
                min_ps: op.min_ps,
                max_ps: op.max_ps,
                self_percent: (all_ps > 0).then(|| 100.0 * op.self_ps as f64 / all_ps as f64),
            ])
        })
    }

    fn write_runs(&self, writer: &mut TableWriter) -> Result<()> {
        self.measurement.runs.iter().enumerate().try_for_each(|(number, run)| {
            writer.push(&[&row![
                capture_id: &self.id,
                run: number,
                phase: if number < self.measurement.warmup_runs { "warmup" } else { "steady" },
                start_ps: run.start_ps,
                duration_ps: run.duration_ps,
                ops_ps: run.ops_ps(),
            ]])
        })
    }
}

/// The caller commits.
pub fn store(lake: &mut Lake, benchmarks: &[Benchmark], labels: &Labels) -> Result<()> {
    let tables = ["model_benchmarks", "model_runs", "model_ops", "labels"].map(Table::named);
    lake.keep_readable(tables.into_iter());
    lake.all_or_nothing(|lake| {
        benchmarks.iter().try_for_each(|benchmark| {
            let [mut head, mut runs, mut ops] = [0, 1, 2].map(|at| TableWriter::new(tables[at], lake.staging.clone()));
            head.push(&[&benchmark.row()])?;
            benchmark.write_runs(&mut runs)?;
            benchmark.op_rows().try_for_each(|row| ops.push(&[&row]))?;
            let entry = lake.edit_capture(&benchmark.id);
            entry.date = benchmark.start_time.date_naive().to_string();
            entry.root = benchmark.model.path.to_string_lossy().into_owned();
            entry.tables = tables.iter().map(|table| (table.name.to_owned(), table.version)).collect();
            for written in [head.finish()?, runs.finish()?, ops.finish()?].into_iter().flatten() {
                lake.add_rows(&benchmark.id, None, written)?;
            }
            replace_labels(lake, &benchmark.id, labels)
        })
    })
}
