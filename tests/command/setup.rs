//! What helps to set xlake up: completions, the man page, and finding DuckDB.

use crate::support::{Outcome, Scratch, ingested, space};

#[test]
fn completions_and_the_man_page_know_the_commands_and_their_flags() {
    let scratch = Scratch::new();
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(scratch.succeed(&["completions", shell]).contains("memory-limit"), "{shell}");
    }
    let page = scratch.succeed(&["man"]);
    assert!(page.contains(".SH \"XLAKE HLO GRAPH\"") && page.contains(r"\-\-memory\-limit"), "{page}");
}

#[test]
fn sql_says_how_to_get_duckdb() {
    let scratch = ingested([space::host()]);
    let outcome = Outcome::of(scratch.command(&["sql", "FROM steps"]).env("XLAKE_DUCKDB", scratch.path("absent")));
    assert!(outcome.status == 1 && outcome.stderr.contains("pip install duckdb-cli"), "{}", outcome.stderr);
}

#[test]
fn views_come_back_if_deleted_and_leave_a_users_file_alone() {
    let scratch = ingested([space::host()]);
    let views = || std::fs::read_to_string(scratch.path("lake/views.sql")).unwrap();
    let written = views();
    std::fs::remove_file(scratch.path("lake/views.sql")).unwrap();
    scratch.ingest(&[]);
    assert_eq!(views(), written);
    scratch.write("lake/views.sql", b"-- mine");
    scratch.ingest(&[]);
    assert_eq!(views(), "-- mine");
}

#[test]
fn sql_refuses_a_mistyped_flag() {
    let outcome = Scratch::new().run(&["sql", "--jsno"]);
    assert!(outcome.status == 2 && outcome.stderr.contains("neither a flag nor a query"), "{}", outcome.stderr);
}
