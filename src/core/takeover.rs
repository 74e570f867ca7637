//! The way to an unclean takeover: an eviction that frees the lock, and the consent of an operator or a hook.

use super::commands::{Refusal, confirm};
use super::node::Lifecycle;
use super::step::{HookOp, LeaseOp, Outcome, Step, StepError, StepResult};
use super::timer::Timer;
use super::turn::Turn;
use super::volume::{Busy, Vanished};
use super::{Reason, timing};

/// Which of the two hooks the user has set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TakeoverHooks {
    pub evict: bool,
    pub fence: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Takeover {
    hooks: TakeoverHooks,
    /// Why the hook last failed, for as long as a holder still waits for it.
    failure: Option<Reason>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Next {
    Evicted,
    ListedForHook,
    Fenced(Vanished),
    Consented {
        holder: String,
    },
    /// Sets the hook's failure as the reason, or else this one.
    SetReason(Option<Reason>),
    ListedForOperator {
        yes: bool,
    },
    Reply(String),
}

impl Takeover {
    pub fn new(hooks: TakeoverHooks) -> Self {
        Self { hooks, failure: None }
    }

    /// Runs the hook for a silent holder whose host the storage still waits for. Its success allows
    /// nothing: the lease and the lock decide as they do without it.
    pub fn evict<L: Lifecycle<Next: From<Next>>>(&self, busy: &Busy, turn: &mut Turn<L>) {
        if let Some(holder) = busy.lingering()
            && self.hooks.evict
            && !turn.timers.is_within(&Timer::Evicted, timing::FENCE_AGAIN)
        {
            turn.ask(Step::Hook(HookOp::Evict(holder)), Next::Evicted);
        }
    }

    /// Runs the hook for each holder that has vanished. The task's reason is then the hook's
    /// failure, or else `usual`.
    pub fn fence<L: Lifecycle<Next: From<Next>>>(&self, usual: Option<Reason>, turn: &mut Turn<L>) {
        if self.hooks.fence {
            turn.ask(Step::Lease(LeaseOp::ListVanished), Next::ListedForHook);
        }
        turn.then(Next::SetReason(usual));
    }

    /// This is `slotinit recover` without names.
    pub fn by_command<L: Lifecycle<Next: From<Next>>>(yes: bool, turn: &mut Turn<L>) {
        turn.ask(Step::Lease(LeaseOp::ListVanished), Next::ListedForOperator { yes });
    }

    pub fn resume<L: Lifecycle<Next: From<Next>>>(
        &mut self,
        next: Next,
        result: StepResult,
        turn: &mut Turn<L>,
    ) -> Result<(), StepError> {
        match (next, result) {
            (Next::Evicted, _) => turn.timers.restart(Timer::Evicted),
            (Next::ListedForHook, Ok(Outcome::Vanished(vanished))) => self.run_hook(vanished, turn),
            // The claim that comes next meets the same error, and reports it.
            (Next::ListedForHook, Err(_)) => self.failure = None,
            (Next::Fenced(vanished), Ok(_)) => {
                let holder = vanished.name();
                turn.ask(Step::Lease(LeaseOp::Consent(vanished)), Next::Consented { holder });
            }
            (Next::Fenced(vanished), Err(error)) => {
                self.note_failure(vanished.name(), &error, turn)
            }
            (Next::Consented { .. }, Ok(_)) => {}
            (Next::Consented { holder }, Err(error)) => self.note_failure(holder, &error, turn),
            (Next::SetReason(usual), _) => {
                if let Some(reason) = self.failure.clone().or(usual) {
                    turn.set_reason(reason);
                }
            }
            (Next::ListedForOperator { yes }, Ok(Outcome::Vanished(vanished))) => {
                consent(vanished, yes, turn)?
            }
            (Next::Reply(done), _) => turn.reply(done),
            (_, result) => return result.and(Err(StepError::Mismatch)),
        }
        Ok(())
    }

    fn run_hook<L: Lifecycle<Next: From<Next>>>(
        &mut self,
        mut vanished: Vec<Vanished>,
        turn: &mut Turn<L>,
    ) {
        // A holder that this task cannot see or name may be alive and well.
        vanished.retain(|it| !it.unseen && it.holder.is_some());
        if !vanished.is_empty()
            && self.failure.is_some()
            && turn.timers.is_within(&Timer::FenceFailed, timing::FENCE_AGAIN)
        {
            return;
        }
        self.failure = None;
        for holder in vanished {
            turn.ask(Step::Hook(HookOp::Fence(holder.clone())), Next::Fenced(holder));
        }
    }

    fn note_failure<L: Lifecycle>(
        &mut self,
        holder: String,
        error: &StepError,
        turn: &mut Turn<L>,
    ) {
        self.failure = Some(Reason::FenceFailed { holder, why: error.to_string() });
        turn.timers.restart(Timer::FenceFailed);
    }
}

fn consent<L: Lifecycle<Next: From<Next>>>(
    vanished: Vec<Vanished>,
    yes: bool,
    turn: &mut Turn<L>,
) -> Result<(), Refusal> {
    if vanished.is_empty() {
        return Err(Refusal::NoTakeover);
    }
    let holders = vanished.iter().map(Vanished::name).collect::<Vec<_>>().join(" and ");
    let stake = format!(
        "This takes the seat of {holders}. Make sure that it does not run out of sight, or there \
         will be two writers."
    );
    confirm(yes, stake)?;
    for holder in vanished {
        turn.run(Step::Lease(LeaseOp::Consent(holder)));
    }
    turn.then(Next::Reply(format!("taking over from {holders}")));
    Ok(())
}
