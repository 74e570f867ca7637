//! Where a repository's objects lie. Four plain requests do for all, and no object ever changes.

mod folder;
mod s3;

use super::Result;
use crate::config::backup::Location;

/// A path is one below the cluster's folder, with slashes.
pub(super) trait Store: Sync {
    /// The object shows whole or not at all, and is durable on return.
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()>;

    fn get(&self, path: &str) -> Result<Vec<u8>>;

    /// The paths at any depth below this folder, which is empty or ends with a slash. It gives all
    /// of them, or an error.
    fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// An object that is not there counts as deleted.
    fn delete(&self, path: &str) -> Result<()>;
}

/// It checks the settings, and asks the repository nothing.
pub(super) fn open(location: &Location) -> Result<Box<dyn Store>> {
    Ok(match location.clone() {
        Location::Folder { root, cluster } => Box::new(folder::Folder::new(root, &cluster)),
        Location::S3 { bucket, prefix } => Box::new(s3::S3::from_environment(bucket, prefix)?),
    })
}
