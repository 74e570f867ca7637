//! A node's volume in memory, with the shipped choice of a seat.

use std::collections::BTreeSet;
use std::io;

use super::world::{Fake, Shared};
use crate::core::lease::{ClaimRecord, Holder, LeaseStatus};
use crate::core::seat_choice::{Candidate, Choice, State, choose};
use crate::core::{SeatId, Slot};
use crate::storage::{
    Busy, Change, Claim, Contents, Opened, Record, Room, Stored, Vanished, Volume,
};
use crate::verify::engines::Disk;

#[derive(Default)]
pub struct Folder {
    pub node: usize,
    name: String,
    pub record: Option<Record>,
    pub holder: Option<usize>,
    /// What its last holder said of itself.
    label: Holder,
    /// On a shared volume, its highest claim.
    pub claim: Option<(u64, ClaimRecord)>,
    /// The task that has asked for it, and whether it did so as the holder's successor.
    wanted: Option<(usize, bool)>,
}

pub struct Lease {
    fake: Fake,
    pub disk: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let shared = &mut *self.fake.get();
        shared.release(self.fake.task, self.disk);
        shared.folders[self.disk].holder.take_if(|task| *task == self.fake.task);
    }
}

impl Shared {
    pub fn disks_of(&self, node: usize) -> Vec<usize> {
        (0..self.folders.len())
            .filter(|disk| self.terms.is_some() || self.folders[*disk].node == node)
            .collect()
    }

    /// A seat answers for the writes of those that it has dropped, so they are not its heirs.
    pub fn write_off(&mut self, lost: &[usize]) {
        for disk in lost {
            let Some(record) = &self.folders[*disk].record else { continue };
            let listed = |other: &Record| record.membership.roster.contains_key(&other.seat);
            let is_heir = |other: &usize| {
                !lost.contains(other) && self.folders[*other].record.as_ref().is_some_and(listed)
            };
            self.engines
                .write_off(*disk, &(0..self.folders.len()).filter(is_heir).collect::<Vec<_>>());
        }
    }

    fn is_wanted(&self, disk: usize, by_successor: bool) -> bool {
        self.folders[disk]
            .wanted
            .is_some_and(|(task, kind)| self.tasks[task].alive && kind == by_successor)
    }

    fn candidate(&mut self, task: usize, disk: usize) -> Candidate {
        let (standing, slot) = (self.standing(task, disk), Slot::Number(self.tasks[task].slot));
        let Folder { name, record, label, .. } = &self.folders[disk];
        let state = match standing {
            LeaseStatus::Free if self.is_wanted(disk, true) => State::Promised,
            LeaseStatus::Free => State::Free,
            LeaseStatus::Promised => State::Promised,
            _ => State::of(label, standing, Some(&slot)),
        };
        Candidate { name: name.clone(), record: record.clone(), state }
    }

    /// An operation can report an error although it took effect.
    fn mishap(&mut self) -> io::Result<()> {
        if self.stormy && self.random.u8(..200) == 0 {
            Err(io::Error::other("an I/O error"))
        } else {
            Ok(())
        }
    }
}

impl Fake {
    fn take(&self, disk: usize, borrowed: bool) -> Opened<Lease> {
        let shared = &mut *self.get();
        let label = Holder {
            slot: Some(Slot::Number(shared.tasks[self.task].slot)),
            borrowed,
            ..Holder::default()
        };
        shared.claim(self.task, disk, label.clone());
        let folder = &mut shared.folders[disk];
        (folder.holder, folder.label) = (Some(self.task), label);
        Opened {
            seat: Lease { fake: self.clone(), disk },
            name: folder.name.clone(),
            record: Ok(folder.record.clone()),
        }
    }

    fn pick(&self, may_ask: bool) -> Result<usize, String> {
        let shared = &mut *self.get();
        let (node, slot) = (shared.tasks[self.task].node, shared.tasks[self.task].slot);
        shared
            .folders
            .iter_mut()
            .for_each(|folder| _ = folder.wanted.take_if(|(task, _)| *task == self.task));
        let disks = shared.disks_of(node);
        let candidates: Vec<Candidate> =
            disks.iter().map(|disk| shared.candidate(self.task, *disk)).collect();
        let (index, request) = match choose(&candidates, "", Some(&Slot::Number(slot))) {
            Choice::Take(index) => return Ok(disks[index]),
            Choice::Create => {
                shared.folders.push(Folder {
                    node,
                    name: format!("disk{}", shared.folders.len()),
                    ..Folder::default()
                });
                shared
                    .engines
                    .disks
                    .push(Disk { side: shared.nodes[node].side, ..Disk::default() });
                return Ok(shared.folders.len() - 1);
            }
            Choice::Reclaim(index) => (index, Some(false)),
            Choice::Succeed(index) => (index, may_ask.then_some(true)),
            Choice::Wait(index) => (index, None),
        };
        if let Some(as_successor) = request {
            shared.folders[disks[index]].wanted = Some((self.task, as_successor));
        }
        Err(candidates[index].name.clone())
    }
}

impl Volume for Fake {
    type Seat = Lease;

    async fn claim(&mut self, may_ask: bool) -> io::Result<Claim<Lease>> {
        self.operate(|_| ()).await;
        let busy = |seat| Claim::Busy(Busy { seat, standing: LeaseStatus::Held, claim: None });
        Ok(self.pick(may_ask).map_or_else(busy, |disk| Claim::Taken(self.take(disk, false).into())))
    }

    async fn borrow(
        &self,
        only: Option<BTreeSet<SeatId>>,
    ) -> io::Result<Option<Vec<Opened<Lease>>>> {
        let mut disks = {
            let shared = self.get();
            shared.disks_of(shared.tasks[self.task].node)
        };
        disks.retain(|disk| {
            let shared = &mut *self.get();
            let Candidate { state, record, .. } = shared.candidate(self.task, *disk);
            let named = only
                .as_ref()
                .is_none_or(|ids| record.as_ref().is_some_and(|record| ids.contains(&record.seat)));
            named && state == State::Free && !shared.is_wanted(*disk, false)
        });
        Ok(Some(disks.into_iter().map(|disk| self.take(disk, true)).collect()))
    }

    async fn vanished(&self) -> io::Result<Vec<Vanished>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn consent(&self, _: &Vanished) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn swap(&self, own: &Lease, borrowed: &Lease) -> io::Result<()> {
        let folders = &mut self.get().folders;
        (folders[own.disk].label.borrowed, folders[borrowed.disk].label.borrowed) = (true, false);
        Ok(())
    }

    async fn announce_leaving(&self, seat: &Lease) -> io::Result<()> {
        self.operate(|shared| shared.folders[seat.disk].label.leaving = true).await;
        Ok(())
    }

    fn is_wanted(&self, seat: &Lease) -> bool {
        let shared = self.get();
        shared.is_wanted(seat.disk, !shared.folders[seat.disk].label.borrowed)
    }

    fn number(&self, seat: &Lease) -> u64 {
        self.get().tasks[self.task].tenures.get(&seat.disk).map_or(0, |(number, _)| *number)
    }

    async fn save(&self, seat: &Lease, record: &Record) -> io::Result<()> {
        let save = |shared: &mut Shared| {
            shared.mishap()?;
            let Record { stage, membership, .. } = record;
            shared.note(|| {
                let roster: Vec<_> = membership
                    .roster
                    .values()
                    .map(|entry| (&entry.name, entry.engines.len()))
                    .collect();
                format!(
                    "  {} is saved: {stage:?}, epoch {}, roster {roster:?}",
                    record.name,
                    membership.history.number()
                )
            });
            shared.folders[seat.disk].record = Some(record.clone());
            shared.mishap()
        };
        self.operate(save).await
    }

    async fn contents(&self, seat: &Lease) -> io::Result<Contents> {
        let shared = &mut *self.get();
        let stray = shared.nodes[shared.folders[seat.disk].node].stray.is_some();
        let data = shared.engines.disks[seat.disk].data.is_some();
        shared.mishap()?;
        Ok(Contents { data, stray: stray.then(Default::default), ..Contents::default() })
    }

    async fn room(&self, _: &Lease) -> io::Result<Room> {
        Ok(Room { free: if self.get().mishap().is_ok() { u64::MAX } else { 0 }, ..Room::default() })
    }

    async fn change(&self, seat: &Lease, change: Change) -> io::Result<()> {
        let apply = |shared: &mut Shared| {
            shared.mishap()?;
            let (data, node) =
                (&mut shared.engines.disks[seat.disk].data, shared.folders[seat.disk].node);
            match change {
                Change::Adopt if data.is_none() => *data = shared.nodes[node].stray.take(),
                Change::Wipe => shared.engines.wipe(seat.disk),
                Change::SetAside | Change::Retire => shared.engines.set_aside(seat.disk),
                Change::Adopt | Change::CheckStray | Change::Prepare | Change::Flush => {}
                Change::KeepRecord | Change::ReleaseKept => {}
            }
            shared.mishap()
        };
        self.operate(apply).await
    }

    async fn inventory(&self) -> io::Result<Vec<Stored>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn prune(&self, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
