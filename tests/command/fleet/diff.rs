//! `xlake diff`

use serde_json::{Value, json};

use super::each;
use super::simulation::{Job, MILLISECOND, layer};
use crate::support::space::{self, encode, event, host, plane};
use crate::support::{Scratch, in_repository};

fn recorded(a: &Job, b: &Job) -> Scratch {
    let scratch = Scratch::new();
    scratch.record("a", a);
    scratch.record("b", b);
    scratch
}

fn diff(scratch: &Scratch, arguments: &[&str]) -> (i32, Value) {
    let outcome = scratch.run(&[&["diff", "--json"], arguments].concat());
    (outcome.status, serde_json::from_str(&outcome.stdout).unwrap())
}

fn noisy(seed: u64, noise: f64) -> Job {
    Job { seed, noise, has_collectives: false, ..Job::default() }
}

#[test]
fn a_slower_scope_fails_the_gate_and_comes_first_though_the_captures_differ_in_length_and_size() {
    let layers = vec![layer("fusion.1", "attention", 5.0), layer("fusion.2", "mlp", 6.0)];
    let scratch = recorded(&Job::default(), &Job { layers, steps: 7, hosts: 2, devices_per_host: 2, ..Job::default() });
    let (status, result) = diff(&scratch, &["a", "b"]);
    assert_eq!((status, &result["verdict"]), (4, &json!("regression")));
    assert_eq!(each(&result["checks"], "change_percent")[..2], [20.0, 20.0]);
    let expected = json!({"name": "mlp", "a": 4 * MILLISECOND, "b": 6 * MILLISECOND, "change": 2 * MILLISECOND, "change_percent": 50.0});
    assert_eq!(result["changes"]["scopes_ps"][0], expected);
    assert_eq!(each(&result["changes"]["categories_ps"], "change"), [2 * MILLISECOND, 0]);
    assert_eq!(result["notes"], json!(["A and B ran on different hardware"]));
    assert_eq!(scratch.files("").len(), 3, "nothing is written beside the input");

    assert_eq!(diff(&scratch, &["b", "a"]).0, 0);
    assert_eq!(diff(&scratch, &["a", "b", "--median", "20%", "--p90", "off"]).0, 0);
    assert_eq!(diff(&scratch, &["a", "b", "--median", "25", "--p90", "19"]).0, 4);
    assert_eq!(diff(&scratch, &["a", "b", "--median", "off", "--p90", "off"]).0, 2);
}

#[test]
fn a_noisy_capture_passes_against_itself_and_against_its_copy() {
    let scratch = recorded(&noisy(1, 0.2), &noisy(1, 0.2));
    assert_eq!([["a", "a"], ["a", "b"]].map(|pair| diff(&scratch, &pair).0), [0, 0]);
}

#[test]
fn ops_are_matched_across_a_recompile() {
    let before = vec![layer("fusion.1", "attention", 5.0), layer("fusion.2", "mlp", 4.0), layer("copy.1", "old", 1.0)];
    let after = vec![layer("fusion.2", "attention", 5.0), layer("fusion.7", "mlp", 4.5), layer("fusion.1", "new", 2.0)];
    let scratch = recorded(&Job { layers: before, ..noisy(0, 0.0) }, &Job { layers: after, ..noisy(0, 0.0) });
    let (_, result) = diff(&scratch, &["a", "b"]);
    let row = |op: &Value| json!([op["a_names"], op["b_names"], op["change"].as_f64().unwrap() / MILLISECOND as f64]);
    assert_eq!(
        result["changes"]["ops_ps"].as_array().unwrap().iter().map(row).collect::<Value>(),
        json!([
            [[], ["fusion.1"], 2.0],
            [["copy.1"], [], -1.0],
            [["fusion.2"], ["fusion.7"], 0.5],
            [["fusion.1"], ["fusion.2"], 0.0]
        ])
    );
    let text = scratch.run(&["diff", "a", "b"]).stdout;
    assert!(["op only in A", "op only in B", "fusion.2 → fusion.7"].iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn ops_with_no_origin_are_matched_by_their_shapes() {
    let scratch = Scratch::new();
    for (folder, ops) in [("a", [(1, 8, 100), (2, 64, 300)]), ("b", [(2, 8, 100), (1, 64, 500)])] {
        let op = |start: i64, (number, size, time): (i32, i32, i64)| {
            let op = event(&format!("%fusion.{number} = f32[{size}]{{0}} fusion(%p.{number})"), start, start + time);
            op.text("hlo_category", "loop fusion").int("program_id", 1).on_metadata(&format!("fusion.{number}"))
        };
        let starts = (0..6).map(|step| step * 1000);
        let steps = starts.clone().map(|at| event("step", at, at + 900));
        let ops = starts.flat_map(|at| [op(at, ops[0]), op(at + 200, ops[1])]);
        scratch.write(
            &format!("{folder}/h.xplane.pb"),
            &encode([plane("/device:TPU:0").line("Steps", steps).line("XLA Ops", ops)]),
        );
    }
    let ops = &diff(&scratch, &["a", "b"]).1["changes"]["ops_ps"];
    assert_eq!((each(ops, "change"), &ops[0]["a_names"]), (vec![&json!(200), &json!(0)], &json!(["fusion.2"])));
}

#[test]
fn a_wait_between_steps_is_a_regression_and_is_put_down_to_its_annotation() {
    let scratch = recorded(&Job::default(), &Job { loading: Some((0, 3.1)), ..Job::default() });
    let (status, result) = diff(&scratch, &["a", "b"]);
    assert_eq!(status, 4);
    assert_eq!(each(&result["checks"], "verdict"), ["pass", "pass", "regression"]);
    for (list, name) in [("annotations_ps", "load_batch"), ("parts_ps", "between_steps")] {
        let first = &result["changes"][list][0];
        assert_eq!((&first["name"], &first["change"]), (&json!(name), &json!(3 * MILLISECOND)));
    }
    assert_eq!(diff(&scratch, &["a", "b", "--period", "off"]).0, 0);
}

#[test]
fn kernels_input_memory_and_exposed_communication_are_compared() {
    let scratch = Scratch::new();
    for (folder, size) in [("a", 1), ("b", 2)] {
        let (mut main, mut stream) = (Vec::new(), Vec::new());
        for (step, at) in (0..6).map(|step| (step, step * 10_000)) {
            main.extend([
                space::step(step, at, at + 9000),
                event("IteratorGetNext", at, at + 100 * size),
                event("MemoryAllocation", at + 900, at + 900)
                    .text("allocator_name", "bfc")
                    .int("bytes_allocated", 64 * size),
            ]);
            for (id, name, time) in
                [(1, format!("loop_fusion_{size}"), 700 * size), (2, "ncclKernel_AllReduce".into(), 30 * size)]
            {
                main.push(event("cuLaunchKernel", at + 1000 + id, at + 1000 + id).int("correlation_id", 2 * step + id));
                let kernel = event(&name, at + 2000 * id, at + 2000 * id + time).int("correlation_id", 2 * step + id);
                stream.push(kernel.text("kernel_details", "regs:32 grid:8,1,1 block:128,1,1"));
            }
        }
        let planes = [host().line("main", main), plane("/device:GPU:0").line("Stream #7(Compute)", stream)];
        scratch.write(&format!("{folder}/h.xplane.pb"), &encode(planes));
    }
    let changes = &diff(&scratch, &["a", "b"]).1["changes"];
    let change = |list: &str, name: &str| {
        changes[list].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["change"].clone()
    };
    assert_eq!(change("kernels_ps", "loop_fusion"), 700);
    assert_eq!(change("parts_ps", "input"), 100);
    assert_eq!(change("parts_ps", "exposed_communication"), 30);
    assert_eq!(change("peak_memory_bytes", "bfc"), 64);
}

#[test]
fn missing_steps_lost_data_and_too_few_samples_never_pass() {
    let scratch = recorded(&Job::default(), &Job { steps: 4, ..Job::default() });
    scratch.record("dropped", &Job { drops_events: true, ..Job::default() });
    scratch.record("unmarked", &Job { numbers_steps: false, ..Job::default() });
    scratch.record("cut", &Job::default());
    scratch.write("cut/host1.xplane.pb", b"<html>");
    scratch.write("rejected/h.xplane.pb", b"<html>");
    scratch.write("stepless/h.xplane.pb", &encode([host().line("main", [event("work", 0, 5)])]));
    for (arguments, reason) in [
        (&["a", "b"][..], "B: it has too few complete steps (4)"),
        (&["b", "b"], "A and B: it has too few"),
        (&["a", "a", "--skip-steps", "16"], "too few complete steps (4)"),
        (&["dropped", "a"], "lost data"),
        (&["a", "unmarked"], "found in different ways"),
        (&["a", "cut"], "host1.xplane.pb"),
        (&["a", "rejected"], "h.xplane.pb"),
        (&["a", "stepless"], "no steps were found"),
    ] {
        let (status, result) = diff(&scratch, arguments);
        assert!(status == 5 && result["reasons"][0].as_str().unwrap().contains(reason), "{arguments:?}: {result:#}");
        assert!(each(&result["checks"], "verdict").iter().all(|verdict| *verdict == "inconclusive"));
    }
}

#[test]
fn a_host_with_no_device_changes_no_figure_but_a_lost_device_is_a_doubt() {
    let job = Job { hosts: 2, devices_per_host: 2, ..Job::default() };
    let scratch = recorded(&job, &job);
    scratch.record("lost", &job);
    let steps = || (0..20).map(|at| space::step(100 + at, at * 10 * MILLISECOND, (at + 1) * 10 * MILLISECOND));
    for path in ["b/coordinator.xplane.pb", "lost/host1.xplane.pb"] {
        scratch.write(path, &encode([host().line("main", steps()), space::clock(job.start_unix_seconds, 1)]));
    }
    let (status, result) = diff(&scratch, &["a", "b"]);
    assert_eq!(status, 0, "{result:#}");
    for list in ["ops_ps", "parts_ps"] {
        let changes = each(&result["changes"][list], "change");
        assert!(!changes.is_empty() && changes.iter().all(|change| **change == 0), "{result:#}");
    }
    assert_eq!([["b", "b"], ["a", "lost"]].map(|pair| diff(&scratch, &pair).0), [0, 5]);
}

#[test]
fn captures_of_a_lake_are_named_by_id_or_by_labels() {
    let scratch = Scratch::new();
    let runs = [("old", 1.0), ("old", 1.001), ("new", 1.2)].into_iter().zip(0..).map(|((commit, factor), seed)| {
        scratch.record(&format!("run{seed}"), &noisy(seed, 0.01).slower(factor));
        let labels = ["--label", "job=x", "--label", &format!("commit={commit}")];
        let report = scratch.json(&[&["ingest", &format!("run{seed}")], &labels[..]].concat());
        report["ingested"][0]["capture_id"].as_str().unwrap().to_owned()
    });
    let ids: Vec<_> = runs.collect();
    let (status, result) = diff(&scratch, &["job=x, commit=old", "commit=new"]);
    assert_eq!((status, &result["a"]["step_count"]), (4, &json!(40)));
    assert_eq!(diff(&scratch, &[&ids[0], &ids[1][..9]]).0, 0);
    assert_eq!(diff(&scratch, &[&ids[0], "run2"]).0, 4);
    assert_eq!(diff(&scratch, &["job=x", "commit=new"]).0, 5);
    for (typed, hint) in
        [("comit=old", "did you mean 'commit'"), ("commit=odl", "did you mean 'old'"), ("cfff", "show captures")]
    {
        let outcome = scratch.run(&["diff", typed, "commit=new"]);
        assert!(outcome.status == 2 && outcome.stderr.contains(hint), "{}", outcome.stderr);
    }
}

#[test]
fn runs_that_disagree_with_each_other_widen_the_interval() {
    let scratch = Scratch::new();
    for (seed, (side, factor)) in [("a", 1.0), ("a", 1.15), ("b", 1.2), ("b", 1.3)].into_iter().enumerate() {
        scratch.record(&format!("{side}/{seed}"), &Job { steps: 50, ..noisy(seed as u64, 0.01).slower(factor) });
    }
    assert_eq!([["a", "b"], ["a/0", "b/2"]].map(|pair| diff(&scratch, &pair).0), [5, 4]);
}

#[test]
fn text_from_a_profile_is_not_markup() {
    let job = |time| Job { layers: vec![layer("`a|b`<img>\u{1b}[2J", "mlp", time)], ..Job::default() };
    let scratch = recorded(&job(1.0), &job(2.0));
    scratch.record("*b*", &job(2.0));
    let markdown = scratch.run(&["diff", "a", "*b*", "--format", "markdown"]).stdout;
    assert!(markdown.starts_with("### Regression") && markdown.contains("- B is \\*b\\*: 1 capture"), "{markdown}");
    assert!(markdown.contains("| `` `a\\|b`<img>\\u{1b}[2J in "), "{markdown}");
    assert!(!scratch.run(&["diff", "a", "b"]).stdout.contains('\u{1b}'));
}

#[test]
fn a_recorded_job_on_four_hosts_shows_its_exposed_communication() {
    let path = in_repository("samples/jax-multihost");
    let (status, result) = diff(&Scratch::new(), &[&path, &path]);
    assert_eq!((status, &result["a"]["step_count"]), (0, &json!(9)));
    assert_eq!(result["changes"]["parts_ps"][0]["name"], "exposed_communication");
    assert!(each(&result["changes"]["ops_ps"], "matched_by").iter().all(|rule| *rule == "program"));
}

/// How many of 100 pairs pass, regress and are inconclusive.
fn verdicts(noise: f64, factor: f64) -> [usize; 3] {
    let scratch = Scratch::new();
    for pair in 0..100 {
        scratch.record(&format!("logs/a{pair}"), &noisy(2 * pair, noise));
        scratch.record(&format!("logs/b{pair}"), &noisy(2 * pair + 1, noise).slower(factor));
    }
    scratch.write("steps.toml", b"tables = ['steps']");
    let report = scratch.json(&["ingest", "logs", "--pipeline", "steps.toml"]);
    let id = |name: String| {
        let is_it = |capture: &&Value| capture["root"].as_str().unwrap().ends_with(&name);
        report["ingested"].as_array().unwrap().iter().find(is_it).unwrap()["capture_id"].as_str().unwrap()
    };
    let statuses: Vec<_> =
        (0..100).map(|pair| diff(&scratch, &[id(format!("a{pair}")), id(format!("b{pair}"))]).0).collect();
    let counts = [0, 4, 5].map(|wanted| statuses.iter().filter(|status| **status == wanted).count());
    println!("noise {noise}, factor {factor}: {counts:?}");
    counts
}

#[test]
fn at_3_percent_noise_like_runs_pass_and_a_tenth_more_is_caught() {
    let [passes, regressions, _] = verdicts(0.03, 1.0);
    assert!(regressions <= 1 && passes >= 95);
    let [passes, regressions, _] = verdicts(0.03, 1.1);
    assert!(regressions >= 95 && passes == 0);
}

#[test]
fn at_20_percent_noise_it_is_inconclusive_rather_than_wrong() {
    let [_, regressions, inconclusive] = verdicts(0.2, 1.0);
    assert!(regressions <= 1 && inconclusive >= 90);
    let [passes, _, inconclusive] = verdicts(0.2, 1.1);
    assert!(passes <= 1 && inconclusive >= 75);
}
