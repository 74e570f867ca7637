//! The loop: observe, decide, act. Every change to a seat happens here, one step at a time.

mod act;
mod answer;
pub mod commands;
mod delay;
mod engine;
pub mod front;
mod group;
mod hands;
mod health;
pub mod host;
mod list;
mod names;
pub mod plain;
mod report;
mod resume;
mod role;
mod room;
mod seats;
pub mod single;
mod stop;
mod takeover;
mod voice;
pub mod world;

use std::net::IpAddr;
use std::time::Duration;

use crate::core::primary::Role;
use crate::core::timing;
use crate::core::{
    Data, Decision, EngineState, Facts, Insight, OperatorOrders, Plan, Policy, Proposal, Reason,
    RunId, SeatState, Slot, decide_with, duty,
};
use crate::engines::Driver;
use crate::error::FatalError;
use crate::hooks::HookRunner;
use crate::net::PeerReports;
use crate::process::{Exit, Supervisor, User};
use delay::Delayed;
use engine::Condition;
pub use front::LOCK_PROBE_PATH;
use group::Group;
use health::Health;
use seats::Held;
use takeover::Fencing;
use voice::ReasonLog;
use world::{Link, World};

/// What a task has under any driver.
#[derive(Clone)]
pub struct TaskContext {
    pub supervisor: Supervisor,
    pub crew: HookRunner,
    pub user: Option<User>,
    pub stop_timeout: Duration,
}

#[derive(Clone)]
pub struct Config {
    pub run: RunId,
    /// The name that it goes by while it has no seat.
    pub name: String,
    pub slot: Option<Slot>,
    pub policy: Policy,
    pub driver: String,
    /// Stands for the settings that the engine is given.
    pub fingerprint: String,
    pub cluster: String,
    pub stop_timeout: Duration,
}

pub struct Agent<W: World> {
    config: Config,
    volume: W::Volume,
    driver: W::Driver,
    link: W::Link,
    hands: W::Hands,
    fencing: Fencing,
    /// Its own seat first, then the borrowed ones.
    held: Vec<Held<W::Seat>>,
    group: Group,
    proposal: Option<Proposal>,
    orders: OperatorOrders,
    ordered_at: Duration,
    /// It has given its seat to a successor, and so never asks for one.
    yielded: bool,
    leaving: bool,
    halted: bool,
    voice: ReasonLog,
    role: Role,
    /// The last time that every member of the engine's view was heard.
    all_heard_at: Duration,
    heir_named_at: Duration,
    beat_at: Duration,
    delayed: Delayed,
    /// Failed steps in a row, and the time of the next try.
    setbacks: (u32, Duration),
    condition: Condition,
    /// This task has seen a cluster serve.
    remembers_cluster: bool,
    /// Where the peers were when any last answered.
    peer_addresses: Vec<IpAddr>,
    /// Why the last save of the record failed, until one works.
    unsaved: Option<String>,
    health: Health,
}

/// Why a step did not finish.
enum Setback {
    Retry(Reason),
    Fatal(FatalError),
    /// The task ends with the engine's status.
    GiveUp(Exit),
}

impl From<std::io::Error> for Setback {
    fn from(error: std::io::Error) -> Self {
        error.to_string().into()
    }
}

impl From<String> for Setback {
    fn from(error: String) -> Self {
        Self::Retry(Reason::Failed { error })
    }
}

impl<W: World> Agent<W> {
    pub fn new(
        config: Config,
        volume: W::Volume,
        driver: W::Driver,
        link: W::Link,
        hands: W::Hands,
    ) -> Self {
        Self {
            config,
            volume,
            driver,
            link,
            hands,
            fencing: Fencing::default(),
            held: Vec::new(),
            group: Group::default(),
            proposal: None,
            orders: OperatorOrders::default(),
            ordered_at: Duration::ZERO,
            yielded: false,
            leaving: false,
            halted: false,
            voice: ReasonLog::default(),
            role: Role::default(),
            all_heard_at: Duration::ZERO,
            heir_named_at: Duration::ZERO,
            beat_at: Duration::ZERO,
            delayed: Delayed::default(),
            setbacks: (0, Duration::ZERO),
            condition: Condition::default(),
            remembers_cluster: false,
            peer_addresses: Vec::new(),
            unsaved: None,
            health: Health::default(),
        }
    }

    /// Runs until `stop` resolves, which interrupts any step, or until the task must end.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<Exit, FatalError> {
        let ended = tokio::select! {
            biased;
            () = stop => None,
            ended = self.work() => Some(ended),
        };
        let stopped = self.leave().await;
        ended.unwrap_or_else(|| stopped.map_err(FatalError::Internal))
    }

    async fn work(&mut self) -> Result<Exit, FatalError> {
        loop {
            let pause = match self.step().await {
                Ok(pause) => pause,
                Err(Setback::Fatal(failure)) => return Err(failure),
                Err(Setback::GiveUp(exit)) => return Ok(exit),
                Err(Setback::Retry(reason)) => {
                    let count = self.setbacks.0.max(self.condition.crashes).min(16);
                    let pause = (timing::BACK_OFF * (1 << count)).min(timing::BACK_OFF_MAX);
                    self.setbacks = (count + 1, self.link.now() + pause);
                    self.tell(reason);
                    timing::BUSY
                }
            };
            self.link.idle(pause).await;
            while let Some(command) = self.link.command() {
                let reply = self.obey(command).await;
                self.link.reply(reply);
            }
        }
    }

    /// One round. Returns how long to wait before the next.
    async fn step(&mut self) -> Result<Duration, Setback> {
        self.observe_engine().await?;
        let seated = self.tend_seats().await?;
        let heard = self.hear();
        self.note_gone(&heard);
        self.expire_orders(&heard);
        self.remember(&heard);
        self.tend_role(&heard);
        self.tend_list(&heard).await;
        self.assign_upkeep(&heard);
        let decision = seated.then(|| self.decide(&heard));
        let own = self.held.first().filter(|_| self.client_fault().is_none());
        self.health.update(self.link.now(), own.map(Held::facts).as_ref(), &heard);
        let Some(Decision { plan, reason, delay }) = decision else {
            self.publish();
            return Ok(timing::BUSY);
        };
        self.halted = plan == Plan::Halt;
        let acts = self.delayed.is_due(&plan, delay, self.link.now())
            && !matches!(plan, Plan::Serve | Plan::Wait | Plan::Halt);
        // A stop is for safety's sake, so no earlier failure puts it off.
        if acts && plan != Plan::StopEngine && self.link.now() < self.setbacks.1 {
            self.publish();
            return Ok(timing::BUSY);
        }
        // Until DNS has had time to answer, a list of who is missing would be a false alarm.
        let early = self.link.now() < timing::SETTLE && heard.reports.is_empty();
        let reason = if early && !acts && !self.halted && !self.engine_runs() {
            Reason::Looking
        } else {
            reason
        };
        let waits = plan == Plan::Wait && !self.engine_runs();
        let blocked = if waits { self.fence().await } else { None };
        // A member that tries a step of its upkeep again goes on saying why the last try failed.
        let is_retry = acts
            && self.setbacks.0 > 0
            && matches!(plan, Plan::ChangeVoters(_) | Plan::ApplyRegistryChange(_));
        if !is_retry {
            self.tell(self.refine(blocked.unwrap_or(reason)));
        }
        if !acts {
            let steady =
                plan == Plan::Serve && heard.reports.iter().all(|(report, _)| report.is_steady());
            return Ok(if steady { timing::STEADY } else { timing::BUSY });
        }
        // The engine may have put an amendment off.
        let pause =
            if matches!(plan, Plan::ChangeVoters(_)) { timing::BUSY } else { Duration::ZERO };
        self.act(plan, &heard).await?;
        self.setbacks.0 = 0;
        self.publish();
        Ok(pause)
    }

    fn decide(&self, heard: &PeerReports) -> Decision {
        let insight = Insight {
            is_broken: self.is_broken(),
            same_versions: self.has_same_versions(heard),
            clutter: self.held[0].clutter.as_deref(),
            remembers_cluster: self.remembers_cluster,
        };
        self.with_facts(heard, |facts| decide_with(facts, insight))
    }

    fn has_same_versions(&self, heard: &PeerReports) -> bool {
        heard.reports.iter().all(|(report, _)| report.engine_version == self.driver.version())
    }

    fn remember(&mut self, heard: &PeerReports) {
        let mut seats = heard.reports.iter().flat_map(|(report, _)| &report.task.seats);
        self.remembers_cluster |= seats.any(SeatState::is_live);
        if !heard.reports.is_empty() {
            self.peer_addresses =
                heard.reports.iter().filter_map(|(report, _)| report.address).collect();
        }
    }

    /// An old report of a seat's last holder would make that seat look like a twin.
    fn hear(&self) -> PeerReports {
        let (mut heard, now) = (self.link.heard(), self.link.now());
        heard.reports.retain(|(report, age)| {
            let taken_since = |held: &&Held<_>| now - held.since < *age;
            let mut taken = self.held.iter().filter(taken_since);
            !taken.any(|held| report.task.seats.iter().any(|seat| seat.id == held.record.seat))
        });
        heard
    }

    fn assign_upkeep(&self, heard: &PeerReports) {
        if let Some(upkeep) = self.driver.upkeep() {
            let same = self.has_same_versions(heard);
            upkeep.assign(self.with_facts(heard, |facts| duty(facts, same)));
        }
    }

    async fn fence(&mut self) -> Option<Reason> {
        self.fencing.tend(&self.volume, &self.hands, || self.link.now()).await
    }

    fn engine_runs(&self) -> bool {
        self.held.first().is_some_and(|held| held.engine != EngineState::Stopped)
    }

    /// An order must not outlive the trouble that it was given for.
    fn expire_orders(&mut self, heard: &PeerReports) {
        if self.orders == OperatorOrders::default() {
            return;
        }
        let (live, stray) = self.with_facts(heard, |facts| {
            (facts.working().is_some(), facts.seats().any(|seat| seat.data == Data::Stray))
        });
        let lapsed = self.link.now() - self.ordered_at > timing::ORDER;
        self.orders.adopt &= stray && !lapsed;
        let listed = self.held.first().map(|own| own.record.membership.members());
        let listed = listed.unwrap_or_default();
        self.orders.forget.retain(|seat| !lapsed && listed.contains_key(seat));
        if live || lapsed {
            self.orders.without.clear();
        }
    }

    fn with_facts<T>(&self, heard: &PeerReports, judge: impl FnOnce(&Facts) -> T) -> T {
        judge(&Facts {
            me: &self.task(),
            peers: &heard.tasks(),
            unverified_peers: &heard.unverified_peers,
            unresolved: &heard.unresolved,
            policy: self.config.policy,
        })
    }
}
