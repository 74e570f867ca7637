//! When a holder must freeze, and when a contender may take over. No I/O and no clock: each task
//! passes in times from its own monotonic clock, and no time ever goes from one task to another.
//!
//! A holder's renewal counts from its start, for two thirds of the TTL. A contender cannot see
//! that renewal before it began, and waits a whole TTL from there. So the holder has frozen by
//! then, with a third to spare for caches. To thaw, it needs the number that the contender needs.

use std::net::IpAddr;
use std::time::Duration;

use crate::core::rules::Rule;
use crate::core::timing;
use crate::core::{RunId, Slot};

/// How one task reaches the volume. Another task may reach the same volume in another way.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MountInfo {
    pub family: Family,
    pub locks: Locks,
    /// One mount in one boot of one host. Tasks that share it also share its unsent writes.
    pub client: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    Local,
    Nfs,
    Gluster,
    Ceph,
    /// It gets every precaution that any of the others needs.
    Other,
}

/// What a task does with the kernel's locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Locks {
    Taken,
    /// It respects the locks of others, and takes none. NFSv3 never frees a dead host's lock.
    Heeded,
    Unusable,
}

/// What follows when a holder has vanished on shared storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Takeover {
    /// The next holder first shuts out the late writes of the one that vanished.
    Safe,
    Fast,
    /// The takeover has the precautions of `Safe`, and also needs consent.
    Manual,
}

/// One task's side of every lease on a volume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LeaseConfig {
    pub reach: MountInfo,
    pub ttl: Duration,
    pub takeover: Takeover,
    /// An unclean takeover needs the consent of an operator or a hook.
    pub asks_first: bool,
    /// For how long a released seat is left alone, so that cached records expire.
    pub settle: Duration,
}

/// What a claim's file holds. Only the task that made the claim writes to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClaimRecord {
    /// The random id of this holding, which stays the same from a task's claim to its release.
    pub tenure: RunId,
    pub beat: u64,
    pub ttl_ms: u64,
    pub reach: MountInfo,
    /// Every process of the holder's is gone, and its writes are flushed.
    pub released: bool,
    /// A task has asked for the seat, and has the first right to it.
    pub wanted: bool,
    /// The claim whose late writes can still reach the files.
    pub exposed_to: Option<u64>,
    pub holder: Holder,
}

/// What a holder tells the other tasks of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holder {
    pub name: String,
    pub slot: Option<Slot>,
    pub borrowed: bool,
    pub leaving: bool,
    /// It has started the program of `single` on this volume.
    pub runs: bool,
    /// Where that program takes connections now.
    pub serves_at: Option<IpAddr>,
    /// The name of the standby that should ask for the seat. Empty means any.
    pub successor: Option<String>,
}

/// One reading of the highest claim.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClaimRead {
    Unclaimed,
    Claim(u64, ClaimRecord),
    /// The claim is half written, damaged, or of a later format.
    Garbled(u64, Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LeaseStatus {
    Free,
    /// The lease is free, but this task must wait for caches to expire or for a task that asked
    /// first.
    Promised,
    Held,
    /// Its holder has not been seen to renew yet.
    Unproven,
    /// Its holder has stopped renewing, and may be replaced once that has lasted this long.
    Silent(Duration),
    /// The holder has been silent for long enough, but the kernel's lock is still taken.
    Locked,
    /// The holder has been silent for long enough, but a takeover needs consent.
    Vanished,
    /// The holder is on the volume's own host, and this task cannot see its lock.
    Opaque,
}

/// A contender's knowledge of one lease.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Watch {
    sight: Option<ClaimRead>,
    /// The end of the first reading that gave `sight`, and the start of the last.
    span: (Duration, Duration),
    renews: bool,
    /// The tenure whose holder this task has asked to yield.
    pub asked: Option<RunId>,
    /// The claim that may be taken over although that needs consent.
    pub consent: Option<u64>,
}

/// A holder's knowledge of its own lease on shared storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HeldLease {
    ttl: Duration,
    /// The start of the last renewal that counts.
    pub renewed: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Renewal {
    /// Take the kernel's lock again, and raise the beat.
    Renew,
    /// Take the kernel's lock again, and win the next number.
    Advance,
}

impl LeaseConfig {
    pub fn stamp(&self, tenure: RunId, exposed_to: Option<u64>, holder: Holder) -> ClaimRecord {
        ClaimRecord {
            tenure,
            beat: 0,
            ttl_ms: self.ttl.as_millis() as u64,
            reach: self.reach.clone(),
            released: false,
            wanted: false,
            exposed_to,
            holder,
        }
    }

    /// What shuts out the late writes of a holder that vanished: a longer wait, and new inodes.
    fn precautions(&self, theirs: Option<&MountInfo>) -> (bool, bool) {
        let locked = |reach: &MountInfo| reach.locks == Locks::Taken;
        match theirs {
            _ if self.takeover == Takeover::Fast => (false, false),
            Some(theirs) if theirs.is_local() || theirs.client == self.reach.client => {
                (false, false)
            }
            Some(MountInfo { family: Family::Gluster, .. }) => {
                (Rule::OutwaitLateWrites.holds(), false)
            }
            Some(MountInfo { family: Family::Nfs, .. }) => (false, Rule::RenewInodes.holds()),
            // Ceph evicts a client before it gives that client's lock to another.
            Some(theirs)
                if theirs.family == Family::Ceph && locked(theirs) && locked(&self.reach) =>
            {
                (false, false)
            }
            _ => (true, true),
        }
    }
}

impl Watch {
    /// Takes one reading, which is `None` if it failed.
    pub fn see(
        &mut self,
        terms: &LeaseConfig,
        sight: Option<ClaimRead>,
        started: Duration,
        ended: Duration,
    ) {
        let stalled = ended - started > terms.ttl / 3;
        if sight == self.sight && !stalled {
            self.span.1 = started;
            return;
        }
        self.renews = self.sight.is_some() && sight != self.sight;
        let since = if Rule::WatchFromAnswer.holds() { ended } else { started };
        self.sight = sight;
        self.span = (since, since);
    }

    pub fn number(&self) -> Option<u64> {
        match self.sight.as_ref()? {
            ClaimRead::Unclaimed => Some(0),
            ClaimRead::Claim(number, _) | ClaimRead::Garbled(number, _) => Some(*number),
        }
    }

    pub fn stamp(&self) -> Option<&ClaimRecord> {
        match &self.sight {
            Some(ClaimRead::Claim(_, stamp)) => Some(stamp),
            _ => None,
        }
    }

    /// The stamp of a claim that was not released.
    pub fn live_stamp(&self) -> Option<&ClaimRecord> {
        self.stamp().filter(|stamp| !stamp.released)
    }

    pub fn stillness(&self) -> Duration {
        self.span.1.saturating_sub(self.span.0)
    }

    /// What the claims say. If that is `Free`, the kernel's lock still has its veto.
    pub fn standing(&self, terms: &LeaseConfig) -> LeaseStatus {
        let still = self.stillness();
        let consents = self.consent == self.number();
        let stamp = match &self.sight {
            None => return LeaseStatus::Unproven,
            Some(ClaimRead::Unclaimed) if still < terms.settle => return LeaseStatus::Promised,
            Some(ClaimRead::Unclaimed) => return LeaseStatus::Free,
            Some(_) => self.stamp(),
        };
        if let Some(stamp) = stamp.filter(|stamp| stamp.released) {
            let promised = stamp.wanted && self.asked != Some(stamp.tenure);
            let wait = if promised { timing::REQUEST_LAPSE } else { terms.settle };
            return if still < wait { LeaseStatus::Promised } else { LeaseStatus::Free };
        }
        if stamp.is_some_and(|stamp| stamp.reach.is_local()) {
            // A local holder never renews or freezes. Its lock is exact, and an NFS server honours
            // it.
            let sees = matches!(terms.reach.family, Family::Local | Family::Nfs)
                && terms.reach.locks != Locks::Unusable;
            let free = sees || consents || !Rule::BlindWaits.holds();
            return if free { LeaseStatus::Free } else { LeaseStatus::Opaque };
        }
        let ttl = match stamp {
            Some(stamp) if Rule::HoldersTtl.holds() => Duration::from_millis(stamp.ttl_ms),
            _ => terms.ttl,
        };
        let (outwait, _) = terms.precautions(stamp.map(|stamp| &stamp.reach));
        let needed =
            if outwait { ttl.max(HeldLease::span(ttl) + timing::LATE_WRITES) } else { ttl };
        match still {
            _ if still < HeldLease::span(ttl) && self.renews => LeaseStatus::Held,
            _ if still < HeldLease::span(ttl) => LeaseStatus::Unproven,
            _ if still < needed => LeaseStatus::Silent(needed),
            _ if (terms.asks_first || stamp.is_none()) && !consents => LeaseStatus::Vanished,
            _ => LeaseStatus::Free,
        }
    }

    /// Whether a taken kernel lock would be the last holder's, and so forbid a takeover.
    pub fn heeds_lock(&self, terms: &LeaseConfig) -> bool {
        let may_be_locked =
            self.stamp().is_none_or(|stamp| !stamp.released && stamp.reach.locks == Locks::Taken);
        terms.reach.locks != Locks::Unusable && may_be_locked && Rule::LockVetoes.holds()
    }

    /// The claim whose late writes the next holder must shut out with new inodes.
    pub fn exposure(&self, terms: &LeaseConfig) -> Option<u64> {
        let number = self.number().filter(|number| *number > 0)?;
        match self.stamp() {
            // That holder never ran its program, so its work on the files can be carried on.
            Some(ClaimRecord { exposed_to: Some(earlier), .. })
                if Rule::ExposureIsInherited.holds() =>
            {
                if terms.takeover == Takeover::Fast {
                    None
                } else {
                    Some(*earlier)
                }
            }
            Some(stamp) if stamp.released => None,
            stamp => terms.precautions(stamp.map(|stamp| &stamp.reach)).1.then_some(number),
        }
    }
}

impl HeldLease {
    /// `started` is from before the claim was made.
    pub fn new(ttl: Duration, started: Duration) -> Self {
        Self { ttl, renewed: started }
    }

    fn span(ttl: Duration) -> Duration {
        ttl * 2 / 3
    }

    /// From this time on, nothing of the holder's may run.
    pub fn deadline(&self) -> Duration {
        self.renewed + Self::span(self.ttl)
    }

    pub fn holds(&self, now: Duration) -> bool {
        now < self.deadline() || !Rule::FreezeWhenOverdue.holds()
    }

    pub fn due(&self) -> Duration {
        self.renewed + self.ttl / 5
    }

    pub fn upkeep(&self, now: Duration) -> Renewal {
        if self.holds(now) || !Rule::ThawByNumber.holds() {
            Renewal::Renew
        } else {
            Renewal::Advance
        }
    }

    /// Takes note of an upkeep that worked. Any that fails ends the tenure.
    pub fn kept(&mut self, upkeep: Renewal, started: Duration, ended: Duration) {
        if upkeep == Renewal::Advance || self.upkeep(ended) == Renewal::Renew {
            self.renewed = if Rule::RenewalFromStart.holds() { started } else { ended };
        }
    }
}

impl MountInfo {
    pub fn is_local(&self) -> bool {
        self.family == Family::Local
    }
}
