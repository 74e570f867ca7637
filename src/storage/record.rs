//! `seat.json`: versioned, checksummed, and replaced in one step.

use std::io;
use std::path::Path;

use super::{Record, envelope, files};

pub(super) const FILE: &str = "seat.json";

impl Record {
    /// `None` only if there is no such file. Unreadable is never read as empty.
    pub(super) fn load(seat: &Path) -> Result<Option<Self>, String> {
        let path = seat.join(FILE);
        match std::fs::read(&path) {
            Ok(bytes) => envelope::decode(&bytes).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.to_string()),
        }
        .map_err(|why| format!("{} is unreadable: {why}", path.display()))
    }

    pub(super) fn save(&self, seat: &Path, owner: files::Owner) -> io::Result<()> {
        files::replace(&seat.join(FILE), &envelope::encode(self), owner)
    }
}
