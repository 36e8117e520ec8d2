//! A capture at a glance: its step time, where that goes, and what holds it up.

use std::collections::BTreeMap;

use super::alignment::Alignment;
use super::combine::CombinedOps;
use super::ops::{Metrics, Placement};
use super::percent;
use super::quality::false_steps;
use super::state::HostState;
use super::steps::{Step, Work};
use super::timeline::Part;

pub const MODERATE_INPUT: f64 = 5.0;
pub const HIGH_INPUT: f64 = 20.0;
pub const MODERATE_OVERHEAD: f64 = 3.0;
pub const HIGH_OVERHEAD: f64 = 15.0;

/// Percentages of step time. A kind of work that was not observed is `None`.
#[derive(Default)]
pub struct Shares {
    pub device_compute: Option<f64>,
    pub collective: Option<f64>,
    pub input: Option<f64>,
    pub output: Option<f64>,
    pub copy: Option<f64>,
    pub launch: Option<f64>,
    pub host_compute: Option<f64>,
    pub idle: Option<f64>,
    /// Of device compute.
    pub compute_16bit: Option<f64>,
}

impl Shares {
    pub fn of(steps: &[&Step]) -> Self {
        let sum = |part: &dyn Fn(&Step) -> Option<i64>| {
            steps.iter().filter_map(|step| part(step)).map(i128::from).reduce(|a, b| a + b)
        };
        let share = |part: &dyn Fn(&Step) -> Option<i64>| percent(sum(part)?, sum(&|step| Some(step.duration))?);
        let of_work = |work| share(&|step| step.breakdown.get(work));
        Self {
            device_compute: share(&|step| step.breakdown.device_compute()),
            collective: of_work(Work::Collective),
            input: share(&|step| step.breakdown.input()),
            output: of_work(Work::DeviceToHost),
            copy: share(&|step| step.breakdown.other_copies()),
            launch: of_work(Work::Launch),
            host_compute: of_work(Work::HostCompute),
            idle: share(&|step| Some(step.breakdown.idle(step.duration))),
            compute_16bit: sum(&|step| step.breakdown.get(Work::Compute16))
                .zip(sum(&|step| step.breakdown.device_compute()))
                .and_then(|(part, all)| percent(part, all)),
        }
    }

    pub fn input_verdict(&self) -> &'static str {
        let traffic = self.input.unwrap_or(0.0).max(self.output.unwrap_or(0.0));
        match self.idle {
            None => "unknown",
            Some(_) if traffic >= HIGH_INPUT => "host",
            // Input in Python leaves no events, so time that nothing explains may be input too.
            Some(idle) if traffic >= MODERATE_INPUT || idle >= MODERATE_OVERHEAD => "both",
            Some(_) => "device",
        }
    }
}

#[derive(Default)]
pub struct Overview {
    pub device_kind: &'static str,
    pub device_model: Option<String>,
    pub host_count: usize,
    pub device_count: usize,
    /// Sorted.
    pub step_times: Vec<i64>,
    pub periods: Vec<i64>,
    pub shares: Shares,
    /// If not, the shares support no verdict.
    pub has_true_steps: bool,
    /// Whether XLA compiled most of the work. Its kernels do not tell their precision.
    pub is_compiled: bool,
    pub between_steps: Option<f64>,
    /// On the host, and on devices.
    pub op_percent: [Option<f64>; 2],
    pub eager_percent: [Option<f64>; 2],
    pub outside_compiled: Option<f64>,
    pub device_busy: Option<f64>,
    pub flops_utilization: Option<f64>,
    pub hbm_utilization: Option<f64>,
    /// The means of [`super::survey::Survey::counted_percent`].
    pub counted_percent: [Option<f64>; 2],
}

impl Overview {
    pub fn new(hosts: &[&HostState], alignment: Option<&Alignment>, ops: &CombinedOps) -> Self {
        let devices = || hosts.iter().flat_map(|host| host.survey.active_devices());
        let mut models = BTreeMap::<_, usize>::new();
        devices().for_each(|device| *models.entry(device.description()).or_default() += 1);
        let utilization =
            ops.profile.utilization(&ops.profile.total(), ops.profile.span_ps[1]).map(|share| Some(100.0 * share?));
        let mut overview = Self {
            device_kind: devices().next().map_or("cpu", |device| if device.kind == "gpu" { "gpu" } else { "tpu" }),
            device_model: models.into_iter().max_by_key(|(_, count)| *count).map(|(model, _)| model),
            host_count: hosts.len(),
            has_true_steps: hosts.iter().all(|host| false_steps(host).is_none()),
            is_compiled: 2 * ops
                .profile
                .ops()
                .filter(|(op, _)| op.is_hlo)
                .map(|(_, metrics)| metrics.self_ps)
                .sum::<i128>()
                > ops.profile.total().self_ps,
            device_count: devices().count(),
            device_busy: devices().next().and_then(|_| busy_percent(hosts)),
            flops_utilization: utilization[0],
            hbm_utilization: utilization[1],
            counted_percent: [0, 1]
                .map(|unit| spread(hosts.iter().filter_map(|host| host.survey.counted_percent[unit])).0),
            ..Self::default()
        };
        overview.add_ops(ops);
        alignment.into_iter().for_each(|alignment| overview.add_steps(hosts, alignment));
        overview
    }

    fn add_ops(&mut self, ops: &CombinedOps) {
        let sum = |placement, value: &dyn Fn(&Metrics, bool) -> i128| {
            ops.framework
                .0
                .iter()
                .filter(|(op, _)| op.placement == placement)
                .map(|(_, (metrics, is_outside))| value(metrics, *is_outside))
                .sum()
        };
        let time_share = |placement, is_counted: fn(&Metrics, bool) -> bool| {
            percent(
                sum(placement, &|metrics, is_outside| metrics.self_ps * i128::from(is_counted(metrics, is_outside))),
                sum(placement, &|metrics, _| metrics.self_ps),
            )
        };
        let placements = [Placement::Host, Placement::Device];
        let runs = placements.map(|placement| sum(placement, &|metrics, _| metrics.occurrences));
        self.op_percent = runs.map(|count| percent(count, runs[0] + runs[1]));
        self.eager_percent = placements.map(|placement| time_share(placement, |metrics, _| metrics.is_eager));
        self.outside_compiled = time_share(Placement::Device, |_, is_outside| is_outside);
    }

    fn add_steps(&mut self, hosts: &[&HostState], alignment: &Alignment) {
        // Steps are known by their aligned number, or each by itself if no step is common.
        let mut sets = BTreeMap::<_, Vec<(&Step, Option<i64>)>>::new();
        for (number, host) in hosts.iter().enumerate() {
            for (at, step) in host.steps.iter().enumerate() {
                let key = if alignment.common > 0 {
                    alignment.numbers[number][at].map(|aligned| (0, aligned as usize))
                } else {
                    Some((number, at))
                };
                let period = host.steps.get(at + 1).and_then(|next| step.period_to(next));
                key.into_iter().for_each(|key| sets.entry(key).or_default().push((step, period)));
            }
        }
        let is_complete = |set: &[(&Step, Option<i64>)]| set.iter().all(|(step, _)| !step.is_incomplete);
        if sets.values().any(|set| is_complete(set)) {
            sets.retain(|_, set| is_complete(set));
        }
        self.step_times = sets.values().filter_map(|set| set.iter().map(|(step, _)| step.duration).max()).collect();
        self.periods = sets.values().filter_map(|set| set.iter().filter_map(|(_, period)| *period).max()).collect();
        self.step_times.sort_unstable();
        self.periods.sort_unstable();
        self.shares = Shares::of(&sets.values().flatten().map(|(step, _)| *step).collect::<Vec<_>>());
        let timed = || {
            sets.values()
                .flatten()
                .filter_map(|(step, period)| Some((i128::from(step.duration), i128::from((*period)?))))
        };
        self.between_steps = percent(
            timed().map(|(duration, period)| (period - duration).max(0)).sum(),
            timed().map(|(_, period)| period).sum(),
        );
    }

    /// What takes time away from computing: each one's name, share, and the shares from which it is moderate and high.
    pub fn overheads(&self) -> impl Iterator<Item = (&'static str, f64, [f64; 2])> {
        let (shares, input, other) = (&self.shares, [MODERATE_INPUT, HIGH_INPUT], [MODERATE_OVERHEAD, HIGH_OVERHEAD]);
        let all = [
            ("input", shares.input, input),
            ("output", shares.output, input),
            ("collectives", shares.collective, other),
            ("copies", shares.copy, other),
            ("kernel_launch", shares.launch, other),
            ("idle", shares.idle, other),
            ("between_steps", self.between_steps, other),
        ];
        all.into_iter()
            .take(if self.has_true_steps { all.len() } else { 0 })
            .filter_map(|(name, share, levels)| Some((name, share?, levels)))
    }

    pub fn input_verdict(&self) -> &'static str {
        if self.has_true_steps { self.shares.input_verdict() } else { "unknown" }
    }

    pub fn bottleneck(&self) -> &'static str {
        let high = self.overheads().filter(|(_, share, [_, high])| share >= high);
        match high.max_by(|a, b| a.1.total_cmp(&b.1)) {
            _ if self.step_times.is_empty() || !self.has_true_steps => "unknown",
            Some((name, ..)) => name,
            None if self.shares.device_compute >= self.shares.host_compute => "device_compute",
            None => "host_compute",
        }
    }
}

fn busy_percent(hosts: &[&HostState]) -> Option<f64> {
    let times = || hosts.iter().flat_map(|host| host.device_times.iter()).flat_map(|device| &device.rows);
    let sum = |parts: &[Part]| {
        times().flat_map(|(_, times)| parts.iter().map(|part| i128::from(times[*part as usize]))).sum()
    };
    percent(sum(&[Part::Compute, Part::Collective]), sum(&[Part::Compute, Part::Collective, Part::Copy, Part::Idle]))
}

/// By nearest rank.
pub fn percentile(sorted: &[i64], percent: usize) -> Option<i64> {
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied()
}

/// The mean, and the sample standard deviation.
pub fn spread(values: impl Iterator<Item = f64> + Clone) -> (Option<f64>, Option<f64>) {
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    let variance = values.map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    ((count > 0.0).then_some(mean), (count > 1.0).then(|| variance.sqrt()))
}
