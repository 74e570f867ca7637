//! A lease that this task holds.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use super::claims::{Asker, Claims, Request};
use super::locks::{LockByte, LockFile};
use crate::core::lease::{ClaimRecord, Holder, Locks, MountInfo, Renewal};
use crate::core::timing;

/// To other tasks, dropping a lease without [`Lease::release`] is the same as a crash.
pub struct Lease {
    claims: Claims,
    locks: LockFile,
    mount: MountInfo,
    claim: Mutex<Claim>,
    asked: Mutex<Asked>,
}

struct Claim {
    number: u64,
    /// `None` while a full local disk has no room for it.
    file: Option<File>,
    record: ClaimRecord,
}

#[derive(Default)]
struct Asked {
    last: Option<Request>,
    renewed: Option<Instant>,
    stands: bool,
}

impl Lease {
    pub(super) fn claim(
        claims: Claims,
        locks: LockFile,
        last: u64,
        record: ClaimRecord,
        may_defer: bool,
    ) -> io::Result<Option<Self>> {
        let file = match claims.make(last + 1, &record) {
            Ok(None) => return Ok(None),
            Err(error)
                if may_defer
                    && matches!(
                        error.kind(),
                        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                    ) =>
            {
                None
            }
            made => made?,
        };
        let mount = record.mount.clone();
        let holder = record.holder.clone();
        let claim = Claim { number: last + 1, file, record };
        let lease = Self { claims, locks, mount, claim: claim.into(), asked: Mutex::default() };
        lease.show(&holder)?;
        Ok(Some(lease))
    }

    /// The lock, for the engine to inherit. On shared storage it would hang the engine's exit.
    pub fn inheritable(&self) -> Option<Arc<File>> {
        if self.mount.is_local() { Some(self.locks.0.clone()) } else { None }
    }

    pub fn current_claim(&self) -> (u64, ClaimRecord) {
        let claim = self.claim_now();
        (claim.number, claim.record.clone())
    }

    /// The fencing token. No other holder of this seat has had it, or a higher one.
    pub fn number(&self) -> io::Result<u64> {
        let mut claim = self.claim_now();
        if claim.file.is_none() {
            claim.file =
                Some(self.claims.make(claim.number, &claim.record)?.ok_or_else(overtaken)?);
        }
        Ok(claim.number)
    }

    /// Returns the number. After an error the lease is lost.
    pub fn keep(&self, renewal: Renewal) -> io::Result<u64> {
        let mut claim = self.claim_now();
        // GlusterFS drops locks without a word.
        if self.mount.locks == Locks::Taken && !self.locks.set(LockByte::Held)? {
            return Err(overtaken());
        }
        claim.record.beat += 1;
        match renewal {
            Renewal::Renew if self.claims.exists(claim.number + 1)? => return Err(overtaken()),
            Renewal::Renew => self.write(&claim)?,
            Renewal::Advance => {
                claim.file =
                    Some(self.claims.make(claim.number + 1, &claim.record)?.ok_or_else(overtaken)?);
                claim.number += 1;
            }
        }
        Ok(claim.number)
    }

    pub fn label(&self, holder: Holder) -> io::Result<()> {
        self.show(&holder)?;
        self.amend(|record| record.holder = holder)
    }

    /// Notes that no late write can reach the files any more.
    pub fn note_late_writes_fenced(&self) -> io::Result<()> {
        self.amend(|record| record.exposed_to = None)
    }

    /// Whether another task asks for the seat.
    pub fn is_wanted(&self) -> io::Result<bool> {
        let (_, ClaimRecord { tenure, holder, .. }) = self.current_claim();
        let asker = if holder.borrowed { Asker::Reclaimer } else { Asker::Successor };
        let by_lock = self.mount.is_local() && self.locks.shows(asker.into())?;
        let request = self.claims.request(asker)?.filter(|request| request.tenure == tenure);
        let mut asked = self.asked.lock().expect("a panic ends the process");
        if request.is_some() && request != asked.last {
            asked.last = request;
            asked.renewed = Some(Instant::now());
        }
        asked.stands = asked.renewed.is_some_and(|time| time.elapsed() < timing::REQUEST_LAPSE);
        Ok(by_lock || asked.stands)
    }

    /// Whether the locked file was deleted or replaced. Another task could then lock a new one.
    pub fn is_uprooted(&self, seat: &Path) -> io::Result<bool> {
        match seat.join("lease").metadata() {
            // `forget` moves a borrowed seat away, and no engine runs on one.
            _ if self.claim_now().record.holder.borrowed => Ok(false),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
            found => Ok(found?.ino() != self.locks.0.metadata()?.ino()),
        }
    }

    /// Call this only once no process of this task can write to the seat.
    pub fn release(&self) -> io::Result<()> {
        if !self.mount.is_local() {
            nix::unistd::syncfs(&self.locks.0)?;
        }
        let wanted = self.asked.lock().expect("a panic ends the process").stands;
        self.amend(|record| {
            record.released = true;
            record.wanted = wanted;
        })
    }

    fn amend(&self, change: impl FnOnce(&mut ClaimRecord)) -> io::Result<()> {
        let mut claim = self.claim_now();
        change(&mut claim.record);
        // A claim's record never repeats, or a contender could take two changes for none.
        claim.record.beat += 1;
        self.write(&claim)
    }

    fn write(&self, claim: &Claim) -> io::Result<()> {
        match &claim.file {
            Some(file) => self.claims.write(file, &claim.record),
            None => Ok(()),
        }
    }

    /// Tells the tasks on this disk's own host by locks, which lapse exactly when this task dies.
    fn show(&self, holder: &Holder) -> io::Result<()> {
        if !self.mount.is_local() {
            return Ok(());
        }
        let slot = holder.slot.as_ref().map(LockByte::Slot);
        // The new byte is set before the old one is cleared, so that one of them always shows.
        if holder.borrowed {
            self.locks.set(LockByte::Borrowed)?;
        } else if let Some(slot) = slot {
            self.locks.set(slot)?;
        }
        if holder.leaving {
            self.locks.set(LockByte::Leaving)?;
        }
        if !holder.borrowed {
            self.locks.clear(LockByte::Borrowed)?;
        } else if let Some(slot) = slot {
            self.locks.clear(slot)?;
        }
        Ok(())
    }

    fn claim_now(&self) -> MutexGuard<'_, Claim> {
        self.claim.lock().expect("a panic ends the process")
    }
}

fn overtaken() -> io::Error {
    io::Error::other("another task has taken the seat")
}
