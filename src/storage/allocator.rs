//! Choosing and taking seats. Every call here may hang on the volume.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

use super::layout::VolumeLayout;
use super::lease::{Asker, Contender, Lease, locks};
use super::{Busy, Record, Unreadable, Vanished, files, record};
use crate::core::lease::{Holder, LeaseConfig, LeaseStatus, Locks};
use crate::core::seat_choice::{Candidate, Choice, State, choose};
use crate::core::{RunId, SeatId};

/// All that a task's side of the volume is made from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub layout: VolumeLayout,
    #[serde(rename = "terms")]
    pub config: LeaseConfig,
    pub me: Holder,
}

/// Follows the lease of each seat on the volume, and takes those that this task should have.
pub struct SeatAllocator {
    layout: VolumeLayout,
    config: Arc<LeaseConfig>,
    me: Holder,
    contenders: BTreeMap<PathBuf, Contender>,
}

pub struct Taken {
    pub path: PathBuf,
    pub lease: Lease,
    pub record: Result<Option<Record>, Unreadable>,
}

type Surveyed = (PathBuf, LeaseStatus);

impl SeatAllocator {
    pub fn open(Setup { layout, mut config, me }: Setup) -> io::Result<Self> {
        let home = layout.home();
        files::make_dir(&home, layout.owner)?;
        access(&home, AccessFlags::W_OK)?;
        let tries = layout.shared && config.mount.locks != Locks::Unusable;
        if tries && locks::are_refused(&home.join(".probe"), layout.owner)? {
            config.mount.locks = Locks::Unusable;
        }
        Ok(Self { layout, config: config.into(), me, contenders: BTreeMap::new() })
    }

    pub fn config(&self) -> &LeaseConfig {
        &self.config
    }

    /// Takes a seat, or says which one it waits for.
    pub fn claim(&mut self, may_ask: bool, may_share: bool) -> io::Result<Result<Taken, Busy>> {
        let Some(_turn) = self.layout.take_turn()? else {
            return Ok(Err(Busy {
                seat: self.me.name.clone(),
                status: LeaseStatus::Promised,
                claim: None,
            }));
        };
        // The holder looks without taking a turn, so it may miss the request once.
        self.contenders.values_mut().for_each(Contender::withdraw);
        let (seats, candidates) = self.survey()?;
        let choice = choose(&candidates, &self.me.name, self.me.slot.as_ref(), may_share);
        let (index, asker) = match choice {
            Choice::Take(index) => return self.take(&seats[index].0, false),
            Choice::Create => return self.create(&candidates),
            Choice::Reclaim(index) => (index, Some(Asker::Reclaimer)),
            Choice::Succeed(index) if may_ask => (index, Some(Asker::Successor)),
            Choice::Succeed(index) | Choice::Wait(index) => (index, None),
        };
        let (seat, status) = &seats[index];
        if let Some(asker) = asker {
            self.contender(seat).ask(asker)?;
        }
        Ok(Err(self.busy(seat, *status)))
    }

    /// Takes the only seat, whose data is the volume itself. The holder `ask` is asked to yield.
    pub fn claim_whole(&mut self, ask: Option<RunId>) -> io::Result<Result<Taken, Busy>> {
        let seat = self.layout.home();
        let contender = self.contender(&seat);
        let status = contender.look()?;
        if status == LeaseStatus::Free {
            return self.take(&seat, false);
        }
        if contender.watch().live_claim().is_some_and(|claim| Some(claim.tenure) == ask) {
            contender.ask_this_holder(Asker::Successor)?;
        }
        Ok(Err(self.busy(&seat, status)))
    }

    /// Leases the free seats: all of them, or `only` some. `None` if it cannot look just now.
    pub fn borrow(&mut self, only: Option<&BTreeSet<SeatId>>) -> io::Result<Option<Vec<Taken>>> {
        let Some(_turn) = self.layout.take_turn()? else { return Ok(None) };
        let (seats, candidates) = self.survey()?;
        let unsure = |seat: &Candidate| matches!(seat.state, State::Silent | State::Promised);
        if self.layout.shared && only.is_none() && candidates.iter().any(unsure) {
            return Ok(None);
        }
        let mut borrowed = Vec::new();
        let mut free = seats.iter().zip(candidates).filter(|(_, seat)| seat.state == State::Free);
        let taken = free.try_for_each(|((seat, _), Candidate { record, .. })| {
            let named =
                only.is_none_or(|ids| record.is_some_and(|record| ids.contains(&record.seat)));
            if named && !self.contender(seat).is_asked_for(Asker::Reclaimer)? {
                borrowed.extend(self.take(seat, true)?.ok());
            }
            io::Result::Ok(())
        });
        // A lease that is only dropped looks like a crash.
        taken.inspect_err(|_| borrowed.iter().for_each(|seat| drop(seat.lease.release())))?;
        Ok(Some(borrowed))
    }

    pub fn vanished(&self) -> Vec<Vanished> {
        self.contenders.values().filter_map(Contender::vanished).collect()
    }

    pub fn consent(&mut self, vanished: &Vanished) {
        self.contender(&vanished.seat).consent(vanished.number);
    }

    fn survey(&mut self) -> io::Result<(Vec<Surveyed>, Vec<Candidate>)> {
        let seats = self.layout.seats()?;
        self.contenders.retain(|seat, _| seats.contains(seat));
        let (slot, is_shared) = (self.me.slot.clone(), self.layout.shared);
        let describe = |seat: PathBuf| {
            let contender = self.contender(&seat);
            let status = contender.look()?;
            let state = match status {
                LeaseStatus::Free if contender.is_asked_for(Asker::Successor)? => State::Promised,
                LeaseStatus::Free => State::Free,
                LeaseStatus::Promised => State::Promised,
                _ => State::of(&contender.holder(slot.as_ref())?, status, slot.as_ref()),
            };
            let record = match state {
                State::Free | State::Borrowed => Record::load(&seat).ok().flatten(),
                // On shared storage every member has the same disk anyway.
                State::HeldByOther if !is_shared => Record::load(&seat).ok().flatten(),
                _ => None,
            };
            let candidate = Candidate { name: files::name_of(&seat), record, state };
            Ok(((seat, status), candidate))
        };
        seats.into_iter().map(describe).collect()
    }

    fn create(&mut self, present: &[Candidate]) -> io::Result<Result<Taken, Busy>> {
        let suffixed = (2..).map(|number| format!("{}-{number}", self.me.name));
        let mut names = std::iter::once(self.me.name.clone()).chain(suffixed);
        let name = names.find(|name| present.iter().all(|seat| seat.name != *name));
        let seat = self.layout.home().join(name.expect("numbers do not run out"));
        files::make_dir(&seat, self.layout.owner)?;
        // A task on another host may have made the same seat just now.
        let status = self.contender(&seat).look()?;
        if self.contender(&seat).watch().number() != Some(0) {
            return Ok(Err(self.busy(&seat, status)));
        }
        self.take(&seat, false)
    }

    fn take(&mut self, seat: &Path, borrowed: bool) -> io::Result<Result<Taken, Busy>> {
        let holder = Holder { borrowed, ..self.me.clone() };
        let Some(lease) = self.contender(seat).take(holder)? else {
            return Ok(Err(self.busy(seat, LeaseStatus::Promised)));
        };
        let record = if self.layout.shared {
            // This host may remember the folders as they were before the last holder's work.
            let _ = files::list_afresh(&self.layout.data(seat), true);
            match (files::list_afresh(seat, true), Record::open(seat)) {
                (Err(error), _) => Err(Unreadable(error.to_string())),
                (Ok(paths), Ok(None)) if paths.contains(&seat.join(record::FILE)) => {
                    Err(Unreadable(format!("{} is listed, and cannot be opened", record::FILE)))
                }
                (_, record) => record,
            }
        } else {
            Record::open(seat)
        };
        Ok(Ok(Taken { path: seat.into(), lease, record }))
    }

    fn busy(&mut self, seat: &Path, status: LeaseStatus) -> Busy {
        let watch = self.contender(seat).watch();
        let claim = watch.number().zip(watch.live_claim().cloned().map(Box::new));
        Busy { seat: files::name_of(seat), status, claim }
    }

    fn contender(&mut self, seat: &Path) -> &mut Contender {
        let new = || Contender::new(seat, self.config.clone(), self.layout.owner);
        self.contenders.entry(seat.into()).or_insert_with(new)
    }
}
