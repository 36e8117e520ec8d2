fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    // protox compiles the schemas in Rust, so that nobody needs `protoc`.
    let descriptors = protox::compile(["xspace.proto", "hlo.proto", "export.proto"], ["proto"])?;
    prost_build::Config::new().compile_fds(descriptors)?;
    Ok(())
}
