//! The requests that only look at the volume, and so may run while the lease is in doubt.

use std::path::PathBuf;
use std::time::SystemTime;
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::late_writes::{self, Progress};
use super::lock_probe::{self, ProbeAnswer};
use super::worker::{Request, VolumeWorker};
use super::{Contents, Room, Stored, files};
use crate::core::RunId;
use crate::core::lease::LeaseConfig;

/// Measures the seats and the set-aside data.
#[derive(Serialize, Deserialize)]
pub(super) struct Inventory(pub LeaseConfig);

impl Request for Inventory {
    type Answer = Vec<Stored>;
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<Self::Answer> {
        worker.layout.inventory(&self.0, &worker.leased_paths())
    }
}

/// Says what a seat holds, and what lies outside any seat.
#[derive(Serialize, Deserialize)]
pub(super) struct SeatContents(pub PathBuf);

impl Request for SeatContents {
    type Answer = Contents;
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<Self::Answer> {
        worker.layout.contents(&self.0)
    }
}

/// Measures a seat's data and the room that is left for it.
#[derive(Serialize, Deserialize)]
pub(super) struct SeatRoom(pub PathBuf);

impl Request for SeatRoom {
    type Answer = Room;
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<Self::Answer> {
        worker.layout.room(&self.0)
    }
}

/// Gives the volume's free bytes and its size.
#[derive(Serialize, Deserialize)]
pub(super) struct DiskSpace;

impl Request for DiskSpace {
    type Answer = (u64, u64);
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<Self::Answer> {
        files::space(&worker.layout.root)
    }
}

/// Says whether a path exists. An error is never read as "no".
#[derive(Serialize, Deserialize)]
pub(super) struct Exists(pub PathBuf);

impl Request for Exists {
    type Answer = bool;
    const FENCED: bool = false;

    fn run(self, _: &VolumeWorker) -> io::Result<Self::Answer> {
        self.0.try_exists().map_err(files::at(&self.0))
    }
}

/// Reads a small text file. The answer is `None` only if there is no such file.
#[derive(Serialize, Deserialize)]
pub(super) struct ReadText(pub PathBuf);

impl Request for ReadText {
    type Answer = Option<String>;
    const FENCED: bool = false;

    fn run(self, _: &VolumeWorker) -> io::Result<Self::Answer> {
        match fs::read(&self.0) {
            Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(files::at(&self.0)(error)),
        }
    }
}

/// Reads a part of a file, given by its offset and its length.
#[derive(Serialize, Deserialize)]
pub(super) struct ReadAt(pub PathBuf, pub u64, pub u64);

impl Request for ReadAt {
    type Answer = Bytes;
    const FENCED: bool = false;

    fn run(self, _: &VolumeWorker) -> io::Result<Self::Answer> {
        let Self(path, offset, length) = self;
        files::read_at(&path, offset, length).map(Bytes)
    }
}

/// Lists the regular files at any depth below a folder, each with its size.
#[derive(Serialize, Deserialize)]
pub(super) struct ListFiles(pub PathBuf);

impl Request for ListFiles {
    type Answer = Vec<(PathBuf, u64)>;
    const FENCED: bool = false;

    fn run(self, _: &VolumeWorker) -> io::Result<Self::Answer> {
        files::below(&self.0)
    }
}

/// Lists the symbolic links directly in a folder.
#[derive(Serialize, Deserialize)]
pub(super) struct ListLinks(pub PathBuf);

impl Request for ListLinks {
    type Answer = Vec<PathBuf>;
    const FENCED: bool = false;

    fn run(self, _: &VolumeWorker) -> io::Result<Self::Answer> {
        Ok(files::list(&self.0)?.into_iter().filter(|path| path.is_symlink()).collect())
    }
}

/// Says when a file was last written.
#[derive(Serialize, Deserialize)]
pub(super) struct Modified(pub PathBuf);

impl Request for Modified {
    type Answer = SystemTime;
    const FENCED: bool = false;

    fn run(self, _: &VolumeWorker) -> io::Result<Self::Answer> {
        self.0.metadata().and_then(|meta| meta.modified()).map_err(files::at(&self.0))
    }
}

/// Says how far the copying of a seat's files to new inodes has come.
#[derive(Serialize, Deserialize)]
pub(super) struct ReadProgress(pub PathBuf);

impl Request for ReadProgress {
    type Answer = Option<Progress>;
    const FENCED: bool = false;

    fn run(self, _: &VolumeWorker) -> io::Result<Self::Answer> {
        Ok(late_writes::progress(&self.0))
    }
}

/// Looks for another task's lock probe.
#[derive(Serialize, Deserialize)]
pub(super) struct CheckLock(pub RunId);

impl Request for CheckLock {
    type Answer = ProbeAnswer;
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<Self::Answer> {
        lock_probe::check_lock(&worker.layout, self.0)
    }
}

/// Makes this host forget which names it found missing in a seat's data.
#[derive(Serialize, Deserialize)]
pub(super) struct ForgetMissingNames(pub PathBuf);

impl Request for ForgetMissingNames {
    type Answer = ();
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<Self::Answer> {
        files::forget_missing_names(&worker.layout.data(&self.0));
        Ok(())
    }
}

/// Bytes that pass between processes as base64, since a JSON array would be far larger.
pub(super) struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64_STANDARD.decode(text).map(Self).map_err(serde::de::Error::custom)
    }
}
