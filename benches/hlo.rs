//! Times the ingest and the pictures of large generated programs: `cargo bench --bench hlo`.
//!
//! On Linux it first prints the peak memory of one ingest of each size.

use std::path::Path;
use std::process::{Command, Stdio};

use build::*;
use divan::Bencher;
use prost::Message;
use space::{Value, event, plane};
use tempfile::TempDir;

#[allow(dead_code)]
#[path = "../tests/command/hlo/build.rs"]
mod build;
#[allow(dead_code)]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/hlo.rs"));
}
#[allow(dead_code)]
#[path = "../tests/command/support/space.rs"]
mod space;

const INSTRUCTIONS_PER_LAYER: usize = 10;
const SIZES: [usize; 3] = [2_000, 20_000, 200_000];

fn main() {
    for instructions in SIZES {
        let (logs, lake) = (capture(instructions, 1), tempfile::tempdir().unwrap());
        if let Some(kilobytes) = peak_kilobytes(&mut ingest(logs.path(), lake.path())) {
            println!("{instructions} instructions: {} MB at the peak", kilobytes * 1024 / 1_000_000);
        }
    }
    divan::main();
}

/// Layers of a product and a fusion, each instruction with its own scope. Every layer has its buffers, and runs once.
fn capture(instructions: usize, hosts: usize) -> TempDir {
    let (mut computations, mut main, mut kernels) =
        (Vec::new(), vec![parameter("act.0", 0, "bf16[512,512]")], Vec::new());
    let (mut weights, mut values, mut trace) = (Vec::new(), Vec::new(), String::new());
    for layer in 1..=instructions / INSTRUCTIONS_PER_LAYER {
        let (name, shape) = (|stem: &str| format!("{stem}.{layer}"), "bf16[512,512]");
        let traced = |op: Op| {
            let scope = format!("jit(train_step)/transpose(jvp(model))/layer_{layer}/mlp/{}", op.0.name);
            op.from(&scope, "/home/user/project/model.py", layer as i32 % 400)
        };
        let opcodes = ["parameter", "negate", "exponential", "tanh", "abs", "sqrt", "convert"];
        let fused = opcodes.windows(2).map(|pair| traced(op(&name(pair[1]), pair[1], shape, &[&name(pair[0])])));
        computations
            .push(computation(&name("fused"), [parameter(&name("parameter"), 0, shape)].into_iter().chain(fused)));
        let (weight, product, result, before) =
            (name("weight"), name("dot"), name("act"), format!("act.{}", layer - 1));
        main.push(parameter(&weight, layer as i64, shape));
        main.extend(
            [dot(&product, shape, &[&before, &weight]), fusion(&result, shape, &[&product], &name("fused"))]
                .map(traced),
        );
        trace += &format!("+{product} +{result} -{product} ");
        weights.push(weight);
        values.extend([product, result]);
    }
    for (at, name) in (0..).zip(&values) {
        kernels.push(event(name, at * 1000, at * 1000 + 900).text("hlo_op", name).int("program_id", 1));
    }
    let [weights, values] =
        [&weights, &values].map(|names| Vec::from_iter(names.iter().map(|name| (&**name, 512 << 10))));
    computations.push(computation("main", main));
    let program = proto::Program { buffers: Some(assignment(&weights, &values, &trace)), ..program(computations) };
    let entry = event("jit_f(1)", 0, 0).stat("Hlo Proto", Value::Blob(program.encode_to_vec())).on_metadata("");
    let file = space::encode([
        plane("/device:GPU:0").line("Stream #1(Compute)", kernels),
        plane("/host:metadata").line("", [entry]),
    ]);
    let logs = tempfile::tempdir().unwrap();
    (0..hosts).for_each(|host| space::write(&logs.path().join(format!("host{host}.xplane.pb")), &file));
    logs
}

fn xlake(arguments: &[&str], logs: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xlake"));
    command.args(arguments).arg(logs).stdout(Stdio::null());
    command
}

fn ingest(logs: &Path, lake: &Path) -> Command {
    let mut command = xlake(&["ingest"], logs);
    command.arg("--lake").arg(lake);
    command
}

/// The kernel's high-water mark, as last seen while the command ran.
fn peak_kilobytes(command: &mut Command) -> Option<u64> {
    let (mut child, mut peak) = (command.spawn().unwrap(), None);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        peak = peak
            .max(status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok()));
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    assert!(child.wait().unwrap().success());
    peak
}

fn bench_ingest(bencher: Bencher, logs: TempDir) {
    let bencher = bencher.with_inputs(|| tempfile::tempdir().unwrap());
    bencher.bench_local_refs(|lake| assert!(ingest(logs.path(), lake.path()).status().unwrap().success()));
}

#[divan::bench(args = SIZES, sample_count = 5)]
fn ingest_by_instructions(bencher: Bencher, instructions: usize) {
    bench_ingest(bencher, capture(instructions, 1));
}

#[divan::bench(args = [4, 64], sample_count = 3)]
fn ingest_by_hosts(bencher: Bencher, hosts: usize) {
    bench_ingest(bencher, capture(20_000, hosts));
}

#[divan::bench(args = ["dot", "svg", "graphdef"], sample_count = 3)]
fn graph_by_format(bencher: Bencher, format: &str) {
    let (logs, arguments) = (capture(200_000, 1), ["hlo", "graph", "--fusions", "open", "--format", format]);
    bencher.bench_local(|| assert!(xlake(&arguments, logs.path()).status().unwrap().success()));
}
