//! Where a member goes on after a step. This is the index of all that it does in several steps.

use std::collections::BTreeSet;

use super::{Member, Outcome, Turn};
use crate::core::engine::StartSpec;
use crate::core::exit::Exit;
use crate::core::notice::Notice;
use crate::core::record::{Record, Version};
use crate::core::replication::Standing;
use crate::core::seat::{AsideCause, Need};
use crate::core::step::{Contents, Outcome as Found, StepError, StepResult};
use crate::core::turn::Pace;
use crate::core::{Data, EngineId, Membership, Phase, Proposal, SeatId, takeover};
use crate::error::EngineError;

/// A `String` here is the folder of a seat.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Next {
    // The parts of a round.
    CheckBorrowed,
    UpdateLists,
    Decide,
    PlanDone {
        may_be_put_off: bool,
    },

    // These can follow any step.
    Ignore,
    WarnIfFailed,
    /// An engine's `NotYet` is no failure.
    Changed,
    Fail(StepError),
    Takeover(takeover::Next),

    // Seats and their data.
    Claimed,
    Borrowed {
        must_see_all: bool,
    },
    Swapped(String),
    Saved {
        folder: String,
        record: Box<Record>,
        if_failed: IfUnsaved,
    },
    Measured(Need),
    Scan(String),
    AdoptionScanned(String),
    Scanned(String),
    VersionChecked(String, Contents),
    LogChecked(String),
    Classify(String, Contents),
    Inspected {
        folder: String,
        last_version: Option<Version>,
    },
    SetData(String, Data),
    StrayChecked,
    Created,
    SetAside(AsideCause),
    ReplaceSeat(AsideCause),
    SetAsideSaved,
    RestoredTaken,
    RestoredAdopted,

    // The engine.
    AddressPinned,
    Proposed(Proposal),
    Start(Phase, Box<StartSpec>),
    Started,
    Opened {
        origin: String,
        founded: bool,
    },
    Serve {
        founded: bool,
    },
    ViewTaken {
        absent: BTreeSet<EngineId>,
        keep: Option<SeatId>,
    },
    RegistryChanged,
    Stopped,
    EngineGone,
    Crashed(Exit),
    Hung,
    Preferred(Box<crate::core::step::EngineOp>),
    HandedOver,
    DepartureChecked(SeatId),

    // The election.
    Fenced,
    Stand(Standing),
    StopIfFailed,
    Confirmed(u64),
    Damaged(String),
    RestartAsHeir(Box<StartSpec>, u64),
    StartAs(Box<StartSpec>, Standing),
    BeginCopy(Box<Membership>),
    SetAsideForCopy(Box<Membership>),
    Copy(Box<StartSpec>, Standing),
    StartCopied(Box<StartSpec>, Standing),
    Prepared(SeatId),
    NameHeir(SeatId),
    StepDown,

    // The stop sequence.
    WarnInStop,
    UpkeepInStop,
    CheckOthers,
    HandOverParts,
    PartsHandedOver,
    Resign,
    StopEngineForGood,
    Release,

    // The operator's commands.
    DiscardMeasured {
        yes: bool,
    },
    Discard {
        yes: bool,
        stake: String,
    },
    RemovalChecked {
        name: String,
        seat: SeatId,
        rest: usize,
        yes: bool,
    },
    FreeSeatsTaken {
        name: String,
        yes: bool,
    },
    Listed {
        yes: bool,
    },
    UpgradePlanned {
        undo: bool,
        yes: bool,
    },
    Converted(Box<Membership>),
    Reply(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IfUnsaved {
    Fail,
    Warn,
    /// The new record counts all the same.
    KeepInMemory,
}

impl From<takeover::Next> for Next {
    fn from(next: takeover::Next) -> Self {
        Self::Takeover(next)
    }
}

impl Member {
    pub(super) fn go_on(&mut self, next: Next, result: StepResult, turn: &mut Turn) -> Outcome {
        match (next, result) {
            (Next::CheckBorrowed, _) => self.check_borrowed(turn),
            (Next::UpdateLists, _) => self.update_lists(turn),
            (Next::Decide, _) => self.decide(turn)?,
            (Next::PlanDone { may_be_put_off }, _) => {
                self.failed_plans = 0;
                turn.actions.pace = if may_be_put_off { Pace::Fast } else { Pace::AtOnce };
            }

            (Next::Ignore, _)
            | (Next::WarnIfFailed | Next::WarnInStop | Next::HandedOver | Next::Changed, Ok(_)) => {
            }
            (Next::WarnIfFailed, Err(error)) => turn.log(Notice::PassedOver { error }),
            (Next::Changed, Err(StepError::Engine(EngineError::NotYet))) => {}
            (Next::Fail(error), _) => return Err(error),
            (Next::Takeover(next), result) => self.takeover.resume(next, result, turn)?,

            (Next::Claimed, Ok(Found::Taken(seats))) => self.hold_own(seats, turn)?,
            (Next::Claimed, Ok(Found::Busy(busy))) => self.await_seat(&busy, turn),
            (Next::Borrowed { .. }, Ok(Found::Taken(seats))) => self.hold_borrowed(seats, turn),
            (Next::Borrowed { must_see_all: true }, Ok(Found::VolumeBusy)) => {
                self.takeover.fence(None, turn)
            }
            (Next::Borrowed { .. }, Ok(Found::VolumeBusy)) => {}
            (Next::Swapped(folder), _) => self.swap_own(&folder),
            (Next::Saved { folder, record, if_failed }, result) => {
                self.note_save(&folder, *record, if_failed, result, turn)?
            }
            (Next::Measured(need), Ok(Found::Room(room))) => need.check(&room)?,
            (Next::Scan(folder), _) => self.scan(&folder, turn),
            (Next::AdoptionScanned(folder), Ok(Found::Contents(contents))) => {
                self.finish_adoption(&folder, &contents, turn)
            }
            (Next::Scanned(folder), Ok(Found::Contents(contents))) => {
                self.check_version(folder, contents, turn)
            }
            (Next::VersionChecked(folder, contents), Ok(_)) => {
                self.check_log(folder, contents, turn)
            }
            (Next::VersionChecked(folder, _), Err(error)) => {
                self.mark_unusable(&folder, error.to_string(), turn)
            }
            (Next::LogChecked(folder), result) => self.note_log(&folder, result, turn),
            (Next::Classify(folder, contents), _) => self.classify(&folder, contents, turn),
            (Next::Inspected { folder, last_version }, Ok(Found::Inspected(found))) => {
                self.note_inspection(&folder, found, last_version, turn)
            }
            (Next::Inspected { folder, .. }, Err(error)) => {
                self.note_failed_inspection(&folder, error, turn)?
            }
            (Next::SetData(folder, data), _) => self.set_data(&folder, data, turn),
            (Next::StrayChecked, result) => self.adopt_if_it_opens(result, turn),
            (Next::Created, Ok(_)) => {}
            (Next::Created, Err(error)) => return Err(super::plans::no_first_data(&error)),
            (Next::SetAside(cause), _) => self.make_way_for_a_copy(cause, false, turn),
            (Next::ReplaceSeat(cause), _) => self.make_way_for_a_copy(cause, true, turn),
            (Next::SetAsideSaved, _) => self.move_aside(turn),

            (Next::AddressPinned, Ok(Found::Address(address))) => self.address = Some(address),
            (Next::Proposed(proposal), _) => self.proposal = Some(proposal),
            (Next::Start(phase, spec), _) => self.launch(phase, spec, Standing::Unfenced, turn),
            (Next::Started, Ok(_)) => self.note_start(turn),
            (Next::Started, Err(error)) => {
                self.stop_and_fail(std::time::Duration::ZERO, error, turn)
            }
            (Next::Opened { origin, founded }, Ok(_)) => self.finish_opening(origin, founded, turn),
            // The next round clears up after the engine, and counts its crash.
            (Next::Opened { .. }, Err(error @ StepError::EngineEnded(_))) => return Err(error),
            // Whether clients got in is unknown, and only a stop makes it known.
            (Next::Opened { .. }, Err(error)) => {
                self.stop_and_fail(self.config.stop_timeout, error, turn)
            }
            (Next::Serve { founded }, _) => self.begin_serving(founded, turn),
            (Next::ViewTaken { absent, keep }, Ok(Found::View(view))) => {
                self.shorten_roster(&absent, keep, view, turn)
            }
            (Next::RegistryChanged, Ok(_)) => self.confirm_registry_change(turn),
            (Next::Stopped, Ok(Found::Stopped(exit))) => self.note_stop(exit),
            (Next::EngineGone, _) => self.note_engine_gone(turn),
            (Next::Crashed(exit), _) => self.count_crash(exit, turn)?,
            (Next::Hung, _) => self.count_hang(turn)?,
            (Next::Preferred(hand_over), Ok(_)) => self.hand_over(*hand_over, turn),
            (Next::Preferred(_) | Next::HandedOver, Err(error)) => {
                self.note_failed_handover(error, turn)
            }

            (Next::DepartureChecked(seat), result) => self.order_forgetting(seat, result, turn),

            (Next::Fenced, Ok(Found::Fenced(end))) => self.set_standing(Standing::Fenced(end)),
            (Next::Stand(standing), _) => self.set_standing(standing),
            (Next::StopIfFailed, Ok(_))
            | (Next::Confirmed(_), Err(StepError::Engine(EngineError::NotYet))) => {}
            (Next::Fenced | Next::StopIfFailed, Err(error)) => {
                self.stop_after_failure(error, turn)?
            }
            (Next::Confirmed(edition), Ok(_)) => self.note_barrier(edition),
            (Next::Damaged(why), _) => {
                self.count_bad_data();
                self.mark_unusable(&self.own().folder.clone(), why, turn)
            }
            (Next::RestartAsHeir(spec, term), _) => self.restart_as_heir(spec, term, turn),
            (Next::StartAs(spec, standing), _) => self.launch(Phase::Joining, spec, standing, turn),
            (Next::BeginCopy(membership), _) => self.begin_copy(*membership, turn),
            (Next::SetAsideForCopy(membership), _) => self.set_aside_for_copy(*membership, turn),
            (Next::Copy(spec, standing), _) => self.copy(spec, standing, turn),
            (Next::StartCopied(spec, standing), _) => self.start_copied(spec, standing, turn),
            (Next::Prepared(heir), result) => self.step_down_for(heir, result, turn),
            (Next::NameHeir(heir), _) => self.name_heir(heir, turn),
            (Next::StepDown, _) => self.stop_engine(self.config.stop_timeout, turn),

            (Next::WarnInStop, Err(error)) => turn.log(Notice::VolumeFailsInStop { error }),
            (Next::UpkeepInStop, _) => self.keep_roster_while_leaving(turn)?,
            (Next::CheckOthers, _) => self.check_others(turn),
            (Next::HandOverParts, _) => self.hand_over_parts(turn),
            (Next::PartsHandedOver, handed) => self.note_parts_handed_over(handed, turn),
            (Next::Resign, _) => self.resign(turn),
            (Next::StopEngineForGood, _) => self.stop_for_good(turn),
            (Next::Release, _) => self.release(turn),

            (Next::DiscardMeasured { yes }, Ok(Found::Room(room))) => {
                self.check_discard(&room, yes, turn)?
            }
            (Next::Discard { yes, stake }, _) => self.discard(yes, stake, turn)?,
            (Next::RemovalChecked { name, seat, rest, yes }, Ok(_)) => {
                self.order_removal(&name, seat, rest, yes, turn)?
            }
            (Next::FreeSeatsTaken { name, yes }, Ok(found)) => {
                self.retire(&name, found, yes, turn)?
            }
            (Next::Listed { yes }, Ok(Found::Inventory(stored))) => {
                let done = crate::core::commands::prune(stored, yes, turn)?;
                turn.then(Next::Reply(done));
            }
            (Next::UpgradePlanned { undo, yes }, Ok(Found::Majors(old, new))) => {
                self.order_upgrade((old, new), undo, yes, turn)?
            }
            (Next::Converted(membership), result) => {
                self.begin_upgraded_epoch(*membership, result, turn)?
            }
            (Next::RestoredTaken, result) => self.adopt_restored(result, turn)?,
            (Next::RestoredAdopted, _) => self.end_restore(turn),
            (Next::Reply(done), _) => self.reply(done, turn),

            (_, Err(error)) => return Err(error),
            (_, Ok(_)) => return Err(StepError::Mismatch),
        }
        Ok(())
    }
}
