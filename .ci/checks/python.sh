# The wheel: its module, its lakes in DuckDB, and a Spark cluster on loopback.
pip_install maturin==1.17.0 pytest polars pandas duckdb-cli==2.0.1 jax==0.10.2
command -v java >/dev/null || quietly sh -c 'apt-get update -qq && apt-get install -y -qq default-jre-headless' >/dev/null
rm -rf target/wheels
quietly "$venv/bin/maturin" build --profile dev --compatibility linux --auditwheel skip --strip --out target/wheels
pip_install --force-reinstall --no-deps target/wheels/*.whl
XLAKE_SHARED=$shared "$venv/bin/pytest" --quiet -p no:cacheprovider tests/python
