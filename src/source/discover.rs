//! Lists the profiles under the paths that a user gave.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use walkdir::WalkDir;

use super::layout::is_profile_name;
use super::{Place, Rejection, Source};
use crate::error::{BadInput, Error, Result};

/// The sources by path, each once, and the files and folders that could not be looked at.
pub fn discover(paths: &[PathBuf]) -> Result<(Vec<Source>, Vec<Rejection>)> {
    let (mut sources, mut rejections) = (BTreeMap::<(PathBuf, String), Source>::new(), BTreeMap::new());
    let mut reject = |path: &Path, error: io::Error| {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        rejections.insert(path.clone(), Rejection { path, reason: BadInput::unreadable(error, None) });
    };
    for path in paths {
        check_exists(path)?;
        for entry in WalkDir::new(path).follow_links(true) {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    // A loop leads nowhere new, and a dead link matters only if it was to a profile.
                    let at = error.path().unwrap_or(path).to_owned();
                    let matters = at.is_dir() || is_profile_name(&at.file_name().unwrap_or_default().to_string_lossy());
                    let matters = matters || error.depth() == 0;
                    error.into_io_error().filter(|_| matters).into_iter().for_each(|error| reject(&at, error));
                    continue;
                }
            };
            if entry.file_type().is_dir()
                || (entry.depth() > 0 && !is_profile_name(&entry.file_name().to_string_lossy()))
            {
                continue;
            }
            match describe(entry.path()) {
                Err(error) => reject(entry.path(), error),
                Ok(source) => {
                    // A link beside its target, as in a folder named `latest`, is the same host's same file.
                    let key = (source.path.canonicalize().unwrap_or(source.path.clone()), source.place.host.clone());
                    let rank = |source: &Source| (source.path != key.0, source.path.clone());
                    if sources.get(&key).is_none_or(|other| rank(&source) < rank(other)) {
                        sources.insert(key, source);
                    }
                }
            }
        }
    }
    if sources.is_empty() && rejections.is_empty() {
        let paths = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        return Err(Error::Failed(format!(
            "found no *.xplane.pb or *.xspace.pb file under {paths}; give the profiler's log folder, or name a file itself"
        )));
    }
    let mut sources: Vec<_> = sources.into_values().collect();
    sources.sort_by(|a, b| a.path.cmp(&b.path));
    Ok((sources, rejections.into_values().collect()))
}

/// For a file that the lake knows and that was not among a run's inputs.
pub fn check_unchanged(path: &Path, size: u64, version: &str) -> Result<()> {
    let source = describe(path).map_err(|error| Error::unreadable(error, None))?;
    match source.size == size && source.modified_unix_ns.to_string() == version {
        true => Ok(()),
        false => Err(Error::bad_input("it has changed", None, "ingest it too")),
    }
}

fn check_exists(path: &Path) -> Result<()> {
    match path.try_exists() {
        Ok(false) if path.to_string_lossy().contains("://") => Err(Error::Usage(format!(
            "{} is a URL; xlake reads local paths, so copy or mount it first",
            path.display()
        ))),
        Ok(false) => Err(Error::Usage(format!("{} does not exist; check the path", path.display()))),
        _ => Ok(()),
    }
}

fn describe(path: &Path) -> io::Result<Source> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is a pipe or a device, not a file"));
    }
    // The file itself may be a link whose target has another name, so only its folder is resolved.
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let path = folder.canonicalize()?.join(path.file_name().unwrap_or_default());
    let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    let modified_unix_ns = i64::try_from(modified.as_nanos()).unwrap_or(i64::MAX);
    Ok(Source { place: Place::of(&path), path, size: metadata.len(), modified_unix_ns })
}
