//! Whether the engine runs, answers and serves, how often it has failed, and stopping it.

use std::time::Duration;

use super::next::Next;
use super::shutdown::Cause;
use super::{Member, Outcome, Turn};
use crate::core::engine::Observation;
use crate::core::exit::Exit;
use crate::core::notice::Notice;
use crate::core::record::Stage;
use crate::core::replication::Standing;
use crate::core::step::{HookOp, Step, StepError};
use crate::core::timer::Timer;
use crate::core::{Data, EngineView, Phase, Progress, Reason, timing};
use crate::error::FatalError;

/// This many engine deaths without a stable run between them end the task.
const MOST_CRASHES: u32 = 5;
/// After this many failures in a row to work from a seat's data, that data counts as broken.
const MOST_FAILURES: u32 = 3;

/// One run of the engine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Run {
    pub phase: Phase,
    pub seen: Observation,
    pub state: RunState,
    pub standing: Standing,
    pub encrypts: bool,
    /// The member was the only voter when its lists were last updated.
    pub was_alone: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum RunState {
    /// The step that starts it has not ended.
    Starting,
    Watched,
    /// One of its processes has ended unasked. Others may still run.
    Crashed(Exit),
    Stopping,
}

impl Run {
    pub fn is_watched(&self) -> bool {
        self.state == RunState::Watched
    }

    /// It must not pass for live while it shuts down.
    fn end_watch(&mut self, state: RunState) {
        let view = self.seen.view.take().map(|view| EngineView { quorum: false, ..view });
        self.seen = Observation { view, ..Observation::default() };
        self.state = state;
        self.standing = Standing::Unfenced;
    }

    /// The engine is stopped and started within one plan, and keeps its standing.
    pub fn await_restart(&mut self) {
        self.seen = Observation::default();
        self.state = RunState::Stopping;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Condition {
    pub crashes: u32,
    /// The crashes and failed inspections that the data may have caused.
    failures: u32,
    /// The starts that were given up since the engine did not reach the live cluster.
    pub vain_joins: u32,
}

impl Member {
    pub(super) fn note_observation(&mut self, mut seen: Observation, turn: &mut Turn) {
        if let Some(view) = &mut seen.view {
            if self.traits().keeps_registry {
                view.quorum &= self.protocol().can_have_quorum(&self.hear(turn).facts());
            }
            if !self.traits().keeps_absent_members {
                self.evictions.note_view(view);
            }
        }
        if seen.view.is_some() || seen.link.is_some() {
            turn.timers.restart(Timer::LastAnswer);
        }
        turn.timers.run_while(Timer::MayHang, seen.may_hang);
        if turn.timers.has_lasted(&Timer::Serving, timing::STABLE) {
            self.condition = Condition::default();
        }
        if seen.needs_full_copy {
            self.condition.failures = MOST_FAILURES;
        }
        if let Some(run) = &mut self.run {
            run.seen = seen;
        }
        if self.traits().agents_elect {
            self.derive_view(turn);
        }
    }

    pub(super) fn note_exit(&mut self, exit: Exit) {
        if let Some(run) = self.run.as_mut().filter(|run| run.is_watched()) {
            run.end_watch(RunState::Crashed(exit));
        }
    }

    /// Cleans up after an engine that has crashed, or whose stop has failed. Returns false if there
    /// is no such engine.
    pub(super) fn clear_dead_engine(&mut self, turn: &mut Turn) -> bool {
        let Some(state) = self.run.as_ref().filter(|run| !run.is_watched()).map(|run| run.state)
        else {
            return false;
        };
        self.stop_engine(Duration::ZERO, turn);
        if let RunState::Crashed(exit) = state {
            turn.then(Next::Crashed(exit));
        }
        true
    }

    pub(super) fn count_crash(&mut self, exit: Exit, turn: &mut Turn) -> Outcome {
        // A kill, as for want of memory, says nothing about the data.
        if exit != Exit::KILLED && !exit.success() {
            self.count_failure();
        }
        if self.may_restart(turn) {
            return Err(StepError::EngineEnded(exit));
        }
        let error = StepError::KeepsCrashing { times: MOST_CRASHES, last: exit };
        if exit.success() {
            return Err(FatalError::Internal(error.to_string()).into());
        }
        turn.log(Notice::GivingUp { error });
        self.begin_shutdown(Cause::End(Ok(exit)), turn);
        Ok(())
    }

    /// A hang counts as a crash that says nothing about the data.
    pub(super) fn count_hang(&mut self, turn: &mut Turn) -> Outcome {
        if self.may_restart(turn) {
            return Err(StepError::EngineHung);
        }
        let why = format!(
            "the engine has ended {MOST_CRASHES} times in a row, last because it was stuck"
        );
        Err(FatalError::Internal(why).into())
    }

    /// Counts one more end of the engine in a row.
    fn may_restart(&mut self, turn: &mut Turn) -> bool {
        self.condition.crashes += 1;
        turn.log(Notice::EngineCrashed);
        self.condition.crashes < MOST_CRASHES
    }

    /// A failure counts against the data only if that has served under the same settings. Otherwise
    /// the cause may be a deploy, which a rollback mends.
    pub(super) fn count_failure(&mut self) {
        let record = &self.own().record;
        if record.stage == Stage::Member
            && record.served_with.as_ref() == Some(&self.config.fingerprint)
        {
            self.condition.failures = MOST_FAILURES.min(self.condition.failures + 1);
        }
    }

    /// The engine has named the damage. Under an election nothing else is tried on such data, so
    /// there is no further failure to wait for.
    pub(super) fn count_bad_data(&mut self) {
        let times = if self.traits().agents_elect { MOST_FAILURES } else { 1 };
        (0..times).for_each(|_| self.count_failure());
    }

    pub(super) fn has_failed(&self) -> bool {
        self.condition.failures > 0
    }

    /// An engine that runs may yet succeed, unless it says itself that it cannot.
    pub(super) fn is_broken(&self) -> bool {
        let has_failed = match &self.run {
            Some(run) => run.seen.needs_full_copy,
            None => self.condition.failures >= MOST_FAILURES,
        };
        has_failed && self.own().record.stage == Stage::Member
    }

    pub(super) fn restart_if_hanging(&mut self, turn: &mut Turn) -> bool {
        let hangs = turn.timers.has_lasted(&Timer::MayHang, timing::HANG);
        if hangs {
            turn.log(Notice::EngineHangs);
            self.stop_engine(self.config.stop_timeout, turn);
            turn.then(Next::Hung);
        }
        hangs
    }

    /// Whether the engine runs, and has not answered for longer than a busy one would take.
    pub(super) fn is_engine_silent(&self, turn: &Turn) -> bool {
        self.run.as_ref().is_some_and(|run| run.seen.view.is_none())
            && turn.timers.has_lasted(&Timer::LastAnswer, timing::SILENCE)
    }

    pub(super) fn serves(&self) -> bool {
        let view = self
            .run
            .as_ref()
            .filter(|run| run.phase == Phase::Serving)
            .and_then(|run| run.seen.view.as_ref());
        view.is_some_and(|view| view.quorum && view.progress != Progress::CatchingUp)
    }

    /// Why a member that serves by its engine's account does not serve a client on the network.
    /// Only the primary must listen where connections are forwarded to.
    pub(super) fn client_fault(&self) -> Option<&String> {
        let seen = &self.run.as_ref()?.seen;
        match (&seen.client_fault, &seen.closed_port) {
            _ if !self.serves() => None,
            (Some(why), _) => Some(why),
            (None, Some(why)) if self.role.now.leads => Some(why),
            (None, _) => None,
        }
    }

    /// The decision's reason, unless the engine's condition says more.
    pub(super) fn refine(&self, reason: Reason) -> Reason {
        let crashes = self.condition.crashes;
        let has_no_view = self.run.as_ref().is_some_and(|run| run.seen.view.is_none());
        match (self.client_fault(), reason) {
            (Some(why), Reason::Serving { .. } | Reason::MembersAbsent { .. }) => {
                Reason::Unreachable { why: why.clone() }
            }
            (_, Reason::CatchingUp) if crashes > 1 && has_no_view => Reason::Restarting { crashes },
            (_, reason) => reason,
        }
    }

    /// The engine counts as stopped only once its last descendant is gone. These steps run even if
    /// there is no engine, since an abandoned step may have left a tool running.
    pub(super) fn stop_engine(&mut self, limit: Duration, turn: &mut Turn) {
        if let Some(run) = &mut self.run {
            if run.is_watched() {
                turn.log(Notice::StoppingEngine);
            }
            run.end_watch(RunState::Stopping);
        }
        // A peer begins the primary's jobs once this engine has left its view.
        self.resign(turn);
        turn.ask(Step::Stop(limit), Next::Stopped);
        turn.run(Step::Hook(HookOp::StopSidecars));
        turn.then(Next::EngineGone);
    }

    pub(super) fn stop_and_fail(&mut self, limit: Duration, error: StepError, turn: &mut Turn) {
        self.stop_engine(limit, turn);
        turn.then(Next::Fail(error));
    }

    pub(super) fn note_engine_gone(&mut self, turn: &mut Turn) {
        self.evictions.note_end();
        for timer in [Timer::Serving, Timer::LastAnswer, Timer::MayHang] {
            turn.timers.cancel(&timer);
        }
        if self.run.take().is_some() {
            self.own_mut().await_scan(Data::Unchecked);
        }
    }
}
