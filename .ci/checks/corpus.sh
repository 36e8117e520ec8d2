# The tables agree with XProf's answers on the shared corpus, and DuckDB reads them.
"$venv/bin/python" "$shared/tools/check.py" "$xlake" --differences tests/differences.toml
"$venv/bin/python" tests/duckdb_reads_the_lake.py "$xlake" "$shared"
