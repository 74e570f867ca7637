//! The task that holds the lease: whether it may start the program, starting it, and watching it.

use std::time::Duration;

use super::next::Next;
use super::{Outcome, Single, SingleState, Turn};
use crate::core::engine::Observation;
use crate::core::exit::Exit;
use crate::core::notice::Notice;
use crate::core::rules::Rule;
use crate::core::step::{DiskOp, HookOp, Label, LeaseOp, Marker, Step, StepError, TakenSeat};
use crate::core::timer::Timer;
use crate::core::{Explanation, Reason, timing};
use crate::error::FatalError;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Holding {
    pub folder: String,
    /// It has been read whether the volume is used.
    pub is_known: bool,
    /// The task on another volume for whose sake this one does not run the program.
    pub refused_for: Option<String>,
    pub program: Option<Program>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Program {
    pub seen: Observation,
    pub exit: Option<Exit>,
    pub was_ready: bool,
    /// It has never been ready on this volume.
    is_first: bool,
}

impl Single {
    pub(super) fn program(&self) -> Option<&Program> {
        self.holding.as_ref()?.program.as_ref()
    }

    pub(super) fn program_mut(&mut self) -> Option<&mut Program> {
        self.holding.as_mut()?.program.as_mut()
    }

    pub(super) fn holding(&mut self) -> &mut Holding {
        self.holding.as_mut().expect("only a holder gets here")
    }

    pub(super) fn seat(&self) -> String {
        self.folder().expect("only a holder gets here").into()
    }

    fn held_for(&self, turn: &Turn) -> Duration {
        turn.timers.age(&Timer::Holding(self.seat())).unwrap_or_default()
    }

    pub(super) fn take_seat(&mut self, mut seats: Vec<TakenSeat>, turn: &mut Turn) -> Outcome {
        let TakenSeat { folder, lease, .. } = seats.pop().ok_or(StepError::Mismatch)?;
        turn.log(Notice::TookLease { number: lease });
        turn.ask(Step::Disk(folder.clone(), DiskOp::HasMarker(Marker::Used)), Next::MarkerRead);
        self.holding = Some(Holding { folder, is_known: false, refused_for: None, program: None });
        self.has_read_lease = true;
        Ok(())
    }

    pub(super) fn begin_holding(&mut self, is_used: bool, turn: &mut Turn) {
        self.holding().is_known = true;
        self.is_used = is_used;
        self.is_on_trial = false;
        self.holder = None;
        self.ask = None;
        turn.timers.restart(Timer::Holding(self.seat()));
        self.show(SingleState::Checking, None);
        self.hold(turn);
    }

    /// This is one round of a holder.
    pub(super) fn hold(&mut self, turn: &mut Turn) {
        if self.is_restoring {
            return self.take_restored(turn);
        }
        if let Some(&Program { exit: Some(exit), was_ready, .. }) = self.program() {
            let is_early = exit.success() && !was_ready;
            let early = FatalError::Internal("the program ended before it was ready".into());
            return self.end_with(if is_early { Err(early) } else { Ok(exit) }, turn);
        }
        if turn.wanted.contains(&self.seat()) {
            turn.log(Notice::SeatWanted { by_successor: false });
            self.turn_healthy(turn);
            return self.give_up_seat(turn);
        }
        let me = self.report(Explanation::default());
        if let Some(rival) = turn.peers.winner_over(&me, self.held_for(turn)) {
            self.stop_program(turn);
            turn.then(Next::Refuse(rival.name.clone()));
        } else if let Some(other) = self.holding().refused_for.clone() {
            self.refuse(other, turn);
        } else if self.program().is_some() {
            self.watch_program(turn);
        } else if !self.has_settled(turn) {
            self.show(SingleState::Checking, None);
            turn.set_reason(Reason::Looking);
        } else if let Some(reason) = self.objection_of_repository(turn) {
            self.show(SingleState::Halted, None);
            turn.set_reason(reason);
        } else if let Some(why) = self.objection_to_volume(turn) {
            self.show(SingleState::Halted, None);
            turn.set_reason(Reason::UnusedVolume { why });
        } else {
            turn.run(Step::Lease(LeaseOp::SecureNumber(self.seat())));
            turn.then(Next::LeaseSecured);
        }
    }

    pub(super) fn refuse(&mut self, other: String, turn: &mut Turn) {
        self.is_stopping = false;
        self.holding().refused_for = Some(other.clone());
        if self.is_on_trial {
            // What it wrote stays, but must not rival the other volume at the next start.
            turn.run(Step::Disk(self.seat(), DiskOp::SetMarker(Marker::Used, false)));
            turn.then(Next::TrialUndone);
        }
        let serves_at = turn.peers.server();
        self.knows_used_volume |= turn.peers.listed.iter().any(|(_, report)| report.used);
        self.show(SingleState::Refused, serves_at);
        turn.set_reason(Reason::OtherVolume { other });
        turn.run(Step::Lease(LeaseOp::Label(
            self.seat(),
            Label::Program { runs: false, serves_at },
        )));
    }

    /// Why the program must not have its first start on this volume. Swarm gives a task that moves to
    /// another node an empty volume of the same name, and nothing there tells of the old one.
    pub(super) fn objection_to_volume(&self, turn: &Turn) -> Option<&'static str> {
        if self.trusts_volume || self.is_used {
            None
        } else if !self.config.bootstrap {
            Some("SLOTINIT_BOOTSTRAP is never")
        } else if turn.peers.remember_used_volume() && Rule::RefusedTaskRemembers.holds() {
            Some("another task has seen it run on another volume")
        } else if self.config.may_move && !self.config.is_shared && Rule::UnusedVolumeHalts.holds()
        {
            Some("it may have run on another node's")
        } else {
            None
        }
    }

    /// Whether tasks on other volumes have had their chance to show. They can ask this task only
    /// once DNS lists it, and DNS lists it only once it is healthy.
    fn has_settled(&mut self, turn: &mut Turn) -> bool {
        if self.trusts_volume || !self.config.has_peers || !Rule::SettleBeforeStart.holds() {
            return true;
        }
        let held_for = self.held_for(turn);
        let Some(asked_ago) = turn.peers.age.filter(|age| *age <= held_for) else { return false };
        self.turn_healthy(turn);
        let was_asked_after = |began_ago: Option<Duration>, time: Duration| {
            began_ago.is_some_and(|ago| ago.min(held_for) >= asked_ago + time)
        };
        was_asked_after(turn.peers.listed_for, timing::SETTLE)
            || was_asked_after(turn.timers.age(&Timer::Healthy), timing::SETTLE_UNANSWERED)
    }

    pub(super) fn run_start_hook(&mut self, turn: &mut Turn) {
        self.is_on_trial |= !self.is_used && !self.trusts_volume;
        self.show(SingleState::Starting, None);
        turn.ask(Step::Hook(HookOp::BeforeStart(self.seat())), Next::HookRan);
        turn.ask(Step::Disk(self.seat(), DiskOp::HasMarker(Marker::Served)), Next::ServedRead);
    }

    pub(super) fn spawn_program(&mut self, is_first: bool, turn: &mut Turn) {
        if !self.is_used {
            turn.run(Step::Disk(self.seat(), DiskOp::SetMarker(Marker::Used, true)));
            turn.then(Next::MarkedUsed);
        }
        turn.ask(Step::StartProgram(self.seat()), Next::Started { is_first });
    }

    pub(super) fn note_start(&mut self, is_first: bool, turn: &mut Turn) {
        let probe = self.config.probe.clone();
        let seen = Observation {
            is_ready: probe.is_none(),
            client_fault: probe,
            ..Observation::default()
        };
        self.holding().program = Some(Program { seen, exit: None, was_ready: false, is_first });
        self.trusts_volume = true;
        turn.run(Step::Hook(HookOp::StartSidecars(self.seat())));
        self.watch_program(turn);
    }

    fn watch_program(&mut self, turn: &mut Turn) {
        if self.held_for(turn) > timing::TRIAL {
            self.is_on_trial = false;
        }
        let Some(Program { seen, was_ready, is_first, .. }) = self.program().cloned() else {
            return;
        };
        // The probe goes by loopback, where a program can answer that no other task can reach.
        let fault = if seen.is_ready {
            seen.closed_port
        } else {
            Some(seen.client_fault.unwrap_or_default())
        };
        if let Some(why) = fault {
            self.show(SingleState::Starting, None);
            turn.set_reason(Reason::AwaitReady { why });
        } else if was_ready {
            self.turn_healthy(turn);
            self.show(SingleState::Serving, Some(turn.peers.own_address));
            turn.set_reason(Reason::Running);
        } else {
            if is_first {
                turn.run(Step::Disk(self.seat(), DiskOp::SetMarker(Marker::Served, true)));
                turn.run(Step::Hook(HookOp::AfterBootstrap));
            }
            return turn.then(Next::FirstReady);
        }
        turn.run(Step::Lease(LeaseOp::Label(
            self.seat(),
            Label::Program { runs: true, serves_at: self.route },
        )));
    }

    pub(super) fn note_first_readiness(&mut self, turn: &mut Turn) {
        let Some(program) = self.program_mut() else { return };
        program.was_ready = true;
        if program.exit.is_none() {
            self.watch_program(turn);
        }
    }
}
