//! All work on the volume as messages, so that it can run in a thread or in another process.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};

use super::allocator::{SeatAllocator, Setup, Taken};
use super::layout::VolumeLayout;
use super::lease::Lease;
use super::{Change, Record, Vanished, files, folders, late_writes, lock_probe};
use crate::core::lease::{ClaimRecord, Holder, LeaseConfig, Renewal};
use crate::core::{RunId, SeatId};

#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    /// Gives the terms as they turned out.
    Open(Setup),
    Claim {
        may_ask: bool,
    },
    ClaimWhole {
        ask: Option<RunId>,
    },
    Borrow {
        only: Option<std::collections::BTreeSet<SeatId>>,
    },
    Vanished,
    Consent(Vanished),
    Inventory(VolumeLayout, LeaseConfig),
    Lease(RunId, LeaseJob),
    FileOp(VolumeLayout, FileOp),
}

#[derive(Serialize, Deserialize)]
pub(super) enum LeaseJob {
    Number,
    Keep(Renewal),
    Label(Holder),
    Shielded,
    /// Whether the seat is wanted, or `None` if its lease is gone.
    IsWanted,
    Release,
}

/// Work that needs nothing but paths.
#[derive(Serialize, Deserialize)]
pub(super) enum FileOp {
    Contents(PathBuf),
    Room(PathBuf),
    Exists(PathBuf),
    Read(PathBuf),
    /// A file, an offset and a length.
    ReadAt(PathBuf, u64, u64),
    Files(PathBuf),
    Modified(PathBuf),
    Progress(PathBuf),
    Testify(RunId),
    Save(PathBuf, Box<Record>),
    Change(PathBuf, Change),
    Replace(PathBuf, String),
    WriteAt(PathBuf, u64, Vec<u8>),
    /// A link, and what it points to.
    Symlink(PathBuf, PathBuf),
    /// A seat, and files of its data.
    Keep(PathBuf, Vec<PathBuf>),
    Rename(PathBuf, PathBuf),
    Remove(Vec<PathBuf>),
    ForgetMissingNames(PathBuf),
    RestoreFolders(PathBuf),
    RenewFolders(PathBuf),
    RenewInodes(PathBuf, u64),
    Prune(String),
}

/// A lease that the keeper holds for the agent.
#[derive(Serialize, Deserialize)]
pub(super) struct Grant {
    pub path: PathBuf,
    pub number: u64,
    pub stamp: ClaimRecord,
    pub record: Result<Option<Record>, String>,
}

#[derive(Default)]
pub(super) struct VolumeWorker {
    allocator: OnceLock<Mutex<SeatAllocator>>,
    leases: Mutex<HashMap<RunId, (PathBuf, Arc<Lease>)>>,
}

impl VolumeWorker {
    /// Jobs may run side by side, so that no slow one holds up a renewal.
    pub fn run(&self, job: Job) -> io::Result<Value> {
        Ok(match job {
            Job::Open(setup) => {
                let allocator = SeatAllocator::open(setup)?;
                let terms = to_value(allocator.terms());
                self.allocator.get_or_init(|| allocator.into());
                terms
            }
            Job::Claim { may_ask } => {
                to_value(self.allocator().claim(may_ask)?.map(|it| self.grant(it)))
            }
            Job::ClaimWhole { ask } => {
                to_value(self.allocator().claim_whole(ask)?.map(|it| self.grant(it)))
            }
            Job::Borrow { only } => {
                let taken = self.allocator().borrow(only.as_ref())?;
                to_value(
                    taken.map(|all| all.into_iter().map(|it| self.grant(it)).collect::<Vec<_>>()),
                )
            }
            Job::Vanished => to_value(self.allocator().vanished()),
            Job::Consent(vanished) => {
                self.allocator().consent(&vanished);
                Ok(Value::Null)
            }
            Job::Inventory(layout, terms) => {
                let own: Vec<PathBuf> =
                    self.leases().values().map(|(path, _)| path.clone()).collect();
                to_value(layout.inventory(&terms, &own)?)
            }
            Job::Lease(tenure, job) => return self.on_lease(tenure, job),
            Job::FileOp(layout, chore) => return chore.run(&layout),
        }?)
    }

    pub fn lease(&self, tenure: RunId) -> Option<Arc<Lease>> {
        self.leases().get(&tenure).map(|(_, lease)| lease.clone())
    }

    fn on_lease(&self, tenure: RunId, job: LeaseJob) -> io::Result<Value> {
        let held = self.leases().get(&tenure).cloned();
        let (seat, lease) = held.ok_or_else(|| io::Error::other("the seat was released"))?;
        Ok(match job {
            LeaseJob::Number => to_value(lease.number()?),
            LeaseJob::Keep(upkeep) => to_value(lease.keep(upkeep)?),
            LeaseJob::Label(holder) => to_value(lease.label(holder)?),
            LeaseJob::Shielded => to_value(lease.note_late_writes_fenced()?),
            LeaseJob::IsWanted if lease.is_uprooted(&seat)? => Ok(Value::Null),
            LeaseJob::IsWanted => to_value(lease.is_wanted()?),
            LeaseJob::Release => {
                self.leases().remove(&tenure);
                to_value(lease.release()?)
            }
        }?)
    }

    fn grant(&self, Taken { path, lease, record }: Taken) -> Grant {
        let (number, stamp) = lease.stamp();
        self.leases().insert(stamp.tenure, (path.clone(), lease.into()));
        Grant { path, number, stamp, record }
    }

    fn allocator(&self) -> MutexGuard<'_, SeatAllocator> {
        self.allocator
            .get()
            .expect("the first job opens it")
            .lock()
            .expect("a panic ends the process")
    }

    fn leases(&self) -> MutexGuard<'_, HashMap<RunId, (PathBuf, Arc<Lease>)>> {
        self.leases.lock().expect("a panic ends the process")
    }
}

impl FileOp {
    /// Whether it must stop, as the engine does, when the lease is in doubt.
    pub fn writes(&self) -> bool {
        !matches!(
            self,
            Self::Contents(_)
                | Self::Room(_)
                | Self::Exists(_)
                | Self::Read(_)
                | Self::ReadAt(..)
                | Self::Files(_)
                | Self::Modified(_)
                | Self::Progress(_)
                | Self::Testify(_)
                | Self::ForgetMissingNames(_)
        )
    }

    fn run(self, layout: &VolumeLayout) -> io::Result<Value> {
        match self {
            Self::Contents(seat) => return Ok(to_value(layout.contents(&seat)?)?),
            Self::Room(seat) => return Ok(to_value(layout.room(&seat)?)?),
            Self::Exists(path) => return Ok(path.try_exists().map_err(files::at(&path))?.into()),
            Self::Read(path) => match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                read => return Ok(String::from_utf8_lossy(&read.map_err(files::at(&path))?).into()),
            },
            Self::ReadAt(path, offset, length) => {
                return Ok(BASE64_STANDARD.encode(files::read_at(&path, offset, length)?).into());
            }
            Self::Files(folder) => return Ok(to_value(files::below(&folder)?)?),
            Self::Modified(path) => {
                let modified = path.metadata().and_then(|meta| meta.modified());
                return Ok(to_value(modified.map_err(files::at(&path))?)?);
            }
            Self::Progress(seat) => return Ok(to_value(late_writes::progress(&seat))?),
            Self::Testify(id) => return Ok(to_value(lock_probe::check_lock(layout, id)?)?),
            Self::Save(seat, record) => record.save(&seat, layout.owner),
            Self::Change(seat, Change::Prepare) => layout.prepare(&seat),
            Self::Change(seat, Change::Wipe) => layout.wipe(&seat),
            Self::Change(seat, Change::SetAside) => return Ok(to_value(layout.set_aside(&seat)?)?),
            Self::Change(seat, Change::KeepRecord) => layout.keep_record(&seat),
            Self::Change(seat, Change::ReleaseKept) => {
                return Ok(to_value(layout.release_kept(&seat)?)?);
            }
            Self::Change(_, Change::CheckStray) => layout.check_stray(),
            Self::Change(seat, Change::Adopt) => layout.adopt(&seat),
            Self::Change(seat, Change::Retire) => layout.retire(&seat),
            Self::Change(seat, Change::Flush) => files::flush(&seat),
            Self::Replace(path, text) => files::replace(&path, text.as_bytes(), layout.owner),
            Self::WriteAt(path, offset, bytes) => files::write_at(&path, offset, &bytes),
            Self::Symlink(link, target) => files::symlink(&link, &target),
            Self::Keep(seat, paths) => layout.keep(&seat, &paths),
            Self::Rename(from, to) => files::rename(&from, &to),
            Self::Remove(paths) => paths.iter().try_for_each(|path| files::remove(path)),
            Self::ForgetMissingNames(seat) => {
                files::forget_missing_names(&layout.data(&seat));
                Ok(())
            }
            Self::RestoreFolders(seat) => folders::restore(&seat, &layout.data(&seat)),
            Self::RenewFolders(seat) => folders::renew(&seat, &layout.data(&seat)),
            Self::RenewInodes(seat, exposed_to) => {
                late_writes::renew(&seat, &layout.data(&seat), exposed_to)
            }
            Self::Prune(name) => layout.prune(&name),
        }
        .map(|()| Value::Null)
    }
}
