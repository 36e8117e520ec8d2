//! Modelled costs in the tables of ops, and the roofline.

use super::*;

#[test]
fn modelled_costs_fill_the_tables_of_ops() {
    let scratch = with_layer();
    scratch.ingest(&[]);
    assert_eq!(
        scratch.rows("hlo_stats hlo_op,runs,flops,bytes_accessed,cost_source,source"),
        [
            "act,2,16.0,128.0,modelled,/src/model.py:13",
            "all-reduce.1,2,16.0,128.0,modelled,",
            "dot,2,256.0,448.0,modelled,/src/model.py:12"
        ]
    );
    assert_eq!(scratch.rows("op_profile level,total_flops,cost_source")[0], "program,288.0,modelled");
    assert_eq!(
        scratch.rows("collectives size_bytes,group_size,flops,bytes_accessed,cost_source"),
        ["32,2,8.0,64.0,modelled"; 2]
    );
}

#[test]
fn what_the_capture_states_comes_first() {
    let stated = kernel("gemm", "dot", 0).int("flops", 7);
    let scratch = ingested([gpu([stated, kernel("fused", "act", 1)]), embedding(&[(1, &layer().encode_to_vec())])]);
    assert_eq!(scratch.rows("hlo_stats hlo_op,flops,cost_source"), ["act,8.0,modelled", "dot,7.0,stated"]);
    assert_eq!(scratch.rows("op_profile cost_source")[0], "mixed");
}

/// The runs of a library's product, from its kernels' names. `.` is another op, and `|` starts a new annotation.
fn library_runs(kernels: &str) -> String {
    let config = r#"{"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"]}}"#;
    let call = custom_call("gemm", "__cublas$gemm", "f32[2,2]", &["x", "x"], config);
    let program =
        program([computation("main", [parameter("x", 0, "f32[2,2]"), call, op("z", "negate", "f32[2,2]", &["gemm"])])]);
    let scoped = kernels.split('|').zip(1..).flat_map(|(names, scope)| names.chars().map(move |name| (name, scope)));
    let events = scoped.zip(0..).map(|((name, scope), at)| {
        kernel(&name.to_string(), if name == '.' { "z" } else { "gemm" }, at).int("scope_range_id", scope)
    });
    ingested([gpu(events), embedding(&[(1, &program.encode_to_vec())])]).rows("hlo_stats runs,flops").remove(0)
}

#[test]
fn an_op_is_charged_once_for_each_run_and_not_for_each_kernel() {
    for kernels in ["ab.ab.ab.", "b.ab.ab", "aaaa.aaaa.aaaa", "aaa", "aabaabaab", "bababs", "aa|aa|aa"] {
        assert_eq!(library_runs(kernels), "3,48.0", "{kernels}");
    }
}

#[test]
fn tensorflow_ops_are_costed_by_the_shapes_of_each_run() {
    let matmul = |at, shapes| event("MatMul:MatMul", at, at + 10).text("shape", shapes);
    let output = event("MemoryAllocation", 41, 41)
        .text("tf_op", "conv")
        .text("region_type", "output")
        .text("shape", "[1,2,2,1]");
    let convolution = |name, at| event(name, at, at + 10).text("shape", "(float[1,4,4,1];float[1,1,1,1])");
    let events = [
        matmul(0, "(float[2,3];float[3,5])"),
        matmul(20, "(float[1,2];float[2,4])"),
        convolution("conv:Conv2D", 40),
        output,
        convolution("guess:Conv2D", 60),
        event("unique:Unique", 80, 90).text("shape", "(float[3])"),
    ];
    assert_eq!(
        ingested([space::host().line("main", events)]).rows("op_metrics name,flops,bytes_accessed,cost_source"),
        ["MatMul,76.0,180.0,modelled", "conv,8.0,84.0,modelled", "guess,32.0,132.0,estimated", "unique,,,"]
    );
}

#[test]
fn a_tensorflow_op_on_a_gpu_is_charged_once_and_not_on_the_host() {
    let shaped = |event: Event| event.text("shape", "(float[2,3];float[3,5])");
    let launched = |name, start, end| shaped(event(name, start, end)).text("tf_op", "m:MatMul");
    let scratch = ingested([
        space::host().line("main", [shaped(event("m:MatMul", 0, 5))]),
        gpu([launched("pack", 10, 20), launched("gemm", 20, 50)]),
    ]);
    assert_eq!(scratch.rows("op_metrics name,flops"), ["m,", "m/gemm,45.0", "m/pack,15.0"]);
}

#[test]
fn a_gpu_op_finds_its_output_whichever_plane_comes_first() {
    let output = |name, shape| {
        let allocation = event("MemoryAllocation", 1, 1).text("region_type", "output").int("data_type", 19);
        allocation.text("tf_op", name).text("shape", shape)
    };
    let host = || space::host().line("main", [output("conv", "[1,2,2,1]"), output("cast", "[5]")]);
    let launched = |name, shapes, at| event("k", at, at + 10).text("tf_op", name).text("shape", shapes);
    let device =
        || gpu([launched("conv:Conv2D", "(half[1,4,4,1];half[1,1,1,1])", 10), launched("cast:Cast", "(float[5])", 20)]);
    for planes in [[host(), device()], [device(), host()]] {
        assert_eq!(
            ingested(planes).rows("op_metrics name,flops,bytes_accessed,cost_source"),
            ["cast/k,5.0,30.0,modelled", "conv/k,8.0,42.0,modelled"]
        );
    }
}

#[test]
fn a_convolution_and_its_gradient_give_each_other_their_shapes() {
    let costs = |filters: &[&str]| {
        let forward = filters.iter().map(|filter| ("conv:Conv2D", format!("(float[2,16,16,4];float[{filter}])")));
        let gradient = ("grad:Conv2DBackpropFilter", "(float[2,16,16,4];int32[4];float[2,8,8,8])".to_owned());
        let events = forward
            .chain([gradient])
            .zip(0..)
            .map(|((name, shapes), at)| event(name, at, at + 1).text("shape", &shapes));
        ingested([space::host().line("main", events)]).rows("op_metrics name,flops,cost_source")
    };
    assert_eq!(costs(&["3,3,4,8"]), ["conv,73728.0,estimated", "grad,73728.0,estimated"]);
    assert_eq!(costs(&["3,3,4,8", "1,1,4,8"]), ["conv,327680.0,estimated", "grad,,"]);
}

#[test]
fn an_op_that_only_starts_a_transfer_has_its_bytes_and_no_rate() {
    let moving = |name, category, at| {
        let op = event(name, at, at + 1000).text("hlo_category", category);
        op.int("bytes_accessed", 4).on_metadata(name)
    };
    let ops = [moving("a", "copy-start", 0), moving("b", "data formatting", 1000)];
    let rows = ingested([plane("/device:TPU:0").line("XLA Ops", ops)])
        .rows("roofline name,bytes_accessed,hbm_bytes_per_second");
    assert!(rows[0] == "a,4.0," && rows[1].starts_with("b,4.0,") && rows[1] != "b,4.0,", "{rows:?}");
}

#[test]
fn a_pipeline_file_gives_the_peaks_and_the_lake_keeps_them() {
    const ROOFLINE: &str =
        "roofline level,name,self_ps,flops_per_second,peak_flops_per_second,bound_by,efficiency_percent";
    let scratch = with_layer();
    scratch.ingest(&[]);
    assert_eq!(scratch.rows(ROOFLINE)[2], "op,dot,2000000,128000000.0,,,");
    scratch.write(
        "p.toml",
        b"[[devices]]\nmodel = 'gpu'\npeak_flops_per_second = 256e6\nmemory_bytes_per_second = 640_000_000",
    );
    scratch.ingest(&["--pipeline", "p.toml"]);
    let expected =
        ["op,act,2000000,8000000.0,256000000.0,memory,10.0", "op,dot,2000000,128000000.0,256000000.0,compute,50.0"];
    let rows = scratch.rows(ROOFLINE);
    assert_eq!([&rows[0], &rows[2]], expected);
    assert!(rows[3].starts_with("program,jit_f,,48000000.0,256000000.0,compute,18.75"), "{}", rows[3]);
    assert_eq!(scratch.ingest(&[])["unchanged"].as_array().unwrap().len(), 1);

    scratch.write("p.toml", b"[[devices]]\nmodel = 'H100'\npeak_flops_per_second = 989");
    let refused = scratch.run(&["ingest", "logs", "--pipeline", "p.toml"]);
    assert!(refused.status == 2 && refused.stderr.contains("line 3: write a rate"), "{}", refused.stderr);
}
