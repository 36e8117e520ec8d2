//! Times `xlake ingest` on generated captures: `cargo bench`.

use std::path::Path;
use std::process::{Command, Stdio};

use divan::Bencher;
use divan::counter::BytesCount;

#[allow(dead_code)]
#[path = "../tests/command/support/space.rs"]
mod space;

fn main() {
    divan::main();
}

fn ingest(logs: &Path, lake: &Path, flags: &[&str]) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xlake"));
    command.arg("ingest").arg(logs).arg("--lake").arg(lake).args(flags).stdout(Stdio::null());
    assert!(command.status().unwrap().success());
}

/// A step is 4,001 events and about 150 KB.
fn bench(bencher: Bencher, hosts: usize, steps: i64, flags: &[&str]) {
    let (logs, file) = (tempfile::tempdir().unwrap(), space::gpu_job(steps, 1000));
    (0..hosts).for_each(|host| space::write(&logs.path().join(format!("host{host}.xplane.pb")), &file));
    let bencher = bencher.counter(BytesCount::new(hosts * file.len())).with_inputs(|| tempfile::tempdir().unwrap());
    bencher.bench_local_refs(|lake| ingest(logs.path(), lake.path(), flags));
}

#[divan::bench(args = [1, 50, 500], sample_count = 5)]
fn tools_by_steps(bencher: Bencher, steps: i64) {
    bench(bencher, 1, steps, &["--pipeline", "tools"]);
}

#[divan::bench(args = [1, 50, 500], sample_count = 5)]
fn all_by_steps(bencher: Bencher, steps: i64) {
    bench(bencher, 1, steps, &[]);
}

#[divan::bench(args = ["1", "2", "4"], sample_count = 5)]
fn tools_by_threads(bencher: Bencher, threads: &str) {
    bench(bencher, 1, 500, &["--pipeline", "tools", "--threads", threads]);
}

#[divan::bench(args = [4, 64], sample_count = 5)]
fn tools_by_hosts(bencher: Bencher, hosts: usize) {
    bench(bencher, hosts, 10, &["--pipeline", "tools"]);
}

#[divan::bench(args = ["32MiB", "2GiB"], sample_count = 5)]
fn tools_by_memory_limit(bencher: Bencher, limit: &str) {
    bench(bencher, 1, 500, &["--pipeline", "tools", "--memory-limit", limit]);
}
