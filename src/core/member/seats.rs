//! Taking, borrowing and giving back seats, and saving their records.

use super::next::{IfUnsaved, Next};
use super::{Member, Outcome, Turn};
use crate::core::engine::HostNames;
use crate::core::notice::Notice;
use crate::core::record::{Record, Stage};
use crate::core::seat::Need;
use crate::core::step::{DiskOp, LeaseOp, NetOp, Step, StepError, StepResult, TakenSeat};
use crate::core::timer::Timer;
use crate::core::volume::Busy;
use crate::core::{Data, EngineState, Membership, Reason, SeatId, SeatState, timing};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Held {
    pub folder: String,
    /// The record as it is on the disk. A seat without a readable record has a stand-in, which is
    /// unsaved.
    pub record: Record,
    pub data: Data,
    /// While the seat is empty: an entry in the volume's root that could be somebody's data.
    pub clutter: Option<String>,
    pub scan: Scan,
    pub novelty: Novelty,
}

/// When the seat's folder is looked at next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scan {
    Due,
    UnderWay,
    After(std::time::Duration),
    /// The folder is looked at again only once an engine has run on it.
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Novelty {
    /// The folder has no record, and may be about to get one.
    Unrecorded,
    Unscanned,
    Known,
}

impl Held {
    pub fn is_known(&self) -> bool {
        self.novelty == Novelty::Known
    }

    pub fn state(&self, engine: EngineState) -> SeatState {
        let Record { seat, name, membership, .. } = &self.record;
        SeatState {
            id: *seat,
            name: name.clone(),
            membership: membership.clone(),
            data: self.data.clone(),
            engine,
        }
    }

    /// The seat is reported as having `data` until the next round has looked at it.
    pub fn await_scan(&mut self, data: Data) {
        self.data = data;
        self.scan = Scan::Due;
    }
}

impl Member {
    pub(super) fn held(&self) -> impl Iterator<Item = &Held> {
        self.own.iter().chain(&self.borrowed)
    }

    pub(super) fn own(&self) -> &Held {
        self.own.as_ref().expect("only a task with a seat gets here")
    }

    pub(super) fn own_mut(&mut self) -> &mut Held {
        self.own.as_mut().expect("only a task with a seat gets here")
    }

    pub(super) fn held_in(&mut self, folder: &str) -> &mut Held {
        let mut all = self.own.iter_mut().chain(&mut self.borrowed);
        all.find(|held| held.folder == folder)
            .expect("a seat stays held until its steps have ended")
    }

    pub(super) fn folder_of(&self, id: SeatId) -> String {
        let held = self.held().find(|held| held.record.seat == id);
        held.expect("plans name held seats").folder.clone()
    }

    pub(super) fn claim(&self, turn: &mut Turn) {
        let may_share = turn.timers.has_lasted(&Timer::Started, timing::NEIGHBOUR);
        let claim = LeaseOp::Claim { may_ask: !self.has_yielded, may_share };
        turn.ask(Step::Lease(claim), Next::Claimed);
    }

    pub(super) fn await_seat(&self, busy: &Busy, turn: &mut Turn) {
        let usual = if self.has_yielded {
            Reason::Standby
        } else {
            Reason::AwaitSeat { seat: busy.seat.clone() }
        };
        self.takeover.evict(busy, turn);
        self.takeover.fence(Some(busy.obstacle().unwrap_or(usual)), turn);
    }

    pub(super) fn hold_own(&mut self, mut seats: Vec<TakenSeat>, turn: &mut Turn) -> Outcome {
        let taken = seats.pop().ok_or(StepError::Mismatch)?;
        self.refuse_name_clash(&taken)?;
        turn.log(Notice::TookSeat { folder: taken.folder.clone() });
        // A kernel lock lasts until the last holder's engine is gone. On shared storage that engine
        // may only be paused.
        let is_local = taken.is_local;
        self.own = Some(self.hold(taken, turn));
        self.evictions.inherited = self.own().record.last_engine.clone().filter(|_| is_local);
        self.check_seats(turn);
        Ok(())
    }

    pub(super) fn hold_borrowed(&mut self, seats: Vec<TakenSeat>, turn: &mut Turn) {
        for taken in seats {
            turn.log(Notice::BorrowedSeat { folder: taken.folder.clone() });
            let held = self.hold(taken, turn);
            self.borrowed.push(held);
        }
        self.scan_what_is_due(turn);
        // Otherwise the rest of the round is lined up already.
        if self.must_see_all_seats() {
            turn.then(Next::UpdateLists);
        }
    }

    fn hold(&mut self, TakenSeat { folder, record, .. }: TakenSeat, turn: &mut Turn) -> Held {
        turn.timers.restart(Timer::Holding(folder.clone()));
        let (record, novelty, unfit) = match record {
            Ok(Some(record)) if self.is_predecessors(&record) => {
                let (data, scan, novelty) = (Data::Stray, Scan::Done, Novelty::Known);
                return Held { folder, record, data, clutter: None, scan, novelty };
            }
            Ok(Some(record)) => {
                let unfit = self.misfit(&record);
                (record, Novelty::Unscanned, unfit)
            }
            Ok(None) => (self.new_record(folder.clone()), Novelty::Unrecorded, None),
            Err(error) => {
                (self.new_record(folder.clone()), Novelty::Unscanned, Some(error.to_string()))
            }
        };
        if !record.peers.is_empty() {
            turn.run(Step::Net(NetOp::Meet(record.peers.clone())));
        }
        let held =
            Held { folder, record, data: Data::Unchecked, clutter: None, scan: Scan::Due, novelty };
        match unfit {
            Some(why) => Held {
                data: Data::Unusable { why },
                scan: Scan::Done,
                novelty: Novelty::Known,
                ..held
            },
            None => held,
        }
    }

    /// A second seat of one host name gets a number after it. Where the engine sends its clients to
    /// the seats' names, they would find no task under the second name, and both under the first.
    ///
    /// The seat is given back, and the claim is tried again. Swarm can start a task on a node before
    /// another slot's task there has stopped, and the first seat is then about to be free.
    fn refuse_name_clash(&self, taken: &TakenSeat) -> Outcome {
        let task = &self.config.name;
        let number = taken.folder.strip_prefix(task).and_then(|rest| rest.strip_prefix('-'));
        let is_second = number.is_some_and(|number| number.parse::<u32>().is_ok());
        let is_blank = matches!(&taken.record, Ok(None | Some(Record { stage: Stage::Blank, .. })));
        if is_second && is_blank && self.config.engine.host_names == HostNames::BySeatName {
            return Err(StepError::NameClash(task.clone()));
        }
        Ok(())
    }

    pub(super) fn new_record(&mut self, name: String) -> Record {
        Record {
            seat: SeatId(self.new_id()),
            name,
            slot: self.config.slot.clone(),
            driver: self.config.driver.clone(),
            cluster_name: self.config.cluster.clone(),
            stage: Stage::Blank,
            engine_version: None,
            membership: Membership::default(),
            peers: Vec::new(),
            served_with: None,
            last_engine: None,
            unknown: Default::default(),
        }
    }

    /// Why this task must not touch the seat, if its record says so.
    fn misfit(&self, record: &Record) -> Option<String> {
        let [major, minor] = self.config.engine.version;
        if record.stage == Stage::Blank && record.membership == Membership::default() {
            None
        } else if record.driver != self.config.driver {
            Some(format!("it belongs to the driver {}", record.driver))
        } else if record.cluster_name != self.config.cluster {
            Some(format!(
                "it belongs to the cluster {0:?}. If the service was renamed, set SLOTINIT_CLUSTER={0}",
                record.cluster_name
            ))
        } else if let Some([newer, series]) = record.engine_version
            && [newer, series] > [major, minor]
        {
            Some(format!(
                "version {newer}.{series} of the engine has opened its data, and this image has {major}.{minor}"
            ))
        } else {
            None
        }
    }

    pub(super) fn swap_own(&mut self, folder: &str) {
        if let (Some(own), Some(borrowed)) =
            (&mut self.own, self.borrowed.iter_mut().find(|held| held.folder == folder))
        {
            std::mem::swap(own, borrowed);
        }
    }

    pub(super) fn check_seats(&self, turn: &mut Turn) {
        self.scan_what_is_due(turn);
        turn.then(Next::CheckBorrowed);
    }

    fn scan_what_is_due(&self, turn: &mut Turn) {
        for held in self.held() {
            let is_due = match held.scan {
                Scan::Due | Scan::UnderWay => true,
                Scan::After(time) => {
                    turn.timers.has_lasted(&Timer::Scanned(held.folder.clone()), time)
                }
                Scan::Done => false,
            };
            if is_due && self.run.is_none() {
                turn.then(Next::Scan(held.folder.clone()));
            }
        }
    }

    /// Any free seat on the volume may have a cluster's data, which forbids a first start.
    fn must_see_all_seats(&self) -> bool {
        self.own().record.membership.cluster.is_none()
    }

    /// While no cluster is live, a task answers for the free seats on its volume: those that a
    /// recovery misses, and before a first start all of them.
    pub(super) fn check_borrowed(&mut self, turn: &mut Turn) {
        let mut seats = turn.peers.reports.iter().flat_map(|(report, _)| &report.task.seats);
        if self.run.is_some() || seats.any(SeatState::is_live) {
            self.borrowed.clear();
            return turn.then(Next::UpdateLists);
        }
        self.borrowed.retain(|held| !turn.wanted.contains(&held.folder));
        if self.must_see_all_seats() {
            return turn.ask(
                Step::Lease(LeaseOp::Borrow { only: None }),
                Next::Borrowed { must_see_all: true },
            );
        }
        if let Some(missing) = self.verdict.missing.clone() {
            turn.ask(
                Step::Lease(LeaseOp::Borrow { only: Some(missing) }),
                Next::Borrowed { must_see_all: false },
            );
        }
        turn.then(Next::UpdateLists);
    }

    /// Lines up a save of the record as it is now, with `change`. So a second save must be lined up
    /// only once the first has ended.
    pub(super) fn save(&mut self, folder: &str, turn: &mut Turn, change: impl FnOnce(&mut Record)) {
        self.save_or(IfUnsaved::Fail, folder, turn, change);
    }

    pub(super) fn save_or(
        &mut self,
        if_failed: IfUnsaved,
        folder: &str,
        turn: &mut Turn,
        change: impl FnOnce(&mut Record),
    ) {
        let mut record = Box::new(self.held_in(folder).record.clone());
        change(&mut record);
        record.driver.clone_from(&self.config.driver);
        record.cluster_name.clone_from(&self.config.cluster);
        if self.own().folder == folder {
            record.slot.clone_from(&self.config.slot);
            record.last_engine = self.evictions.own.clone().or(record.last_engine);
        }
        if !self.peer_addresses.is_empty() {
            record.peers.clone_from(&self.peer_addresses);
        }
        turn.ask(
            Step::Save(folder.into(), record.clone()),
            Next::Saved { folder: folder.into(), record, if_failed },
        );
    }

    pub(super) fn note_save(
        &mut self,
        folder: &str,
        record: Record,
        if_failed: IfUnsaved,
        result: StepResult,
        turn: &mut Turn,
    ) -> Outcome {
        self.save_error = result.err();
        match (self.save_error.clone(), if_failed) {
            (None, _) | (Some(_), IfUnsaved::KeepInMemory) => self.held_in(folder).record = record,
            (Some(error), IfUnsaved::Warn) => turn.log(Notice::PassedOver { error }),
            (Some(error), IfUnsaved::Fail) => return Err(error),
        }
        Ok(())
    }
}

/// Comes before each run of the engine on a seat.
pub(super) fn prepare(folder: &str, turn: &mut Turn) {
    turn.ask(Step::Disk(folder.into(), DiskOp::Measure), Next::Measured(Need::Run));
    turn.run(Step::Lease(LeaseOp::SecureNumber(folder.into())));
    turn.run(Step::Disk(folder.into(), DiskOp::Prepare));
}
