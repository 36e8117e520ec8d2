//! `compact`, `forget`, `label` and `verify`

use std::fs;

use super::{FEW_TABLES, globbed, path, profile};
use crate::support::Scratch;

const INGEST: [&str; 4] = ["--pipeline", "p.toml", "--label-pattern", "logs/(?<job>[^/]+)/"];

/// Jobs `a` and `b` on the first day, and `c` on the second, each ingested by a run of its own.
fn lake_of_three() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("p.toml", FEW_TABLES);
    for (job, day, content) in [("a", 1, 1), ("b", 1, 2), ("c", 2, 3)] {
        scratch.write(&path(job, day, "h0"), &profile(day, content));
        scratch.ingest(&INGEST);
    }
    scratch
}

fn jobs(scratch: &Scratch) -> Vec<String> {
    scratch.rows("labels value --where key=job --sort value")
}

fn id_of(scratch: &Scratch, job: &str) -> String {
    scratch.rows(&format!("labels capture_id --where value={job}")).remove(0)
}

#[test]
fn compaction_leaves_a_file_a_day_and_the_same_rows() {
    let scratch = lake_of_three();
    let (before, events) = (globbed(&scratch, "lake"), scratch.files("lake/events"));
    assert_eq!(scratch.files("lake/steps").len(), 3);
    scratch.succeed(&["compact"]);
    assert!(globbed(&scratch, "lake") == before && scratch.files("lake/events") == events);
    assert_eq!(["steps", "module_runs", "labels"].map(|table| scratch.files(&format!("lake/{table}")).len()), [2; 3]);
    assert_eq!(scratch.ingest(&INGEST)["unchanged"].as_array().unwrap().len(), 3);
}

#[test]
fn captures_of_one_run_and_day_share_their_files() {
    let scratch = Scratch::new();
    (0..300).for_each(|job| scratch.write(&path(&job.to_string(), 1, "h"), &profile(1, job)));
    scratch.write("p.toml", b"tables = ['steps']");
    scratch.ingest(&["--pipeline", "p.toml"]);
    assert!(scratch.rows("steps step").len() == 900 && scratch.files("lake/steps").len() < 20);
}

#[test]
fn a_forgotten_capture_stays_away_until_it_is_forced_back() {
    let scratch = lake_of_three();
    let (before, id) = (globbed(&scratch, "lake"), id_of(&scratch, "a"));
    scratch.succeed(&["compact"]);
    assert!(
        scratch.succeed(&["forget", &id, "--dry-run"]).contains("Would forget 1")
            && globbed(&scratch, "lake") == before
    );
    scratch.succeed(&["forget", &id]);
    assert_eq!(scratch.files("lake/_xlake/states").len(), 2);
    fs::rename(scratch.path("logs/a"), scratch.path("logs/moved")).unwrap();
    scratch.write(&path("moved", 1, "late"), &profile(1, 4));
    assert_eq!(scratch.ingest(&INGEST)["forgotten"], serde_json::json!([id]));
    assert!(!globbed(&scratch, "lake").values().flatten().any(|row| row.contains(&id)));
    fs::remove_file(scratch.path(&path("moved", 1, "late"))).unwrap();
    fs::rename(scratch.path("logs/moved"), scratch.path("logs/a")).unwrap();
    scratch.ingest(&[&INGEST[..], &["--force"]].concat());
    assert!(globbed(&scratch, "lake") == before);
}

#[test]
fn a_new_profile_in_a_forgotten_ones_place_is_ingested() {
    let scratch = Scratch::new();
    scratch.write("logs/h.xplane.pb", &profile(1, 1));
    scratch.ingest(&[]);
    scratch.succeed(&["forget", "--all"]);
    assert!(scratch.rows("steps step").is_empty());
    scratch.write("logs/h.xplane.pb", &profile(2, 1));
    scratch.ingest(&[]);
    assert_eq!(scratch.rows("captures start_time"), ["2025-01-02T00:00:00Z"]);
}

#[test]
fn captures_are_chosen_by_label_and_by_age_and_never_by_accident() {
    let scratch = lake_of_three();
    for wrong in [&["forget"][..], &["forget", "c0"], &["forget", "--older-than", "6m"], &["label", "k=v"]] {
        assert_eq!(scratch.run(wrong).status, 2);
    }
    scratch.succeed(&["forget", "--older-than", "2025-01-02", "--label", "job=c"]);
    scratch.succeed(&["forget", "--older-than", "100y"]);
    assert_eq!(jobs(&scratch), ["a", "b", "c"]);
    scratch.succeed(&["forget", "--older-than", "2025-01-02"]);
    assert_eq!(jobs(&scratch), ["c"]);
    scratch.succeed(&["forget", "--older-than", "1d", "--events-only"]);
    scratch.write(&path("c", 2, "late"), &profile(2, 9));
    scratch.ingest(&["--force", "--pipeline", "tools", "--since", "2025-01-02"]);
    scratch.ingest(&INGEST);
    assert_eq!((scratch.rows("events name").len(), scratch.rows("steps step").len()), (0, 6));
    assert_eq!(scratch.run(&["forget", "--all", "--lake", "nowhere"]).status, 1);
    assert!(!scratch.path("nowhere").exists());
}

#[test]
fn labels_are_edited_without_the_files_and_the_next_ingest_keeps_the_edit() {
    let scratch = lake_of_three();
    let (id, steps) = (id_of(&scratch, "a"), scratch.files("lake/steps"));
    scratch.write("team.txt", "\u{feff}# who\r\n\r\nteam = \"é v\"\r\n".as_bytes());
    scratch.succeed(&["label", &id, "job=renamed", "--label-file", "team.txt"]);
    scratch.succeed(&["label", "--label", "job=b", "--remove", "job", "x=1=2"]);
    scratch.ingest(&INGEST);
    assert_eq!(scratch.rows("labels key,value --sort key,value"), ["job,c", "job,renamed", "team,é v", "x,1=2"]);
    assert_eq!(scratch.json(&["label", &id])["labels"][&id], serde_json::json!({ "job": "renamed", "team": "é v" }));
    assert_eq!(scratch.files("lake/steps"), steps);
    scratch.write("team.txt", b"a=1\nteam vision\n");
    assert!(scratch.run(&["ingest", "logs", "--label-file", "team.txt"]).stderr.contains("team.txt, line 2"));
}

#[test]
fn verify_names_each_fault_and_its_advice_mends_it() {
    let scratch = lake_of_three();
    scratch.succeed(&["compact"]);
    let before = globbed(&scratch, "lake");
    let first =
        |table| scratch.path(&format!("lake/{table}/{}", scratch.files(&format!("lake/{table}")).first().unwrap()));
    let (damaged, stray) = (first("module_runs"), scratch.path("lake/steps/date=2025-01-01/copy.parquet"));
    let mut bytes = fs::read(&damaged).unwrap();
    bytes[60] ^= 1;
    fs::write(&damaged, bytes).unwrap();
    fs::rename(first("steps"), &stray).unwrap();
    let outcome = scratch.run(&["verify", "--json"]);
    let verdict: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
    let problems = verdict["problems"].as_array().unwrap().iter();
    let mut problems: Vec<_> = problems
        .map(|problem| (problem["kind"].as_str().unwrap(), problem["captures"].as_array().unwrap().len()))
        .collect();
    problems.sort();
    assert_eq!((outcome.status, problems), (1, vec![("damaged", 2), ("missing", 2), ("stray", 0)]));
    [damaged, stray].iter().for_each(|file| fs::remove_file(file).unwrap());
    scratch.ingest(&INGEST);
    assert!(scratch.succeed(&["verify"]).contains("no problem") && globbed(&scratch, "lake") == before);
}

#[test]
fn a_deleted_fleet_table_comes_back_with_its_grouping() {
    let scratch = Scratch::new();
    scratch.write(&path("a", 1, "h0"), &profile(1, 1));
    scratch.ingest(&["--pipeline", "fleet", "--label", "team=x"]);
    scratch.succeed(&["rollup", "--by", "team", "--every", "week"]);
    let before = globbed(&scratch, "lake");
    fs::remove_dir_all(scratch.path("lake/fleet_jobs")).unwrap();
    scratch.ingest(&["--pipeline", "fleet"]);
    assert!(globbed(&scratch, "lake") == before && before["fleet_jobs"].len() == 1);
}

#[test]
fn damage_is_not_copied_into_a_new_file() {
    let scratch = lake_of_three();
    let files: Vec<_> =
        scratch.files("lake/steps").iter().map(|file| scratch.path(&format!("lake/steps/{file}"))).collect();
    fs::copy(&files[0], &files[1]).unwrap();
    let before = scratch.table_files();
    let outcome = scratch.run(&["compact"]);
    assert!(
        outcome.status == 1 && outcome.stderr.contains("not what was committed") && scratch.table_files() == before
    );
}

#[test]
fn captures_that_shared_a_deleted_file_get_their_rows_back_or_say_that_they_lack_them() {
    let scratch = lake_of_three();
    scratch.succeed(&["compact"]);
    let steps = globbed(&scratch, "lake").remove("steps");
    ["logs/a", "lake/steps/date=2025-01-01", "lake/module_runs/date=2025-01-01"]
        .iter()
        .for_each(|gone| fs::remove_dir_all(scratch.path(gone)).unwrap());
    scratch.ingest(&INGEST);
    assert_eq!(globbed(&scratch, "lake").remove("steps"), steps);
    assert_eq!(scratch.rows("diagnostics capture_id --where kind=missing_rows"), [id_of(&scratch, "a")]);
}
