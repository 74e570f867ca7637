//! The lifecycle of `single`, for programs that cannot cluster. The lease's holder runs the program,
//! and the other tasks stand by and forward to it.

mod commands;
mod holder;
mod next;
mod report;
mod restore;
mod stop;

use std::net::IpAddr;
use std::time::Duration;

use super::commands::Command;
use super::engine::{Members, Observation};
use super::exit::Exit;
use super::lease::{ClaimRecord, LeaseStatus};
use super::node::Lifecycle;
use super::step::{LeaseOp, Step, StepError, StepResult};
use super::takeover::{Takeover, TakeoverHooks};
use super::timer::Timer;
use super::volume::Busy;
use super::{Explanation, Reason, RunId, Slot, timing};
use crate::error::FatalError;
use holder::Holding;
use next::Next;
pub use report::{OtherTasks, SingleReport, SingleState};
use stop::End;

type Turn<'a> = super::turn::Turn<'a, Single>;
type Outcome = Result<(), StepError>;

/// What does not change while the task runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SingleConfig {
    pub run: RunId,
    pub cluster: String,
    pub name: String,
    pub slot: Option<Slot>,
    /// The volume's path, for messages.
    pub volume: String,
    pub is_shared: bool,
    /// It is a task of a service, and nothing says that the service stays on this node.
    pub may_move: bool,
    /// Whether the program may have its first start at all.
    pub bootstrap: bool,
    /// There is a DNS name under which to look for other tasks.
    pub has_peers: bool,
    /// What the program must answer to be ready. Without a probe, it is ready as soon as it runs.
    pub probe: Option<String>,
    pub stop_timeout: Duration,
    pub takeover_hooks: TakeoverHooks,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Single {
    config: SingleConfig,
    state: SingleState,
    holding: Option<Holding>,
    /// Where forwarded connections go.
    pub route: Option<IpAddr>,
    /// The number and the claim of the task that this one stands by for.
    pub holder: Option<(u64, Box<ClaimRecord>)>,
    pub is_healthy: bool,
    /// The program has run on this volume before.
    is_used: bool,
    /// The program has only just begun on a volume that was unused.
    is_on_trial: bool,
    knows_used_volume: bool,
    /// It has seen the program run on this volume, or an operator has chosen it.
    trusts_volume: bool,
    has_read_lease: bool,
    /// The holder that this task asks to yield.
    ask: Option<RunId>,
    takeover: Takeover,
    /// Steps that stop the program or give up the seat are lined up.
    is_stopping: bool,
    /// A backup is ready in the seat, and is to replace the volume's content.
    is_restoring: bool,
    /// The last restore that was ordered has put its data in place.
    has_restored: bool,
    /// Set once the task is to end.
    end: Option<End>,
}

impl Single {
    pub fn new(config: SingleConfig) -> Self {
        Self {
            takeover: Takeover::new(config.takeover_hooks),
            config,
            state: SingleState::Standby,
            holding: None,
            route: None,
            holder: None,
            is_healthy: false,
            is_used: false,
            is_on_trial: false,
            knows_used_volume: false,
            trusts_volume: false,
            has_read_lease: false,
            ask: None,
            is_stopping: false,
            is_restoring: false,
            has_restored: false,
            end: None,
        }
    }

    /// The caller adds the lease's number, which only it knows.
    pub fn report(&self, reason: Explanation) -> SingleReport {
        SingleReport {
            about: None,
            run: self.config.run,
            cluster: self.config.cluster.clone(),
            name: self.config.name.clone(),
            slot: self.config.slot.clone(),
            state: self.state,
            lease: None,
            used: self.is_used,
            on_trial: self.is_on_trial,
            knows_used_volume: self.knows_used_volume,
            reason,
        }
    }

    /// The folder of the seat that it holds.
    pub fn folder(&self) -> Option<&str> {
        self.holding.as_ref().map(|holding| holding.folder.as_str())
    }

    fn show(&mut self, state: SingleState, route: Option<IpAddr>) {
        self.state = state;
        self.route = route;
    }

    fn turn_healthy(&mut self, turn: &mut Turn) {
        self.is_healthy = true;
        turn.timers.run_while(Timer::Healthy, true);
    }

    /// Another task holds the lease.
    fn stand_by(&mut self, busy: Busy, turn: &mut Turn) {
        self.takeover.evict(&busy, turn);
        if busy.status == LeaseStatus::Unanswered {
            return;
        }
        let is_first_look = !std::mem::replace(&mut self.has_read_lease, true);
        let claim = busy.claim.as_ref().map(|(_, claim)| claim);
        if let Some(claim) = claim {
            let holder = &claim.holder;
            // Only the holder that was there first can be older than this task.
            let replaces =
                is_first_look && self.config.slot.is_some() && holder.slot == self.config.slot;
            let is_named = holder.successor.as_ref().is_some_and(|name| {
                name.is_empty() || name.eq_ignore_ascii_case(&self.config.name)
            });
            let asks = replaces || is_named || self.ask == Some(claim.tenure);
            self.ask = asks.then_some(claim.tenure);
            self.trusts_volume |= holder.runs;
        }
        let route =
            if busy.is_silent() { None } else { claim.and_then(|claim| claim.holder.serves_at) };
        let obstacle = busy.obstacle();
        // An update must not move on while the program starts, nor before a successor runs it.
        if obstacle.is_some() || (route.is_some() && self.ask.is_none()) {
            self.turn_healthy(turn);
        }
        let reason = obstacle.unwrap_or_else(|| match claim {
            Some(claim) if self.ask.is_none() => {
                Reason::StandingBy { holder: claim.holder.name.clone() }
            }
            _ => Reason::AwaitSeat { seat: self.config.volume.clone() },
        });
        self.holder = busy.claim;
        self.show(SingleState::Standby, route);
        turn.timers.restart(Timer::LeaseRead);
        self.takeover.fence(Some(reason), turn);
    }
}

impl Lifecycle for Single {
    type Peers = OtherTasks;
    type Next = Next;

    /// A standby that cannot read the lease goes by what its peers say.
    fn refresh(&mut self, turn: &mut Turn) {
        if self.holding.is_none()
            && turn.timers.has_stood(Timer::LeaseRead, true, timing::REPORT_AGE)
        {
            self.route = turn.peers.server().or(self.route);
        }
    }

    fn to_observe(&self) -> Option<Members> {
        let program = self.program()?;
        (program.exit.is_none() && !self.is_stopping).then(Members::default)
    }

    fn observed(&mut self, observation: Observation, _: &mut Turn) {
        if let Some(program) = self.program_mut() {
            program.seen = observation;
        }
    }

    fn engine_exited(&mut self, exit: Exit) {
        if let Some(program) = self.program_mut() {
            program.exit = Some(exit);
        }
        if self.state == SingleState::Serving {
            self.show(SingleState::Stopping, None);
        }
    }

    fn begin_round(&mut self, turn: &mut Turn) -> Outcome {
        if self.end.is_some() {
            self.give_up_seat(turn);
            return Ok(());
        }
        if self.holding.is_some() {
            self.hold(turn);
        } else {
            turn.ask(Step::Lease(LeaseOp::ClaimWhole { ask: self.ask }), Next::Claimed);
        }
        turn.then(Next::RoundDone);
        Ok(())
    }

    fn obey(&mut self, command: Command, turn: &mut Turn) -> Outcome {
        Ok(self.run_command(command, turn)?)
    }

    fn resume(&mut self, next: Next, result: StepResult, turn: &mut Turn) -> Outcome {
        self.go_on(next, result, turn)
    }

    fn fail(&mut self, error: StepError, turn: &mut Turn) {
        if self.is_stopping {
            return self.fail_in_stop(&error, turn);
        }
        self.holding.take_if(|holding| !holding.is_known);
        // Some mounts stay dead, and a new task gets a new one.
        let is_dead = turn.timers.has_stood(Timer::VolumeFails, true, timing::DEAD_MOUNT)
            && self.holding.is_none();
        match error {
            StepError::Fatal(error) => self.end_with(Err(error), turn),
            error if is_dead => {
                let why = error.reason().explain().text;
                self.end_with(
                    Err(FatalError::Volume(format!("giving up on the volume. {why}"))),
                    turn,
                );
            }
            error => turn.set_reason(error.reason()),
        }
    }

    fn stop(&mut self, turn: &mut Turn) -> bool {
        self.end.get_or_insert(End::Signal(Exit(0)));
        if self.is_stopping {
            return false;
        }
        self.give_up_seat(turn);
        true
    }

    fn holds(&self, folder: &str) -> bool {
        self.folder() == Some(folder)
    }

    fn wants_primary_jobs(&self) -> bool {
        self.program().is_some_and(|program| program.was_ready)
            && self.state != SingleState::Stopping
    }
}
