//! The seats on each host's volume, with the shipped choice among them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::World;
use crate::core::SeatId;
use crate::core::lease::{ClaimRecord, Holder, LeaseStatus};
use crate::core::record::Record;
use crate::core::seat_choice::{Candidate, Choice, State, choose};
use crate::core::step::{Label, LeaseOp, Marker, Outcome, TakenSeat};
use crate::core::volume::Busy;
use crate::verify::fakes::{Dataset, Disk};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Folder {
    pub host: usize,
    pub name: String,
    pub record: Option<Arc<Record>>,
    /// The data that an upgrade has made.
    pub(super) next: Option<Dataset>,
    pub markers: BTreeSet<Marker>,
    pub holder: Option<usize>,
    /// What its last holder said of itself.
    pub(super) label: Holder,
    /// On a shared volume, its highest claim.
    pub(super) claim: Option<(u64, Box<ClaimRecord>)>,
    /// The task that has asked for it, and whether it did so as the holder's successor.
    wanted: Option<(usize, bool)>,
    /// How often an engine has been started on it.
    pub starts: u64,
    /// An operator has chosen to do without its data.
    pub is_forfeit: bool,
    pub is_retired: bool,
    /// It is another cluster's, and must stay as it is here.
    pub sealed: Option<Arc<(Record, Option<Dataset>)>>,
}

impl Folder {
    /// The task has ended.
    pub(super) fn forget(&mut self, task: usize) {
        self.holder.take_if(|holder| *holder == task);
        self.wanted.take_if(|(asker, _)| *asker == task);
    }
}

/// A copy of a seat's record and data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Snapshot {
    record: Option<Arc<Record>>,
    data: Option<Dataset>,
}

impl World {
    pub fn snapshot(&self, disk: usize) -> Snapshot {
        Snapshot {
            record: self.folders[disk].record.clone(),
            data: self.engines.disks[disk].data.clone(),
        }
    }

    pub fn restore(&mut self, disk: usize, snapshot: Snapshot) {
        self.folders[disk].record = snapshot.record;
        self.engines.disks[disk].data = snapshot.data;
    }

    pub fn disks_of(&self, host: usize) -> Vec<usize> {
        let is_there =
            |folder: &Folder| !folder.is_retired && (self.leases.is_some() || folder.host == host);
        (0..self.folders.len()).filter(|disk| is_there(&self.folders[*disk])).collect()
    }

    /// Returns the index of the new seat's disk.
    pub fn add_folder(&mut self, host: usize, name: String) -> usize {
        self.folders.push(Folder { host, name, ..Folder::default() });
        self.engines.disks.push(Disk { side: self.hosts[host].side, ..Disk::default() });
        self.folders.len() - 1
    }

    /// These disks are lost, and with them the writes that no other member has. A seat answers for
    /// the writes of those that it has dropped, so they do not count.
    pub fn write_off(&mut self, lost: &[usize]) {
        for disk in lost {
            let Some(record) = &self.folders[*disk].record else { continue };
            // Promise 3 names this limit: beside a witness, half a copy leaves one usable disk.
            let is_listed = |other: &Arc<Record>| {
                record.membership.roster.contains_key(&other.seat)
                    && !(self.witness.is_some() && other.membership.ballot().is_copying)
            };
            let is_survivor = |other: &usize| {
                !lost.contains(other) && self.folders[*other].record.as_ref().is_some_and(is_listed)
            };
            let survivors: Vec<usize> = (0..self.folders.len()).filter(is_survivor).collect();
            self.engines.write_off(*disk, &survivors);
        }
    }

    /// Whether a successor asks for a task's own seat, or any task for a borrowed one.
    pub(super) fn is_wanted(&self, disk: usize) -> bool {
        self.is_asked_for(disk, !self.folders[disk].label.borrowed)
    }

    fn is_asked_for(&self, disk: usize, by_successor: bool) -> bool {
        self.folders[disk].wanted.is_some_and(|(_, kind)| kind == by_successor)
    }

    pub(super) fn lease(&mut self, task: usize, op: LeaseOp) -> Outcome {
        match op {
            LeaseOp::Claim { may_ask, may_share } => return self.claim(task, may_ask, may_share),
            LeaseOp::ClaimWhole { ask } => return self.claim_whole(task, ask.map(|run| run.0)),
            LeaseOp::Borrow { only } => return self.borrow(task, only),
            LeaseOp::Label(folder, label) => self.label(task, &folder, label),
            LeaseOp::Withdraw { folder, .. } => self.label(task, &folder, Label::Leaving),
            LeaseOp::AwaitRequest(folder, _) => {
                return Outcome::Answer(self.is_wanted(self.held_disk(task, &folder)));
            }
            LeaseOp::ListVanished => return Outcome::Vanished(Vec::new()),
            LeaseOp::SecureNumber(_) | LeaseOp::Consent(_) => {}
        }
        Outcome::Done
    }

    fn label(&mut self, task: usize, folder: &str, label: Label) {
        let disk = self.held_disk(task, folder);
        label.apply(&mut self.folders[disk].label);
    }

    fn candidate(&mut self, task: usize, disk: usize) -> Candidate {
        let status = self.lease_status(task, disk);
        let Folder { name, record, label, .. } = &self.folders[disk];
        let state = match status {
            LeaseStatus::Free if self.is_asked_for(disk, true) => State::Promised,
            LeaseStatus::Free => State::Free,
            LeaseStatus::Promised => State::Promised,
            _ => State::of(label, status, self.task(task).slot.as_ref()),
        };
        Candidate { name: name.clone(), record: record.as_deref().cloned(), state }
    }

    fn withdraw_requests(&mut self, task: usize) {
        for folder in &mut self.folders {
            folder.wanted.take_if(|(asker, _)| *asker == task);
        }
    }

    fn claim(&mut self, task: usize, may_ask: bool, may_share: bool) -> Outcome {
        self.withdraw_requests(task);
        let host = self.task(task).host;
        let disks = self.disks_of(host);
        let candidates: Vec<Candidate> =
            disks.iter().map(|disk| self.candidate(task, *disk)).collect();
        let choice = choose(&candidates, "", self.task(task).slot.as_ref(), may_share);
        let (index, request) = match choice {
            Choice::Take(index) => {
                return Outcome::Taken(vec![self.take(task, disks[index], false)]);
            }
            Choice::Create => {
                let disk = self.add_folder(host, format!("disk{}", self.folders.len()));
                return Outcome::Taken(vec![self.take(task, disk, false)]);
            }
            Choice::Reclaim(index) => (index, Some(false)),
            Choice::Succeed(index) => (index, may_ask.then_some(true)),
            Choice::Wait(index) => (index, None),
        };
        if let Some(as_successor) = request {
            self.folders[disks[index]].wanted = Some((task, as_successor));
        }
        Outcome::Busy(Busy {
            seat: candidates[index].name.clone(),
            status: LeaseStatus::Held,
            claim: None,
        })
    }

    fn claim_whole(&mut self, task: usize, ask: Option<u64>) -> Outcome {
        self.withdraw_requests(task);
        let host = self.task(task).host;
        let disk = self
            .disks_of(host)
            .pop()
            .unwrap_or_else(|| self.add_folder(host, format!("disk{}", self.folders.len())));
        let status = match self.lease_status(task, disk) {
            LeaseStatus::Free if self.is_asked_for(disk, true) => LeaseStatus::Promised,
            LeaseStatus::Free => return Outcome::Taken(vec![self.take(task, disk, false)]),
            status => status,
        };
        let claim = self.live_claim(disk);
        if ask.is_some() && claim.as_ref().map(|(_, claim)| claim.tenure.0) == ask {
            self.folders[disk].wanted = Some((task, true));
        }
        Outcome::Busy(Busy { seat: self.folders[disk].name.clone(), status, claim })
    }

    fn borrow(&mut self, task: usize, only: Option<BTreeSet<SeatId>>) -> Outcome {
        let mut disks = self.disks_of(self.task(task).host);
        disks.retain(|disk| {
            if self.folders[*disk].holder == Some(task) {
                return false;
            }
            let Candidate { state, record, .. } = self.candidate(task, *disk);
            let is_named =
                only.as_ref().is_none_or(|ids| record.is_some_and(|it| ids.contains(&it.seat)));
            is_named && state == State::Free && !self.is_asked_for(*disk, false)
        });
        Outcome::Taken(disks.into_iter().map(|disk| self.take(task, disk, true)).collect())
    }

    fn take(&mut self, task: usize, disk: usize, borrowed: bool) -> TakenSeat {
        let label = Holder {
            name: format!("task{task}"),
            slot: self.task(task).slot.clone(),
            borrowed,
            ..Holder::default()
        };
        let lease = self.take_lease(task, disk, label.clone());
        let folder = &mut self.folders[disk];
        folder.holder = Some(task);
        folder.label = label;
        let taken = TakenSeat {
            is_local: self.leases.is_none(),
            folder: folder.name.clone(),
            lease,
            record: Ok(folder.record.as_deref().cloned()),
        };
        self.rewire();
        taken
    }
}
