//! Leases, by the shipped rules. The late writes of a holder that has vanished are left to the
//! lease's own model check.

use std::path::Path;
use std::time::Duration;

use super::World;
use crate::core::lease::{
    ClaimRead, ClaimRecord, Family, HeldLease, Holder, LeaseConfig, LeaseStatus, Locks, MountInfo,
    Renewal, Takeover,
};
use crate::core::takeover::TakeoverHooks;
use crate::core::{RunId, timing};

/// A host that is cut off from the storage keeps its locks for this long.
const LOCK_TIMEOUT: Duration = Duration::from_secs(45);

pub fn shared_leases(locks: Locks) -> LeaseConfig {
    LeaseConfig {
        mount: MountInfo { family: Family::Nfs, locks, client: String::new() },
        ttl: Duration::from_secs(15),
        takeover: Takeover::Fast,
        asks_first: false,
        evicts: false,
        settle: timing::STALE,
    }
}

impl World {
    pub fn reaches_storage(&self, task: usize) -> bool {
        self.hosts[self.task(task).host].storage_cut_at.is_none()
    }

    /// Whether the task is neither paused nor frozen.
    pub fn is_awake(&self, task: usize) -> bool {
        let task = self.task(task);
        !task.is_paused && task.held_leases.values().all(|(_, lease)| lease.holds(self.now))
    }

    pub(super) fn lease_status(&mut self, task: usize, disk: usize) -> LeaseStatus {
        let folder = &self.folders[disk];
        let Some(config) = &self.leases else {
            return folder.holder.map_or(LeaseStatus::Free, |_| LeaseStatus::Held);
        };
        let read = folder
            .claim
            .clone()
            .map_or(ClaimRead::Unclaimed, |(number, claim)| ClaimRead::Claim(number, *claim));
        let is_locked = folder.holder.is_some_and(|holder| {
            let host = &self.hosts[self.task(holder).host];
            let cut_for = host.storage_cut_at.map(|time| self.now - time);
            !host.is_evicted && cut_for.is_none_or(|time| time < LOCK_TIMEOUT)
        });
        let holder_runs = folder.holder.is_some_and(|holder| self.is_awake(holder));
        let watch =
            self.tasks[task].as_mut().expect("the task runs").watches.entry(disk).or_default();
        watch.see(config, Some(read), self.now, self.now);
        let status = watch.status(config);
        if !is_locked || !watch.asks_for_lock(config, status) {
            return status;
        }
        if holder_runs && config.evicts {
            self.engines.broken = Some("the evict hook is due for a task that runs");
        }
        LeaseStatus::Locked
    }

    pub(super) fn takeover_hooks(&self) -> TakeoverHooks {
        let evict = self.leases.as_ref().is_some_and(|config| config.evicts);
        TakeoverHooks { evict, fence: false }
    }

    /// Like the shipped hook, this leaves a host alone that is not cut off.
    pub(super) fn evict_holder(&mut self, seat: &Path) {
        let folders = self.folders.iter().filter(|folder| Path::new(&folder.name) == seat);
        for holder in folders.filter_map(|folder| folder.holder) {
            let host = self.task(holder).host;
            self.hosts[host].is_evicted = self.hosts[host].storage_cut_at.is_some();
        }
    }

    /// The claim that has not been released, with what its holder last said.
    pub(super) fn live_claim(&self, disk: usize) -> Option<(u64, Box<ClaimRecord>)> {
        let folder = &self.folders[disk];
        let (number, claim) = match (&folder.claim, folder.holder) {
            (Some((number, claim)), _) if !claim.released => (*number, (**claim).clone()),
            (None, Some(holder)) => (
                0,
                shared_leases(Locks::Taken).new_claim(
                    self.task(holder).run,
                    None,
                    Holder::default(),
                ),
            ),
            _ => return None,
        };
        Some((number, ClaimRecord { holder: folder.label.clone(), ..claim }.into()))
    }

    /// Returns the lease's number.
    pub(super) fn take_lease(&mut self, task: usize, disk: usize, holder: Holder) -> u64 {
        if let Some(old) = self.folders[disk].holder {
            if self.is_awake(old) {
                self.engines.broken = Some("a seat is taken from a task that runs");
            }
            if self.task_mut(old).disk.take_if(|used| *used == disk).is_some() {
                self.engines.crash(disk);
            }
        }
        let Some(config) = self.leases.clone() else { return 0 };
        let number = self.folders[disk].claim.as_ref().map_or(1, |(number, _)| number + 1);
        let tenure = RunId((disk as u64) << 32 | number);
        self.folders[disk].claim = Some((number, config.new_claim(tenure, None, holder).into()));
        let lease = HeldLease::new(config.ttl, self.now);
        self.task_mut(task).held_leases.insert(disk, (number, lease));
        number
    }

    pub(super) fn release(&mut self, task: usize, disk: usize) {
        if self.task(task).disk == Some(disk) {
            self.engines.broken = Some("a seat is released before its engine has been stopped");
        }
        let is_clean = self.reaches_storage(task);
        let held = self.task_mut(task).held_leases.remove(&disk).map(|(number, _)| number);
        let folder = &mut self.folders[disk];
        if let Some((_, claim)) = folder.claim.as_mut().filter(|(number, _)| held == Some(*number))
        {
            claim.released = is_clean;
        }
        folder.holder = None;
    }

    /// Renews a task's leases if it can. Returns false if it has lost one.
    pub fn keep_leases(&mut self, task: usize) -> bool {
        if self.task(task).is_paused || !self.reaches_storage(task) {
            return true;
        }
        for (disk, (number, lease)) in
            &mut self.tasks[task].as_mut().expect("the task runs").held_leases
        {
            let renewal = lease.next_renewal(self.now);
            match self.folders[*disk].claim.as_mut().filter(|(highest, _)| highest == number) {
                _ if self.now < lease.due() => continue,
                Some((highest, claim)) => {
                    claim.beat += 1;
                    *highest += u64::from(renewal == Renewal::Advance);
                    *number = *highest;
                }
                None if renewal == Renewal::Advance => return false,
                None => self.engines.broken = Some("a task renews a lease that another has taken"),
            }
            lease.kept(renewal, self.now, self.now);
        }
        true
    }
}
