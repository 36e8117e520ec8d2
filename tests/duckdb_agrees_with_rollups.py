"""Checks the fleet tables against the same aggregation in DuckDB SQL, and runs the commands of docs/fleet.md.

Usage: python duckdb_agrees_with_rollups.py XLAKE SHARED_FOLDER
"""

import configparser
import json
import math
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import duckdb
import yaml

PAGE = (Path(__file__).resolve().parent.parent / "docs/fleet.md").read_text()
GROUP = "period_start, labels, device_kind, hardware"
PARTS = ["compute", "exposed_collective", "exposed_copy", "idle", "unknown"]
HOURS = {"": "window_ps"} | {f"{part}_": f"{part}_ps" for part in PARTS}
PROFILED = ", ".join(f"sum({column}) / 3.6e15 AS profiled_{name}hours" for name, column in HOURS.items())
WEIGHTED = ", ".join(f"sum(scale * {column}) / 3.6e15 AS weighted_{name}hours" for name, column in HOURS.items())
SUMS = ", ".join(f"sum({column}) AS {column}" for column in HOURS.values())
BUSY = "100 * sum(compute_ps + exposed_collective_ps) / nullif(sum(window_ps - unknown_ps), 0) AS busy_percent"
JUDGED = "count_if(verdict != 'cannot_tell')"
STRAGGLING = f"{JUDGED} AS judged_captures, if({JUDGED} > 0, count(cost_ps), NULL) AS straggler_captures"
STEPS = """
    CREATE VIEW step_times AS SELECT capture_id, max(duration_ps) AS time FROM steps
    WHERE aligned_step IS NOT NULL AND capture_id NOT IN (
        SELECT capture_id FROM diagnostics WHERE kind IN ('overlapping_steps', 'partial_steps'))
    GROUP BY capture_id, aligned_step HAVING NOT bool_or(is_incomplete)"""


def mean_by_time(column):
    return f"sum({column} * window_ps) / sum(window_ps) FILTER ({column} IS NOT NULL) AS {column}"


def ranked(rows, names):
    return f"""
        SELECT {GROUP}, {names}, count(DISTINCT capture_id) AS captures, sum(occurrences) AS occurrences,
            row_number() OVER (PARTITION BY {GROUP} ORDER BY sum(time) DESC, {names.replace(",", " NULLS FIRST,")} NULLS FIRST) AS rank,
            sum(time) / 3.6e15 AS profiled_hours, sum(scale * time) / 3.6e15 AS weighted_hours,
            100 * sum(time) / sum(sum(time)) OVER (PARTITION BY {GROUP}) AS percent
        FROM ({rows}) JOIN grouped USING (capture_id) GROUP BY {GROUP}, {names}"""


# Each table's key, and its query.
QUERIES = {
    "fleet_jobs": (
        GROUP,
        f"""
        SELECT {GROUP}, count(*) AS captures, count(weight) AS weighted_captures, {STRAGGLING},
            count_if(quality = 'good') AS good_captures, count_if(quality = 'doubtful') AS doubtful_captures,
            count_if(quality = 'incomplete') AS incomplete_captures, {PROFILED}, {WEIGHTED}, {BUSY},
            {mean_by_time("flops_utilization_percent")}, {mean_by_time("hbm_utilization_percent")},
            sum(cost_ps) / 3.6e15 AS straggler_cost_hours, flatten(list(times)) AS _times, len(_times) AS step_count,
            {", ".join(f"list_sort(_times)[(len(_times) * {p} + 99) // 100] AS step_p{p}_ps" for p in (50, 90, 99))}
        FROM grouped LEFT JOIN (SELECT capture_id, {SUMS} FROM device_time GROUP BY 1) USING (capture_id)
        LEFT JOIN (SELECT capture_id, sum(cost_ps) AS cost_ps FROM stragglers GROUP BY 1) USING (capture_id)
        LEFT JOIN (SELECT capture_id, list(time) AS times FROM step_times GROUP BY 1) USING (capture_id)
        GROUP BY {GROUP}""",
    ),
    "fleet_hosts": (
        f"{GROUP}, host",
        f"""
        SELECT {GROUP}, host, count(*) AS captures, {STRAGGLING}, {PROFILED}, {BUSY},
            sum(scale * window_ps) / 3.6e15 AS weighted_hours, sum(cost_ps) / 3.6e15 AS straggler_cost_hours,
            nullif(array_to_string(list_sort(list_distinct(flatten(list(devices)))), ','), '') AS straggler_devices
        FROM grouped JOIN (SELECT DISTINCT capture_id, host FROM hosts) USING (capture_id)
        LEFT JOIN (SELECT capture_id, host, {SUMS} FROM device_time GROUP BY 1, 2) USING (capture_id, host)
        LEFT JOIN (SELECT capture_id, host, sum(cost_ps) AS cost_ps, list(device) AS devices FROM stragglers GROUP BY 1, 2)
            USING (capture_id, host)
        GROUP BY {GROUP}, host""",
    ),
    "fleet_ops": (
        f"{GROUP}, name, category, framework_op",
        ranked(
            r"""SELECT capture_id, category, framework_op, occurrences, self_ps AS time,
                if(coalesce(program_id, program_name) IS NULL, m.name, regexp_replace(m.name, '(\.(\d+|(clone|remat|sunk)\d*))+$', '')) AS name
            FROM op_metrics m JOIN overview USING (capture_id) WHERE (placement = 'host') = (device_kind = 'cpu')""",
            "name, category, framework_op",
        ),
    ),
    "fleet_kernels": (
        f"{GROUP}, kernel_name",
        ranked(
            r"""SELECT capture_id, occurrences, total_ps AS time, regexp_replace(k.kernel_name, '\.kd$', '') AS bare,
                if(regexp_matches(bare, 'fusion|^wrapped_'), regexp_replace(bare, '(_\d+)+$', ''), bare) AS kernel_name
            FROM kernel_stats k""",
            "kernel_name",
        ),
    ),
    "fleet_captures": (
        "capture_id",
        f"""
        SELECT {GROUP}, capture_id, job, weight, quality, device_count, host_count,
            (SELECT sum(window_ps) / 3.6e15 FROM device_time t WHERE t.capture_id = g.capture_id) AS profiled_hours,
            (SELECT count(*) FROM step_times t WHERE t.capture_id = g.capture_id) AS step_count,
            (SELECT quantile_disc(time, 0.5) FROM step_times t WHERE t.capture_id = g.capture_id) AS step_p50_ps
        FROM grouped g""",
    ),
}


def check_rollup(lake, by, every):
    db = duckdb.connect()
    db.sql("SET TimeZone = 'UTC'")
    for table in lake.glob("[a-z]*"):
        if table.is_dir():
            db.sql(f"CREATE VIEW {table.name} AS FROM '{table}/**/*.parquet'")
    db.sql(STEPS)
    db.sql(f"""
        CREATE VIEW grouped AS SELECT epoch(date_trunc('{every}', c.date)::TIMESTAMP) AS period_start,
            capture_id, quality, verdict, device_kind, device_model AS hardware, o.device_count, c.host_count,
            flops_utilization_percent, hbm_utilization_percent, coalesce(l['job'], root) AS job, l['team'] AS team,
            try_cast(l['weight'] AS DOUBLE) AS weight, coalesce(weight, 1) AS scale,
            json_object({", ".join(f"'{key}', {key}" for key in by)})::VARCHAR AS labels
        FROM captures c JOIN overview o USING (capture_id)
        JOIN (SELECT capture_id, verdict FROM straggler_verdicts) USING (capture_id)
        LEFT JOIN (SELECT capture_id, map(list(key), list(value)) AS l FROM labels GROUP BY 1) USING (capture_id)""")
    for table, (key, query) in QUERIES.items():
        columns = [column for column in db.sql(query).columns if not column.startswith("_")]
        written = f"SELECT * REPLACE (epoch(period_start) AS period_start) FROM {table}"
        got, wanted = (
            db.sql(f"SELECT {', '.join(columns)} FROM ({rows}) ORDER BY {key}").fetchall() for rows in (written, query)
        )
        assert len(got) == len(wanted) > 0, (table, len(got), len(wanted))
        for rows in zip(got, wanted):
            for column, a, b in zip(columns, *rows):
                is_close = isinstance(a, float) and b is not None and math.isclose(a, b, rel_tol=1e-9)
                assert a == b or is_close, (table, column, a, b, rows)
    return db


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def scheduled_commands():
    (line,) = (line for line in blocks("cron")[0].splitlines() if not line.startswith("#"))
    service, timer = (configparser.ConfigParser() for _ in range(2))
    service.read_string(blocks("ini")[0])
    timer.read_string(blocks("ini")[1])
    assert timer["Timer"]["OnCalendar"]
    (container,) = yaml.safe_load(blocks("yaml")[0])["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    return [shlex.split(line)[5:], shlex.split(service["Service"]["ExecStart"]), container["command"]]


def main(xlake, corpus, scratch):
    def run(*arguments):
        return subprocess.run([xlake, *arguments], stdout=subprocess.PIPE, check=True).stdout

    logs, lake = scratch / "profiles", scratch / "lake"
    captures = sorted(path.parent for path in corpus.glob("*/expected.json"))
    # Each schedule finds a third of the corpus more.
    for turn, command in enumerate(scheduled_commands()):
        for capture in captures[turn::3]:
            shutil.copytree(capture, logs / capture.name)
        assert Path(command[0]).name == "xlake"
        run(*(word.replace("/data", str(scratch)) for word in command[1:]))
        counted = duckdb.sql(f"SELECT sum(captures) FROM '{lake}/fleet_jobs/**/*.parquet'").fetchall()
        assert counted == [(len(list(logs.iterdir())),)]
    check_rollup(lake, ["job"], "day")

    for number, capture in enumerate(captures[1:]):
        labels = [f"job={capture.name.split('-')[0]}", f"team=t{number % 2}", f"weight={number * 2.5}"][
            : 1 + number % 3
        ]
        run(
            "ingest",
            logs / capture.name,
            "--lake",
            lake,
            "--pipeline",
            "fleet",
            *(f"--label={pair}" for pair in labels),
        )
    check_rollup(lake, ["job"], "day")
    for by, every in [([], "day"), (["job", "team"], "week")]:
        run("rollup", "--lake", lake, "--by", ",".join(by), "--every", every)
        check_rollup(lake, by, every)

    queries = [words[2] for block in blocks("sh") if (words := shlex.split(block))[0] == "duckdb"]
    assert queries
    with chdir(scratch):
        for query in queries:
            assert len(duckdb.sql(query)) > 0, query

    def diff(a, b):
        done = subprocess.run([xlake, "diff", corpus / a, corpus / b, "--json"], stdout=subprocess.PIPE, check=False)
        return done.returncode, json.loads(done.stdout)["changes"]["scopes_ps"][0]["name"]

    assert diff("jax-regression-a", "jax-regression-b") == (4, "block1")
    assert diff("jax-regression-a", "jax-regression-a")[0] == 0
    found = json.loads(run("stragglers", corpus, "--json"))["captures"]
    named = {(Path(c["root"]).name, s["host"], s["device"]) for c in found for s in c["stragglers"]}
    assert named == {
        ("jax-multihost", "host2", "/host:CPU"),
        ("sim-gpu-pod", "worker-2", "/device:GPU:0"),
        ("sim-tpu-pod", "worker-1", "/device:TPU:3"),
    }, named


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve() / "corpus", Path(folder).resolve())
    print("DuckDB agrees with the rollups")
