//! A seeded model of a data-parallel job on TPUs. Each device computes a layer, and then waits for all the others.

use std::path::Path;

use crate::support::space::{Event, clock, encode, event, host, plane, write};

pub const MILLISECOND: i64 = 1_000_000_000;
pub const DAY: i64 = 86_400;
/// A Monday.
pub const FIRST_DAY: i64 = 1_767_571_200;
const TRANSFER: i64 = MILLISECOND / 2;

#[derive(Clone)]
pub struct Job {
    pub seed: u64,
    pub start_unix_seconds: i64,
    pub hosts: usize,
    pub devices_per_host: usize,
    pub steps: i64,
    /// The name, scope and milliseconds of each layer's op.
    pub layers: Vec<(String, String, f64)>,
    /// The deviation of a device's speed from step to step, as a share.
    pub noise: f64,
    /// The numbers in the pod of the devices that are slower, and their factor.
    pub slow: Vec<(usize, f64)>,
    /// Before each step, a host spends so many milliseconds in `load_batch`.
    pub loading: Option<(usize, f64)>,
    /// Seconds by which each host's clock is ahead of the one before.
    pub clock_skew: i64,
    pub numbers_steps: bool,
    pub has_collectives: bool,
    pub drops_events: bool,
}

pub fn layer(name: &str, scope: &str, milliseconds: f64) -> (String, String, f64) {
    (name.into(), scope.into(), milliseconds)
}

impl Default for Job {
    fn default() -> Self {
        Self {
            seed: 0,
            start_unix_seconds: FIRST_DAY,
            hosts: 1,
            devices_per_host: 1,
            steps: 20,
            layers: vec![layer("fusion.1", "attention", 5.0), layer("fusion.2", "mlp", 4.0)],
            noise: 0.0,
            slow: Vec::new(),
            loading: None,
            clock_skew: 0,
            numbers_steps: true,
            has_collectives: true,
            drops_events: false,
        }
    }
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) as f64 + 1.0) / 2_f64.powi(64)
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }
}

pub fn tpu_op(name: &str, category: &str, scope: &str, start: i64, end: i64) -> Event {
    let op = event(&format!("%{name} = f32[8] {category}(f32[8] %x)"), start, end).text("hlo_category", category);
    op.text("tf_op", &format!("jit(step)/jvp({scope})/dot_general:")).int("program_id", 1).on_metadata(name)
}

impl Job {
    /// Four hosts of four devices, for ten steps.
    pub fn pod(seed: u64, noise: f64) -> Self {
        Self { seed, noise, hosts: 4, devices_per_host: 4, steps: 10, ..Self::default() }
    }

    /// With every step longer by a factor.
    pub fn slower(mut self, factor: f64) -> Self {
        self.layers.iter_mut().for_each(|layer| layer.2 *= factor);
        self
    }

    pub fn write(&self, folder: &Path) {
        let (mut random, count) = (Random(self.seed), self.hosts * self.devices_per_host);
        // The steps, program runs and ops of each device.
        let (mut devices, mut threads) = (vec![<[Vec<Event>; 3]>::default(); count], vec![Vec::new(); self.hosts]);
        let mut now = MILLISECOND;
        for step in 100..100 + self.steps {
            let loading = |host| self.loading.filter(|slow| slow.0 == host).map_or(0.1, |slow| slow.1);
            let ready = |host| now + (loading(host) * MILLISECOND as f64) as i64;
            threads
                .iter_mut()
                .enumerate()
                .for_each(|(host, events)| events.push(event("load_batch", now, ready(host))));
            let starts: Vec<_> = (0..count).map(|device| ready(device / self.devices_per_host)).collect();
            let slowness = |device| self.slow.iter().find(|slow| slow.0 == device).map_or(1.0, |slow| slow.1);
            let paces: Vec<_> =
                (0..count).map(|device| slowness(device) * (self.noise * random.normal()).exp()).collect();
            let mut times = starts.clone();
            for (name, scope, milliseconds) in &self.layers {
                for ((time, pace), [.., ops]) in times.iter_mut().zip(&paces).zip(&mut devices) {
                    let start = *time;
                    *time += (milliseconds * pace * MILLISECOND as f64) as i64;
                    ops.push(tpu_op(name, "loop fusion", scope, start, *time));
                }
                let end = times.iter().max().unwrap() + TRANSFER;
                for (time, [.., ops]) in times.iter_mut().zip(&mut devices).filter(|_| self.has_collectives) {
                    ops.push(tpu_op("all-reduce.1", "all-reduce", "sync", std::mem::replace(time, end), end));
                }
            }
            for ((start, end), [steps, runs, _]) in starts.iter().zip(&times).zip(&mut devices) {
                steps.extend(self.numbers_steps.then(|| event(&step.to_string(), *start, *end).int("step_num", step)));
                runs.push(event("jit_step(1)", *start, *end));
            }
            now = *times.iter().max().unwrap();
        }
        devices[0][2].extend(self.drops_events.then(|| event("Trace Buffers Dropped", now, now + MILLISECOND)));
        let mut devices = devices.into_iter();
        for (number, thread) in threads.into_iter().enumerate() {
            let tpu = |(ordinal, [steps, runs, ops]): (usize, [Vec<Event>; 3])| {
                plane(&format!("/device:TPU:{ordinal}"))
                    .line("Steps", steps)
                    .line("XLA Modules", runs)
                    .line("XLA Ops", ops)
            };
            let start = self.start_unix_seconds + self.clock_skew * number as i64;
            let others = [host().line("main", thread), clock(start, 1)];
            let planes = (0..self.devices_per_host).zip(&mut devices).map(tpu).chain(others);
            write(&folder.join(format!("host{number}.xplane.pb")), &encode(planes));
        }
    }
}
