# Reports open in a real browser, and their SQL gives their numbers in DuckDB.
pip_install ai-edge-litert==2.4.1 pytest==9.2.0
command -v chromium >/dev/null ||
    quietly sh -c 'apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium fonts-liberation' >/dev/null
XLAKE=$xlake XLAKE_SHARED=$shared PYTHONPATH=benches "$venv/bin/python" -m pytest --quiet -p no:cacheprovider tests/report
