"""Compares `xlake benchmark` with a Python loop over the same runtime: `python benches/models.py target/release/xlake`.

It needs ai-edge-litert, and TensorFlow unless it is given a model. It fails if a figure is over 10% off.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

SETTINGS = [(1, True), (2, True), (1, False)]
TOLERANCE = 0.1

# Each runs in a process of its own, as a benchmark of xlake does.
MAKE_MOBILENET = """
import sys, keras, tensorflow as tf
keras.utils.set_random_seed(0)
model = keras.applications.MobileNetV2(weights=None)
open(sys.argv[1], "wb").write(tf.lite.TFLiteConverter.from_keras_model(model).convert())
"""
PYTHON_LOOP = """
import statistics, sys, time
import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.options import CpuKernelMode, CpuOptions, Options

path, threads, use_xnnpack, runs = sys.argv[1], *map(int, sys.argv[2:])
mode = CpuKernelMode.XNNPACK if use_xnnpack else CpuKernelMode.BUILTIN
model = CompiledModel.from_file(path, options=Options(cpu_options=CpuOptions(num_threads=threads, kernel_mode=mode)))
inputs, outputs, times = model.create_input_buffers(0), model.create_output_buffers(0), []
for buffer in inputs:
    details = buffer.get_tensor_details()
    buffer.write(np.random.default_rng(0).uniform(-0.5, 0.5, details["shape"]).astype(details["dtype"]))
for _ in range(2 * runs):
    start = time.perf_counter_ns()
    model.run_by_index(0, inputs, outputs)
    times.append(time.perf_counter_ns() - start)
print(statistics.median(times[runs:]) / 1e6)
"""


def output_of(*command: object) -> str:
    environment = os.environ | {"VIRTUAL_ENV": sys.prefix}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def compare(xlake: Path, model: Path, lake: Path, threads: int, use_xnnpack: bool, rounds: int, runs: int) -> bool:
    def benchmark(*more: str) -> Any:
        flags = [f"--num_threads={threads}", f"--use_xnnpack={int(use_xnnpack)}", "--min_secs=0", *more]
        flags += [f"--num_runs={runs}", f"--warmup_runs={runs}", "--warmup_min_secs=0"]
        return json.loads(output_of(xlake, "benchmark", model, "--lake", lake, "--json", *flags))["benchmarks"][0]

    def python_ms() -> float:
        return float(output_of(sys.executable, "-c", PYTHON_LOOP, model, threads, int(use_xnnpack), runs))

    ours, theirs, shares = [], [], []
    for number in range(rounds):
        # The two take turns to go first, so that a drift in the machine's speed favours neither.
        if number % 2:
            theirs.append(python_ms())
        ours.append(benchmark()["p50_ps"] / 1e9)
        if not number % 2:
            theirs.append(python_ms())
        profiled = benchmark("--enable_op_profiling=true")
        shares.append(sum(op["mean_ps"] for op in profiled["ops"]) / profiled["mean_ps"])
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    print(
        f"{profiled['settings'].removesuffix(', profiled')}: xlake {median(ours):.2f} ms, Python {median(theirs):.2f} ms, "
        f"ratio {median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f}); ops are {median(shares):.1%} of a run"
    )
    return all(abs(median(figures) - 1) <= TOLERANCE for figures in (ratios, shares))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xlake", type=Path)
    parser.add_argument("--model", type=Path, help="default: MobileNetV2 in float32, with random weights")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--runs", type=int, default=15, help="in a round, after as many to warm up")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model, lake = arguments.model or Path(scratch, "mobilenet.tflite"), Path(scratch, "lake")
        if not arguments.model:
            output_of(sys.executable, "-c", MAKE_MOBILENET, model)
        passed = [compare(arguments.xlake, model, lake, *one, arguments.rounds, arguments.runs) for one in SETTINGS]
    sys.exit(0 if all(passed) else f"a figure is over {TOLERANCE:.0%} off")


if __name__ == "__main__":
    main()
