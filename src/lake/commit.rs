//! The one writer of a lake: its lease, its commits, and recovery from a commit that was cut short.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::manifest::is_inside;
use super::{CONTROL_FOLDER, FileEntry, Manifest, Staging, StateCache, Table, TableFile, Written};
use crate::error::{Doing, Error, Result};

pub struct Lake {
    folder: PathBuf,
    /// The system gives the lease back when the process ends, however it ends.
    _lease: File,
    pub staging: Staging,
    /// What the next commit will make live.
    pub manifest: Manifest,
    committed: Manifest,
    arriving: Vec<(Written, String)>,
}

/// Written before a commit touches the table folders, and removed after.
#[derive(Serialize, Deserialize)]
struct Intent {
    generation: u64,
    added: Vec<String>,
    removed: Vec<String>,
}

impl Lake {
    /// Waits for any other writer, after calling `on_wait`.
    pub fn open(folder: &Path, on_wait: impl FnOnce()) -> Result<Self> {
        if folder.to_string_lossy().contains("://") {
            return Err(Error::Usage(format!("{} is a URL; a lake has to be a local folder", folder.display())));
        }
        check_is_lake_or_new(folder)?;
        let control = folder.join(CONTROL_FOLDER);
        fs::create_dir_all(&control).doing("create the lake at", folder)?;
        let lease = take_lease(&control.join("lease"), on_wait)?;
        let stored = Manifest::read_if_any(folder)?;
        let (manifest, staging_folder) = (stored.clone().unwrap_or_default(), control.join("staging"));
        ignore_missing(fs::remove_dir_all(&staging_folder)).doing("clear", &staging_folder)?;
        fs::create_dir(&staging_folder).doing("create", &staging_folder)?;
        let (staging, committed) = (Staging::new(staging_folder), manifest.clone());
        let lake =
            Self { folder: folder.to_owned(), _lease: lease, staging, manifest, committed, arriving: Vec::new() };
        match stored {
            Some(_) => lake.settle()?,
            None => lake.replace_json(&Manifest::path(folder), &lake.manifest)?,
        }
        Ok(lake)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn state_cache(&self) -> StateCache {
        StateCache::new(self.folder.join(CONTROL_FOLDER).join("states"), self.staging.clone())
    }

    /// Gives a file its place. It becomes live at the next commit, if the manifest lists it then.
    pub fn place(&mut self, written: Written, date: &str, stem: &str, host_id: Option<&str>) -> FileEntry {
        let (table, generation) = (written.table.name, self.committed.generation + 1);
        let host = host_id.map(|id| format!("-{id}")).unwrap_or_default();
        let path = format!("{table}/date={date}/{stem}{host}-g{generation}.parquet");
        let entry = FileEntry {
            table: table.into(),
            host_id: host_id.map(str::to_owned),
            path: path.clone(),
            rows: written.rows,
        };
        self.arriving.push((written, path));
        entry
    }

    /// Makes every change since the last commit live at once. Each of `tables` is left with at least one file.
    pub fn commit(&mut self, tables: &[&'static Table]) -> Result<()> {
        self.keep_schemas_readable(tables)?;
        if self.manifest == self.committed {
            return Ok(());
        }
        self.manifest.generation = self.committed.generation + 1;
        let paths = |manifest: &Manifest| manifest.live_files().map(|file| file.path.clone()).collect::<BTreeSet<_>>();
        let (old, new) = (paths(&self.committed), paths(&self.manifest));
        let (added, removed) = (new.difference(&old).cloned().collect(), old.difference(&new).cloned().collect());
        self.replace_json(&self.intent_path(), &Intent { generation: self.manifest.generation, added, removed })?;
        let switched =
            self.move_in(&new).and_then(|()| self.replace_json(&Manifest::path(&self.folder), &self.manifest));
        // The manifest on disk decides between finishing and undoing, as it does after a crash.
        self.committed = Manifest::read(&self.folder)?;
        self.manifest = self.committed.clone();
        switched.and(self.settle())
    }

    /// A table with no rows has one file with its schema, and loses it with its first rows.
    fn keep_schemas_readable(&mut self, tables: &[&'static Table]) -> Result<()> {
        let is_placeholder = |file: &FileEntry| file.rows == 0;
        let had_files: BTreeSet<_> = self.committed.live_files().map(|file| file.table.clone()).collect();
        let filled: BTreeSet<_> =
            self.manifest.live_files().filter(|file| !is_placeholder(file)).map(|file| file.table.clone()).collect();
        let is_needless = |file: &FileEntry| filled.contains(&file.table) || !self.folder.join(&file.path).exists();
        self.manifest.files.retain(|file| !(is_placeholder(file) && is_needless(file)));
        let date = self.manifest.captures.values().map(|capture| capture.date.clone()).min();
        let date = date.unwrap_or_else(|| chrono::Utc::now().date_naive().to_string());
        let is_wanted =
            |table: &Table| had_files.contains(table.name) || tables.iter().any(|wanted| wanted.name == table.name);
        for table in Table::all().iter().filter(|table| is_wanted(table)) {
            if self.manifest.files_of(table).next().is_none() {
                let written = TableFile::create(table, &self.staging)?.finish()?;
                let entry = self.place(written, &date, "schema", None);
                self.manifest.files.push(entry);
            }
        }
        Ok(())
    }

    fn move_in(&mut self, live: &BTreeSet<String>) -> Result<()> {
        let mut changed_folders = BTreeSet::new();
        for (written, path) in self.arriving.drain(..).filter(|(_, path)| live.contains(path)) {
            let path = self.folder.join(path);
            path.parent().map_or(Ok(()), fs::create_dir_all).doing("create the folder of", &path)?;
            fs::rename(written.path.get(), &path).doing("move a file to", &path)?;
            changed_folders.extend(path.ancestors().skip(1).take(3).map(Path::to_owned));
        }
        changed_folders.iter().try_for_each(|folder| sync_folder(folder))
    }

    /// Finishes the recorded commit if its manifest was written, and undoes it if not.
    fn settle(&self) -> Result<()> {
        let path = self.intent_path();
        let Some(bytes) = ignore_missing(fs::read(&path)).doing("read", &path)? else { return Ok(()) };
        let intent: Intent = serde_json::from_slice(&bytes).doing("read", &path)?;
        let dead = if self.committed.generation >= intent.generation { intent.removed } else { intent.added };
        for file in dead.iter().filter(|file| is_inside(file)).map(|file| self.folder.join(file)) {
            ignore_missing(fs::remove_file(&file)).doing("remove", &file)?;
            // Removing a folder fails while it holds other files, as it should.
            let kept_folder = file.ancestors().skip(1).take(2).find(|folder| fs::remove_dir(folder).is_err());
            kept_folder.filter(|folder| folder.is_dir()).map_or(Ok(()), sync_folder)?;
        }
        fs::remove_file(&path).doing("remove", &path)
    }

    fn intent_path(&self) -> PathBuf {
        self.folder.join(CONTROL_FOLDER).join("intent.json")
    }

    fn replace_json(&self, path: &Path, value: &impl Serialize) -> Result<()> {
        let (staged, file) = self.staging.create()?;
        let mut writer = BufWriter::new(file);
        serde_json::to_writer(&mut writer, value).doing("write", path)?;
        writer.into_inner().doing("write", path)?.sync_data().doing("write", path)?;
        fs::rename(staged.get(), path).doing("replace", path)?;
        sync_folder(&self.folder.join(CONTROL_FOLDER))
    }
}

/// Writing beside tables that no manifest lists would double their rows.
fn check_is_lake_or_new(folder: &Path) -> Result<()> {
    let holds_partitions = |table: &&Table| {
        let mut entries = fs::read_dir(folder.join(table.name)).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().to_string_lossy().starts_with("date="))
    };
    match Table::all().iter().find(holds_partitions) {
        Some(table) if !Manifest::path(folder).exists() => Err(Error::Failed(format!(
            "{} holds a table '{}' but no {CONTROL_FOLDER}/manifest.json; restore the manifest, or choose another folder",
            folder.display(),
            table.name
        ))),
        _ => Ok(()),
    }
}

fn take_lease(path: &Path, on_wait: impl FnOnce()) -> Result<File> {
    let lease = File::options().create(true).append(true).open(path).doing("open", path)?;
    match lease.try_lock() {
        Err(TryLockError::WouldBlock) => {
            on_wait();
            lease.lock().doing("lock", path)?;
        }
        locked => locked.doing("lock", path)?,
    }
    Ok(lease)
}

fn ignore_missing<T>(outcome: std::io::Result<T>) -> std::io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A rename is durable only once its folder is. Windows has no such call.
fn sync_folder(folder: &Path) -> Result<()> {
    match cfg!(unix).then(|| File::open(folder)?.sync_all()) {
        // Some mounted file systems have none either.
        Some(Err(error)) if !matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {
            Err(error).doing("flush", folder)
        }
        _ => Ok(()),
    }
}
