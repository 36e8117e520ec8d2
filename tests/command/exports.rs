//! `xlake export`. The programs that its output is meant for read it in `.ci/run`.

use std::io::Read;

use serde_json::Value;

use crate::support::space::{clock, encode, event, gpu_job, host, plane, step};
use crate::support::{Scratch, in_repository};

/// Each slice as `process|thread|name|start`.
fn slices(scratch: &Scratch, flags: &[&str]) -> Vec<String> {
    let trace: Value =
        serde_json::from_str(&scratch.succeed(&[&["export", "trace", "logs", "-o", "-"], flags].concat())).unwrap();
    let records = trace["traceEvents"].as_array().unwrap();
    let name = |kind: &str, id: &str, slice: &Value| {
        records.iter().find(|record| record["name"] == kind && record[id] == slice[id]).unwrap()["args"]["name"]
            .as_str()
            .unwrap()
    };
    let line = |slice: &Value| {
        format!(
            "{}|{}|{}|{}",
            name("process_name", "pid", slice),
            name("thread_name", "tid", slice),
            slice["name"].as_str().unwrap(),
            slice["ts"]
        )
    };
    records.iter().filter(|record| record["ph"] == "X").map(line).collect()
}

fn two_hosts() -> Scratch {
    const US: i64 = 1_000_000;
    let scratch = Scratch::new();
    for (name, start) in [("a", 1_700_000_000), ("b", 1_700_000_002)] {
        let launch = |id| event("launch", 10 * id * US, (10 * id + 1) * US).int("correlation_id", id);
        let kernel = |id| {
            event("k\"\n", (10 * id + 2) * US, (10 * id + 5) * US)
                .int("correlation_id", id)
                .text("hlo_op", "dot.1")
                .text("hlo_module", "f")
                .text("name", "f/mlp/dot")
        };
        let main =
            host().line("main", [step(7, 0, 19 * US), launch(0), launch(1), step(8, 20 * US, 29 * US), launch(2)]);
        scratch.write(
            &format!("logs/{name}.xplane.pb"),
            &encode([main, plane("/device:GPU:0").line("S", (0..3).map(kernel)), clock(start, 5)]),
        );
    }
    scratch
}

#[test]
fn hosts_share_one_clock_and_derived_lines_merge_within_a_step() {
    let expected = [
        "Steps|train 7|2.0",
        "S|k\"\n|2.0",
        "S|k\"\n|12.0",
        "Framework Name Scope from S|f|2.0",
        "Framework Name Scope from S|mlp|2.0",
    ];
    let found = slices(&two_hosts(), &["--host", "a", "--device", "0", "--step", "7"]);
    let others = ["Framework Ops from S|dot|2.0", "XLA Modules from S|f|2.0", "XLA Ops from S|dot.1|2.0"];
    assert_eq!(
        found,
        expected.iter().chain(&others).map(|slice| format!("a /device:GPU:0|{slice}")).collect::<Vec<_>>()
    );
    let late = slices(&two_hosts(), &["--device", "CPU", "--from", "2.0000195s", "--to", "3s"]);
    assert_eq!(late, ["main|train", "main|launch"].map(|slice| format!("b /host:CPU|{slice}|2000020.0")));
}

#[test]
fn a_name_that_ends_in_gz_is_compressed() {
    let (scratch, mut unpacked) = (two_hosts(), String::new());
    scratch.succeed(&["export", "trace", "logs", "-o", "out/t.json.gz"]);
    flate2::read::GzDecoder::new(std::fs::File::open(scratch.path("out/t.json.gz")).unwrap())
        .read_to_string(&mut unpacked)
        .unwrap();
    assert_eq!(unpacked, scratch.succeed(&["export", "trace", "logs", "-o", "-"]));
}

#[test]
fn a_bad_host_is_named_and_the_others_are_exported() {
    let scratch = two_hosts();
    scratch.write("logs/c.xplane.pb", b"");
    let outcome = scratch.run(&["export", "xprof", "logs", "--tool", "kernel_stats", "-o", "k.json"]);
    assert!(
        outcome.status == 3
            && outcome.stderr.contains("c.xplane.pb: the file is empty")
            && scratch.path("k.json").exists()
    );
}

#[test]
fn a_refused_export_leaves_no_file() {
    let scratch = two_hosts();
    scratch.write("other/h.xplane.pb", &gpu_job(1, 1));
    scratch.write("bad/h.xplane.pb", b"");
    let cases: [(&[&str], _, _); 8] = [
        (&["trace", "logs", "--device", "0,9"], 2, "there is no device '9'"),
        (&["trace", "logs", "other"], 2, "takes one capture"),
        (&["trace", "logs", "--host", "z"], 2, "there is no host 'z'"),
        (&["trace", "logs", "--step", "99"], 1, "no event passes"),
        (&["trace", "bad"], 1, "the file is empty"),
        (&["step-stats", "logs"], 2, "choose with --host from a, b"),
        (&["xprof", "logs", "--tool", "memory_profile"], 2, "choose with --host"),
        (&["xprof", "logs", "--tool", "kernal_stats"], 2, "did you mean 'kernel_stats'"),
    ];
    let before = scratch.files("");
    for (arguments, status, message) in cases {
        let outcome = scratch.run(&[&["export"], arguments, &["-o", "out"]].concat());
        assert!(outcome.status == status && outcome.stderr.contains(message), "{}", outcome.stderr);
    }
    assert!(
        scratch.run(&["export", "trace", "other", "-o", "other/h.xplane.pb"]).stderr.contains("is one of the inputs")
    );
    assert_eq!(scratch.files(""), before);
}

#[test]
fn every_tool_is_written_and_agrees_with_the_tables() {
    let (scratch, capture) = (Scratch::new(), in_repository("tests/captures/tf-keras-input-bound"));
    assert_eq!(
        scratch.json(&["export", "xprof", &capture, "--tool", "all", "-o", "tools"])["files"].as_array().unwrap().len(),
        8
    );
    let tool = |name: &str| {
        serde_json::from_slice::<Value>(&std::fs::read(scratch.path(&format!("tools/{name}.json"))).unwrap()).unwrap()
    };
    scratch.succeed(&["ingest", &capture, "--pipeline", "tools"]);
    let allocator = &tool("memory_profile")["memoryProfilePerAllocator"]["mklcpu"];
    assert_eq!(
        allocator["profileSummary"]["peakStats"]["peakBytesInUse"],
        scratch.rows("memory_allocators peak_bytes")[0]
    );
    assert_eq!(
        allocator["sampledTimelineSnapshots"].as_array().unwrap().len(),
        scratch.rows("memory_timeline time_ps").len()
    );
    assert_eq!(
        tool("framework_op_stats")[1]["rows"].as_array().unwrap().len(),
        scratch.rows("framework_op_stats self_ps").len()
    );
    assert_eq!(tool("overview_page")[3]["p"]["bottleneck"], "host");
}

#[test]
fn names_stay_text_in_the_fields_that_hold_html() {
    let scratch = Scratch::new();
    scratch.write("logs/h.xplane.pb", &encode([host().line("main", [event("Iterator::<img src=x>", 0, 9)])]));
    let json = scratch.succeed(&["export", "xprof", "logs", "--tool", "tf_data", "-o", "-"]);
    assert!(json.contains("&lt;img") && !json.contains("<img"));
}
