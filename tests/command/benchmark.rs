//! What `xlake benchmark` refuses before it needs a runtime. `tests/litert` has the rest.

use crate::support::{Outcome, Scratch, gzip};

const MODEL: &[u8] = b"\x1c\0\0\0TFL3";

/// With no Python in reach, so that no installed wheel is found.
fn refusal(model: &[u8], flags: &str) -> (i32, String) {
    let scratch = Scratch::new();
    scratch.write("net.tflite", model);
    let arguments: Vec<_> = ["benchmark"].into_iter().chain(flags.split(' ')).collect();
    let mut command = scratch.command(&arguments);
    let outcome = Outcome::of(command.env("PATH", "").env_remove("VIRTUAL_ENV").env_remove("XLAKE_LITERT_LIBRARY"));
    assert_eq!(scratch.files(""), ["net.tflite".to_owned()].into(), "{flags}");
    assert_eq!(std::fs::read(scratch.path("net.tflite")).unwrap(), model);
    (outcome.status, outcome.stderr)
}

#[test]
fn a_command_line_of_benchmark_model_gets_as_far_as_the_missing_library() {
    let flags = "--graph=net.tflite --num_runs=10 --min_secs=-1 --max_secs=1e2 --run_delay=-1.0 --run_frequency=30 \
        --warmup_runs=0 --warmup_min_secs=.5 --num_threads=-1 --use_xnnpack=0 --input_layer=a,b \
        --input_layer_shape=1,2:3 --input_layer_value_range=a,-1,1 --input_layer_value_files=b:b.bin \
        --signature_to_run_for=serve --enable_op_profiling=1 --profiling_output_csv_file=ops.csv \
        --report_peak_memory_footprint=true --dry_run=false --perf_options_list=none";
    let (status, message) = refusal(MODEL, flags);
    assert!(status == 1 && message.contains("pip install ai-edge-litert"), "{message}");
}

#[test]
fn a_wrong_library_is_named() {
    let (status, message) = refusal(MODEL, "net.tflite --litert-library net.tflite");
    assert!(status == 1 && message.contains("give a library that was built for this machine"), "{message}");
}

#[test]
fn a_file_that_is_no_model_is_told_for_what_it_is() {
    let files: [(&[u8], _); 4] = [
        (b"", "it is empty"),
        (&gzip(MODEL), "unpack"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x89HDF\r\n\x1a\n", "convert the model"),
    ];
    for (bytes, cause) in files {
        let (status, message) = refusal(bytes, "net.tflite");
        assert!(status == 1 && message.contains("net.tflite") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_flag_that_cannot_be_honoured_is_wrong_usage() {
    let mistakes = [
        ("--use_nnapi=true", "--use_nnapi"),
        ("--use_xnnpack=maybe", "--use_xnnpack"),
        ("--num_threads=-2", "--num_threads"),
        ("--min_secs=nan", "number of seconds"),
        ("--num_runs=0 --min_secs=0", "no run"),
        ("--input_layer=a,b --input_layer_shape=1,2", "a shape for each name"),
        ("--input_layer=a --input_layer_shape=-1,2", "sizes of 1 or more"),
        ("--input_layer_value_range=a,2,1", "NAME,LOW,HIGH"),
        ("--profiling_output_csv_file=ops.csv", "needs --enable_op_profiling"),
        ("--dry_run=true --output_filepath=out.bin", "runs nothing"),
        ("--output_filepath=./net.tflite", "the model itself"),
        ("--perf_options_list=nnapi", "all, cpu, gpu, none"),
        ("--perf_options_list=cpu,none", "only by itself"),
        ("--perf_options_list=cpu --num_threads=2", "leave them out"),
        ("--litert-library=nowhere", "no library is there"),
        ("--flex-library=nowhere", "no library is there"),
    ];
    for (flags, cause) in mistakes {
        let (status, message) = refusal(MODEL, &format!("net.tflite {flags}"));
        assert!(status == 2 && message.contains(cause), "{flags}: {message}");
    }
}
