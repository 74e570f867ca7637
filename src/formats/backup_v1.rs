//! The objects of a repository of backups and their names, and a task's word on its backups.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::core::backup::{self, Retention, Time};
use crate::core::ballot::LogPosition;
use crate::core::transfer::Transfer;

pub const FORMAT: u32 = 1;

/// Each JSON object of a repository is one of these.
#[derive(Serialize, Deserialize)]
pub struct Signed {
    pub format: u32,
    /// The public half of the key that has signed it.
    pub recipient: String,
    /// It covers the object's path, and `content` as it is written here.
    pub hmac: String,
    pub content: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
pub struct EpochRecord {
    pub driver: String,
    pub time: Time,
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub driver: String,
    pub engine_version: [u32; 2],
    pub began: Time,
    pub ended: Time,
    pub log: Option<LogStart>,
    /// The size of the stream before compression.
    pub bytes: u64,
    pub parts: Vec<Part>,
}

/// Where the log goes on from a full backup.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LogStart {
    pub term: u64,
    pub offset: u64,
    /// The backup has this many more entries, which have no position of their own.
    pub further: u64,
}

impl LogStart {
    pub fn position(self) -> LogPosition {
        LogPosition { term: self.term, offset: self.offset }
    }
}

/// Both fields are of the object as it is stored.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub bytes: u64,
    pub sha256: String,
}

#[derive(Serialize, Deserialize)]
pub struct TestRecord {
    pub time: Time,
    pub backup: String,
    pub failure: Option<String>,
}

/// A time in a name, as in `20261231T030000Z`.
pub fn stamp(time: Time) -> String {
    time.to_string().replace(['-', ':'], "")
}

pub fn parse_stamp(text: &str) -> Option<Time> {
    text.parse::<jiff::Timestamp>().ok().map(Time::from)
}

/// The name of a piece of the log, up to its signature.
pub fn piece_stem(from: LogPosition, to: LogPosition, time: Time) -> String {
    let place = |it: LogPosition| format!("{:08X}.{:016X}", it.term, it.offset);
    format!("{}-{}-{}", place(from), place(to), stamp(time))
}

pub fn parse_piece(name: &str) -> Option<(LogPosition, LogPosition, Time)> {
    let place = |text: &str| {
        let (term, offset) = text.split_once('.')?;
        let [term, offset] = [term, offset].map(|it| u64::from_str_radix(it, 16).ok());
        Some(LogPosition { term: term?, offset: offset? })
    };
    let [from, to, time, _] = name.strip_suffix(".age")?.split('-').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some((place(from)?, place(to)?, parse_stamp(time)?))
}

encoded_as!(Time => Rfc3339);
encoded_as!(Retention => [usize; 3]);
encoded_as!(backup::BackupState => State);

#[derive(Serialize, Deserialize)]
struct Rfc3339(String);

impl From<Time> for Rfc3339 {
    fn from(time: Time) -> Self {
        Self(time.to_string())
    }
}

impl TryFrom<Rfc3339> for Time {
    type Error = jiff::Error;

    fn try_from(Rfc3339(text): Rfc3339) -> Result<Self, jiff::Error> {
        text.parse::<jiff::Timestamp>().map(Self::from)
    }
}

impl From<Retention> for [usize; 3] {
    fn from(retention: Retention) -> Self {
        [retention.days, retention.weeks, retention.months]
    }
}

impl From<[usize; 3]> for Retention {
    fn from([days, weeks, months]: [usize; 3]) -> Self {
        Self { days, weeks, months }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    keeps: bool,
    last_backup: Option<Time>,
    restorable_from: Option<Time>,
    restorable_until: Option<Time>,
    last_test: Option<Time>,
    last_test_passed: Option<bool>,
    backup_due: Option<Time>,
    test_due: Option<Time>,
    shipped: Option<u64>,
    lacks_log_after: Option<u64>,
    work: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    progress: Option<Transfer>,
    failures: Vec<String>,
}

impl From<backup::BackupState> for State {
    fn from(state: backup::BackupState) -> Self {
        let (restorable_from, restorable_until) = state.restorable.unzip();
        let (last_test, last_test_passed) = state.last_test.unzip();
        Self {
            keeps: state.keeps,
            last_backup: state.last_backup,
            restorable_from,
            restorable_until,
            last_test,
            last_test_passed,
            backup_due: state.backup_due,
            test_due: state.test_due,
            shipped: state.shipped,
            lacks_log_after: state.lacks_log_after,
            work: state.work,
            progress: state.progress,
            failures: state.failures,
        }
    }
}

impl From<State> for backup::BackupState {
    fn from(state: State) -> Self {
        Self {
            keeps: state.keeps,
            last_backup: state.last_backup,
            restorable: state.restorable_from.zip(state.restorable_until),
            last_test: state.last_test.zip(state.last_test_passed),
            backup_due: state.backup_due,
            test_due: state.test_due,
            shipped: state.shipped,
            lacks_log_after: state.lacks_log_after,
            work: state.work,
            progress: state.progress,
            failures: state.failures,
        }
    }
}
