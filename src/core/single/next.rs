//! Where a task of `single` goes on after a step.

use super::{Outcome, Single, Turn};
use crate::core::commands::{Refusal, prune};
use crate::core::notice::Notice;
use crate::core::step::{Outcome as Found, StepError, StepResult};
use crate::core::takeover;
use crate::core::timer::Timer;
use crate::error::FatalError;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Next {
    RoundDone,
    Takeover(takeover::Next),

    // Taking the seat.
    Claimed,
    MarkerRead,
    /// It gives way to the task of this name, on another volume.
    Refuse(String),
    TrialUndone,

    // Starting the program.
    LeaseSecured,
    HookRan,
    ServedRead,
    MarkedUsed,
    Started {
        is_first: bool,
    },
    FirstReady,

    // Stopping it.
    Resign,
    Withdraw {
        has_clients: bool,
    },
    Terminate,
    Stopped,
    ProgramGone,
    WarnInStop,
    Release,

    // The operator's commands.
    Restored,
    Listed {
        yes: bool,
    },
    Pruned(String),
    SuccessorAsked,
    HandoverAnswered {
        has_asked: bool,
    },
}

impl From<takeover::Next> for Next {
    fn from(next: takeover::Next) -> Self {
        Self::Takeover(next)
    }
}

impl Single {
    pub(super) fn go_on(&mut self, next: Next, result: StepResult, turn: &mut Turn) -> Outcome {
        match (next, result) {
            (Next::RoundDone, _) => turn.timers.cancel(&Timer::VolumeFails),
            (Next::Takeover(next), result) => self.takeover.resume(next, result, turn)?,

            (Next::Claimed, Ok(Found::Taken(seats))) => self.take_seat(seats, turn)?,
            (Next::Claimed, Ok(Found::Busy(busy))) => self.stand_by(busy, turn),
            (Next::MarkerRead, Ok(Found::Answer(is_used))) => self.begin_holding(is_used, turn),
            (Next::Refuse(other), _) => self.refuse(other, turn),
            (Next::TrialUndone, _) => {
                self.is_used = false;
                self.is_on_trial = false;
            }

            (Next::LeaseSecured, _) => self.run_start_hook(turn),
            (Next::HookRan, Ok(_)) => {}
            // A hook that fails here may work in another task, so this one gives way.
            (Next::HookRan, Err(error)) => {
                return Err(FatalError::Internal(error.to_string()).into());
            }
            (Next::ServedRead, Ok(Found::Answer(has_served))) => {
                self.spawn_program(!has_served, turn)
            }
            (Next::MarkedUsed, _) => self.is_used = true,
            (Next::Started { is_first }, Ok(_)) => self.note_start(is_first, turn),
            (Next::FirstReady, _) => self.note_first_readiness(turn),

            (Next::Resign, _) => self.resign(turn),
            (Next::Withdraw { has_clients }, _) => self.withdraw(has_clients, turn),
            (Next::Terminate, _) => self.terminate(turn),
            (Next::Stopped, Ok(Found::Stopped(exit))) => self.note_stop(exit),
            (Next::ProgramGone, _) => self.note_program_gone(),
            (Next::WarnInStop, Ok(_)) => {}
            (Next::WarnInStop, Err(error)) => turn.log(Notice::VolumeFailsInStop { error }),
            (Next::Release, _) => self.release(turn),

            (Next::Restored, _) => self.end_restore(),
            (Next::Listed { yes }, Ok(Found::Inventory(stored))) => {
                let done = prune(stored, yes, turn)?;
                turn.then(Next::Pruned(done));
            }
            (Next::Pruned(done), _) => turn.reply(done),
            (Next::SuccessorAsked, Ok(Found::Answer(has_asked))) => {
                self.withdraw_offer(has_asked, turn)
            }
            (Next::HandoverAnswered { has_asked: true }, _) => {
                turn.reply("stopping the program, which a standby then starts".into())
            }
            (Next::HandoverAnswered { has_asked: false }, _) => {
                return Err(Refusal::NoStandby(self.config.name.clone()).into());
            }

            (_, Err(error)) => return Err(error),
            (_, Ok(_)) => return Err(StepError::Mismatch),
        }
        Ok(())
    }
}
