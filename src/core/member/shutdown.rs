//! The stop sequence: wait for the others, hand over, drain, stop the engine, flush, release.
//!
//! It ends within `STOP_TIMEOUT`. If the engine cannot be killed, the seat is not released.

use std::sync::Arc;
use std::time::Duration;

use super::condition::Run;
use super::next::Next;
use super::{Member, Outcome, Turn, is_due};
use crate::core::exit::Exit;
use crate::core::notice::Notice;
use crate::core::report::Report;
use crate::core::step::{DiskOp, HookOp, Label, LeaseOp, NetOp, Step, StepError};
use crate::core::timer::Timer;
use crate::core::turn::{Ending, Pace};
use crate::core::{Decision, EngineId, Facts, Reason, SeatState, names, protocol, quorum, timing};
use crate::error::FatalError;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shutdown {
    cause: Cause,
    progress: Progress,
    was_primary: bool,
    /// It would stop now, but for other members.
    pub holds_back: bool,
    /// The engine that it is stopping, by the name that its group knows it by.
    engine: Option<EngineId>,
    exit: Option<Exit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cause {
    Signal,
    /// A newer task of this slot has asked for the seat. This one stands by afterwards.
    Yield,
    /// The task cannot go on, and ends with this.
    End(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Progress {
    AwaitingOthers,
    Stopping,
    Released,
}

impl Shutdown {
    pub fn is_winding_down(&self) -> bool {
        self.progress != Progress::AwaitingOthers
    }

    pub fn note_stop_signal(&mut self) {
        if self.cause == Cause::Yield {
            self.cause = Cause::Signal;
        }
    }
}

impl Member {
    pub(super) fn begin_shutdown(&mut self, cause: Cause, turn: &mut Turn) {
        self.shutdown = Some(Shutdown {
            cause,
            progress: Progress::AwaitingOthers,
            was_primary: self.role.now.leads,
            holds_back: false,
            engine: None,
            exit: None,
        });
        self.proposal = None;
        turn.timers.restart(Timer::Leaving);
        turn.set_reason(Reason::Stopping);
        if let Some(own) = &self.own {
            turn.ask(
                Step::Lease(LeaseOp::Label(own.folder.clone(), Label::Leaving)),
                Next::WarnInStop,
            );
        }
        turn.then(Next::PlanDone { may_be_put_off: false });
    }

    fn shutdown(&mut self) -> &mut Shutdown {
        self.shutdown.as_mut().expect("only a task that is stopping gets here")
    }

    pub(super) fn continue_shutdown(&mut self, turn: &mut Turn) {
        let progress = self.shutdown().progress;
        match progress {
            Progress::AwaitingOthers if self.run.as_ref().is_some_and(Run::is_watched) => {
                if !self.is_out_of_time(turn) {
                    self.follow_successor(&self.hear(turn), turn);
                    turn.then(Next::UpkeepInStop);
                }
                turn.then(Next::CheckOthers);
            }
            // Without a working engine, there is nothing to wait for.
            Progress::AwaitingOthers | Progress::Stopping => self.wind_down(turn),
            Progress::Released => self.say_farewell(turn),
        }
    }

    /// The joiners that this member waits for open only once its roster is right.
    pub(super) fn keep_roster_while_leaving(&mut self, turn: &mut Turn) -> Outcome {
        let heard = self.hear(turn);
        let Decision { plan, delay, .. } = protocol::decide(&heard.facts());
        if is_due(&plan, delay, 0, turn.timers) && plan.is_upkeep() {
            self.carry_out(plan, &heard, turn)?;
        }
        Ok(())
    }

    pub(super) fn check_others(&mut self, turn: &mut Turn) {
        let so_far = time_spent(turn);
        let awaited = leave_guard(&self.hear(turn).facts());
        // Two leavers see each other only in reports from after they began to leave.
        let has_old_report = turn.peers.reports.iter().any(|(_, age)| *age > so_far);
        let hands_over =
            self.role.now.leads && self.role.now.successor.is_some() && !self.traits().agents_elect;
        if awaited.is_none() && !has_old_report && !hands_over {
            self.wind_down(turn);
        } else if self.is_out_of_time(turn) {
            turn.log(Notice::OutOfTime);
            self.wind_down(turn);
        } else {
            self.shutdown().holds_back = awaited.is_some();
            turn.set_reason(awaited.unwrap_or(Reason::Stopping));
        }
    }

    /// Whether the task is stopping, and may wait for the others no longer.
    pub(super) fn is_out_of_time(&self, turn: &Turn) -> bool {
        self.shutdown.is_some() && time_spent(turn) >= timing::stop_guard(self.config.stop_timeout)
    }

    fn wind_down(&mut self, turn: &mut Turn) {
        let shutdown = self.shutdown();
        shutdown.progress = Progress::Stopping;
        shutdown.holds_back = false;
        let was_primary = shutdown.was_primary;
        turn.set_reason(Reason::Stopping);
        if self.run.as_ref().is_some_and(Run::is_watched) {
            turn.run(Step::Hook(HookOp::BeforeStop));
            if self.config.engine.leads_in_parts {
                turn.then(Next::HandOverParts);
            }
            if self.traits().agents_elect {
                self.follow_successor(&self.hear(turn), turn);
            } else if was_primary {
                turn.run(Step::Net(NetOp::Drain(
                    timing::PEERS_NOTICE.saturating_sub(time_spent(turn)),
                )));
            }
        }
        turn.then(Next::Resign);
        turn.then(Next::StopEngineForGood);
    }

    pub(super) fn stop_for_good(&mut self, turn: &mut Turn) {
        self.shutdown().engine = self.evictions.own.clone();
        self.stop_engine(self.config.stop_timeout.saturating_sub(time_spent(turn)), turn);
        if let Some(own) = &self.own {
            turn.ask(Step::Disk(own.folder.clone(), DiskOp::Flush), Next::WarnInStop);
        }
        turn.then(Next::Release);
    }

    pub(super) fn note_stop(&mut self, exit: Option<Exit>) {
        if let Some(shutdown) = &mut self.shutdown {
            shutdown.exit = exit;
        }
    }

    pub(super) fn release(&mut self, turn: &mut Turn) {
        self.own = None;
        self.borrowed.clear();
        self.shutdown().progress = Progress::Released;
        turn.timers.restart(Timer::Farewell);
        self.say_farewell(turn);
    }

    /// A member that did not hear of this engine's end would evict it, so the task waits a moment.
    fn say_farewell(&mut self, turn: &mut Turn) {
        let has_time = turn.timers.is_within(&Timer::Farewell, timing::EXCHANGE)
            && time_spent(turn) < self.config.stop_timeout;
        let Shutdown { engine, cause, exit, .. } = self.shutdown().clone();
        let mut tasks = turn.peers.reports.iter().map(|(report, _)| &report.task);
        if let Some(engine) = engine
            && has_time
            && tasks
                .any(|task| task.seats.iter().any(SeatState::is_running) && !task.gone.has(&engine))
        {
            return;
        }
        // The standbys choose its heir only if they hear of that.
        let is_primary = |(report, _): &(Arc<Report>, Duration)| report.role.leads;
        if has_time && self.role.heir.is_some() && !turn.peers.reports.iter().any(is_primary) {
            return;
        }
        match cause {
            Cause::Signal => turn.actions.end = Some(Ok(exit.unwrap_or(Exit(0)))),
            Cause::End(ending) => turn.actions.end = Some(ending),
            Cause::Yield => {
                self.shutdown = None;
                self.has_yielded = true;
                turn.actions.pace = Pace::AtOnce;
            }
        }
    }

    pub(super) fn fail_in_shutdown(&mut self, error: StepError, turn: &mut Turn) {
        let Shutdown { progress, cause, .. } = self.shutdown().clone();
        match (progress, cause) {
            (Progress::AwaitingOthers, _) => {
                turn.log(Notice::PassedOver { error });
                turn.then(Next::CheckOthers);
            }
            // The next round tries to stop the engine again.
            (_, Cause::Yield) => turn.set_reason(error.reason()),
            (_, Cause::Signal) => {
                turn.actions.end = Some(Err(FatalError::Internal(error.to_string())))
            }
            (_, Cause::End(ending)) => turn.actions.end = Some(ending),
        }
    }
}

fn time_spent(turn: &Turn) -> Duration {
    turn.timers.age(&Timer::Leaving).unwrap_or_default()
}

/// Why a member that was told to stop should first wait for the others, if it should.
pub(in crate::core) fn leave_guard(facts: &Facts) -> Option<Reason> {
    let me = facts.me.seats.first().filter(|seat| seat.is_live())?;
    // When all are leaving, there is no cluster to keep up.
    if facts.peers.iter().all(|task| task.leaving || task.seats.is_empty()) {
        return None;
    }
    let mut in_the_way = Vec::new();
    for task in facts.peers {
        let Some(seat) = task.seats.first().filter(|seat| !seat.is_witness()) else { continue };
        // Two that leave at once can cost the rest their quorum. A leaver whose turn is later
        // may have looked before this one began, and so be on its way out all the same.
        let goes_first = seat.is_running() && (seat.id < me.id || !task.holds_back);
        if (task.leaving && goes_first) || (!task.leaving && !seat.is_synced()) {
            in_the_way.push(seat);
        }
    }
    if !me.is_synced() {
        in_the_way.push(me);
    }
    let mut awaited = names(in_the_way);
    if facts.traits().keeps_absent_members && !facts.protocol().can_spare_me(facts) {
        awaited.extend(quorum::absent_names(facts));
    }
    (!awaited.is_empty()).then_some(Reason::AwaitOthers { seats: awaited })
}
