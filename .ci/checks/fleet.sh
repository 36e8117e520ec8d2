# The rollups equal DuckDB's aggregation of the base tables, and the manual's schedules and queries run.
pip_install pyyaml
"$venv/bin/python" tests/duckdb_agrees_with_rollups.py "$xlake" "$shared"
