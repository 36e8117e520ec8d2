"""Counts the instructions of the hot paths, which a noisy machine does not change. It needs valgrind.

python benches/instructions.py target/release/xlake --save before.json
python benches/instructions.py target/release/xlake --against before.json
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import stretch

MEGABYTES = 10
TOLERANCE = 0.02
# Each path runs on a capture that gives it much to do, with the tables that need it and little else.
PATHS = {
    "index and decode": ("gpu-tf-bert-2020", ["hosts"]),
    "grouping and steps": ("jax-train", ["steps"]),
    "ops and kernels": ("amd-jax-attention", ["op_metrics", "kernel_stats"]),
    "timeline and collectives": ("sim-tpu-pod", ["device_time", "collectives"]),
    "memory": ("tf-memory", ["memory_timeline"]),
    "tf.data": ("tf-keras-input-bound", ["tf_data_iterators"]),
    "events": ("tpu-torchxla-training", ["events"]),
}


def count(xlake: Path, capture: str, tables: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        profile, pipeline, counts = stretch(capture, MEGABYTES, scratch / "logs"), scratch / "p.toml", scratch / "out"
        pipeline.write_text(f"tables = {json.dumps(tables)}\n")
        valgrind = ["valgrind", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={counts}"]
        flags = [f"--lake={scratch / 'lake'}", f"--pipeline={pipeline}", "--threads=1"]
        subprocess.run([*valgrind, str(xlake), "ingest", str(profile), *flags], capture_output=True, check=True)
        return int(counts.read_text().rsplit("summary:", 1)[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("xlake", type=Path)
    parser.add_argument("--save", type=Path, help="write the counts here")
    parser.add_argument("--against", type=Path, help="fail if a count is 2%% above the one saved here")
    arguments = parser.parse_args()
    before = json.loads(arguments.against.read_text()) if arguments.against else {}
    counts = {path: count(arguments.xlake, *workload) for path, workload in PATHS.items()}
    changes = {path: counts[path] / before[path] - 1 for path in counts if path in before}
    for path, instructions in counts.items():
        print(f"{path:26}{instructions / 1e6:8.1f} million" + (f" {changes[path]:+7.1%}" if path in changes else ""))
    if arguments.save:
        arguments.save.write_text(json.dumps(counts, indent=1))
    return int(any(change > TOLERANCE for change in changes.values()))


if __name__ == "__main__":
    sys.exit(main())
