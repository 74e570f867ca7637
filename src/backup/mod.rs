//! Backups and restores. All of this runs in a process of its own, and blocks as it likes.
//!
//! The agent sends that process one [`job::Job`]. `take`, `ship` and `restore` do the jobs, on a
//! [`Repository`] and through the engine's [`Backups`]. The choices are in `core::backup`.

mod error;
pub mod files;
pub mod job;
mod key;
mod parts;
mod program;
mod reading;
mod repository;
mod restore;
mod ship;
mod site;
mod store;
mod take;
#[cfg(test)]
mod tests;

use std::io::{Read, Write};
use std::path::Path;

use crate::core::backup::{Piece, Time};
use crate::core::ballot::LogPosition;
use crate::core::record::Version;
pub use crate::formats::backup_v1::LogStart;
pub use error::{BackupError, Result};
pub use key::Keys;
pub use program::Program;
pub use reading::{OpenCopy, ReadingSetup, copy_data};
pub use repository::Repository;
pub use site::{Running, Site, Tool, runtime};

/// An engine's part in its backups.
pub trait Backups {
    /// Writes a full backup of the running member. Returns where the log goes on from it, if the
    /// engine has a continuous log.
    fn dump(&self, site: &Site, out: &mut dyn Write) -> Result<Option<LogStart>>;

    /// Undoes what a `dump` that was killed may have left in the engine.
    fn tidy(&self, _: &Site) -> Result<()> {
        Ok(())
    }

    fn log<'a>(&'a self, _: &'a Site) -> Option<Box<dyn Log + 'a>> {
        None
    }

    /// Whether an engine of the version `own` can restore a backup of the version `taken`.
    fn can_restore(&self, taken: Version, own: Version) -> bool {
        taken <= own
    }

    /// Fills an empty folder with data that the driver can adopt, and checks that data. It must not
    /// disturb a member that runs beside it.
    fn restore(&self, site: &Site, source: &mut Source, folder: &Path) -> Result<()>;

    /// Copies the site's data, which was set aside, to `folder`, and starts an engine on that. The
    /// engine's sockets and settings go in `private`.
    fn open_copy(&self, site: &Site, _folder: &Path, _private: &Path) -> Result<OpenCopy> {
        Err(BackupError::failed(format!(
            "this driver cannot start an engine outside its cluster. The files are in {}",
            site.data.display()
        )))
    }
}

/// A running member's continuous log.
pub trait Log {
    /// Writes the next stretch of the log, of some megabytes at most. Without `after`, it begins a new
    /// chain. With `must_mark`, an idle engine gives a stretch all the same, which may be empty.
    fn read(
        &mut self,
        after: Option<LogPosition>,
        must_mark: bool,
        out: &mut dyn Write,
    ) -> Result<Reading>;
}

pub enum Reading {
    /// With `is_current`, the stretch reaches every write from before the call.
    Stretch {
        from: LogPosition,
        to: LogPosition,
        is_current: bool,
    },
    Nothing,
    /// This member's log does not go on from that position.
    Gap,
}

/// What a restore is made from. Each object has been checked before a byte of it is given out.
pub struct Source<'a, 'b> {
    pub full: &'a mut dyn Read,
    pub start: Option<LogStart>,
    /// The stretches may overlap.
    pub log: &'a mut dyn Iterator<Item = Result<(&'b Piece, Box<dyn Read>)>>,
    /// The replay stops before the first write after this time.
    pub stop_at: Option<Time>,
}

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}
