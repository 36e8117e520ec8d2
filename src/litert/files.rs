//! Finds the runtime's library, and checks a model's file before the runtime sees it.

use std::env::consts::DLL_SUFFIX;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use xxhash_rust::xxh3::Xxh3;

use crate::error::{Doing, Error, Result};

const VARIABLE: &str = "XLAKE_LITERT_LIBRARY";
const PACKAGE: &str = "ai_edge_litert";

pub struct Library {
    pub path: PathBuf,
    /// That of the wheel which holds it.
    pub version: Option<String>,
}

pub struct ModelFile {
    pub path: PathBuf,
    pub bytes: u64,
    pub fingerprint: String,
}

impl Library {
    /// `given` and the variable may name the file or its folder. `program` is what was run as xlake.
    pub fn find(given: Option<&Path>, program: &Path) -> Result<Self> {
        let from_variable = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        let named = given.map(|path| (path, "--litert-library")).or(from_variable.as_deref().zip(Some(VARIABLE)));
        let path = match named {
            Some((path, source)) => at(path).ok_or_else(|| {
                Error::Usage(format!("{source} names {}, and no library is there; check the path", path.display()))
            })?,
            None => interpreters(program).find_map(|python| at(&package_of(&python)?)).ok_or_else(|| {
                Error::Failed(format!(
                    "cannot find the LiteRT library; run `pip install ai-edge-litert`, or name libLiteRt{DLL_SUFFIX} \
                     with --litert-library or {VARIABLE}"
                ))
            })?,
        };
        Ok(Self { version: wheel_version(&path), path })
    }
}

fn at(path: &Path) -> Option<PathBuf> {
    let choices = [path.into(), path.join(format!("libLiteRt{DLL_SUFFIX}")), path.join(format!("LiteRt{DLL_SUFFIX}"))];
    std::path::absolute(choices.into_iter().find(|path| path.is_file())?).ok()
}

/// The one in xlake's own environment, that of the active environment, and those on the path.
fn interpreters(program: &Path) -> impl Iterator<Item = PathBuf> {
    let scripts = if cfg!(windows) { "Scripts" } else { "bin" };
    let active = std::env::var_os("VIRTUAL_ENV").map(|folder| Path::new(&folder).join(scripts));
    let folders = [program.parent().map(Path::to_owned), active, Some(PathBuf::new())];
    folders.into_iter().flatten().flat_map(|folder| ["python3", "python"].map(|name| folder.join(name)))
}

fn package_of(python: &Path) -> Option<PathBuf> {
    // The working folder leaves the search path first, so nothing in it is imported or taken for the package.
    let script = format!(
        "import sys; sys.path[:] = filter(None, sys.path); import importlib.util as u; \
         sys.stdout.buffer.write(u.find_spec('{PACKAGE}').submodule_search_locations[0].encode())"
    );
    let output = Command::new(python).args(["-c", &script]).stdin(Stdio::null()).output().ok()?;
    String::from_utf8(output.stdout).ok().filter(|_| output.status.success()).map(PathBuf::from)
}

fn wheel_version(library: &Path) -> Option<String> {
    let package = library.parent().filter(|folder| folder.ends_with(PACKAGE))?;
    let source = std::fs::read_to_string(package.join("__init__.py")).ok()?;
    let version = source.lines().find_map(|line| line.strip_prefix("__version__ = "))?;
    Some(version.trim().trim_matches(['"', '\'']).to_owned())
}

impl ModelFile {
    pub fn open(typed: &Path) -> Result<Self> {
        let name = typed.display();
        let metadata =
            typed.metadata().map_err(|error| Error::Usage(format!("cannot read {name}: {error}; check the path")))?;
        if !metadata.is_file() {
            return Err(Error::Usage(format!("{name} is not a file; name a .tflite model")));
        }
        let (mut file, mut chunk) = (File::open(typed).doing("read", typed)?, Vec::new());
        let (mut hash, mut bytes) = (Xxh3::new(), 0);
        loop {
            chunk.clear();
            file.by_ref().take(1 << 20).read_to_end(&mut chunk).doing("read", typed)?;
            if bytes == 0 && chunk.get(4..8) != Some(b"TFL3") {
                return Err(Error::Failed(format!("{name} is not a LiteRT model: {}", what_it_is(&chunk))));
            } else if chunk.is_empty() {
                let path = std::path::absolute(typed).doing("find", typed)?;
                return Ok(Self { path, bytes, fingerprint: format!("{:016x}", hash.digest()) });
            }
            hash.update(&chunk);
            bytes += chunk.len() as u64;
        }
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

fn what_it_is(start: &[u8]) -> &'static str {
    match start {
        [] => "it is empty; copy the original again",
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            "it is compressed or an archive; unpack the .tflite file first"
        }
        _ if start.starts_with(b"version https://git-lfs") => "it is a Git LFS pointer; run `git lfs pull`",
        _ => "it lacks the TFL3 mark; convert the model to .tflite, or copy the original again",
    }
}
