import subprocess
import sys
from pathlib import Path

import duckdb

REPOSITORY = Path(__file__).resolve().parents[2]
SAMPLE = REPOSITORY / "samples/jax-multihost"
PROGRAMS = Path(sys.executable).parent


def command(*arguments, status=0, **options):
    done = subprocess.run([PROGRAMS / "xlake", *arguments], capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stderr
    return done.stdout


def tables_of(lake):
    return sorted({path.parent.parent.name for path in lake.glob("*/*/*.parquet")})


def assert_same_rows(db, a, b, what):
    different = db.sql(f"(({a}) EXCEPT ALL ({b})) UNION ALL (({b}) EXCEPT ALL ({a})) LIMIT 2")
    assert len(different) == 0, f"{what}: {different}"


def assert_same_lakes(a, b):
    assert tables_of(a) == tables_of(b) and len(tables_of(a)) > 30
    for table in set(tables_of(a)) - {"runs"}:
        assert_same_rows(duckdb, f"FROM '{a}/{table}/**/*.parquet'", f"FROM '{b}/{table}/**/*.parquet'", table)
    command("verify", "--lake", b)
