//! Which files form a capture, and what stays the same when they change.

use std::fs;

use crate::support::Scratch;
use crate::support::space::{clock, encode, event, host, step};

/// 2025-01-02 03:04:05 UTC
const START: i64 = 1_735_787_045;

fn profile(start: Option<i64>) -> Vec<u8> {
    encode(
        [host().line("main", [step(1, 0, 10), event("a:A", 1, 5)])]
            .into_iter()
            .chain(start.map(|start| clock(start, 5))),
    )
}

fn path(run: &str, second: u32, host: &str) -> String {
    format!("logs/{run}/plugins/profile/2024_06_07_08_09_{second:02}/{host}.xplane.pb")
}

/// How many hosts each capture has, given each file's run, folder time, host and start.
fn host_counts(files: &[(&str, u32, &str, Option<i64>)]) -> Vec<String> {
    let scratch = Scratch::new();
    files.iter().for_each(|(run, second, host, start)| scratch.write(&path(run, *second, host), &profile(*start)));
    scratch.ingest(&["--pipeline", "tools"]);
    let mut ids = scratch.rows("hosts host_id --sort host_id");
    ids.dedup();
    assert_eq!(ids.len(), files.len());
    scratch.rows("captures host_count --sort host_count")
}

#[test]
fn folders_seconds_apart_or_overlapping_times_form_one_capture() {
    assert_eq!(host_counts(&[("run", 0, "a", None), ("run", 2, "b", None), ("run", 59, "c", None)]), ["1", "2"]);
    assert_eq!(host_counts(&[("run", 0, "a", Some(START)), ("run", 59, "b", Some(START + 3))]), ["2"]);
}

#[test]
fn other_roots_and_a_hosts_next_profiling_stay_apart() {
    assert_eq!(host_counts(&[("one", 0, "a", Some(START)), ("two", 0, "a", Some(START))]), ["1", "1"]);
    assert_eq!(host_counts(&[("run", 0, "a", Some(START)), ("run", 10, "a", Some(START + 10))]), ["1", "1"]);
}

#[test]
fn ranks_that_share_a_name_are_distinct_hosts() {
    assert_eq!(host_counts(&[("run/dp_rank_0", 0, "a", None), ("run/dp_rank_1", 1, "a", None)]), ["2"]);
}

#[test]
fn the_date_comes_from_the_profile_or_else_from_the_folder() {
    for (start, date) in [(Some(START), "date=2025-01-02/"), (None, "date=2024-06-07/")] {
        let scratch = Scratch::new();
        scratch.write(&path("run", 0, "a"), &profile(start));
        scratch.ingest(&[]);
        assert!(scratch.files("lake").iter().all(|file| file.starts_with("_xlake") || file.contains(date)));
    }
}

#[test]
fn a_late_host_keeps_the_id_and_rewrites_no_events_even_if_the_first_file_is_gone() {
    let scratch = Scratch::new();
    scratch.write(&path("run", 1, "b"), &profile(Some(START)));
    scratch.ingest(&["--label", "team=x"]);
    let (id, events) = (scratch.rows("captures capture_id"), scratch.files("lake/events"));
    fs::remove_file(scratch.path(&path("run", 1, "b"))).unwrap();
    scratch.write(&path("run", 0, "a"), &profile(Some(START - 1)));
    scratch.ingest(&["--pipeline", "tools"]);
    assert_eq!(scratch.rows("captures capture_id"), id);
    assert!(scratch.files("lake/events").is_superset(&events));
    assert_eq!(scratch.rows("events host --where depth=0 --sort host"), ["a", "b"]);
    assert_eq!(scratch.rows("framework_op_stats op_name,self_ps"), ["a,8"]);
    assert_eq!(scratch.rows("labels key,value"), ["team,x"]);
}

#[test]
fn without_its_cache_a_capture_is_read_again_or_left_whole() {
    let scratch = Scratch::new();
    let add = |host| {
        scratch.write(&path("run", 0, host), &profile(None));
        let _ = fs::remove_dir_all(scratch.path("lake/_xlake/states"));
        scratch.run(&["ingest", &path("run", 0, host)])
    };
    assert_eq!((add("a").status, add("b").status), (0, 0));
    fs::remove_file(scratch.path(&path("run", 0, "a"))).unwrap();
    let refused = add("c");
    assert!(refused.status == 3 && refused.stderr.contains("cannot be redone without"), "{}", refused.stderr);
    assert_eq!(scratch.rows("op_metrics host"), ["a", "b"]);
    scratch.assert_glob_is_exact();
}

#[test]
fn a_moved_archive_keeps_its_ids() {
    let scratch = Scratch::new();
    ["a", "b"].iter().for_each(|host| scratch.write(&path("old", 0, host), &profile(None)));
    scratch.ingest(&[]);
    let (hosts, events) = (scratch.rows("hosts all"), scratch.files("lake/events"));
    fs::rename(scratch.path("logs/old"), scratch.path("logs/new")).unwrap();
    scratch.ingest(&[]);
    assert_eq!((scratch.rows("hosts all"), scratch.files("lake/events")), (hosts, events));
    assert_eq!(scratch.rows("sources host --where address~new"), ["a", "b"]);
}

#[test]
fn a_rerun_changes_nothing_and_a_changed_file_replaces_its_rows() {
    let scratch = Scratch::new();
    scratch.write("logs/h.xplane.pb", &profile(None));
    scratch.ingest(&["--label", "k=v"]);
    let manifest = scratch.manifest();
    assert_eq!(scratch.ingest(&["--label", "k=v", "--pipeline", "tools"])["unchanged"].as_array().unwrap().len(), 1);
    assert_eq!(scratch.manifest(), manifest);
    scratch.write("logs/h.xplane.pb", &encode([host().line("main", [event("b:B", 0, 7)])]));
    scratch.ingest(&["--label", "k=w"]);
    assert_eq!(
        (scratch.rows("events name"), scratch.rows("labels value")),
        (vec!["b:B".to_owned()], vec!["w".to_owned()])
    );
    assert!(scratch.rows("steps step").is_empty());
}
