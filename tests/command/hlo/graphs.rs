//! `xlake hlo graph`

use super::*;

mod graph {
    include!(concat!(env!("OUT_DIR"), "/graph.rs"));
}

fn drawn(scratch: &Scratch, flags: &[&str]) -> String {
    scratch.succeed(&[&["hlo", "graph", "logs"], flags].concat())
}

fn labels(dot: &str) -> Vec<&str> {
    dot.split("label=\"").skip(2).map(|label| label.split('\\').next().unwrap()).collect()
}

fn graphdef(scratch: &Scratch, flags: &[&str]) -> Vec<graph::Node> {
    drawn(scratch, &[&["-o", "g.pb"], flags].concat());
    graph::Graph::decode(&*std::fs::read(scratch.path("g.pb")).unwrap()).unwrap().nodes
}

fn with_program(program: proto::Program) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("logs/h.xplane.pb", &space::encode([embedding(&[(1, &program.encode_to_vec())])]));
    scratch
}

#[test]
fn the_scope_and_the_fusions_decide_what_is_drawn() {
    let scratch = with_layer();
    assert_eq!(labels(&drawn(&scratch, &[])), ["x", "w", "dot", "act", "all-reduce.1"]);
    assert_eq!(labels(&drawn(&scratch, &["--computation", "inner"])), ["p", "tanh", "square"]);
    let near = drawn(&scratch, &["--op", "act", "--depth", "1", "--fusions", "open"]);
    assert_eq!(labels(&near), ["dot", "act", "p", "tanh", "square", "all-reduce.1"]);
    // The product feeds the fusion's parameter, and the fusion's root feeds the collective.
    assert!(
        near.contains("n5 -> n0 ") && near.contains("n2 -> n7 [ltail=cluster_6]") && near.contains("2 more not shown"),
        "{near}"
    );
}

#[test]
fn ops_are_coloured_by_measured_time() {
    let (scratch, slow) = (Scratch::new(), (0..99).map(|at| kernel("gemm", "dot", at)));
    scratch.write(
        "logs/h.xplane.pb",
        &space::encode([gpu(slow.chain([kernel("f", "act", 99)])), embedding(&[(1, &layer().encode_to_vec())])]),
    );
    let svg = drawn(&scratch, &["--format", "svg"]);
    let fill = |id| &svg.split(&format!("id=\"n{id}\"")).nth(1).unwrap().split("fill=\"").nth(1).unwrap()[..7];
    assert_eq!([fill(5), fill(6), fill(7)], ["#c81e28", "#feecbe", "#f3f4f6"]);
    assert!(svg.contains("99.00 µs, 99.0%, 99 runs") && !drawn(&scratch, &["--no-times"]).contains("runs"));
}

#[test]
fn names_stay_text() {
    let name = "</svg><script>\"\\N&amp;\n";
    let scratch = with_program(program([computation(name, [op(name, name, "f32[]", &[]).from(name, name, 1)])]));
    for (format, own_scripts) in [("svg", 0), ("html", 1)] {
        let page = drawn(&scratch, &["--format", format]);
        assert_eq!([page.matches("<script").count(), page.matches("</svg>").count()], [own_scripts, 1]);
        assert!(page.contains("&lt;/svg&gt;&lt;script&gt;&quot;\\N&amp;amp;\u{fffd}") && !page.contains("src="));
    }
    assert!(drawn(&scratch, &[]).contains("label=\"</svg><script>\\\"\\\\N&amp;amp;\u{fffd}\\n"));
    assert!(
        graphdef(&scratch, &[])[0]
            .name
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "._/".contains(character))
    );
}

#[test]
fn a_graphdef_nests_fused_instructions_and_links_calls() {
    let scratch = with_layer();
    let nodes = graphdef(&scratch, &[]);
    let described =
        Vec::from_iter(nodes.iter().map(|node| format!("{} {} {}", node.name, node.op, node.inputs.join(" "))));
    assert_eq!(described[1], "main/jit_f_/tanh/act/tanh HloTanh main/jit_f_/tanh/act/p.0");
    assert_eq!(
        described[6],
        "main/jit_f_/tanh/act HloFusionLoop main/jit_f_/dense/dot_general/dot ^main/jit_f_/tanh/act/square"
    );
    let names = Vec::from_iter(nodes[6].attributes.iter().map(|attribute| &*attribute.name));
    assert!(
        ["opcode", "type", "shape", "layout", "_output_shapes", "total_ps"].iter().all(|name| names.contains(name)),
        "{names:?}"
    );
    assert_eq!(
        [
            nodes.len(),
            graphdef(&scratch, &["--fusions", "closed"]).len(),
            graphdef(&scratch, &["--op", "x", "--depth", "1"]).len()
        ],
        [8, 5, 2]
    );
}

#[test]
fn deep_and_cyclic_graphs_are_drawn() {
    const DEPTH: usize = 5000;
    let level =
        |at: usize| computation(&format!("c{at}"), [fusion(&format!("f{at}"), "f32[]", &[], &format!("c{}", at - 1))]);
    // The chain's first op takes its last as an operand.
    let chain =
        (0..DEPTH).map(|at| op(&format!("o{at}"), "negate", "f32[]", &[&format!("o{}", (at + DEPTH - 1) % DEPTH)]));
    let scratch = with_program(program([computation("c0", chain)].into_iter().chain((1..DEPTH).map(level))));
    assert_eq!(drawn(&scratch, &["--computation", "c0", "--format", "svg"]).matches("edge end").count(), DEPTH);
    assert_eq!(labels(&drawn(&scratch, &["--op", "o0", "--depth", "99999999999"])).len(), DEPTH);
    assert_eq!(drawn(&scratch, &["--fusions", "open", "--format", "html"]).matches("<g class=\"op").count(), 9);
    let nodes = graphdef(&scratch, &[]);
    assert!(nodes.len() == 2 * DEPTH - 1 && nodes.iter().all(|node| node.name.len() < 100));
}

#[test]
fn an_output_that_cannot_be_meant_is_refused() {
    let scratch = with_layer();
    for (output, said) in [("g.png", "cannot tell a format"), ("logs/h.xplane.pb", "one of the inputs")] {
        let outcome = scratch.run(&["hlo", "graph", "logs", "-o", output]);
        assert!(outcome.status == 2 && outcome.stderr.contains(said), "{}", outcome.stderr);
    }
}
