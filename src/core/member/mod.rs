//! The lifecycle of a cluster's member.
//!
//! In each round it takes or checks its seats, asks its protocol for a decision, and turns that
//! decision into steps. Every change to a seat goes through here, one step at a time.

mod commands;
mod condition;
mod data;
mod departure;
mod encryption;
mod hosts;
mod next;
mod plans;
mod predecessor;
mod replica;
mod report;
mod restore;
mod role;
mod seats;
mod shutdown;
mod start;
mod upgrade;

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::commands::Command;
use super::engine::{EngineTraits, Members, Observation};
use super::exit::Exit;
use super::node::Lifecycle;
use super::notice::Notice;
use super::protocol::group::EvictionLog;
use super::protocol::{Protocol, ProtocolTraits};
use super::replication::Standing;
use super::report::PeerReports;
use super::restore::Taken;
use super::safeguards::{Insight, decide_with};
use super::step::{StepError, StepResult};
use super::takeover::{Takeover, TakeoverHooks};
use super::timer::{Timer, Timers};
use super::turn::Pace;
use super::{
    Decision, Delay, OperatorOrders, Plan, Policy, Proposal, Reason, RunId, SeatId, Slot, timing,
};
use condition::{Condition, Run};
use next::Next;
use report::Heard;
use role::RoleState;
use seats::Held;
#[cfg(test)]
pub(super) use shutdown::leave_guard;
use shutdown::{Cause, Shutdown};

type Turn<'a> = super::turn::Turn<'a, Member>;
type Outcome = Result<(), StepError>;

/// What does not change while the task runs.
#[derive(Debug)]
pub struct MemberConfig {
    pub run: RunId,
    /// A random number, from which the task makes the ids of its seats and epochs.
    pub seed: u64,
    /// The name that it goes by while it has no seat.
    pub name: String,
    pub slot: Option<Slot>,
    pub policy: Policy,
    pub engine: EngineTraits,
    pub driver: String,
    /// Stands for the settings that the engine is given.
    pub fingerprint: String,
    pub cluster: String,
    pub stop_timeout: Duration,
    pub takeover_hooks: TakeoverHooks,
    /// For how long a member that has left in good order stays one. `None` is for ever.
    pub forget_after: Option<Duration>,
}

/// A run's id stands for all of its config.
impl PartialEq for MemberConfig {
    fn eq(&self, other: &Self) -> bool {
        self.run == other.run
    }
}

impl Eq for MemberConfig {}

impl Hash for MemberConfig {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.run.hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    config: Arc<MemberConfig>,
    ids_made: u64,
    own: Option<Held>,
    /// The free seats that it answers for while no cluster is live.
    borrowed: Vec<Held>,
    /// The folder of a free seat that `forget` or a restore is setting aside.
    retiring: Option<String>,
    /// The engine on its own seat, from its start until its last process is gone.
    run: Option<Run>,
    address: Option<IpAddr>,
    proposal: Option<Proposal>,
    orders: OperatorOrders,
    restored: Taken,
    verdict: Verdict,
    evictions: EvictionLog,
    role: RoleState,
    condition: Condition,
    takeover: Takeover,
    shutdown: Option<Shutdown>,
    /// It has given its seat to a successor, and so never asks for one.
    has_yielded: bool,
    is_healthy: bool,
    /// It has seen a cluster serve.
    remembers_cluster: bool,
    /// Its own engine has served. It is noted only where the agents elect the primary.
    has_served: bool,
    /// A witness has no engine, whose run would have its standing in an election.
    witness_standing: Standing,
    /// Where the peers were when any last answered.
    peer_addresses: Vec<IpAddr>,
    /// Why the last save of the record failed, until one works.
    save_error: Option<StepError>,
    /// The number of plans that have failed in a row.
    failed_plans: u32,
}

/// What the last decision found, as far as later choices depend on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Verdict {
    is_halted: bool,
    /// The seat is a copy of another, or belongs to another cluster.
    is_alien: bool,
    lacks_majority: bool,
    /// The seat is a witness beside a cluster that serves.
    is_witnessing: bool,
    /// The seats that a recovery waits for.
    missing: Option<BTreeSet<SeatId>>,
}

impl Verdict {
    fn of(Decision { plan, reason, .. }: &Decision) -> Self {
        Self {
            is_halted: *plan == Plan::Halt,
            is_alien: matches!(reason, Reason::Twin { .. } | Reason::Foreign { .. }),
            lacks_majority: matches!(
                reason,
                Reason::NoMajority { .. } | Reason::AwaitReplicas { .. }
            ),
            is_witnessing: matches!(reason, Reason::Witnessing { .. } | Reason::WitnessIdle { .. }),
            missing: match reason {
                Reason::Missing { seats, .. } => Some(seats.keys().copied().collect()),
                _ => None,
            },
        }
    }
}

impl Member {
    pub fn new(config: MemberConfig) -> Self {
        Self {
            takeover: Takeover::new(config.takeover_hooks),
            config: config.into(),
            ids_made: 0,
            own: None,
            borrowed: Vec::new(),
            retiring: None,
            run: None,
            address: None,
            proposal: None,
            orders: OperatorOrders::default(),
            verdict: Verdict::default(),
            evictions: EvictionLog::default(),
            role: RoleState::default(),
            condition: Condition::default(),
            shutdown: None,
            has_yielded: false,
            is_healthy: false,
            remembers_cluster: false,
            has_served: false,
            witness_standing: Standing::Unfenced,
            restored: Taken::No,
            peer_addresses: Vec::new(),
            save_error: None,
            failed_plans: 0,
        }
    }

    fn protocol(&self) -> &dyn Protocol {
        self.config.policy.scheme.protocol()
    }

    fn traits(&self) -> ProtocolTraits {
        self.protocol().traits()
    }

    /// The stride is large and odd, so that two ids of one task share no prefix.
    fn new_id(&mut self) -> u64 {
        let id = self.config.seed.wrapping_add(self.ids_made.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        self.ids_made += 1;
        id
    }

    /// Asks the protocol what to do, and begins with that if it is due.
    fn decide(&mut self, turn: &mut Turn) -> Outcome {
        let heard = self.hear(turn);
        if self.restart_if_hanging(turn) || self.restart_if_alone_in_encrypting(&heard, turn) {
            return Ok(());
        }
        let insight = Insight {
            is_broken: self.is_broken(),
            same_versions: heard.all_have_version(self.config.engine.version),
            clutter: self.own().clutter.as_deref(),
            remembers_cluster: self.remembers_cluster,
            has_failed: self.has_failed(),
            awaits_finish: self.run.as_ref().is_some_and(|run| run.seen.awaits_finish),
            repository: Some(&turn.peers.repository),
        };
        let decision =
            self.about_predecessor(&heard).unwrap_or_else(|| decide_with(&heard.facts(), insight));
        self.verdict = Verdict::of(&decision);
        let Decision { plan, reason, delay } = decision;
        if !is_due(&plan, delay, self.condition.vain_joins, turn.timers) {
            self.wait(&plan, reason, &heard, turn);
            self.forget_departed(plan == Plan::Serve, &heard, turn);
            return Ok(());
        }
        // A stop is for safety's sake, so no earlier failure puts it off.
        if !plan.only_stops() && self.backs_off(turn) {
            return Ok(());
        }
        if delay == Some(Delay::Connect) {
            self.condition.vain_joins += 1;
            turn.log(Notice::EngineHangs);
        }
        // A member that tries a change of members again goes on saying why the last try failed.
        let is_change = matches!(
            plan,
            Plan::ChangeVoters(_) | Plan::ApplyRegistryChange(_) | Plan::FinishStart
        );
        if !is_change || self.failed_plans == 0 {
            turn.set_reason(self.refine(reason));
        }
        self.carry_out(plan, &heard, turn)?;
        // The engine may have put such a change off, and must not be asked again at once.
        turn.then(Next::PlanDone { may_be_put_off: is_change });
        Ok(())
    }

    fn wait(&self, plan: &Plan, reason: Reason, heard: &Heard, turn: &mut Turn) {
        // Until DNS has had time to answer, a list of who is missing would be a false alarm.
        let is_early =
            turn.timers.is_within(&Timer::Started, timing::SETTLE) && heard.reports.is_empty();
        let is_stopped = self.run.is_none();
        let reason = if is_early && is_stopped && *plan != Plan::Halt {
            Reason::Looking
        } else {
            self.refine(reason)
        };
        if *plan == Plan::Wait && is_stopped {
            return self.takeover.fence(Some(reason), turn);
        }
        turn.set_reason(reason);
        let is_steady = heard.reports.iter().all(|report| report.is_steady())
            && !turn.timers.is_within(&Timer::MemberUnheard, timing::SILENT_PRIMARY);
        if *plan == Plan::Serve && is_steady {
            turn.actions.pace = Pace::Steady;
        } else if turn.timers.is_within(&Timer::Election, timing::URGENCY)
            || turn.timers.is_within(&Timer::CatchingUp, timing::URGENCY)
        {
            turn.actions.pace = Pace::Urgent;
        }
    }

    fn backs_off(&self, turn: &Turn) -> bool {
        self.failed_plans > 0
            && turn.timers.is_within(&Timer::BackOff, timing::back_off(self.failed_plans))
    }
}

/// Whether the plan has steps, and has stood for its delay if it has one.
fn is_due(plan: &Plan, delay: Option<Delay>, vain_joins: u32, timers: &mut dyn Timers) -> bool {
    // Each new generation of a peer's disk causes a save, which must not start a delay anew.
    if matches!(plan, Plan::Save(_)) && delay.is_none() {
        return true;
    }
    for kind in Delay::ALL {
        timers.run_while(Timer::Delay(kind), delay == Some(kind));
    }
    // An engine may be slow to start and not hung, so each try gets twice the time of the last.
    let time = |delay| match delay {
        Delay::Connect => timing::of(delay) * (1 << vain_joins.min(8)),
        _ => timing::of(delay),
    };
    plan.takes_steps()
        && delay.is_none_or(|delay| timers.has_lasted(&Timer::Delay(delay), time(delay)))
}

impl Lifecycle for Member {
    type Peers = PeerReports;
    type Next = Next;

    fn refresh(&mut self, turn: &mut Turn) {
        turn.timers.run_while(Timer::Started, true);
        let heard = self.hear(turn);
        self.learn_from(&heard);
        self.expire_orders(&heard, turn);
        self.update_role(&heard, turn);
        self.update_health(&heard, turn);
        self.watch_election(&heard, turn);
    }

    fn to_observe(&self) -> Option<Members> {
        self.run.as_ref().is_some_and(Run::is_watched).then(|| self.members())
    }

    fn observed(&mut self, observation: Observation, turn: &mut Turn) {
        self.note_observation(observation, turn);
    }

    fn engine_exited(&mut self, exit: Exit) {
        self.note_exit(exit);
    }

    fn cannot_await_look(&self, turn: &Turn) -> bool {
        self.is_out_of_time(turn)
    }

    fn begin_round(&mut self, turn: &mut Turn) -> Outcome {
        self.retiring = None;
        if self.shutdown.is_some() {
            self.continue_shutdown(turn);
            return Ok(());
        }
        self.role.has_resigned = false;
        if self.clear_dead_engine(turn) {
            return Ok(());
        }
        match &self.own {
            None => self.claim(turn),
            Some(own) if turn.wanted.contains(&own.folder) => {
                turn.log(Notice::SeatWanted { by_successor: true });
                self.begin_shutdown(Cause::Yield, turn);
            }
            Some(_) => self.check_seats(turn),
        }
        Ok(())
    }

    fn obey(&mut self, command: Command, turn: &mut Turn) -> Outcome {
        self.run_command(command, turn)
    }

    fn resume(&mut self, next: Next, result: StepResult, turn: &mut Turn) -> Outcome {
        self.go_on(next, result, turn)
    }

    fn fail(&mut self, error: StepError, turn: &mut Turn) {
        self.give_up_scans(turn);
        if self.restored == Taken::UnderWay {
            self.restored = Taken::No;
        }
        if self.shutdown.is_some() {
            return self.fail_in_shutdown(error, turn);
        }
        match error {
            StepError::Fatal(error) => self.begin_shutdown(Cause::End(Err(error)), turn),
            error => {
                self.failed_plans = self.failed_plans.max(self.condition.crashes).saturating_add(1);
                turn.timers.restart(Timer::BackOff);
                turn.set_reason(error.reason());
            }
        }
    }

    fn stop(&mut self, turn: &mut Turn) -> bool {
        if let Some(shutdown) = &mut self.shutdown {
            shutdown.note_stop_signal();
            return false;
        }
        self.begin_shutdown(Cause::Signal, turn);
        true
    }

    fn holds(&self, folder: &str) -> bool {
        self.held().any(|held| held.folder == folder) || self.retiring.as_deref() == Some(folder)
    }

    fn wants_primary_jobs(&self) -> bool {
        self.role.wants_primary_jobs
    }
}

#[cfg(test)]
impl Member {
    /// Drops what bears on no promise that the model checks, so that it makes no further states.
    /// The task also learns of every engine's end at once, and so evicts as little as any could.
    pub fn simplify(&mut self, ended: &super::EndedEngines) {
        self.evictions.ended.clone_from(ended);
        self.evictions.inherited = None;
        self.own.iter_mut().for_each(|own| own.record.last_engine = None);
        self.role = RoleState::default();
        self.has_served = false;
        self.verdict.lacks_majority = false;
        self.verdict.is_witnessing = false;
        self.verdict.missing = None;
        self.is_healthy = true;
        self.remembers_cluster &=
            self.own.as_ref().is_none_or(|own| own.record.membership.cluster.is_none());
        self.peer_addresses.clear();
        self.failed_plans = 0;
        self.condition.crashes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::Membership;
    use crate::core::pacing::Stopwatches;

    #[test]
    fn a_save_does_not_start_a_delay_anew_and_any_other_plan_does() {
        let is_due_despite = |between: Plan| {
            let mut timers = Stopwatches::default();
            let mut is_due_at = |now, plan: &Plan, delay| {
                timers.now = now;
                is_due(plan, delay, 0, &mut timers)
            };
            let time = timing::of(Delay::Turn);
            assert!(!is_due_at(Duration::ZERO, &Plan::Resume, Some(Delay::Turn)));
            is_due_at(time / 2, &between, None);
            is_due_at(time, &Plan::Resume, Some(Delay::Turn))
        };
        assert!(is_due_despite(Plan::Save(Membership::default())));
        assert!(!is_due_despite(Plan::Wait));
    }

    #[test]
    fn an_engine_that_is_slow_to_reach_its_cluster_gets_more_time_with_each_try() {
        let is_stopped_after = |seconds, tries| {
            let mut timers = Stopwatches::default();
            is_due(&Plan::StopEngine, Some(Delay::Connect), tries, &mut timers);
            timers.now = Duration::from_secs(seconds);
            is_due(&Plan::StopEngine, Some(Delay::Connect), tries, &mut timers)
        };
        assert!(is_stopped_after(60, 0) && !is_stopped_after(60, 1) && !is_stopped_after(600, 4));
    }
}
