//! Compiled programs: their tables, their costs, and the `hlo` commands.

#[allow(dead_code)]
mod build;
mod commands;
mod costs;
mod graphs;
mod tables;

use build::*;
use prost::Message;

use crate::support::space::{self, Event, Plane, Value, event, plane};
use crate::support::{Scratch, ingested};

#[allow(dead_code)]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/hlo.rs"));
}

fn embedding(programs: &[(i64, &[u8])]) -> Plane {
    let entry = |(id, bytes): &(i64, &[u8])| {
        event(&format!("jit_f({id})"), 0, 0).stat("Hlo Proto", Value::Blob(bytes.to_vec())).on_metadata("")
    };
    plane("/host:metadata").line("", programs.iter().map(entry))
}

/// A kernel of program 1, which runs for the microsecond of that number.
fn kernel(name: &str, hlo_op: &str, at: i64) -> Event {
    event(name, at * 1_000_000, (at + 1) * 1_000_000)
        .text("hlo_op", hlo_op)
        .int("program_id", 1)
        .int("correlation_id", at)
}

fn gpu(kernels: impl IntoIterator<Item = Event>) -> Plane {
    plane("/device:GPU:0").line("Stream #7(Compute)", kernels)
}

/// `tanh(x @ w)`, summed over devices. Its heap peaks with two values of 32 bytes, one of them padded to 64.
fn layer() -> proto::Program {
    let inner = [
        parameter("p", 0, "f32[4,2]"),
        op("tanh", "tanh", "f32[4,2]", &["p"]),
        op("square", "multiply", "f32[4,2]", &["tanh", "tanh"]),
    ];
    let groups = [vec![0, 1], vec![2, 3]].map(|values| proto::Numbers { values });
    let main = [
        parameter("x", 0, "f32[4,8]"),
        parameter("w", 1, "f32[8,2]"),
        dot("dot", "f32[4,2]", &["x", "w"]).from("jit(f)/dense/dot_general", "/src/model.py", 12),
        fusion("act", "f32[4,2]", &["dot"], "inner").from("jit(f)/tanh", "/src/model.py", 13),
        op("all-reduce.1", "all-reduce", "f32[4,2]", &["act"]).with(|op| op.replica_groups = groups.into()),
    ];
    let temporaries = [("dot", 64), ("act", 32), ("all-reduce.1", 32)];
    let buffers =
        assignment(&[("x", 128), ("w", 64)], &temporaries, "+dot +act -dot -act =all-reduce.1:act -all-reduce.1");
    proto::Program { buffers: Some(buffers), ..program([computation("inner", inner), computation("main", main)]) }
}

/// Two calls of [`layer`] on a GPU.
fn layer_host() -> Vec<u8> {
    let ops = [("gemm", "dot"), ("fused", "act"), ("ncclKernel_AllReduce", "all-reduce.1")];
    let kernels = ops.into_iter().cycle().zip(0..6).map(|((name, hlo_op), at)| kernel(name, hlo_op, at));
    space::encode([gpu(kernels), embedding(&[(1, &layer().encode_to_vec())])])
}

fn with_layer() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("logs/h.xplane.pb", &layer_host());
    scratch
}
