//! A test of whether other tasks see the same volume, and the same locks on it.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files;
use super::lease::locks::{self, LockFile, Mark};
use super::site::Site;
use crate::core::RunId;
use crate::random;

/// A locked file with a new name, which no host can remember as missing. Dropping it removes it.
pub struct Witness {
    pub id: RunId,
    path: PathBuf,
    lock: Option<LockFile>,
}

/// What one task finds of a witness.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Testimony {
    Absent,
    Unlocked,
    Locked,
}

impl Witness {
    pub fn place(site: &Site) -> io::Result<Self> {
        let id = RunId(random::number());
        files::make_dir(&site.home(), None)?;
        let mut witness = Self { id, path: path_of(site, id), lock: None };
        let lock = LockFile::open(&witness.path, None)?;
        // The agents may run as another user than `docker exec` does.
        lock.0.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        witness.lock = lock.set(Mark::Held).is_ok_and(|taken| taken).then_some(lock);
        Ok(witness)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.lock = None;
        let _ = files::remove(&self.path);
    }
}

pub fn testify(site: &Site, id: RunId) -> io::Result<Testimony> {
    let path: &Path = &path_of(site, id);
    Ok(match path.try_exists()? {
        false => Testimony::Absent,
        true if locks::is_locked(path).unwrap_or(false) => Testimony::Locked,
        true => Testimony::Unlocked,
    })
}

fn path_of(site: &Site, id: RunId) -> PathBuf {
    site.home().join(format!(".witness-{id}"))
}
