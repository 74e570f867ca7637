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
    pub mount: MountInfo,
    pub ttl: Duration,
    pub takeover: Takeover,
    /// An unclean takeover needs the consent of an operator or a hook.
    pub asks_first: bool,
    /// A hook can have the storage drop a silent holder's locks.
    pub evicts: bool,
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
    pub mount: MountInfo,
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
    /// The holder is silent, and the kernel's lock is still taken.
    Locked,
    /// A reading hangs. CephFS answers none until the last writer's host has answered or is evicted.
    Unanswered,
    /// The holder has been silent for long enough, but a takeover needs consent.
    Vanished,
    /// The holder is on the volume's own host, and this task cannot see its lock.
    Opaque,
}

/// A contender's knowledge of one lease.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Watch {
    reading: Option<ClaimRead>,
    /// The end of the first reading that gave this result, and the start of the last.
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
    /// Take the kernel's lock again, and raise the heartbeat.
    Renew,
    /// Take the kernel's lock again, and win the next number.
    Advance,
}

impl LeaseConfig {
    pub fn new_claim(&self, tenure: RunId, exposed_to: Option<u64>, holder: Holder) -> ClaimRecord {
        ClaimRecord {
            tenure,
            beat: 0,
            ttl_ms: self.ttl.as_millis() as u64,
            mount: self.mount.clone(),
            released: false,
            wanted: false,
            exposed_to,
            holder,
        }
    }

    /// For how long a reading may hang before the evict hook is due. The holder has frozen by then,
    /// if its renewals hang too.
    pub fn patience(&self, watch: &Watch) -> Option<Duration> {
        let claim = watch.live_claim().filter(|_| self.evicts && self.mount.family == Family::Ceph);
        claim.map(|claim| HeldLease::span(Duration::from_millis(claim.ttl_ms)))
    }

    /// What shuts out the late writes of a holder that vanished: a longer wait, and new inodes.
    fn precautions(&self, theirs: Option<&MountInfo>) -> (bool, bool) {
        let locked = |mount: &MountInfo| mount.locks == Locks::Taken;
        match theirs {
            _ if self.takeover == Takeover::Fast => (false, false),
            Some(theirs) if theirs.is_local() || theirs.client == self.mount.client => {
                (false, false)
            }
            Some(MountInfo { family: Family::Gluster, .. }) => {
                (Rule::OutwaitLateWrites.holds(), false)
            }
            Some(MountInfo { family: Family::Nfs, .. }) => (false, Rule::RenewInodes.holds()),
            // Ceph evicts a client before it gives that client's lock to another.
            Some(theirs)
                if theirs.family == Family::Ceph && locked(theirs) && locked(&self.mount) =>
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
        config: &LeaseConfig,
        reading: Option<ClaimRead>,
        started: Duration,
        ended: Duration,
    ) {
        // A stall may have held up the holder too, so it gets a new TTL to renew in. That would
        // undo the gain of an eviction, and a holder that keeps its lock has no need of it.
        let stalled = ended - started > config.ttl / 3;
        if reading == self.reading && (!stalled || config.evicts && self.heeds_lock(config)) {
            self.span.1 = started;
            return;
        }
        self.renews = self.reading.is_some() && reading != self.reading;
        let since = if Rule::WatchFromAnswer.holds() { ended } else { started };
        self.reading = reading;
        self.span = (since, since);
    }

    pub fn number(&self) -> Option<u64> {
        match self.reading.as_ref()? {
            ClaimRead::Unclaimed => Some(0),
            ClaimRead::Claim(number, _) | ClaimRead::Garbled(number, _) => Some(*number),
        }
    }

    pub fn claim(&self) -> Option<&ClaimRecord> {
        match &self.reading {
            Some(ClaimRead::Claim(_, claim)) => Some(claim),
            _ => None,
        }
    }

    /// The record of the highest claim, unless that was released.
    pub fn live_claim(&self) -> Option<&ClaimRecord> {
        self.claim().filter(|claim| !claim.released)
    }

    pub fn stillness(&self) -> Duration {
        self.span.1.saturating_sub(self.span.0)
    }

    /// What the claims say. If that is `Free`, the kernel's lock still has its veto.
    pub fn status(&self, config: &LeaseConfig) -> LeaseStatus {
        let still = self.stillness();
        let consents = self.consent == self.number();
        let claim = match &self.reading {
            None => return LeaseStatus::Unproven,
            Some(ClaimRead::Unclaimed) if still < config.settle => return LeaseStatus::Promised,
            Some(ClaimRead::Unclaimed) => return LeaseStatus::Free,
            Some(_) => self.claim(),
        };
        if let Some(claim) = claim.filter(|claim| claim.released) {
            let promised = claim.wanted && self.asked != Some(claim.tenure);
            let wait = if promised { timing::REQUEST_LAPSE } else { config.settle };
            return if still < wait { LeaseStatus::Promised } else { LeaseStatus::Free };
        }
        if claim.is_some_and(|claim| claim.mount.is_local()) {
            // A local holder never renews or freezes. Its lock is exact, and an NFS server honours
            // it.
            let sees = matches!(config.mount.family, Family::Local | Family::Nfs)
                && config.mount.locks != Locks::Unusable;
            let free = sees || consents || !Rule::BlindWaits.holds();
            return if free { LeaseStatus::Free } else { LeaseStatus::Opaque };
        }
        let ttl = match claim {
            Some(claim) if Rule::HoldersTtl.holds() => Duration::from_millis(claim.ttl_ms),
            _ => config.ttl,
        };
        let (outwait, _) = config.precautions(claim.map(|claim| &claim.mount));
        let needed =
            if outwait { ttl.max(HeldLease::span(ttl) + timing::LATE_WRITES) } else { ttl };
        match still {
            _ if still < HeldLease::span(ttl) && self.renews => LeaseStatus::Held,
            _ if still < HeldLease::span(ttl) => LeaseStatus::Unproven,
            _ if still < needed => LeaseStatus::Silent(needed),
            _ if (config.asks_first || claim.is_none()) && !consents => LeaseStatus::Vanished,
            _ => LeaseStatus::Free,
        }
    }

    /// Whether a taken kernel lock would be the last holder's, and so forbid a takeover.
    pub fn heeds_lock(&self, config: &LeaseConfig) -> bool {
        let may_be_locked =
            self.claim().is_none_or(|claim| !claim.released && claim.mount.locks == Locks::Taken);
        config.mount.locks != Locks::Unusable && may_be_locked && Rule::LockVetoes.holds()
    }

    /// Whether a taken kernel lock turns this status into `Locked`. The evict hook is due as soon
    /// as the holder must have frozen, so that it can work during the rest of the TTL.
    pub fn asks_for_lock(&self, config: &LeaseConfig, status: LeaseStatus) -> bool {
        let matters = match status {
            LeaseStatus::Free | LeaseStatus::Vanished => true,
            LeaseStatus::Silent(_) => config.evicts,
            _ => false,
        };
        matters && self.heeds_lock(config)
    }

    /// The claim whose late writes the next holder must shut out with new inodes.
    pub fn exposure(&self, config: &LeaseConfig) -> Option<u64> {
        let number = self.number().filter(|number| *number > 0)?;
        match self.claim() {
            // That holder never ran its program, so its work on the files can be carried on.
            Some(ClaimRecord { exposed_to: Some(earlier), .. })
                if Rule::ExposureIsInherited.holds() =>
            {
                if config.takeover == Takeover::Fast {
                    None
                } else {
                    Some(*earlier)
                }
            }
            Some(claim) if claim.released => None,
            claim => config.precautions(claim.map(|claim| &claim.mount)).1.then_some(number),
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

    pub fn next_renewal(&self, now: Duration) -> Renewal {
        if self.holds(now) || !Rule::ThawByNumber.holds() {
            Renewal::Renew
        } else {
            Renewal::Advance
        }
    }

    /// Takes note of a renewal that worked. After one that fails, the lease is lost.
    pub fn kept(&mut self, renewal: Renewal, started: Duration, ended: Duration) {
        if renewal == Renewal::Advance || self.next_renewal(ended) == Renewal::Renew {
            self.renewed = if Rule::RenewalFromStart.holds() { started } else { ended };
        }
    }
}

impl MountInfo {
    pub fn is_local(&self) -> bool {
        self.family == Family::Local
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_eviction_is_due_only_for_a_holder_that_has_frozen_and_takes_locks() {
        let asks_after = |seconds, evicts, locks| {
            let config = LeaseConfig {
                mount: MountInfo { family: Family::Nfs, locks, client: String::new() },
                ttl: Duration::from_secs(6),
                takeover: Takeover::Safe,
                asks_first: false,
                evicts,
                settle: Duration::ZERO,
            };
            let claim = config.new_claim(RunId(1), None, Holder::default());
            let mut watch = Watch::default();
            for time in [0, seconds].map(Duration::from_secs) {
                watch.see(&config, Some(ClaimRead::Claim(1, claim.clone())), time, time);
            }
            watch.asks_for_lock(&config, watch.status(&config))
        };
        assert!(!asks_after(3, true, Locks::Taken) && asks_after(4, true, Locks::Taken));
        assert!(!asks_after(5, false, Locks::Taken) && asks_after(6, false, Locks::Taken));
        assert!(!asks_after(4, true, Locks::Heeded));
    }
}
