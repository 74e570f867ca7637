//! A seat's lease: the kernel's lock, and a numbered claim. Every call here may hang on the volume.

mod claims;
mod held;
pub(super) mod locks;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::Vanished;
use super::files::Owner;
use crate::core::lease::{ClaimRead, Holder, LeaseConfig, LeaseStatus, Locks, Watch};
use crate::core::timing;
use crate::core::{RunId, Slot};
use crate::random;
pub use claims::Asker;
use claims::Claims;
pub use held::Lease;
use locks::{LockByte, LockFile};

/// One seat's lease, as a task that does not hold it follows it.
pub struct Contender {
    seat: PathBuf,
    config: Arc<LeaseConfig>,
    owner: Owner,
    claims: Claims,
    watch: Watch,
    born: Instant,
    listed: Option<Instant>,
    /// The outcome of the last look.
    status: LeaseStatus,
    /// A request by kernel lock. It stands for as long as this file is open.
    request: Option<LockFile>,
    /// A reading that an earlier look has stopped waiting for, with the time of its start.
    hanging: Option<(Duration, mpsc::Receiver<io::Result<ClaimRead>>)>,
}

impl Contender {
    pub fn new(seat: &Path, config: Arc<LeaseConfig>, owner: Owner) -> Self {
        Self {
            seat: seat.into(),
            claims: Claims::new(seat, !config.mount.is_local(), owner),
            config,
            owner,
            watch: Watch::default(),
            born: Instant::now(),
            listed: None,
            status: LeaseStatus::Unproven,
            request: None,
            hanging: None,
        }
    }

    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    pub fn look(&mut self) -> io::Result<LeaseStatus> {
        self.status = LeaseStatus::Unproven;
        self.status = self.judge()?;
        Ok(self.status)
    }

    fn judge(&mut self) -> io::Result<LeaseStatus> {
        let Some((started, reading)) = self.read() else { return Ok(LeaseStatus::Unanswered) };
        self.watch.see(&self.config, reading.as_ref().ok().cloned(), started, self.born.elapsed());
        reading?;
        let status = self.watch.status(&self.config);
        let exact = self.is_exact();
        let decides = self.watch.asks_for_lock(&self.config, status);
        if !((exact || decides) && self.lock_file()?.shows(LockByte::Held)?) {
            return Ok(status);
        }
        Ok(match self.watch.live_claim() {
            _ if exact => LeaseStatus::Held,
            Some(claim) if claim.mount.is_local() => LeaseStatus::Held,
            Some(_) => LeaseStatus::Locked,
            None => LeaseStatus::Promised,
        })
    }

    /// Who holds the seat. Of the slots that a lock can show, only `my_slot` is looked for.
    pub fn holder(&self, my_slot: Option<&Slot>) -> io::Result<Holder> {
        let mut holder =
            self.watch.live_claim().map(|claim| claim.holder.clone()).unwrap_or_default();
        if self.is_exact() {
            let locks = self.lock_file()?;
            holder.borrowed = locks.shows(LockByte::Borrowed)?;
            holder.leaving = locks.shows(LockByte::Leaving)?;
            if let Some(slot) = my_slot {
                // The lock overrules the claim, which a full disk may have left out of date.
                if locks.shows(LockByte::Slot(slot))? {
                    holder.slot = Some(slot.clone());
                } else if holder.slot.as_ref() == Some(slot) {
                    holder.slot = None;
                }
            }
        }
        Ok(holder)
    }

    /// Whether another task on this disk has asked for the seat by a lock.
    pub fn is_asked_for(&self, asker: Asker) -> io::Result<bool> {
        Ok(self.config.mount.is_local() && self.lock_file()?.shows(asker.into())?)
    }

    /// Asks whoever holds the seat, until [`Self::withdraw`].
    pub fn ask(&mut self, asker: Asker) -> io::Result<()> {
        if !self.is_exact() {
            return self.ask_this_holder(asker);
        }
        let locks = self.lock_file()?;
        locks.set(asker.into())?;
        self.request = Some(locks);
        self.watch.asked = self.watch.claim().map(|claim| claim.tenure);
        Ok(())
    }

    /// Asks the holder that was last seen. The request lapses unless it is repeated.
    pub fn ask_this_holder(&mut self, asker: Asker) -> io::Result<()> {
        let Some(tenure) = self.watch.live_claim().map(|claim| claim.tenure) else { return Ok(()) };
        self.watch.asked = Some(tenure);
        self.claims.ask(asker, tenure)
    }

    pub fn withdraw(&mut self) {
        self.request = None;
    }

    /// The last holder, if its replacement waits for consent.
    pub fn vanished(&self) -> Option<Vanished> {
        let waits = matches!(self.status, LeaseStatus::Vanished | LeaseStatus::Opaque);
        if !waits || self.watch.consent == self.watch.number() {
            return None;
        }
        Some(Vanished {
            seat: self.seat.clone(),
            number: self.watch.number().unwrap_or(0),
            holder: self.watch.claim().map(|claim| claim.holder.clone()),
            unseen: self.status == LeaseStatus::Opaque,
        })
    }

    pub fn consent(&mut self, number: u64) {
        self.watch.consent = Some(number);
    }

    /// Call this only after a look that found the seat free. `None` if another task was faster.
    pub fn take(&mut self, holder: Holder) -> io::Result<Option<Lease>> {
        let Some(last) = self.watch.number() else { return Ok(None) };
        let locks = self.lock_file()?;
        if self.config.mount.locks == Locks::Taken && !locks.set(LockByte::Held)? {
            return Ok(None);
        }
        let claim = self.config.new_claim(
            RunId(random::number()),
            self.watch.exposure(&self.config),
            holder,
        );
        // A full local disk must not keep out the task that could prune it.
        let may_defer = self.is_exact();
        self.watch = Watch::default();
        self.listed = None;
        Lease::claim(self.claims.clone(), locks, last, claim, may_defer)
    }

    /// Whether the kernel's locks say all: this task and any holder are on the disk's own host.
    fn is_exact(&self) -> bool {
        self.config.mount.is_local()
            && self.watch.live_claim().is_none_or(|claim| claim.mount.is_local())
    }

    /// A reading of the highest claim, with the time of its start. `None` if it hangs.
    fn read(&mut self) -> Option<(Duration, io::Result<ClaimRead>)> {
        let Some(patience) = self.config.patience(&self.watch) else {
            return Some((self.born.elapsed(), self.reader()()));
        };
        let (started, answer) = self.hanging.take().unwrap_or_else(|| {
            let (started, read, (sender, answer)) =
                (self.born.elapsed(), self.reader(), mpsc::channel());
            std::thread::spawn(move || drop(sender.send(read())));
            (started, answer)
        });
        let reading = answer.recv_timeout(patience).ok();
        self.hanging = reading.is_none().then_some((started, answer));
        Some((started, reading?))
    }

    /// Listing the claims writes to a shared volume, so a claim that is renewed is only reread.
    fn reader(&mut self) -> impl FnOnce() -> io::Result<ClaimRead> + use<> {
        let doubted = |claim: &crate::core::lease::ClaimRecord| {
            let quiet = self.watch.stillness() > Duration::from_millis(claim.ttl_ms) / 3;
            (quiet || claim.mount.is_local())
                && self.listed.is_none_or(|at| at.elapsed() > timing::LIST_CLAIMS)
        };
        let is_current = self.watch.live_claim().is_some_and(|claim| !doubted(claim));
        let known = self.watch.number().filter(|_| is_current && !self.config.mount.is_local());
        if known.is_none() {
            self.listed = Some(Instant::now());
        }
        let claims = self.claims.clone();
        move || claims.read(known.map_or_else(|| claims.highest(), Ok)?)
    }

    fn lock_file(&self) -> io::Result<LockFile> {
        LockFile::open(&self.seat.join("lease"), self.owner)
    }
}

impl From<Asker> for LockByte<'_> {
    fn from(asker: Asker) -> Self {
        match asker {
            Asker::Successor => Self::Successor,
            Asker::Reclaimer => Self::Reclaim,
        }
    }
}
