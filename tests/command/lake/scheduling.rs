//! What a scheduler sees: the log, the metrics, the `runs` table, and `--watch`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use super::{path, profile};
use crate::support::Scratch;

#[test]
fn a_run_leaves_a_log_metrics_and_a_row() {
    let (scratch, good) = (Scratch::new(), profile(1, 1));
    scratch.write(&path("a", 1, "h"), &good);
    scratch.write(&path("b\u{1b}", 1, "h"), b"");
    let ingest = ["ingest", "logs", "--log-format", "json", "--metrics-file", "x.prom"];
    let log: Vec<Value> = scratch.run(&ingest).stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(log.iter().map(|line| &line["event"]).eq([
        "run_started",
        "capture_ingested",
        "file_rejected",
        "run_finished"
    ]));
    assert_eq!((&log[2]["cause"], &log[3]["counts"]["files_found"]), (&"the file is empty".into(), &2.into()));
    let gauge = |name: &str| {
        let text = std::fs::read_to_string(scratch.path("x.prom")).unwrap();
        let start = format!("xlake_run_{name}{{command=\"ingest\",lake=\"lake\"}} ");
        text.lines().find_map(|line| line.strip_prefix(&start)?.parse::<f64>().ok())
    };
    assert_eq!(
        ["success", "captures_changed", "files_rejected", "input_bytes"].map(gauge),
        [1.0, 1.0, 1.0, good.len() as f64].map(Some)
    );
    assert!(gauge("duration_seconds") > Some(0.0));
    scratch.succeed(&ingest);
    scratch.succeed(&["compact"]);
    assert_eq!(
        scratch.rows("runs command,status,captures_changed,captures_unchanged,files_rejected,files_still_rejected --sort start_time"),
        ["ingest,rejections,1,0,1,0", "ingest,done,0,1,0,1", "compact,done,,,,"]
    );
    std::fs::remove_dir_all(scratch.path("logs")).unwrap();
    let last: Value = serde_json::from_str(scratch.run(&ingest).stderr.lines().last().unwrap()).unwrap();
    assert_eq!((&last["level"], gauge("success"), gauge("files_found")), (&"error".into(), Some(0.0), None));
}

#[cfg(unix)]
#[test]
fn watch_takes_what_arrives_until_a_signal() {
    let scratch = Scratch::new();
    let mut command = scratch.command(&["ingest", "logs", "--watch", "--interval", "20ms", "--log-format", "json"]);
    let mut watcher = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(watcher.stderr.take().unwrap()).lines();
    let mut wait_for = |event| assert!(log.any(|line| line.unwrap().contains(event)));
    let arrive = |host, bytes: &[u8]| {
        scratch.write("arriving", bytes);
        std::fs::create_dir_all(scratch.path(&path("a", 1, host)).parent().unwrap()).unwrap();
        std::fs::rename(scratch.path("arriving"), scratch.path(&path("a", 1, host))).unwrap();
    };
    wait_for("run_finished");
    arrive("h0", &profile(1, 1)[..50]);
    wait_for("file_rejected");
    for (host, content) in [("h0", 1), ("h1", 2)] {
        arrive(host, &profile(1, content));
        wait_for("capture_ingested");
    }
    ["run_finished"; 3].into_iter().for_each(&mut wait_for);
    // The lease is free between rounds.
    scratch.succeed(&["label", "--all", "k=v"]);
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -TERM {}", watcher.id())])
            .status()
            .unwrap()
            .success()
    );
    log.for_each(drop);
    assert!(watcher.wait().unwrap().success());
    assert_eq!(scratch.rows("hosts host --sort host"), ["h0", "h1"]);
    assert_eq!(
        scratch.rows("runs status --where command=ingest --sort start_time"),
        ["done", "rejections", "done", "done"]
    );
    scratch.assert_glob_is_exact();
}
