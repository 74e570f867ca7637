//! Finding out what a stopped seat holds: first from its folder, and then from the engine.

use super::next::Next;
use super::seats::{Held, Novelty, Scan, prepare};
use super::{Member, Outcome, Turn};
use crate::core::engine::Inspection;
use crate::core::notice::Notice;
use crate::core::record::{Stage, Version};
use crate::core::step::{
    Contents, DiskOp, EngineOp, Outcome as Found, Step, StepError, StepResult,
};
use crate::core::timer::Timer;
use crate::core::{Data, seat, timing};
use crate::error::EngineError;

const MOST_RETRIES: u32 = 3;

impl Member {
    /// Finishes an interrupted move, and learns what it can of the data without running the engine.
    pub(super) fn scan(&mut self, folder: &str, turn: &mut Turn) {
        let record = self.held_in(folder).record.clone();
        if self.is_predecessors(&record) {
            return self.set_data(folder, Data::Stray, turn);
        }
        let held = self.held_in(folder);
        held.scan = Scan::UnderWay;
        let disk = |op| Step::Disk(folder.into(), op);
        if let Some(step) = seat::finish_set_aside(folder, &held.record) {
            turn.run(step);
            self.save(folder, turn, |record| {
                record.stage = Stage::Blank;
                record.engine_version = None;
            });
        } else if let Some(step) = seat::finish_upgrade(folder, &held.record) {
            turn.run(step);
            self.save(folder, turn, |record| record.stage = Stage::Founding);
        } else if held.record.stage == Stage::Adopting {
            turn.run(disk(DiskOp::Adopt));
            turn.ask(disk(DiskOp::Scan), Next::AdoptionScanned(folder.into()));
        }
        turn.ask(disk(DiskOp::Scan), Next::Scanned(folder.into()));
    }

    pub(super) fn finish_adoption(&mut self, folder: &str, contents: &Contents, turn: &mut Turn) {
        let stage = if contents.has_data { Stage::Adopted } else { Stage::Blank };
        self.save(folder, turn, |record| record.stage = stage);
    }

    /// The version is saved before the engine runs, and from then on bars the older one. So it must
    /// first be known that this version can open the data.
    pub(super) fn check_version(&mut self, folder: String, contents: Contents, turn: &mut Turn) {
        let version = Some(self.config.engine.version);
        let held = self.held_in(&folder);
        let last = held.record.engine_version;
        if held.novelty == Novelty::Unrecorded && !contents.has_data {
            self.save(&folder, turn, |_| {});
        } else if contents.has_data
            && !matches!(held.record.stage, Stage::Blank | Stage::Scratch)
            && last != version
        {
            let check = EngineOp::CanOpen { folder: folder.clone(), stray: false, last };
            return turn.ask(Step::Engine(check), Next::VersionChecked(folder, contents));
        }
        self.check_log(folder, contents, turn);
    }

    /// Looks for a voter's torn log before the engine can mend it.
    pub(super) fn check_log(&mut self, folder: String, contents: Contents, turn: &mut Turn) {
        let votes = self.traits().data_votes;
        let record = &self.held_in(&folder).record;
        if contents.has_data
            && votes
            && record.stage == Stage::Member
            && !record.membership.voter_state.torn
        {
            turn.ask(
                Step::Engine(EngineOp::CheckLog(folder.clone())),
                Next::LogChecked(folder.clone()),
            );
        }
        turn.then(Next::Classify(folder, contents));
    }

    /// A log that cannot be read counts as torn.
    pub(super) fn note_log(&mut self, folder: &str, result: StepResult, turn: &mut Turn) {
        if !matches!(result, Ok(Found::Answer(true))) {
            turn.log(Notice::TornLog { unread: result.err() });
            self.save(folder, turn, |record| record.membership.voter_state.torn = true);
        }
    }

    pub(super) fn classify(&mut self, folder: &str, contents: Contents, turn: &mut Turn) {
        let founds_without_data = self.founds_without_data(folder);
        let held = self.held_in(folder);
        held.data = seat::classify(held.record.stage, &contents, founds_without_data);
        held.clutter = if held.data == Data::Empty { contents.clutter } else { None };
        held.novelty = Novelty::Known;
        // A person may move such files at any time.
        let may_change = held.data == Data::Stray || held.clutter.is_some();
        held.scan = if may_change { Scan::After(timing::RESCAN) } else { Scan::Done };
        turn.timers.restart(Timer::Scanned(folder.into()));
    }

    /// After a failure, a seat whose scan was under way is unusable until a later scan has worked.
    /// One that could not get its first record is given back.
    pub(super) fn give_up_scans(&mut self, turn: &mut Turn) {
        let is_stillborn = |held: &Held| held.novelty == Novelty::Unrecorded;
        self.borrowed.retain(|held| !is_stillborn(held));
        self.own.take_if(|own| is_stillborn(own));
        for held in
            self.own.iter_mut().chain(&mut self.borrowed).filter(|held| held.scan == Scan::UnderWay)
        {
            held.data = Data::Unusable { why: "its folder cannot be read or moved".into() };
            held.novelty = Novelty::Known;
            held.scan = Scan::After(timing::BACK_OFF);
            turn.timers.restart(Timer::Scanned(held.folder.clone()));
        }
    }

    /// Has the engine find the data's position. That runs its crash recovery, which writes.
    pub(super) fn inspect(&mut self, folder: String, turn: &mut Turn) {
        if self.held_in(&folder).record.membership.ballot().is_copying {
            return self.mark_unusable(&folder, "it has only half a copy".into(), turn);
        }
        prepare(&folder, turn);
        let version = Some(self.config.engine.version);
        let last_version = self.held_in(&folder).record.engine_version;
        if last_version != version {
            self.save(&folder, turn, |record| record.engine_version = version);
        }
        turn.ask(
            Step::Engine(EngineOp::Inspect(folder.clone())),
            Next::Inspected { folder, last_version },
        );
    }

    pub(super) fn note_inspection(
        &mut self,
        folder: &str,
        found: Inspection,
        last_version: Option<Version>,
        turn: &mut Turn,
    ) {
        let founds_without_data = self.founds_without_data(folder);
        let record = &self.held_in(folder).record;
        let was_joining = record.stage == Stage::Joining;
        let origin = record.membership.origin.clone();
        if let Some(wipe) = seat::wipe_half_copy(folder, record, &found) {
            turn.run(wipe);
            return turn.then(Next::SetData(folder.into(), Data::Empty));
        }
        let unusable = |why: &str| Data::Unusable { why: why.into() };
        let data = match found {
            Inspection::Incomplete if founds_without_data => Data::Prepared,
            Inspection::Incomplete => unusable("its data is incomplete"),
            Inspection::Declined { why } => {
                self.save(folder, turn, |record| record.engine_version = last_version);
                Data::Unusable { why }
            }
            Inspection::Unreplicated if origin.is_none() => {
                Data::At { position: 0, doubtful: false }
            }
            Inspection::Unreplicated => unusable("the engine finds no position in its data"),
            Inspection::At { origin: found, .. }
                if origin.as_ref().is_some_and(|ours| *ours != found) =>
            {
                unusable(&format!(
                    "its data folder was replaced by that of another cluster, {found}"
                ))
            }
            Inspection::At { origin: found, position, doubtful } => {
                if origin.is_none() {
                    self.save(folder, turn, |record| record.membership.origin = Some(found));
                }
                // Asking for a transfer makes the engine doubt data that is still whole.
                Data::At { position, doubtful: doubtful && !was_joining }
            }
        };
        turn.then(Next::SetData(folder.into(), data));
    }

    /// An error that says nothing about the data, such as a time-out, is tried again. If it lasts, the
    /// seat counts as unusable, so that an operator can have the others go on without it.
    pub(super) fn note_failed_inspection(
        &mut self,
        folder: &str,
        error: StepError,
        turn: &mut Turn,
    ) -> Outcome {
        match error {
            StepError::Engine(EngineError::BadData(why)) => {
                if self.own().folder == folder {
                    self.count_bad_data();
                }
                self.mark_unusable(folder, why, turn);
            }
            StepError::Engine(EngineError::Config(why)) => self.mark_unusable(folder, why, turn),
            error if self.failed_plans >= MOST_RETRIES => {
                self.mark_unusable(folder, error.to_string(), turn)
            }
            error => return Err(error),
        }
        Ok(())
    }

    /// It founds a cluster whose engine makes its first data only once it runs.
    fn founds_without_data(&mut self, folder: &str) -> bool {
        let keeps_registry = self.traits().keeps_registry;
        let record = &self.held_in(folder).record;
        keeps_registry && record.stage == Stage::Founding && record.membership.origin.is_none()
    }

    pub(super) fn mark_unusable(&mut self, folder: &str, why: String, turn: &mut Turn) {
        self.set_data(folder, Data::Unusable { why }, turn);
    }

    pub(super) fn set_data(&mut self, folder: &str, data: Data, turn: &mut Turn) {
        let held = self.held_in(folder);
        held.scan = if matches!(data, Data::Unusable { .. }) {
            Scan::After(timing::RECHECK)
        } else {
            Scan::Done
        };
        held.data = data;
        held.novelty = Novelty::Known;
        turn.timers.restart(Timer::Scanned(folder.into()));
    }
}
