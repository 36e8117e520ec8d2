"""Opens xlake's exports with the programs that they are meant for.

Usage: python other_tools_read_exports.py XLAKE SHARED_FOLDER TRACE_READER
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["NO_GCE_CHECK"] = "true"

import duckdb
from google.protobuf import empty_pb2
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorflow.core.framework.step_stats_pb2 import StepStats
from tensorflow.python.client.timeline import Timeline

DERIVED = re.compile(r"Steps$|Framework |Source code|.* from Stream")


def run(*command):
    return subprocess.run(command, check=True, capture_output=True).stdout


def events_of(xlake, capture, scratch):
    run(xlake, "ingest", capture, "--lake", scratch / capture.name)
    return duckdb.sql(f"FROM '{scratch / capture.name}/events/**/*.parquet' WHERE NOT is_derived")


def check_trace(xlake, capture, events, scratch, reader):
    report = json.loads(run(xlake, "export", "trace", capture, "-o", scratch / "trace.json.gz", "--json"))
    threads = json.loads(run("node", reader, scratch / "trace.json.gz"))
    assert sum(thread["slices"] for thread in threads) == report["slices"], (capture.name, report, threads)
    # A TPU's own line of steps has the name of the derived one, so neither is counted.
    recorded = sum(thread["slices"] for thread in threads if not DERIVED.match(thread["thread"] or ""))
    assert recorded == len(events.filter("line != 'Steps'")), capture.name


def check_step_stats(xlake, capture, events, scratch):
    run(xlake, "export", "step-stats", capture, "-o", scratch / "stats.pb")
    stats = StepStats.FromString((scratch / "stats.pb").read_bytes())
    kernels = [node for device in stats.dev_stats if device.device.endswith("stream:all") for node in device.node_stats]
    expected = events.filter("plane LIKE '/device:GPU%' AND string_stats['kernel_details'] IS NOT NULL")
    count, nanoseconds = expected.aggregate("count(*), sum(duration_ps // 1000)").fetchall()[0]
    assert (len(kernels), sum(node.all_end_rel_nanos for node in kernels)) == (count, nanoseconds or 0), capture.name
    assert all(0 < node.scheduled_nanos and node.node_name for node in kernels), capture.name
    assert any(
        event["ph"] == "X" for event in json.loads(Timeline(stats).generate_chrome_trace_format())["traceEvents"]
    )


def check_response(xlake, capture, scratch):
    run(xlake, "export", "xprof", capture, "--response", "-o", scratch / "response.pb")
    run(xlake, "export", "xprof", capture, "-o", scratch / "tools")

    def fields(message):
        return [(field.field_number, field.data) for field in UnknownFieldSet(empty_pb2.Empty.FromString(message))]

    tools = [dict(fields(tool)) for number, tool in fields((scratch / "response.pb").read_bytes()) if number == 6]
    files = {path.name: path.read_bytes() for path in (scratch / "tools").iterdir()}
    assert {tool[1].decode(): tool[2] for tool in tools} == files and all(map(json.loads, files.values()))


def main(xlake, shared, reader):
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for capture in sorted(path.parent for path in shared.glob("corpus/*/expected.json")):
            events = events_of(xlake, capture, scratch)
            check_trace(xlake, capture, events, scratch, reader)
            if len(list(capture.glob("*.xplane.pb"))) == 1:
                check_step_stats(xlake, capture, events, scratch)
        check_response(xlake, shared / "corpus/sim-tpu-pod", scratch)
    print("DevTools reads the traces, and TensorFlow the step stats")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
