//! The choices about backups: who takes them and when, what a restore needs, and what is deleted.
//!
//! A repository holds **full backups**, and for some engines a continuous log, in **pieces**. Pieces
//! that follow each other without a gap are a **chain**. The one member that adds to the repository
//! is its **keeper**. `docs/backups.md` is the manual, and `crate::backup` does the I/O.

mod chain;
mod duty;
mod point;
mod retention;
mod state;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use super::ballot::LogPosition;
use super::record::Version;
pub use duty::{BackupDuty, can_hold_log_back, duty};
pub use point::{NoPoint, RestorePoint};
pub use retention::Retention;
pub use state::{BackupState, Finding};

/// Seconds since 1970. It is shown in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

impl Time {
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_secs()))
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        let seconds = i64::try_from(self.0).unwrap_or(i64::MAX);
        jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX)
    }

    pub fn civil(self) -> jiff::civil::DateTime {
        jiff::tz::Offset::UTC.to_datetime(self.timestamp())
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_second().try_into().unwrap_or(0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

/// What a repository holds of one cluster. Each path is one below the cluster's folder there.
#[derive(Clone, Debug, Default)]
pub struct Holdings {
    /// The folders of the epochs that have their record.
    pub epochs: Vec<String>,
    /// The oldest comes first.
    pub fulls: Vec<Full>,
    pub unusable: Vec<Unusable>,
    pub pieces: Vec<Piece>,
    /// The oldest comes first.
    pub tests: Vec<Test>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Full {
    pub epoch: String,
    pub path: String,
    pub driver: String,
    pub version: Version,
    pub began: Time,
    /// It has no write from after this time.
    pub ended: Time,
    /// Where the log goes on from it. `None` if the engine has no continuous log.
    pub position: Option<LogPosition>,
    pub bytes: u64,
    pub stored_bytes: u64,
}

/// The folder of a full backup that cannot be restored.
#[derive(Clone, Debug, PartialEq)]
pub struct Unusable {
    pub path: String,
    pub began: Time,
    /// What is wrong with it. `None` if it has no manifest, since it is under way or was cut short.
    pub fault: Option<String>,
}

/// One object of the log. The first of a new term has the fork in the old term as its `from`.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub epoch: String,
    pub path: String,
    pub from: LogPosition,
    pub to: LogPosition,
    /// The log up to `to` has every write from before this time.
    pub time: Time,
}

impl Piece {
    /// It has no content, and only says that the cluster was alive and idle.
    pub fn is_mark(&self) -> bool {
        self.from == self.to
    }
}

/// The outcome of a test restore.
#[derive(Clone, Debug, PartialEq)]
pub struct Test {
    pub path: String,
    pub time: Time,
    /// The path of the full backup.
    pub backup: String,
    pub failure: Option<String>,
}

impl Holdings {
    /// The time of the newest object. It stands still once no cluster writes here.
    pub fn last_sign_of_life(&self) -> Time {
        let pieces = self.pieces.iter().map(|piece| piece.time);
        pieces.chain(self.fulls.iter().map(|full| full.ended)).max().unwrap_or_default()
    }

    /// What is wrong with each backup that is finished and yet cannot be restored.
    pub fn faults(&self) -> impl Iterator<Item = &String> {
        self.unusable.iter().filter_map(|it| it.fault.as_ref())
    }

    pub fn is_empty(&self) -> bool {
        self.epochs.is_empty()
            && self.fulls.is_empty()
            && self.unusable.is_empty()
            && self.pieces.is_empty()
    }
}
