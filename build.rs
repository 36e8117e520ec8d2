use std::path::{Path, PathBuf};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // protox compiles the messages in Rust, so that nobody needs `protoc`.
    prost_build::Config::new().compile_fds(protox::compile(files_in("proto", "proto")?, ["proto"])?)?;
    let entry = |path: &PathBuf| {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        format!(r#"("{name}", include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/schemas/{name}.toml"))),"#)
    };
    let entries: String = files_in("schemas", "toml")?.iter().map(entry).collect();
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("schemas.rs"), format!("[{entries}]"))?)
}

fn files_in(folder: &str, extension: &str) -> std::io::Result<Vec<PathBuf>> {
    println!("cargo::rerun-if-changed={folder}");
    let mut paths = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|other| other == extension));
    paths.sort();
    Ok(paths)
}
