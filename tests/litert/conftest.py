"""Runs xlake in a folder of its own. `.ci/checks/models.sh` sets the variables."""

import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

PROGRAM = Path(os.environ["XLAKE"]).resolve()
MODELS = Path(os.environ["XLAKE_SHARED"]).resolve() / "models"
FLEX_LIBRARY = Path(os.environ["FLEX_LIBRARY"]).resolve()
VULKAN = Path(os.environ["VULKAN"]).resolve()
RESNET = MODELS / "resnet8-float.tflite"
BRIEF = ["--num_runs=6", "--min_secs=0", "--warmup_min_secs=0"]


class Xlake:
    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([PROGRAM, *arguments], stdin=subprocess.DEVNULL, text=True, **pipes)

    def run(self, *arguments):
        process = self.start(*arguments)
        stdout, stderr = process.communicate(timeout=120)
        assert "panicked" not in stderr and "internal error" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments, status=0):
        done = self.run(*arguments, "--json")
        assert done.returncode == status, done.stderr or done.stdout
        return json.loads(done.stdout)

    def benchmark(self, model, *flags, pace=BRIEF):
        (result,) = self.json("benchmark", model, *pace, *flags)["benchmarks"]
        return result

    def refusal(self, model, *flags, status):
        done = self.run("benchmark", model, *BRIEF, *flags)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        return done.stderr

    def sql(self, query):
        db = duckdb.connect()
        for table in filter(Path.is_dir, Path("lake").glob("[a-z]*")):
            db.sql(f"CREATE VIEW {table.name} AS FROM '{table}/**/*.parquet'")
        return db.sql(query).fetchall()


@pytest.fixture
def xlake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The library is found as a user's is: in the wheel of the active environment.
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.delenv("XLAKE_LITERT_LIBRARY", raising=False)
    return Xlake()
