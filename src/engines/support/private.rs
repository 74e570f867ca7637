//! A folder for an engine's keys and config. It is in memory where it can be.

use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use crate::error::FatalError;
use crate::random;
use crate::storage::files::{self, Owner};

const SHOWN: &str = "/run/slotinit";

/// Dropping it removes the folder.
pub struct Private {
    path: PathBuf,
    owner: Owner,
}

impl Private {
    pub fn new(owner: Owner) -> Result<Self, FatalError> {
        let name = format!("slotinit-{:016x}", random::number());
        let make = |parent: PathBuf| {
            let path = parent.join(&name);
            files::make_dir(&path, owner).map(|()| Self { path, owner })
        };
        make("/dev/shm".into()).or_else(|_| make(std::env::temp_dir())).map_err(|error| {
            FatalError::Settings(format!(
                "cannot make a folder for keys: {error}. Mount a tmpfs at /dev/shm"
            ))
        })
    }

    /// Also makes it [`SHOWN`], where an image's variables send the engine's own tools.
    pub fn shown(owner: Owner) -> Result<Self, FatalError> {
        let private = Self::new(owner)?;
        let _ = std::fs::remove_file(SHOWN);
        if let Err(error) = std::os::unix::fs::symlink(&private.path, SHOWN) {
            log::warn!("cannot make {SHOWN}, which the engine's tools need: {error}");
        }
        Ok(private)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> io::Result<()> {
        files::replace(&self.path.join(name), text.as_ref(), self.owner)
    }

    /// Makes a folder anew that holds only these links, each with its name and target.
    pub fn link(&self, name: &str, links: &[(String, &Path)]) -> io::Result<PathBuf> {
        let folder = self.path.join(name);
        files::remove(&folder)?;
        files::make_dir(&folder, self.owner)?;
        for (name, target) in links {
            std::os::unix::fs::symlink(target, folder.join(name))?;
        }
        Ok(folder)
    }
}

impl Deref for Private {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        let _ = files::remove(&self.path);
    }
}
