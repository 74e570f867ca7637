//! Stopping the program and giving up the seat. That ends within `STOP_TIMEOUT`.
//!
//! If a process cannot be killed, the seat is not released.

use std::time::Duration;

use super::next::Next;
use super::{Single, SingleState, Turn};
use crate::core::exit::Exit;
use crate::core::step::{DiskOp, HookOp, LeaseOp, Step, StepError};
use crate::core::timer::Timer;
use crate::core::turn::Ending;
use crate::core::{Reason, timing};
use crate::error::FatalError;

/// How the task ends, once it has given up its seat.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum End {
    /// It was told to stop, and ends with the status of the program that it then stopped.
    Signal(Exit),
    With(Ending),
}

impl Single {
    pub(super) fn end_with(&mut self, ending: Ending, turn: &mut Turn) {
        self.end = Some(End::With(ending));
        self.give_up_seat(turn);
    }

    pub(super) fn give_up_seat(&mut self, turn: &mut Turn) {
        self.stop_program(turn);
        if let Some(holding) = &self.holding
            && self.config.is_shared
        {
            turn.ask(Step::Disk(holding.folder.clone(), DiskOp::Flush), Next::WarnInStop);
        }
        turn.then(Next::Release);
    }

    pub(super) fn stop_program(&mut self, turn: &mut Turn) {
        self.is_stopping = true;
        turn.timers.restart(Timer::Leaving);
        if let Some(program) = self.program() {
            turn.set_reason(Reason::Stopping);
            if program.exit.is_none() {
                turn.run(Step::Hook(HookOp::BeforeStop));
            }
            turn.then(Next::Resign);
        }
        turn.run(Step::Hook(HookOp::StopSidecars));
        turn.then(Next::ProgramGone);
    }

    pub(super) fn resign(&mut self, turn: &mut Turn) {
        let has_clients = self.route.is_some();
        self.show(SingleState::Stopping, None);
        turn.run(Step::Hook(HookOp::Resign));
        turn.then(Next::Withdraw { has_clients });
    }

    pub(super) fn withdraw(&mut self, has_clients: bool, turn: &mut Turn) {
        // Without a stop signal there is no deadline, so the hooks take none of the program's time.
        if !matches!(self.end, Some(End::Signal(_))) {
            turn.timers.restart(Timer::Leaving);
        }
        let cache = if self.config.is_shared { timing::STALE } else { Duration::ZERO };
        let drain = has_clients.then_some(timing::STANDBYS_NOTICE + cache);
        let withdraw =
            LeaseOp::Withdraw { folder: self.seat(), drain, limit: self.time_left(turn) / 2 };
        turn.ask(Step::Lease(withdraw), Next::WarnInStop);
        turn.then(Next::Terminate);
    }

    pub(super) fn terminate(&self, turn: &mut Turn) {
        turn.ask(Step::Stop(self.time_left(turn)), Next::Stopped);
    }

    fn time_left(&self, turn: &Turn) -> Duration {
        self.config
            .stop_timeout
            .saturating_sub(turn.timers.age(&Timer::Leaving).unwrap_or_default())
    }

    pub(super) fn note_stop(&mut self, exit: Option<Exit>) {
        if let (Some(End::Signal(status)), Some(exit)) = (&mut self.end, exit) {
            *status = exit;
        }
    }

    pub(super) fn note_program_gone(&mut self) {
        if let Some(holding) = &mut self.holding {
            holding.program = None;
        }
    }

    /// The report changes before the lease is free. Two tasks that both say they hold would take
    /// each other for being on different volumes.
    pub(super) fn release(&mut self, turn: &mut Turn) {
        self.holding = None;
        (self.is_stopping, self.is_restoring) = (false, false);
        self.show(SingleState::Standby, None);
        turn.timers.restart(Timer::LeaseRead);
        turn.actions.end = self.end.clone().map(|end| match end {
            End::Signal(exit) => Ok(exit),
            End::With(ending) => ending,
        });
    }

    pub(super) fn fail_in_stop(&self, error: &StepError, turn: &mut Turn) {
        turn.actions.end = Some(match &self.end {
            Some(End::With(ending)) => ending.clone(),
            _ => Err(FatalError::Internal(error.to_string())),
        });
    }
}
