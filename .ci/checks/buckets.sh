# Bucket to bucket, against SeaweedFS for S3 and Azurite for Azure, both on loopback.
servers=target/servers
[ -x "$servers/s3/bin/weed" ] || micromamba create --quiet --yes --prefix "$PWD/$servers/s3" --channel conda-forge seaweedfs
[ -x "$servers/azure/node_modules/.bin/azurite-blob" ] ||
    npm install --prefix "$servers/azure" --silent --no-audit --no-fund azurite@3.35.0
pip_install boto3 azure-storage-blob
"$venv/bin/python" tests/buckets_match_folders.py "$xlake" "$shared" "$servers"
# The crash tests compile this by itself, so cargo does not see it.
rustfmt --check --edition 2024 tests/command/lake/faults.rs
clippy-driver --edition 2024 --crate-type cdylib --emit metadata --out-dir target/tmp -D warnings tests/command/lake/faults.rs
