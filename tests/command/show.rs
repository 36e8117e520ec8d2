//! `show` and `tables`.

use crate::support::space::{event, host};
use crate::support::{Scratch, ingested};

fn lake() -> Scratch {
    ingested([host()
        .line("main", (0..3000).map(|number| event(&format!("op{number}:Add"), number * 10_000, number * 10_001)))])
}

#[test]
fn filters_sorts_and_limits() {
    let lake = lake();
    assert_eq!(lake.rows("op_metrics name --sort self_ps:desc --limit 2"), ["op2999", "op2998"]);
    assert_eq!(
        lake.rows("op_metrics name --where self_ps>=1e3 --where name~OP100 --where self_ps<=1001 --sort name"),
        ["op1000", "op1001"]
    );
    assert_eq!(lake.rows("op_metrics name --where flops=null --where is_eager=false").len(), 3000);
    assert!(lake.rows("op_metrics name --where flops<5").is_empty());
    let table = lake.run(&["show", "op_metrics"]);
    assert!(table.stdout.lines().count() == 21 && table.stderr.contains("first 20 rows"));
    assert_eq!(lake.json(&["tables", "op_metrics"])[0]["rows"], 3000);
    assert!(lake.succeed(&["tables"]).contains("events (3,000 rows)"));
}

#[test]
fn a_mistyped_name_gets_a_hint() {
    let cases: [(&[&str], _); 3] = [
        (&["show", "step"], "did you mean 'steps'"),
        (&["show", "steps", "--sort", "duration_s"], "did you mean 'duration_ps'"),
        (&["show", "steps", "--where", "step=first"], "'first' is not a"),
    ];
    for (arguments, hint) in cases {
        let outcome = Scratch::new().run(arguments);
        assert!(outcome.status == 2 && outcome.stderr.contains(hint), "{}", outcome.stderr);
    }
}

#[test]
fn text_from_a_profile_stays_text() {
    let name = "=cmd|\u{1b}[2J\u{9b}\u{202e}";
    let lake = ingested([host().line("main", [event(&format!("{name}:"), 0, 5)])]);
    let summary = lake.succeed(&["ingest", "logs", "--lake", "it's $here"]);
    for printed in [&summary, &lake.succeed(&["show", "op_metrics"]), &lake.succeed(&["show", "op_metrics", "--json"])]
    {
        assert!(printed.contains("=cmd|") && !printed.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{printed}");
    }
    assert!(summary.contains(r"--lake 'it'\''s $here'"));
    assert_eq!(lake.json(&["show", "op_metrics"])[0]["name"], name);
    assert_eq!(lake.rows("op_metrics name"), [format!("'{name}")]);
}
