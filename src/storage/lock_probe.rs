//! A test of whether other tasks see the same volume, and the same locks on it.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files;
use super::layout::VolumeLayout;
use super::lease::locks::{self, LockByte, LockFile};
use crate::core::RunId;
use crate::random;

/// A locked file with a new name, which no host can remember as missing. Dropping it removes it.
pub struct LockProbe {
    pub id: RunId,
    path: PathBuf,
    lock: Option<LockFile>,
}

/// What one task finds of a probe.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeAnswer {
    Absent,
    Unlocked,
    Locked,
}

impl LockProbe {
    pub fn place(layout: &VolumeLayout) -> io::Result<Self> {
        let id = RunId(random::number());
        files::make_dir(&layout.home(), None)?;
        let mut probe = Self { id, path: path_of(layout, id), lock: None };
        let lock = LockFile::open(&probe.path, None)?;
        // The agents may run as another user than `docker exec` does.
        lock.0.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        if let Ok(true) = lock.set(LockByte::Held) {
            probe.lock = Some(lock);
        }
        Ok(probe)
    }
}

impl Drop for LockProbe {
    fn drop(&mut self) {
        self.lock = None;
        let _ = files::remove(&self.path);
    }
}

pub fn check_lock(layout: &VolumeLayout, id: RunId) -> io::Result<ProbeAnswer> {
    let path: &Path = &path_of(layout, id);
    if !path.try_exists()? {
        Ok(ProbeAnswer::Absent)
    } else if locks::is_locked(path).unwrap_or(false) {
        Ok(ProbeAnswer::Locked)
    } else {
        Ok(ProbeAnswer::Unlocked)
    }
}

/// The name is fixed, since tasks of different releases look for each other's probes.
fn path_of(layout: &VolumeLayout, id: RunId) -> PathBuf {
    layout.home().join(format!(".witness-{id}"))
}
