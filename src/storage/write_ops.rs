//! The requests that change data. Each of them is fenced.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::worker::{Request, VolumeWorker};
use super::{Change, Record, files, folders, late_writes};

/// A change to files that has nothing to report but its success.
#[derive(Serialize, Deserialize)]
pub(super) enum FileOp {
    Save { seat: PathBuf, record: Box<Record> },
    Replace { path: PathBuf, text: String },
    WriteAt { path: PathBuf, offset: u64, bytes: Vec<u8> },
    Symlink { link: PathBuf, target: PathBuf },
    Keep { seat: PathBuf, paths: Vec<PathBuf> },
    Rename { from: PathBuf, to: PathBuf },
    Remove { paths: Vec<PathBuf> },
    RestoreFolders { seat: PathBuf },
    RenewFolders { seat: PathBuf },
    RenewInodes { seat: PathBuf, exposed_to: u64 },
    Prune { name: String },
}

impl Request for FileOp {
    type Answer = ();
    const FENCED: bool = true;

    fn run(self, worker: &VolumeWorker) -> io::Result<()> {
        let layout = &worker.layout;
        match self {
            Self::Save { seat, record } => record.save(&seat, layout.owner),
            Self::Replace { path, text } => files::replace(&path, text.as_bytes(), layout.owner),
            Self::WriteAt { path, offset, bytes } => files::write_at(&path, offset, &bytes),
            Self::Symlink { link, target } => files::symlink(&link, &target),
            Self::Keep { seat, paths } => layout.keep(&seat, &paths),
            Self::Rename { from, to } => files::rename(&from, &to),
            Self::Remove { paths } => paths.iter().try_for_each(|path| files::remove(path)),
            Self::RestoreFolders { seat } => folders::restore(&seat, &layout.data(&seat)),
            Self::RenewFolders { seat } => folders::renew(&seat, &layout.data(&seat)),
            Self::RenewInodes { seat, exposed_to } => {
                late_writes::renew(&seat, &layout.data(&seat), exposed_to)
            }
            Self::Prune { name } => layout.prune(&name),
        }
    }
}

/// Changes a seat as a whole. The answer says where data was set aside, if any was.
#[derive(Serialize, Deserialize)]
pub(super) struct ChangeSeat(pub PathBuf, pub Change);

impl Request for ChangeSeat {
    type Answer = Option<PathBuf>;
    const FENCED: bool = true;

    fn run(self, worker: &VolumeWorker) -> io::Result<Self::Answer> {
        let Self(seat, change) = self;
        let layout = &worker.layout;
        match change {
            Change::SetAside => return layout.set_aside(&seat),
            Change::ReleaseKept => return layout.release_kept(&seat),
            Change::CopyAside { paths, note } => {
                return layout.copy_aside(&seat, &paths, &note).map(Some);
            }
            Change::TakeNext => return layout.take_next(&seat),
            Change::TakeRestored => return layout.take_restored(&seat),
            Change::FinishRestore => return layout.finish_restore(&seat),
            Change::Prepare => layout.prepare(&seat)?,
            Change::Wipe => layout.wipe(&seat)?,
            Change::KeepRecord { note } => layout.keep_record(&seat, &note)?,
            Change::CheckStray => layout.check_stray()?,
            Change::Adopt => layout.adopt(&seat)?,
            Change::Retire => layout.retire(&seat)?,
            Change::Flush => files::flush(&seat)?,
        }
        Ok(None)
    }
}
