"""Compares `xlake export xprof` with XProf's own output, field by field.

Usage: python exports_match_xprof.py XLAKE SHARED_FOLDER

Every field of XProf's must be in xlake's output with the same value, unless export_differences.toml says why not.
An entry there that explains nothing fails the run too.
"""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import tomllib

os.environ["NO_GCE_CHECK"] = "true"

from xprof.convert import raw_to_tool_data
from xprof.protobuf import tf_data_stats_pb2

CAPTURES = [
    "tpu-torchxla-training",
    "sim-tpu-pod",
    "amd-jax-attention",
    "sim-gpu-pod",
    "tf-keras-input-bound",
    "tf-memory",
]
TOOLS = [
    "overview_page",
    "input_pipeline_analyzer",
    "framework_op_stats",
    "kernel_stats",
    "op_profile",
    "pod_viewer",
    "memory_profile",
]
# The columns that tell a table's rows apart.
ROW_KEYS = ["host_or_device", "operation", "kernel_name", "grid_dim", "stepnum", "opName", "index"]
# The fields that tell a list's items apart.
LIST_KEYS = {"children": "name", "indefiniteLifetimes": "id"} | dict.fromkeys(
    ["maxHeap", "maxHeapBySize", "bufferBlocks"], "logicalBufferId"
)
# Those whose programs are compared in the memory viewer, besides the programs of the captures above.
MORE_PROGRAMS = ["jax-train", "tpu-inference-4chip", "tf-functions-tf212"]
# XProf cuts kernel times to nanoseconds before it sums them.
TOLERANCE = 1e-4


def flatten(value, path):
    """Yields the path and value of every field. Rows and nodes are named by what they are, not by their place."""
    if isinstance(value, dict) and "cols" in value:
        yield f"{path}.cols", json.dumps(value["cols"], sort_keys=True)
        yield from flatten(value.get("p", {}), f"{path}.p")
        repeats = Counter()
        for row in value.get("rows", []):
            cells = {column["id"]: cell["v"] for column, cell in zip(value["cols"], row["c"], strict=True)}
            key = "|".join(str(cells[name]) for name in ROW_KEYS if name in cells)
            repeats[key] += 1
            yield from flatten(cells, f"{path}[{key}#{repeats[key]}]")
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from flatten(item, f"{path}.{name}")
    elif isinstance(value, list):
        for position, item in enumerate(value):
            key = LIST_KEYS.get(path.rsplit(".", 1)[-1])
            yield from flatten(item, f"{path}[{item.get(key, 0) if key else position}]")
    else:
        yield path, value


def agree(ours, theirs):
    is_number = [type(value) in (int, float) for value in (ours, theirs)]
    return math.isclose(ours, theirs, rel_tol=TOLERANCE, abs_tol=1e-9) if all(is_number) else ours == theirs


def export(xlake, profile, folder):
    subprocess.run([xlake, "export", "xprof", "--tool", "all", profile, "-o", folder], check=True, capture_output=True)
    return {path.stem: json.loads(path.read_text()) for path in Path(folder).glob("*.json")}


def first_program(exported):
    return next((node["name"] for node in exported["op_profile"]["byProgramExcludeIdle"]["children"]), None)


def fields(xlake, profile):
    with tempfile.TemporaryDirectory() as folder:
        exported = export(xlake, profile, folder)
    for tool in TOOLS:
        # XProf's cache changes its later answers, so each tool gets a fresh folder.
        with tempfile.TemporaryDirectory() as folder:
            answer = raw_to_tool_data.xspace_to_tool_data([shutil.copy(profile, folder)], tool, {})[0]
        ours = dict(flatten(exported[tool], tool))
        for path, theirs in flatten(json.loads(answer), tool):
            # XProf calls a program `main` if it is not embedded.
            path = path.replace("children[main]", f"children[{first_program(exported)}]")
            theirs = first_program(exported) if theirs == "main" else theirs
            yield path, ours.get(path, "(missing)"), theirs


def viewer_fields(xlake, profile):
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(profile, folder)
        # This saves the programs, which XProf's viewer then reads.
        raw_to_tool_data.xspace_to_tool_names([copy])
        for saved in sorted(Path(folder).glob("*).hlo_proto.pb")):
            name = saved.name.removesuffix(".hlo_proto.pb")
            for space in ["0", "1"]:
                options = {"module_name": name, "memory_space": space}
                theirs = json.loads(raw_to_tool_data.xspace_to_tool_data([copy], "memory_viewer", options)[0])
                if theirs.get("peakHeapMib"):
                    flags = ["--tool", "memory_viewer", "--program", name, "--memory-space", space, "-o", "-"]
                    ours = json.loads(subprocess.check_output([xlake, "export", "xprof", profile, *flags]))
                    ours = dict(flatten(ours, "memory_viewer"))
                    for path, value in flatten(theirs, "memory_viewer"):
                        yield path, ours.get(path, "(missing)"), value


def check_tf_data(xlake, shared):
    """XProf no longer has this tool, so the reference is what TensorFlow 2.12 wrote beside the capture."""
    capture = shared / "corpus/tf-keras-input-bound-tf212"
    theirs = tf_data_stats_pb2.CombinedTfDataStats.FromString((capture / "host0.tf_data.pb").read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        graph, summary, bottlenecks = export(xlake, capture, folder)["tf_data_bottleneck_analysis"]
    (host,) = theirs.tf_data_stats.values()
    expected = [
        [p.metadata.name, *(ps // 10**6 for ps in (p.min_latency_ps, p.avg_latency_ps, p.max_latency_ps))]
        + [len(p.stats), p.num_slow_calls]
        for p in host.input_pipelines.values()
    ]
    assert [[cell["v"] for cell in row["c"][1:]] for row in summary["rows"]] == expected, (summary["rows"], expected)
    worst, cells = theirs.bottleneck_analysis[0], [cell["v"] for cell in bottlenecks["rows"][0]["c"]]
    assert (
        cells[1:3] == [worst.input_pipeline, worst.max_latency_ps // 10**6] and f">{worst.iterator_name}<" in cells[3]
    )
    assert bottlenecks["p"]["is_input_bound"] == str(theirs.is_input_bound).lower() and graph["rows"]


def main(xlake, shared):
    listed = tomllib.loads(Path(__file__).with_name("export_differences.toml").read_text())["difference"]
    tally, used, shown = Counter(), set(), set()
    for capture in CAPTURES + MORE_PROGRAMS:
        profile = min((shared / "corpus" / capture).glob("*.xplane.pb"))
        compared = fields(xlake, profile) if capture in CAPTURES else []
        for path, ours, theirs in [*compared, *viewer_fields(xlake, profile)]:
            if agree(ours, theirs):
                tally["agree"] += 1
                continue
            reasons = {
                position
                for position, entry in enumerate(listed)
                if re.fullmatch(entry["capture"], capture)
                and any(re.search(field, path) for field in entry["fields"])
                and (ours != "(missing)" or entry.get("may_be_missing"))
            }
            used |= reasons
            tally["explained" if reasons else "wrong"] += 1
            kind = capture, path[:8], "missing" if ours == "(missing)" else re.sub(r"\[\d+\]$", "", path.split(".")[-1])
            if not reasons and kind not in shown:
                shown.add(kind)
                print(f"{capture} {path[-150:]}: {str(ours)[:70]!r}, XProf {str(theirs)[:70]!r}")
    for position in set(range(len(listed))) - used:
        print("explains nothing:", listed[position]["fields"])
    print(", ".join(f"{tally[state]} fields {state}" for state in ("agree", "explained", "wrong")))
    check_tf_data(xlake, shared)
    return int(tally["wrong"] > 0 or len(used) < len(listed) or tally["agree"] == 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
