"""Times an archive of many small captures: `python benches/archive.py target/release/xlake`. It needs duckdb."""

import argparse
import os
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
from measure import ROOT, distinct, run

CAPTURES = ROOT / "tests/captures"
JOBS = 20


def write_archive(logs: Path, profile: bytes, count: int, days: int) -> None:
    for number in range(count):
        taken = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=days * number / count)
        folder = logs / f"job{number % JOBS}/plugins/profile" / taken.strftime("%Y_%m_%d_%H_%M_%S")
        folder.mkdir(parents=True)
        (folder / "host0.xplane.pb").write_bytes(distinct(profile, number))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xlake", type=Path)
    parser.add_argument("--captures", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--days", type=int, default=100, help="a profile that states its own time has only one")
    parser.add_argument("--profile", type=Path, default=CAPTURES / "tf-functions-tf212/host0.xplane.pb")
    arguments = parser.parse_args()
    for count in arguments.captures:
        with tempfile.TemporaryDirectory() as scratch:
            logs, lake = Path(scratch, "logs"), Path(scratch, "lake")
            write_archive(logs, arguments.profile.read_bytes(), count, arguments.days)
            os.sync()
            ingest: list[str | Path] = ["ingest", logs, "--label-pattern", "logs/(?<job>[^/]+)/"]
            commands: dict[str, list[str | Path]] = {"ingest": ingest, "rerun": ingest, "compact": ["compact"]}
            for name, command in commands.items():
                seconds, memory = run([arguments.xlake, *command, "--lake", lake])
                files = sum(1 for _ in lake.glob("*/*/*.parquet"))
                rate = count / max(seconds, 0.01)
                print(
                    f"{count} captures, {name}: {seconds:.2f} s, {rate:.0f} a second, {memory:.0f} MiB, {files} files"
                )
            started = time.perf_counter()
            query = f"""SELECT value, name, sum(self_ps), count(DISTINCT capture_id) FROM '{lake}/op_metrics/**/*.parquet'
                JOIN '{lake}/labels/**/*.parquet' USING (capture_id) GROUP BY ALL"""
            rows = len(duckdb.connect().sql(query).fetchall())
            print(f"{count} captures, op time by job in DuckDB: {time.perf_counter() - started:.2f} s, {rows} rows")


if __name__ == "__main__":
    main()
