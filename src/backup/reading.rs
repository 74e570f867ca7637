//! Running a private engine on a copy of set-aside data, so that a person can take writes out of it.
//!
//! An engine's start writes to its files, so it never gets the set-aside data itself. The copy is in
//! that data's own folder, where `prune` also finds one that a killed command has left.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT};
use walkdir::WalkDir;

use super::site::Running;
use super::{BackupError, Result, Site};
use crate::engines::Archive;
use crate::engines::Private;
use crate::storage::ASIDE;
use crate::storage::files::{self, Owner};

const OOM_SCORE: &str = "/proc/self/oom_score_adj";

/// What the agent tells the command, which then does the work in its own process.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadingSetup {
    pub archive: Archive,
    pub volume: PathBuf,
    pub owner: Owner,
}

/// An engine that answers on a copy, and takes no writes.
pub struct OpenCopy {
    pub server: Running,
    /// Its socket's path, or its host and port.
    pub address: String,
    /// They lead the engine's own tools to it.
    pub variables: Vec<(&'static str, OsString)>,
    /// What runs if the user names no command.
    pub client: Vec<String>,
}

impl ReadingSetup {
    /// Runs `command` beside an engine on the set-aside data of this name, and returns its exit code.
    pub fn read(&self, name: Option<&str>, command: Vec<OsString>) -> Result<u8> {
        let folder = self.find(name)?;
        let data = folder.join("data");
        if !data.try_exists()? {
            return Err(BackupError::failed(format!(
                "{} has only the end of a log, on which no engine can start. The engine's page in \
                 the manual says how to read it",
                folder.display()
            )));
        }
        let lock = File::open(&folder)?;
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(BackupError::failed(
                "another command is reading this data. End that first",
            ));
        }
        let (volume, owner, scratch) = (self.volume.clone(), self.owner, folder.join("reading"));
        let site = Site { volume, data, scratch, owner, is_in_use: true, has_terminal: true };
        site.make_empty(&site.scratch)?;
        let ended = self.run_on_a_copy(&site, command);
        files::remove(&site.scratch)?;
        ended
    }

    /// The name may be left out if there is only one. It may also be the path that `status` shows.
    fn find(&self, name: Option<&str>) -> Result<PathBuf> {
        let all = files::list(&self.volume.join(ASIDE))?;
        let fits = |path: &&PathBuf| name.is_none_or(|name| path.ends_with(name.trim()));
        match all.iter().filter(fits).collect::<Vec<_>>()[..] {
            [only] => Ok(only.clone()),
            _ if all.is_empty() => Err(BackupError::failed(
                "nothing is set aside on this volume. `slotinit status` shows whose has some",
            )),
            _ => {
                let names: Vec<String> = all.iter().map(|path| files::name_of(path)).collect();
                Err(BackupError::failed(format!("name one of: {}", names.join(", "))))
            }
        }
    }

    fn run_on_a_copy(&self, site: &Site, command: Vec<OsString>) -> Result<u8> {
        let copy = site.scratch.join("data");
        let private = Private::new(self.owner)?;
        // If the task runs out of memory, the kernel then ends this engine and not the member's.
        fs::write(OOM_SCORE, "1000").map_err(files::at(OOM_SCORE.as_ref()))?;
        let open = self.archive.backups().open_copy(site, &copy, &private)?;
        let mut words = command;
        if words.is_empty() {
            words.extend(open.client.iter().map(Into::into));
        }
        // From here on the terminal's signals are the command's, after whose end the copy is deleted.
        for signal in [SIGINT, SIGHUP] {
            signal_hook::flag::register(signal, Arc::default())?;
        }
        let mut client = Command::new(&words[0]);
        client.args(&words[1..]).envs(open.variables).env("COPY_ADDRESS", &open.address);
        let status = client.status().map_err(files::at(words[0].as_ref()))?;
        drop(open.server);
        Ok(status.code().map_or(1, |code| code as u8))
    }
}

/// Copies the site's data to a new folder, for the engine's user.
pub fn copy_data(site: &Site, to: &Path) -> Result<()> {
    site.need_room(files::measure(&site.data).0)?;
    for entry in WalkDir::new(&site.data) {
        let entry = entry.map_err(io::Error::from)?;
        let target = to.join(entry.path().strip_prefix(&site.data).map_err(io::Error::other)?);
        // A link could lead the engine to the member's own files.
        if entry.file_type().is_dir() {
            files::make_dir(&target, site.owner)?;
        } else if entry.file_type().is_file() {
            fs::copy(entry.path(), &target).map_err(files::at(&target))?;
        }
    }
    Ok(files::give_tree(to, site.owner)?)
}
