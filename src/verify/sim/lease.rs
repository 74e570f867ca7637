//! Leases on a volume that all nodes share, by the shipped rules. Late writes are left to the
//! model check.

use std::time::Duration;

use super::world::Shared;
use crate::core::RunId;
use crate::core::lease::Takeover;
use crate::core::lease::{ClaimRead, HeldLease, Holder, LeaseConfig, LeaseStatus, Renewal};
use crate::core::lease::{Family, Locks, MountInfo};
use crate::core::timing;

/// A node that is cut off from the storage keeps its locks for this long.
const LOCK_TIMEOUT: Duration = Duration::from_secs(45);

pub fn terms(locks: Locks) -> LeaseConfig {
    LeaseConfig {
        reach: MountInfo { family: Family::Nfs, locks, client: String::new() },
        ttl: Duration::from_secs(15),
        takeover: Takeover::Fast,
        asks_first: false,
        settle: timing::STALE,
    }
}

impl Shared {
    pub fn reaches_storage(&self, task: usize) -> bool {
        self.nodes[self.tasks[task].node].storage_cut_at.is_none()
    }

    /// Neither paused nor frozen.
    pub fn is_awake(&self, task: usize) -> bool {
        let task = &self.tasks[task];
        !task.paused && task.tenures.values().all(|(_, tenure)| tenure.holds(self.now))
    }

    pub fn standing(&mut self, task: usize, disk: usize) -> LeaseStatus {
        let holder = self.folders[disk].holder;
        let Some(terms) = &self.terms else {
            return holder.map_or(LeaseStatus::Free, |_| LeaseStatus::Held);
        };
        let sight = self.folders[disk]
            .claim
            .clone()
            .map_or(ClaimRead::Unclaimed, |(n, stamp)| ClaimRead::Claim(n, stamp));
        let locked = holder.is_some_and(|holder| {
            let cut_at = self.nodes[self.tasks[holder].node].storage_cut_at;
            cut_at.is_none_or(|time| self.now - time < LOCK_TIMEOUT)
        });
        let watch = self.tasks[task].watches.entry(disk).or_default();
        watch.see(terms, Some(sight), self.now, self.now);
        match watch.standing(terms) {
            LeaseStatus::Free if locked && watch.heeds_lock(terms) => LeaseStatus::Locked,
            standing => standing,
        }
    }

    pub fn claim(&mut self, task: usize, disk: usize, holder: Holder) {
        if let Some(old) = self.folders[disk].holder {
            if self.is_awake(old) {
                self.fault = Some("a seat is taken from a task that runs");
            }
            if self.tasks[old].disk.take_if(|used| *used == disk).is_some() {
                self.engines.crash(disk);
            }
        }
        let Some(terms) = &self.terms else { return };
        let number = self.folders[disk].claim.as_ref().map_or(1, |(number, _)| number + 1);
        self.folders[disk].claim =
            Some((number, terms.stamp(RunId(self.random.u64(..)), None, holder)));
        self.tasks[task].tenures.insert(disk, (number, HeldLease::new(terms.ttl, self.now)));
    }

    pub fn release(&mut self, task: usize, disk: usize) {
        let clean = self.tasks[task].alive && self.reaches_storage(task);
        let held = self.tasks[task].tenures.remove(&disk).map(|(number, _)| number);
        if let Some((_, stamp)) =
            self.folders[disk].claim.as_mut().filter(|(number, _)| held == Some(*number))
        {
            stamp.released = clean;
        }
    }

    /// Renews a task's leases if it can. Returns false if it has lost one.
    pub fn keep_leases(&mut self, task: usize) -> bool {
        if self.tasks[task].paused || !self.reaches_storage(task) {
            return true;
        }
        for (disk, (number, tenure)) in &mut self.tasks[task].tenures {
            let upkeep = tenure.upkeep(self.now);
            match self.folders[*disk].claim.as_mut().filter(|(highest, _)| highest == number) {
                _ if self.now < tenure.due() => continue,
                Some((highest, stamp)) => {
                    stamp.beat += 1;
                    *highest += u64::from(upkeep == Renewal::Advance);
                    *number = *highest;
                }
                None if upkeep == Renewal::Advance => return false,
                None => self.fault = Some("a task renews a lease that another has taken"),
            }
            tenure.kept(upkeep, self.now, self.now);
        }
        true
    }
}
