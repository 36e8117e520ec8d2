//! `xlake hlo list`, `text` and `extract`, and the memory viewer.

use serde_json::json;

use super::*;

fn with_two_programs() -> Scratch {
    let (scratch, other) = (Scratch::new(), program([computation("other", [parameter("y", 0, "s32[]")])]));
    let programs = [(1, &layer().encode_to_vec()[..]), (2, &other.encode_to_vec()), (3, b"\xff")];
    ["a", "b"]
        .iter()
        .for_each(|host| scratch.write(&format!("logs/{host}.xplane.pb"), &space::encode([embedding(&programs)])));
    scratch
}

#[test]
fn each_program_is_listed_once_and_a_damaged_one_says_why() {
    let listed = with_two_programs().json(&["hlo", "list", "logs"]);
    let row = |at: usize| {
        ["program_id", "hosts", "instruction_count", "peak_memory_bytes"].map(|key| listed["programs"][at][key].clone())
    };
    assert_eq!(
        json!([row(0), row(1), row(2)]),
        json!([["1", ["a", "b"], 8, 288], ["2", ["a", "b"], 1, null], ["3", ["a", "b"], null, null]])
    );
    assert!(listed["programs"][2]["problem"].as_str().unwrap().contains("cut off"));
}

#[test]
fn text_is_in_xlas_syntax() {
    let expected = "\
HloModule jit_f

%inner (p: f32[4,2]) -> f32[4,2] {
  %p = f32[4,2]{1,0} parameter(0)
  %tanh = f32[4,2]{1,0} tanh(%p)
  ROOT %square = f32[4,2]{1,0} multiply(%tanh, %tanh)
}

ENTRY %main (x: f32[4,8], w: f32[8,2]) -> f32[4,2] {
  %x = f32[4,8]{1,0} parameter(0)
  %w = f32[8,2]{1,0} parameter(1)
  %dot = f32[4,2]{1,0} dot(%x, %w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  %act = f32[4,2]{1,0} fusion(%dot), kind=kLoop, calls=%inner
  ROOT %all-reduce.1 = f32[4,2]{1,0} all-reduce(%act), replica_groups={{0,1},{2,3}}
}
";
    let scratch = with_layer();
    assert_eq!(scratch.succeed(&["hlo", "text", "logs"]), expected);
    assert_eq!(scratch.json(&["hlo", "text", "logs"])["text"], expected);
    let fusion = scratch.succeed(&["hlo", "text", "logs", "--op", "%act", "--metadata"]);
    assert!(fusion.contains(r#"metadata={op_name="jit(f)/tanh" source_file="/src/model.py" source_line=13}"#));
    assert!(fusion.contains("%square") && !fusion.contains("ENTRY"));
}

#[test]
fn a_program_is_chosen_by_id_or_by_what_is_in_it() {
    let scratch = with_two_programs();
    assert!(scratch.succeed(&["hlo", "text", "logs", "--program", "jit_f(2)"]).contains("%y = s32[] parameter(0)"));
    assert!(scratch.succeed(&["hlo", "text", "logs", "--computation", "inner"]).contains("%tanh"));
    let mistakes: [(&[&str], _, _); 6] = [
        (&["--program", "f"], 2, "did you mean 'jit_f'"),
        (&[], 2, "choose with --program from jit_f(1), jit_f(2)"),
        (&["--program", "jit_g"], 2, "did you mean 'jit_f'"),
        (&["--program", "1", "--op", "dott"], 2, "did you mean 'dot'"),
        (&["--host", "c"], 2, "no host 'c'"),
        (&["--program", "3"], 1, "jit_f(3) is damaged"),
    ];
    for (flags, status, said) in mistakes {
        let outcome = scratch.run(&[&["hlo", "text", "logs"], flags].concat());
        assert!(outcome.status == status && outcome.stderr.contains(said), "{flags:?}: {}", outcome.stderr);
    }
}

#[test]
fn an_extracted_program_and_a_dumped_module_work_like_a_profile() {
    let scratch = with_layer();
    assert_eq!(scratch.json(&["hlo", "extract", "logs", "-o", "out"])["files"].as_array().unwrap().len(), 1);
    assert_eq!(std::fs::read(scratch.path("out/jit_f(1).hlo_proto.pb")).unwrap(), layer().encode_to_vec());
    scratch.write("module_0001.hlo.pb", &layer().module.unwrap().encode_to_vec());
    for file in ["out", "out/jit_f(1).hlo_proto.pb", "module_0001.hlo.pb"] {
        assert_eq!(scratch.succeed(&["hlo", "text", file]), scratch.succeed(&["hlo", "text", "logs"]));
        assert!(
            scratch.succeed(&["hlo", "list", file]).contains("jit_f")
                && scratch.succeed(&["hlo", "graph", file]).contains("all-reduce.1")
        );
    }
}

#[test]
fn when_every_program_is_damaged_that_is_the_error() {
    let scratch = Scratch::new();
    scratch.write("logs/h.xplane.pb", &space::encode([embedding(&[(1, b"\xff"), (2, b"\xfe")])]));
    let outcome = scratch.run(&["hlo", "text", "logs"]);
    assert!(outcome.status == 1 && outcome.stderr.contains("jit_f(1) is damaged"), "{}", outcome.stderr);
}

#[test]
fn a_name_cannot_leave_the_folder_or_control_the_terminal() {
    let (scratch, mut odd) = (Scratch::new(), layer());
    odd.module.as_mut().unwrap().name = "../up\u{1b}[2J".into();
    scratch.write("m.hlo.pb", &odd.encode_to_vec());
    scratch.succeed(&["hlo", "extract", "m.hlo.pb", "-o", "out"]);
    assert_eq!(Vec::from_iter(scratch.files("out")), ["_up__2J(0).hlo_proto.pb"]);
    assert!(
        ["list", "text", "graph"]
            .iter()
            .all(|command| !scratch.succeed(&["hlo", command, "m.hlo.pb"]).contains('\u{1b}'))
    );
}

#[test]
fn files_without_programs_and_bad_files_are_explained() {
    let scratch = Scratch::new();
    scratch.write("logs/h.xplane.pb", &space::gpu_job(1, 1));
    scratch.write("notes.hlo.pb", b"HloModule written_as_text");
    let said = |path| scratch.run(&["hlo", "text", path]);
    assert!(
        said("logs").stderr.contains("embed no XLA program") && said("notes.hlo.pb").stderr.contains("notes.hlo.pb")
    );
    assert_eq!([said("logs").status, said("notes.hlo.pb").status], [1, 1]);
    assert_eq!(scratch.run(&["hlo", "list", "logs", "notes.hlo.pb"]).status, 3);
}

#[test]
fn the_memory_viewer_and_the_op_profile_look_inside_programs() {
    let scratch = with_layer();
    let export = |tool| -> serde_json::Value {
        serde_json::from_str(&scratch.succeed(&["export", "xprof", "logs", "--tool", tool, "-o", "-"])).unwrap()
    };
    let viewer = export("memory_viewer");
    let bytes = Vec::from_iter(
        viewer["heapSizes"].as_array().unwrap().iter().map(|size| (size.as_f64().unwrap() * 1048576.0).round()),
    );
    assert_eq!(bytes, [192.0, 256.0, 288.0, 224.0, 192.0, 224.0, 192.0]);
    assert_eq!(viewer["logicalBufferSpans"][id("dot").to_string()], json!({ "start": 0, "limit": 2 }));
    let categories = &export("op_profile")["byProgramExcludeIdle"]["children"][0]["children"];
    let fusions = categories.as_array().unwrap().iter().find(|category| category["name"] == "loop fusion").unwrap();
    assert_eq!(
        Vec::from_iter(fusions["children"][0]["children"].as_array().unwrap().iter().map(|node| &node["name"])),
        ["tanh", "square"]
    );

    scratch.succeed(&["export", "xprof", "logs", "-o", "all"]);
    assert!(scratch.files("all").contains("jit_f(1).memory_viewer.json"));
    let refused =
        scratch.run(&["export", "xprof", "logs", "--tool", "memory_viewer", "--memory-space", "1", "-o", "-"]);
    assert!(refused.status == 2 && refused.stderr.contains("no memory space 1; choose from 0"));
}
