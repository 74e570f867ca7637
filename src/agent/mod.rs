//! The loop: observe, decide, act. Every change to a seat happens here, one step at a time.

mod act;
pub mod commands;
mod front;
mod group;
mod hands;
mod health;
pub mod host;
mod list;
pub mod local;
mod metrics;
mod names;
pub mod plain;
mod resume;
mod role;
mod room;
mod routes;
mod seats;
pub mod single;
pub mod status;
mod stop;
mod takeover;
mod voice;
pub mod world;

use std::time::Duration;

use crate::crew::Crew;
use crate::decide::primary::Role;
use crate::decide::{
    Ask, Data, Decision, Delay, Engine, Facts, Orders, Plan, Policy, Reason, RunId, Seat, Slot,
    Task, decide, duty,
};
use crate::drivers::Driver;
use crate::failure::Failure;
use crate::peers::{Heard, Report};
use crate::process::{Exit, Supervisor, User};
use crate::tally;
use crate::timing;
use crate::volume::Volume;
pub use front::WITNESS_PATH;
use group::Group;
use health::Health;
use seats::Held;
use takeover::Fencing;
use voice::Voice;
use world::{Link, World};

/// This many engine deaths without a stable run between them end the task.
const MOST_CRASHES: u32 = 5;

/// What a task has under any driver.
#[derive(Clone)]
pub struct Kit {
    pub supervisor: Supervisor,
    pub crew: Crew,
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
    ask: Option<Ask>,
    orders: Orders,
    ordered_at: Duration,
    /// It has given its seat to a successor, and so never asks for one.
    yielded: bool,
    leaving: bool,
    halted: bool,
    voice: Voice,
    role: Role,
    /// The last time that every member of the engine's view was heard.
    all_heard_at: Duration,
    heir_named_at: Duration,
    beat_at: Duration,
    /// The delay that the latest decisions have all carried, and since when.
    delayed: Option<(Delay, Duration)>,
    /// Failed steps in a row, and the time of the next try.
    setbacks: (u32, Duration),
    crashes: u32,
    serving_since: Option<Duration>,
    health: Health,
}

/// Why a step did not finish.
enum Setback {
    Retry(Reason),
    Fatal(Failure),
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
            ask: None,
            orders: Orders::default(),
            ordered_at: Duration::ZERO,
            yielded: false,
            leaving: false,
            halted: false,
            voice: Voice::default(),
            role: Role::default(),
            all_heard_at: Duration::ZERO,
            heir_named_at: Duration::ZERO,
            beat_at: Duration::ZERO,
            delayed: None,
            setbacks: (0, Duration::ZERO),
            crashes: 0,
            serving_since: None,
            health: Health::default(),
        }
    }

    /// Runs until `stop` resolves, which interrupts any step, or until the task must end.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<Exit, Failure> {
        let ended = tokio::select! {
            biased;
            () = stop => None,
            ended = self.work() => Some(ended),
        };
        let stopped = self.leave().await;
        ended.unwrap_or_else(|| stopped.map_err(Failure::Internal))
    }

    async fn work(&mut self) -> Result<Exit, Failure> {
        loop {
            let pause = match self.step().await {
                Ok(pause) => pause,
                Err(Setback::Fatal(failure)) => return Err(failure),
                Err(Setback::GiveUp(exit)) => return Ok(exit),
                Err(Setback::Retry(reason)) => {
                    let count = self.setbacks.0.max(self.crashes).min(16);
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
        self.tend_role(&heard);
        self.tend_list(&heard).await?;
        self.assign_upkeep(&heard);
        let decision = seated.then(|| self.with_facts(&heard, decide));
        self.health.update(
            self.link.now(),
            self.held.first().map(|held| held.facts()).as_ref(),
            &heard,
        );
        let Some(Decision { plan, reason, delay }) = decision else {
            self.publish();
            return Ok(timing::BUSY);
        };
        self.halted = plan == Plan::Halt;
        let due = self.is_due(delay);
        let acts = due && !matches!(plan, Plan::Serve | Plan::Wait | Plan::Halt);
        if acts && self.link.now() < self.setbacks.1 {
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
        self.tell(blocked.unwrap_or(reason));
        if !acts {
            let steady =
                plan == Plan::Serve && heard.reports.iter().all(|(report, _)| report.is_steady());
            return Ok(if steady { timing::STEADY } else { timing::BUSY });
        }
        // The engine may have put an amendment off.
        let pause = if matches!(plan, Plan::Amend(_)) { timing::BUSY } else { Duration::ZERO };
        self.act(plan, &heard).await?;
        self.setbacks.0 = 0;
        self.publish();
        Ok(pause)
    }

    async fn observe_engine(&mut self) -> Result<(), Setback> {
        if !self.engine_runs() {
            self.serving_since = None;
            return Ok(());
        }
        if let Some(exit) = self.driver.exit() {
            self.stop_engine(Duration::ZERO).await?;
            self.crashes += 1;
            tally::ENGINE_RESTARTS.add(1);
            if self.crashes < MOST_CRASHES {
                return Err(format!("the engine ended with {exit}; its own log says why").into());
            }
            let failure =
                format!("the engine has ended {MOST_CRASHES} times in a row, last with {exit}");
            if exit.success() {
                return Err(Setback::Fatal(Failure::Internal(failure)));
            }
            tracing::error!("{failure}");
            return Err(Setback::GiveUp(exit));
        }
        let seen = self.look().await;
        self.note_view(seen);
        let now = self.link.now();
        if self.serving_since.is_some_and(|since| now - since >= timing::STABLE) {
            self.crashes = 0;
        }
        Ok(())
    }

    /// An old report of a seat's last holder would make that seat look like a twin.
    fn hear(&self) -> Heard {
        let (mut heard, now) = (self.link.heard(), self.link.now());
        heard.reports.retain(|(report, age)| {
            let taken_since = |held: &&Held<_>| now - held.since < *age;
            let mut taken = self.held.iter().filter(taken_since);
            !taken.any(|held| report.task.seats.iter().any(|seat| seat.id == held.record.seat))
        });
        heard
    }

    fn assign_upkeep(&self, heard: &Heard) {
        if let Some(upkeep) = self.driver.upkeep() {
            let version = self.driver.version();
            let same = heard.reports.iter().all(|(report, _)| report.engine_version == version);
            upkeep.assign(self.with_facts(heard, |facts| duty(facts, same)));
        }
    }

    async fn fence(&mut self) -> Option<Reason> {
        self.fencing.tend(&self.volume, &self.hands, || self.link.now()).await
    }

    fn engine_runs(&self) -> bool {
        self.held.first().is_some_and(|held| held.engine != Engine::Stopped)
    }

    fn is_due(&mut self, delay: Option<Delay>) -> bool {
        let now = self.link.now();
        let since =
            self.delayed.filter(|(old, _)| Some(*old) == delay).map_or(now, |(_, since)| since);
        self.delayed = delay.map(|delay| (delay, since));
        delay.is_none_or(|delay| now - since >= timing::of(delay))
    }

    /// An order must not outlive the trouble that it was given for.
    fn expire_orders(&mut self, heard: &Heard) {
        if self.orders == Orders::default() {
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

    fn with_facts<T>(&self, heard: &Heard, judge: impl FnOnce(&Facts) -> T) -> T {
        judge(&Facts {
            me: &self.task(),
            peers: &heard.tasks(),
            strangers: &heard.strangers,
            unresolved: &heard.unresolved,
            policy: self.config.policy,
        })
    }

    fn task(&self) -> Task {
        Task {
            run: self.config.run,
            slot: self.config.slot.clone(),
            seats: self.held.iter().map(Held::facts).collect(),
            ask: self.ask.clone(),
            orders: self.orders.clone(),
            halted: self.halted,
            leaving: self.leaving,
            holds_back: matches!(self.voice.reason, Reason::AwaitOthers { .. }),
            gone: self.group.gone.clone(),
        }
    }

    fn tell(&mut self, reason: Reason) {
        self.voice.tell(reason);
        self.publish();
    }

    fn publish(&self) {
        let task = self.task();
        let serves = !self.halted && !self.leaving && task.seats.first().is_some_and(Seat::serves);
        self.link.publish(Report {
            task,
            address: None,
            engine_version: self.driver.version(),
            reason: self.voice.explanation.clone(),
            healthy: self.health.is_healthy() || self.yielded,
            ready: serves,
            stored: Vec::new(),
            role: Some(self.role),
            lease: self.held.first().map(|own| self.volume.number(&own.seat)),
        });
    }
}
