# The fuzz crate is not built here, since that takes minutes. Its entry points are what a change to xlake can break.
rustfmt --check --edition 2024 .fuzz/*.rs .fuzz/*/*.rs
cargo rustc --quiet --locked --lib --profile check -- --cfg fuzzing -D warnings
