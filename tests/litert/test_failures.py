"""Whatever is wrong with a model, its inputs or the runtime, the error says so and the lake stays as it was."""

import os
import random
import signal
import time
from pathlib import Path

import ai_edge_litert
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from conftest import BRIEF, MODELS, RESNET
from made_models import Model

LIBRARY = Path(ai_edge_litert.__file__).parent / "libLiteRt.so"
ENDLESS = ["--min_secs=100", "--run_delay=0.01"]


def lake_files():
    return {path: path.read_bytes() for path in Path("lake").rglob("*") if path.is_file()}


@pytest.fixture
def guarded(xlake):
    """With a lake that must not change."""
    xlake.benchmark(RESNET)
    before = lake_files()
    yield xlake
    assert lake_files() == before and xlake.run("verify").returncode == 0


def wait_for(find):
    deadline = time.monotonic() + 60
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def state(process_id, name):
    try:
        return Path(f"/proc/{process_id}/{name}").read_text()
    except OSError:
        return ""


def busy_worker(process):
    """The id of the command's child, once that has opened the model."""

    def find():
        children = state(process.pid, f"task/{process.pid}/children").split()
        return next((int(child) for child in children if RESNET.name in state(child, "maps")), None)

    return wait_for(find)


@pytest.mark.parametrize("size", [8, 100_000, -100])
def test_a_model_that_is_cut_short(guarded, size):
    Path("cut.tflite").write_bytes(RESNET.read_bytes()[:size])
    message = guarded.refusal("cut.tflite", status=1)
    assert "cannot load cut.tflite" in message and "damaged or cut short" in message


def test_models_with_a_wrong_bit_fail_or_run(xlake):
    chance, failures = random.Random(0), 0
    for _ in range(40):
        model = bytearray((MODELS / "three-signatures.tflite").read_bytes())
        model[chance.randrange(8, len(model))] ^= 1 << chance.randrange(3)
        Path("odd.tflite").write_bytes(model)
        done = xlake.run("benchmark", "odd.tflite", "--signature_to_run_for=add", *BRIEF)
        assert done.returncode == 0 or (done.returncode in (1, 2) and "odd.tflite" in done.stderr), done.stderr
        failures += done.returncode != 0
    assert failures > 10 and xlake.sql("SELECT count(*) FROM model_benchmarks") == [(40 - failures,)]


def test_ops_that_the_runtime_lacks_are_named(guarded):
    message = guarded.refusal(MODELS / "flex-add.tflite", status=1)
    assert "FlexAddV2" in message and "--flex-library" in message
    assert "not a Flex delegate" in guarded.refusal(MODELS / "flex-add.tflite", "--flex-library", LIBRARY, status=1)
    model = Model()
    message = guarded.refusal(model.save(model.op("Teleport", [model.input("x")])), status=1)
    assert "custom op that this runtime lacks" in message and "Teleport" in message


def test_a_model_past_the_runtime_is_not_called_damaged(guarded):
    model = Model()
    path = model.save(model.op("WHERE", [model.input("x", "BOOL", [5])], "INT64", [1, 1]))
    assert "padded to a fixed size" in guarded.refusal(path, status=1)
    model = Model()
    path = model.save(model.op("NEG", [model.input("x", shape=[1] * 9)], shape=[1] * 9))
    assert "lower rank" in guarded.refusal(path, status=1)


def test_a_wrong_shape_name_or_signature(guarded):
    def shaped(shape, status, *flags):
        return guarded.refusal(RESNET, "--input_layer=input_1", f"--input_layer_shape={shape}", *flags, status=status)

    assert "input_1 float32[1,32,32,3] has rank 4" in shaped("32,32,3", 2)
    assert "2 GiB or more" in shaped("1,100000,100000,3", 2)
    for flag in ("--use_xnnpack=true", "--use_xnnpack=false", "--perf_options_list=all"):
        assert "check --input_layer_shape" in shaped("1,32,32,5", 1, flag)
    assert "did you mean 'input_1'" in guarded.refusal(RESNET, "--input_layer=input1", status=2)
    assert "has no signatures" in guarded.refusal(RESNET, "--signature_to_run_for=add", status=2)
    assert "one of add, mul, sub" in guarded.refusal(MODELS / "three-signatures.tflite", status=2)


def test_a_wrong_input_file(guarded):
    np.zeros((32, 32, 3), np.float64).tofile("double.bin")
    np.save("array.npy", np.zeros((32, 32, 3), np.float32))
    Path("empty.bin").touch()
    causes = {
        "double.bin": "takes 12288 bytes, and double.bin has 24576",
        "empty.bin": "empty.bin has 0",
        "array.npy": "it is a .npy file",
        "missing.bin": "cannot read missing.bin",
        "/dev/stdin": "needs a plain file",
    }
    for name, cause in causes.items():
        assert cause in guarded.refusal(RESNET, f"--input_layer_value_files=input_1:{name}", status=2)


def test_indices_out_of_range_point_to_the_flag_that_mends_them(xlake):
    model = Model()
    inputs = [model.constant(np.zeros(10, np.float32)), model.input("ids", "INT32", [8])]
    path = model.save(model.op("GATHER", inputs, shape=[8], options=schema.GatherOptionsT()))
    assert "--input_layer_value_range" in xlake.refusal(path, status=1)
    assert "whole numbers" in xlake.refusal(path, "--input_layer_value_range=ids,0,0.5", status=2)
    assert xlake.benchmark(path, "--input_layer_value_range=ids,0,9")["runs"] == 6


@pytest.mark.parametrize(("how", "cause"), [(signal.SIGABRT, "LiteRT crashed"), (signal.SIGKILL, "memory runs out")])
def test_the_runtime_dies(guarded, how, cause):
    process = guarded.start("benchmark", RESNET, *ENDLESS)
    os.kill(busy_worker(process), how)
    _, message = process.communicate(timeout=60)
    assert process.returncode == 1 and cause in message and RESNET.name in message


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_command(guarded, how):
    process = guarded.start("benchmark", RESNET, *ENDLESS)
    worker = busy_worker(process)
    process.send_signal(how)
    process.communicate(timeout=60)
    assert process.returncode != 0
    wait_for(lambda: not state(worker, "maps"))


def test_a_sweep_outlives_a_crash(xlake):
    pace = ["--warmup_min_secs=0", "--min_secs=0.5", "--run_delay=0.01"]
    process = xlake.start("benchmark", RESNET, "--perf_options_list=cpu", *pace)
    assert process.stderr.readline().startswith("1 of 6")
    os.kill(busy_worker(process), signal.SIGABRT)
    _, message = process.communicate(timeout=60)
    assert process.returncode == 3 and "LiteRT crashed" in message
    assert xlake.sql("SELECT list(sweep_rank ORDER BY p50_ps) FROM model_benchmarks") == [([1, 2, 3, 4, 5],)]


def test_results_are_shown_though_they_cannot_be_written(xlake):
    Path("file").touch()
    for flag in ("--lake=file/lake", "--output_filepath=file/out.bin"):
        done = xlake.run("benchmark", RESNET, *BRIEF, flag)
        assert done.returncode == 1 and "file" in done.stderr and "in 6 runs" in done.stdout


def test_the_library_comes_from_a_flag_before_the_variable_before_the_wheel(xlake, monkeypatch):
    Path("copy").mkdir()
    Path("copy/libLiteRt.so").symlink_to(LIBRARY)
    assert xlake.benchmark(RESNET)["runtime_version"] == ai_edge_litert.__version__
    monkeypatch.setenv("XLAKE_LITERT_LIBRARY", "copy")
    assert xlake.benchmark(RESNET)["runtime_version"] is None
    assert xlake.benchmark(RESNET, "--litert-library", LIBRARY)["runtime_version"] == ai_edge_litert.__version__
    # The copy has no GPU accelerator beside it, whatever this machine has.
    for flag in ("--use_gpu=true", "--perf_options_list=gpu"):
        assert "no GPU accelerator" in xlake.refusal(RESNET, flag, status=1)
