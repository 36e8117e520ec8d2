//! Times `xlake rollup`, `diff` and `stragglers` on simulated captures: `cargo bench --bench fleet`.
//! The lake takes minutes to make. Peak memory is printed on Linux.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use divan::Bencher;
use tempfile::TempDir;

#[allow(dead_code)]
#[path = "../tests/command/fleet/simulation.rs"]
mod simulation;
#[allow(dead_code)]
#[path = "../tests/command/support/space.rs"]
mod space;
mod support {
    pub(crate) use crate::space;
}

use simulation::{DAY, FIRST_DAY, Job, layer};

const JOBS: i64 = 100;
const DAYS: i64 = 100;

/// Holds a lake of 10,000 captures.
static FLEET: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let pipeline = include_str!("../pipelines/fleet.toml").replace("[rollup]", "");
    std::fs::write(folder.path().join("no_rollup.toml"), pipeline).unwrap();
    (0..DAYS / 10).for_each(|_| add_days(folder.path(), 10));
    folder
});

fn main() {
    divan::main();
    if let Some(folder) = LazyLock::get(&FLEET) {
        println!("peak memory of a full rollup: {}", peak_memory(folder.path(), &["rollup", "--rebuild"]));
        // A static is never dropped.
        std::fs::remove_dir_all(folder.path()).unwrap();
    }
}

fn xlake(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xlake"));
    command.current_dir(folder).args(arguments).stdout(Stdio::null());
    command
}

fn run(folder: &Path, arguments: &[&str]) {
    assert!(xlake(folder, arguments).status().unwrap().success());
}

fn peak_memory(folder: &Path, arguments: &[&str]) -> String {
    let (mut child, mut peak) = (xlake(folder, arguments).spawn().unwrap(), "unknown".to_owned());
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).map_or(peak, |size| size.trim().to_owned());
        std::thread::sleep(Duration::from_millis(2));
    }
    peak
}

/// Each job is captured once a day: 4 devices, 10 steps and 100 ops.
fn add_days(folder: &Path, count: i64) {
    static NEXT_DAY: AtomicI64 = AtomicI64::new(0);
    let layers: Vec<_> = (0..100).map(|at| layer(&format!("fusion.{at}"), &format!("layer{at}"), 0.1)).collect();
    let first = NEXT_DAY.fetch_add(count, Relaxed);
    for (day, job) in (first..first + count).flat_map(|day| (0..JOBS).map(move |job| (day, job))) {
        let pod = Job::pod((day * JOBS + job) as u64, 0.03);
        let pod = Job {
            hosts: 1,
            has_collectives: false,
            layers: layers.clone(),
            start_unix_seconds: FIRST_DAY + day * DAY,
            ..pod
        };
        pod.slower(if day > DAYS / 2 + job { 1.2 } else { 1.0 })
            .write(&folder.join(format!("logs/job{job}/step_{day}")));
    }
    run(folder, &["ingest", "logs", "--pipeline", "no_rollup.toml"]);
    std::fs::remove_dir_all(folder.join("logs")).unwrap();
}

#[divan::bench(sample_count = 5, sample_size = 1)]
fn rollup_of_10_000_captures(bencher: Bencher) {
    let folder = FLEET.path();
    bencher.bench_local(|| run(folder, &["rollup", "--rebuild"]));
}

#[divan::bench(sample_count = 5, sample_size = 1)]
fn rollup_of_one_more_day(bencher: Bencher) {
    let folder = FLEET.path();
    run(folder, &["rollup"]);
    bencher.with_inputs(|| add_days(folder, 1)).bench_local_values(|()| run(folder, &["rollup"]));
}

#[divan::bench(args = [4, 1000], sample_count = 3, sample_size = 1)]
fn stragglers_by_hosts(bencher: Bencher, hosts: usize) {
    let folder = tempfile::tempdir().unwrap();
    Job { hosts, steps: 50, slow: vec![(1, 1.1)], ..Job::pod(0, 0.03) }.write(&folder.path().join("logs"));
    bencher.bench_local(|| run(folder.path(), &["stragglers", "logs"]));
}

#[divan::bench(args = [20, 20_000], sample_count = 3, sample_size = 1)]
fn diff_by_steps(bencher: Bencher, steps: i64) {
    let folder = tempfile::tempdir().unwrap();
    for (seed, name) in [(0, "a"), (1, "b")] {
        Job { seed, steps, noise: 0.01, ..Job::default() }.write(&folder.path().join(name));
    }
    bencher.bench_local(|| run(folder.path(), &["diff", "a", "b"]));
}
