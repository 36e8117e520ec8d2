"""The flags of pace, profiling and sweeps, and what the other commands make of the tables."""

import csv
import itertools
import re
import shlex
from pathlib import Path

import pytest
from conftest import BRIEF, MODELS, RESNET

REPOSITORY = Path(__file__).resolve().parents[2]
SECOND = 10**12


def starts(xlake):
    return [start / SECOND for (start,) in xlake.sql("SELECT start_ps FROM model_runs ORDER BY run")]


def test_the_defaults_and_the_statistics(xlake):
    result = xlake.benchmark(RESNET, "--report_peak_memory_footprint=true", pace=[])
    assert (result["settings"], result["ops"]) == ("cpu, 1 thread, xnnpack", [])
    assert result["runs"] >= 50 and starts(xlake)[result["warmup_runs"]] >= 0.49
    assert 0 < result["init_memory_bytes"] <= result["overall_memory_bytes"] < result["peak_memory_bytes"]
    computed = {"runs": "count(*)", "mean_ps": "avg(t)", "stddev_ps": "stddev(t)", "min_ps": "min(t)"}
    computed |= {f"p{share}_ps": f"list(t ORDER BY t)[(count(*) * {share} + 99) // 100]" for share in (50, 90, 95, 99)}
    steady = "SELECT duration_ps AS t FROM model_runs WHERE phase = 'steady'"
    (expected,) = xlake.sql(f"SELECT {', '.join(computed.values())} FROM ({steady})")
    (stored,) = xlake.sql(f"SELECT {', '.join(computed)} FROM model_benchmarks")
    assert stored == tuple(result[key] for key in computed) == pytest.approx(expected, abs=1)


def test_counts_of_runs(xlake):
    result = xlake.benchmark(RESNET, "--warmup_runs=2")
    assert xlake.sql("SELECT list(phase ORDER BY run) FROM model_runs") == [(["warmup"] * 2 + ["steady"] * 6,)]
    assert xlake.sql("SELECT duration_ps FROM model_runs WHERE run = 0") == [(result["first_ps"],)]
    result = xlake.benchmark(RESNET, "--warmup_runs=0")
    assert (result["warmup_runs"], result["warmup_mean_ps"], result["peak_memory_bytes"]) == (0, None, None)


def test_max_secs_cuts_the_runs_short_and_no_pause_follows_the_last(xlake):
    done = xlake.run("benchmark", RESNET, *BRIEF, "--warmup_runs=0", "--run_delay=1000", "--max_secs=1")
    assert done.returncode == 0 and "after 1 of 6 runs" in done.stderr


def test_a_delay_parts_the_runs(xlake):
    xlake.benchmark(RESNET, "--run_delay=0.05")
    assert len(starts(xlake)) == 7 and all(b - a >= 0.05 for a, b in itertools.pairwise(starts(xlake)))


def test_a_frequency_overrides_the_delay(xlake):
    result = xlake.benchmark(RESNET, "--run_frequency=20", "--run_delay=1000")
    assert (result["runs"], result["runs_per_second"], result["run_delay_ps"]) == (6, 20, None)
    assert all(start >= run / 20 - 0.01 for run, start in enumerate(starts(xlake)))


def test_a_dry_run_stores_nothing(xlake):
    result = xlake.benchmark(RESNET, "--dry_run=true")
    assert result["inputs"] == "input_1 float32[1,32,32,3]" and not list(Path().iterdir())


@pytest.mark.parametrize("use_xnnpack", ["true", "false"])
def test_ops_by_node_and_by_type(xlake, use_xnnpack):
    flags = ["--enable_op_profiling=true", "--profiling_output_csv_file=ops.csv", f"--use_xnnpack={use_xnnpack}"]
    result = xlake.benchmark(RESNET, *flags)
    convolutions = [op for op in result["ops"] if op["op_type"].upper().startswith("CONV")]
    if use_xnnpack == "true":
        assert len(convolutions) >= 7 and {op["kind"] for op in convolutions} == {"delegate_op"}
    else:
        assert len(convolutions) == 9 and [op["node"] for op in result["ops"] if op["name"]] == list(range(16))
    assert {op["calls"] for op in result["ops"]} == {6} and result["op_types"][0]["op_type"].upper().startswith("CONV")
    assert sum(row["nodes"] for row in result["op_types"]) == len(result["ops"])
    stored = xlake.sql("SELECT op_type, self_ps FROM model_ops ORDER BY position")
    written = csv.DictReader(Path("ops.csv").read_text().splitlines())
    assert stored == [(row["op_type"], int(row["self_ps"])) for row in written]
    in_runs = xlake.sql("SELECT sum(ops_ps), count(ops_ps), count_if(ops_ps > duration_ps) FROM model_runs")
    assert in_runs == [(sum(time for _, time in stored), 6, 0)]


def test_a_file_on_standard_output_has_it_alone(xlake):
    done = xlake.run("benchmark", RESNET, *BRIEF, "--enable_op_profiling=true", "--profiling_output_csv_file=-")
    assert {len(row) for row in csv.reader(done.stdout.splitlines())} == {14}


def test_a_loop_counts_its_body_once(xlake):
    result = xlake.benchmark(MODELS / "while-loop.tflite", "--enable_op_profiling=true", "--use_xnnpack=false")
    loop, *inside = result["ops"]
    calls = {op["op_type"]: op["calls"] / 6 for op in result["ops"]}
    assert calls == {"WHILE": 1, "LESS": 3, "ADD": 2, "MUL": 2}
    assert loop["total_ps"] == loop["self_ps"] + sum(op["self_ps"] for op in inside)


def test_a_sweep_ranks_every_option_in_a_new_order(xlake):
    for flag in ["--random_shuffle_benchmark_runs=false", "--top=1", "--top=2"]:
        assert xlake.json("benchmark", RESNET, *BRIEF, "--perf_options_list=all", flag)["failed"] == []
    sweeps = xlake.sql("""
        SELECT list((num_threads, use_xnnpack) ORDER BY start_time) FILTER (accelerator = 'cpu'),
            list(sweep_rank ORDER BY p50_ps, sweep_rank) = range(1, count(*) + 1)
        FROM model_benchmarks GROUP BY sweep_id ORDER BY min(start_time)""")
    options = list(itertools.product([1, 2, 4], [False, True]))
    assert [(sorted(order), is_ranked) for order, is_ranked in sweeps] == [(options, True)] * 3
    assert sweeps[0][0] == options and any(order != options for order, _ in sweeps)


def test_diff_is_a_gate(xlake):
    # Twenty times the work, so that no load on the machine can hide it.
    for commit, batch in [("old", 1), ("new", 20)]:
        shape = ["--input_layer=input_1", f"--input_layer_shape={batch},32,32,3", "--num_runs=100"]
        xlake.benchmark(RESNET, f"--label=commit={commit}", "--enable_op_profiling=true", *shape, pace=BRIEF[1:])
    slower = xlake.json("diff", "commit=old", "commit=new", "--p90=off", status=4)
    assert slower["checks"][0]["change_percent"] > 300 and "Convolution" in slower["changes"]["ops_ps"][0]["name"]
    assert any("inputs" in note for note in slower["notes"])
    assert xlake.json("diff", "commit=new", "commit=old", "--p90=off")["verdict"] == "pass"
    assert "two of a kind" in xlake.run("diff", "commit=old", REPOSITORY / "samples/jax-multihost").stderr


def test_benchmarks_share_a_lake_with_captures(xlake):
    xlake.json("ingest", REPOSITORY / "samples/jax-multihost")
    xlake.json("rollup")
    hours = xlake.sql("SELECT captures, profiled_hours FROM fleet_jobs")
    flags = [[], [], [], ["--num_threads=2", "--enable_op_profiling=true"]]
    results = [xlake.benchmark(RESNET, "--label=job=vision", *some) for some in flags]
    assert xlake.json("rollup")["warnings"] == []
    assert xlake.sql("SELECT captures, profiled_hours FROM fleet_jobs") == hours
    assert xlake.sql("SELECT settings, benchmarks, runs, p50_ps FROM fleet_models ORDER BY 1") == xlake.sql(
        """SELECT settings, count(*), sum(runs), quantile_disc(p50_ps, 0.5) FROM model_benchmarks
        GROUP BY settings, date ORDER BY 1"""
    )
    for command in (["compact"], ["migrate"], ["ingest", REPOSITORY / "samples/jax-multihost"], ["stragglers"]):
        xlake.json(*command)
    assert xlake.sql("SELECT count(*) FROM model_runs") == [(28,)]
    xlake.json("forget", results[-1]["capture_id"])
    xlake.json("verify")
    counts = ", ".join(f"(SELECT count(*) FROM {table})" for table in ("captures", "model_benchmarks", "model_ops"))
    assert xlake.sql(f"SELECT {counts}") == [(1, 3, 0)]


def test_the_commands_of_the_manual_run(xlake):
    for name, model in {"net": "resnet8-float", "net-int8": "resnet8-int8"}.items():
        Path(f"{name}.tflite").symlink_to(MODELS / f"{model}.tflite")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/models.md").read_text(), re.DOTALL))
    commands = [shlex.split(line, comments=True)[1:] for line in re.findall(r"^xlake .*", blocks, re.MULTILINE)]
    queries = re.findall(r'duckdb -c "(.*?)"', blocks, re.DOTALL)
    assert commands and queries
    for command in commands:
        done = xlake.run(*command, *BRIEF * (command[0] == "benchmark"))
        assert done.returncode in ((0, 4, 5) if command[0] == "diff" else (0,)), done.stderr
    assert all(xlake.sql(query) for query in queries)
