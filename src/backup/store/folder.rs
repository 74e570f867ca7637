//! A repository in a folder, which all members must share.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::Store;
use crate::backup::{BackupError, Result};
use crate::random;
use crate::storage::{files, mount};

pub(super) struct Folder {
    root: PathBuf,
    cluster: PathBuf,
}

fn unusable(error: io::Error) -> BackupError {
    BackupError::Repository(error.to_string())
}

impl Folder {
    pub fn new(root: PathBuf, cluster: &str) -> Self {
        Self { cluster: root.join(cluster), root }
    }

    /// A mount that is missing must not pass for an empty repository, nor take any backup.
    fn check_root(&self) -> Result<()> {
        let refuse = |why: &dyn std::fmt::Display| {
            let root = self.root.display();
            BackupError::Repository(format!(
                "{root}: {why}. Mount a volume there that all members share"
            ))
        };
        let real = self.root.canonicalize().map_err(|error| refuse(&error))?;
        mount::examine(&real, None).vanishes.map_or(Ok(()), |why| Err(refuse(&why)))
    }

    fn make_folder(&self, folder: &Path) -> io::Result<()> {
        if folder == self.root || folder.try_exists()? {
            return Ok(());
        }
        self.make_folder(folder.parent().unwrap_or(&self.root))?;
        files::make_dir(folder, None)
    }
}

impl Store for Folder {
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.check_root()?;
        let path = self.cluster.join(path);
        // Two keepers may write the same name.
        let draft = path.with_file_name(format!(".{:016x}", random::number()));
        let write = || {
            self.make_folder(path.parent().unwrap_or(&self.cluster))?;
            files::create(&draft, &bytes, None)?;
            files::rename(&draft, &path)
        };
        write().inspect_err(|_| drop(files::remove(&draft))).map_err(unusable)
    }

    fn get(&self, path: &str) -> Result<Vec<u8>> {
        let file = self.cluster.join(path);
        fs::read(&file).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => BackupError::Missing(path.into()),
            _ => unusable(files::at(&file)(error)),
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.check_root()?;
        let found = files::below(&self.cluster.join(folder)).map_err(unusable)?;
        let below = |(path, _): &(PathBuf, u64)| {
            Some(path.strip_prefix(&self.cluster).ok()?.to_str()?.into())
        };
        Ok(found.iter().filter_map(below).collect())
    }

    fn delete(&self, path: &str) -> Result<()> {
        let file = self.cluster.join(path);
        files::remove(&file).map_err(unusable)?;
        // This fails for a folder that still has something in it.
        let folders = file.ancestors().skip(1).take_while(|folder| *folder != self.cluster);
        let _ = folders.into_iter().try_for_each(fs::remove_dir);
        Ok(())
    }
}
