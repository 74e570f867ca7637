//! The server's files: finding a plain server's data, and making it a member's.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::grammar::Directive;
use crate::engines::support::has;
use crate::error::EngineError;
use crate::storage::SeatDir;

pub(super) const SNAPSHOT: &str = "dump.rdb";
pub(super) const LOG_FOLDER: &str = "appendonlydir";
/// The log in its older form of one file, and the stem of the names in its folder.
pub(super) const LOG: &str = "appendonly.aof";
/// The data has the usual names, and is or was a member's, once it has this empty file.
pub(super) const MEMBERS_DATA: &str = "slotinit-member";
/// Where a member under Sentinel noted what its data was a copy of.
const SENTINELS_TERM: &str = "slotinit-term.json";

/// A server that keeps a log also saves a snapshot as it stops, just after its last write.
const SAVED_TOGETHER: Duration = Duration::from_secs(60);
/// Redis 7.4 began this version of the snapshot's format, which Valkey does not read.
const FIRST_FOREIGN_FORMAT: &[u8] = b"REDIS0012";

/// Where a plain server keeps its data, by the user's settings.
pub(super) struct Names {
    /// Below the volume's root.
    folder: PathBuf,
    /// A `dir` that is outside the volume.
    elsewhere: Option<Directive>,
    snapshot: PathBuf,
    log_folder: PathBuf,
    log: PathBuf,
    keeps_log: bool,
    tries_foreign_formats: bool,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            folder: PathBuf::new(),
            elsewhere: None,
            snapshot: SNAPSHOT.into(),
            log_folder: LOG_FOLDER.into(),
            log: LOG.into(),
            keeps_log: false,
            tries_foreign_formats: false,
        }
    }
}

/// What a plain server has left.
struct Stored {
    /// The manifest in the log's folder, or the log's one file.
    log: Option<PathBuf>,
    snapshot: Option<PathBuf>,
}

impl Names {
    pub fn note(&mut self, directive: &Directive, volume: &Path) -> Result<(), EngineError> {
        match directive.name.as_str() {
            "dir" => {
                // The official images start the server in the volume's root.
                let folder = volume.join(directive.path()?);
                let below = folder.strip_prefix(volume).ok();
                self.elsewhere = if below.is_some() { None } else { Some(directive.clone()) };
                self.folder = below.map(|below| below.components().collect()).unwrap_or_default();
            }
            "dbfilename" => self.snapshot = directive.path()?.into(),
            "appenddirname" => self.log_folder = directive.path()?.into(),
            "appendfilename" => self.log = directive.path()?.into(),
            "appendonly" => self.keeps_log = directive.text() == "yes",
            "rdb-version-check" => self.tries_foreign_formats = directive.text() == "relaxed",
            _ => {}
        }
        Ok(())
    }

    /// The cluster would start empty beside data that `dir` points to.
    pub fn refuse_data_elsewhere(&self) -> Result<(), EngineError> {
        let Some(dir) = &self.elsewhere else { return Ok(()) };
        let folder = dir.path()?;
        if [&self.snapshot, &self.log_folder, &self.log]
            .iter()
            .any(|name| folder.join(name).exists())
        {
            return Err(dir.refuse(&format!(
                "{0} holds data, and is not the volume. Set SLOTINIT_VOLUME={0}, or take `dir` out",
                folder.display()
            )));
        }
        Ok(())
    }

    /// Refuses a plain server's data if a member would start on less than all of it.
    pub async fn check(
        &self,
        seat: &SeatDir,
        folder: &Path,
        is_valkey: bool,
    ) -> Result<(), EngineError> {
        if seat.exists(folder.join(MEMBERS_DATA)).await?
            || seat.exists(folder.join(SENTINELS_TERM)).await?
        {
            return Ok(());
        }
        let Stored { log, snapshot } = self.find(seat, folder).await?;
        let files = match (&log, &snapshot) {
            (Some(log), _) => seat.files(whole_log(log).into()).await?,
            (None, Some(snapshot)) => seat.files(snapshot.clone()).await?,
            (None, None) if folder == seat.data() => return Ok(()),
            (None, None) => {
                return Err(EngineError::Config(format!(
                    "{} has no {} and no {}. Give the old server's `dir`, `dbfilename`, `appenddirname` and `appendfilename`",
                    folder.display(),
                    self.snapshot.display(),
                    self.log_folder.display()
                )));
            }
        };
        let mut last_write = None;
        for (path, _) in files {
            last_write = last_write.max(Some(seat.modified(path.clone()).await?));
            let head = seat.read_at(path.clone(), 0, FIRST_FOREIGN_FORMAT.len() as u64).await;
            if let Some(why) = self.foreign_format(&head?, is_valkey) {
                return Err(EngineError::Config(format!("{} is from {why}", path.display())));
            }
        }
        if !self.keeps_log
            && let (Some(log), Some(snapshot), Some(last_write)) = (log, snapshot, last_write)
        {
            let saved = seat.modified(snapshot.clone()).await?;
            if saved > last_write + SAVED_TOGETHER {
                return Err(EngineError::Config(format!(
                    "{} is newer than the log {}, which a member would load. If the old server kept that log to its end, add `--appendonly yes`. If not, move the log out of the volume",
                    snapshot.display(),
                    whole_log(&log).display()
                )));
            }
        }
        Ok(())
    }

    /// The two engines have parted ways, which shows in the first bytes of a snapshot.
    fn foreign_format(&self, head: &[u8], is_valkey: bool) -> Option<&'static str> {
        let is_late_redis = head.starts_with(b"REDIS") && head >= FIRST_FOREIGN_FORMAT;
        if is_valkey && is_late_redis && !self.tries_foreign_formats {
            Some("Redis 7.4 or later, which Valkey cannot read. Use the image of Redis")
        } else if !is_valkey && head.starts_with(b"VALKEY") {
            Some("Valkey 9 or later, which Redis cannot read. Use the image of Valkey")
        } else {
            None
        }
    }

    /// Each step may be the last before a crash.
    pub async fn take_over(&self, seat: &SeatDir) -> Result<(), EngineError> {
        let term_file = seat.data().join(SENTINELS_TERM);
        if !seat.exists(term_file.clone()).await? {
            self.rename_files(seat).await?;
        }
        seat.replace(seat.data().join(MEMBERS_DATA), String::new()).await?;
        Ok(seat.remove(vec![term_file]).await?)
    }

    /// Makes a plain server's data the log that a member loads.
    async fn rename_files(&self, seat: &SeatDir) -> Result<(), EngineError> {
        let data = seat.data();
        let Stored { log, snapshot } = self.find(seat, &data).await?;
        let rename = async |from: &Path, to: PathBuf| {
            if from == to {
                Ok(())
            } else {
                seat.rename(from.into(), to).await.map_err(EngineError::failed)
            }
        };
        let Some(log) = log else {
            // A server that keeps a log passes over a snapshot, and would start empty. A log may begin with one.
            let Some(snapshot) = snapshot else { return Ok(()) };
            return rename(&snapshot, data.join(LOG)).await;
        };
        if let Some(snapshot) = snapshot {
            // The next save would overwrite it, and only the user knows that it holds nothing more.
            seat.keep(vec![snapshot.clone()]).await?;
            seat.remove(vec![snapshot]).await?;
        }
        seat.release_kept().await?;
        if whole_log(&log) == log {
            return rename(&log, data.join(LOG)).await;
        }
        rename(&log, whole_log(&log).join(manifest(LOG.as_ref()))).await?;
        rename(whole_log(&log), data.join(LOG_FOLDER)).await
    }

    /// It looks under the user's names first, and then under the usual ones.
    async fn find(&self, seat: &SeatDir, root: &Path) -> Result<Stored, EngineError> {
        let mut logs = Vec::new();
        let mut snapshots = Vec::new();
        for folder in [root.join(&self.folder), root.into()] {
            snapshots.extend([folder.join(&self.snapshot), folder.join(SNAPSHOT)]);
            for log in [&self.log, Path::new(LOG)] {
                let in_folder = |name: &Path| folder.join(name).join(manifest(log));
                logs.extend([
                    in_folder(&self.log_folder),
                    in_folder(LOG_FOLDER.as_ref()),
                    folder.join(log),
                ]);
            }
        }
        let logs = existing(seat, logs).await?;
        let snapshots = existing(seat, snapshots).await?;
        if let [one, other, ..] = &logs[..] {
            return Err(EngineError::Config(format!(
                "there are two logs, {} and {}. Move the outdated one out of the volume",
                one.display(),
                other.display()
            )));
        }
        // Such a log would be passed over, and the server would start empty or on an older snapshot.
        if logs.is_empty() && !seat.files(root.join(LOG_FOLDER)).await?.is_empty() {
            return Err(EngineError::Config(format!(
                "{} has no {}. Give the old server's `appendfilename`",
                root.join(LOG_FOLDER).display(),
                manifest(&self.log).display()
            )));
        }
        Ok(Stored { log: logs.into_iter().next(), snapshot: snapshots.into_iter().next() })
    }
}

/// Orders the copies that Sentinel has left: by term, with a term's primary ahead of its replicas.
pub(super) async fn position_under_sentinel(seat: &SeatDir) -> Result<Option<u64>, EngineError> {
    const OFFSET_BITS: u32 = 39;
    #[derive(serde::Deserialize)]
    struct TermFile {
        term: u64,
        primary: bool,
        offset: u64,
    }
    let Some(text) = seat.read(seat.data().join(SENTINELS_TERM)).await? else { return Ok(None) };
    let TermFile { term, primary, offset } =
        serde_json::from_slice(text.as_bytes()).map_err(|error| {
            EngineError::BadData(format!("{SENTINELS_TERM} is unreadable: {error}"))
        })?;
    // The server would start empty.
    if !has(seat, LOG_FOLDER).await? && !has(seat, LOG).await? {
        return Err(EngineError::BadData("its log is gone".into()));
    }
    Ok(Some(((2 * term + u64::from(primary)) << OFFSET_BITS) + offset % (1 << OFFSET_BITS)))
}

async fn existing(seat: &SeatDir, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>, EngineError> {
    let mut found = Vec::new();
    for path in paths {
        if !found.contains(&path) && seat.exists(path.clone()).await? {
            found.push(path);
        }
    }
    Ok(found)
}

fn manifest(log: &Path) -> PathBuf {
    format!("{}.manifest", log.display()).into()
}

/// The folder of a manifest, or else the log's one file.
fn whole_log(log: &Path) -> &Path {
    let is_manifest = log.extension().is_some_and(|extension| extension == "manifest");
    match log.parent() {
        Some(folder) if is_manifest => folder,
        _ => log,
    }
}
