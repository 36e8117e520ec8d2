# The exports agree with XProf's, and other programs read them.
reader=target/trace-reader
mkdir -p "$reader"
cp tests/trace_reader/* "$reader"
npm install --prefix "$reader" --silent --no-audit --no-fund
quietly "$venv/bin/python" tests/exports_match_xprof.py "$xlake" "$shared"
quietly "$venv/bin/python" tests/other_tools_read_exports.py "$xlake" "$shared" "$reader/read.mjs"
