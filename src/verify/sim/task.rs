//! Stands in for one task's runtime. It decides only when things happen: when a step takes effect
//! and ends, when a look at the engine does, and how old the peers' reports are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::swarm::{Swarm, millis};
use crate::core::commands::Command;
use crate::core::engine::{Members, Observation};
use crate::core::exit::Exit;
use crate::core::node::Event;
use crate::core::pacing::{ReasonLog, Stopwatches};
use crate::core::step::{DiskOp, EngineOp, HookOp, LeaseOp, Step, StepError, StepResult};
use crate::core::turn::Pace;
use crate::core::{RunId, timing};
use crate::verify::fakes::{Dataset, Kind};
use crate::verify::world::{AnyReport, Peers, has_effect};

/// How often a step that waits for unreachable storage looks whether that is back.
const STORAGE_RETRY: Duration = Duration::from_secs(1);

pub struct Runtime {
    timers: Stopwatches,
    pub reasons: ReasonLog,
    tick: Duration,
    step: Option<(Duration, Work<Step, StepResult>)>,
    look: Option<(Duration, Work<Members, Observation>)>,
    /// A write to the volume that was abandoned, and has yet to land.
    late: Option<(Duration, Step)>,
    pub is_stopping: bool,
    /// Its engine shows the sign of a hang, until it is stopped.
    pub has_stuck_engine: bool,
    has_new_signal: bool,
    pub command: Option<Command>,
    /// The seat whose data the operator's last command would discard.
    pub forfeits: Option<usize>,
    peers: Peers,
    /// The last answer from each peer, by its run, and the time of that.
    heard: BTreeMap<RunId, (AnyReport, Duration)>,
    /// The tasks whose addresses it knows.
    met: BTreeSet<usize>,
    healthy_since: Option<Duration>,
}

/// A task can be killed or paused both before the effect of some work and after it.
enum Work<In, Out> {
    Asked(In),
    Done(Out),
}

impl Runtime {
    pub fn new(now: Duration) -> Self {
        Self {
            timers: Stopwatches::default(),
            reasons: ReasonLog::default(),
            tick: now,
            step: None,
            look: None,
            late: None,
            is_stopping: false,
            has_stuck_engine: false,
            has_new_signal: false,
            command: None,
            forfeits: None,
            peers: Peers::none(),
            heard: BTreeMap::new(),
            met: BTreeSet::new(),
            healthy_since: None,
        }
    }

    pub fn signal_stop(&mut self) {
        self.has_new_signal |= !self.is_stopping;
        self.is_stopping = true;
    }

    pub fn forget_address(&mut self, task: usize) {
        self.met.remove(&task);
    }

    fn age_reports(&mut self, now: Duration) {
        self.heard.retain(|_, (_, time)| now - *time <= timing::REPORT_AGE);
        let reports = self.heard.values().map(|(report, time)| (report.clone(), now - *time));
        self.peers = Peers::new(reports.collect(), 0, self.healthy_since.map(|since| now - since));
    }

    pub fn due(&self) -> Duration {
        if self.has_new_signal || (self.command.is_some() && self.step.is_none()) {
            return Duration::ZERO;
        }
        let times = [
            self.step.as_ref().map(|it| it.0),
            self.look.as_ref().map(|it| it.0),
            self.late.as_ref().map(|it| it.0),
        ];
        times.into_iter().flatten().fold(self.tick, Duration::min)
    }
}

impl Swarm {
    pub fn runtime(&mut self, task: usize) -> &mut Runtime {
        self.placements[task].runtime.as_mut().expect("the task runs")
    }

    /// Does the first thing that is due for this task.
    pub(super) fn advance(&mut self, task: usize) {
        let now = self.world.now;
        let has_exited = self.world.has_unnoticed_exit(task);
        let runtime = self.runtime(task);
        if std::mem::take(&mut runtime.has_new_signal) {
            self.deliver(task, Event::StopSignal);
        } else if has_exited {
            self.notice_exit(task);
        } else if let Some((_, step)) = runtime.late.take_if(|(time, _)| *time <= now) {
            self.land(task, step);
        } else if let Some((_, work)) = runtime.step.take_if(|(time, _)| *time <= now) {
            match work {
                Work::Asked(step) => self.take_effect(task, step),
                Work::Done(result) => self.deliver(task, Event::StepDone(result)),
            }
        } else if let Some((_, work)) = runtime.look.take_if(|(time, _)| *time <= now) {
            match work {
                Work::Asked(members) => self.look(task, &members),
                Work::Done(seen) => self.deliver(task, Event::Observed(seen)),
            }
        } else if let Some(command) = runtime.command.take_if(|_| runtime.step.is_none()) {
            self.deliver(task, Event::Command(command));
        } else {
            self.hear(task);
            self.deliver(task, Event::Tick);
        }
    }

    /// The runtime watches an engine only once the step that starts it has ended.
    fn notice_exit(&mut self, task: usize) {
        let is_done =
            |(_, work): &mut (Duration, Work<Step, StepResult>)| matches!(work, Work::Done(_));
        match self.runtime(task).step.take_if(is_done) {
            Some((_, Work::Done(result))) => self.deliver(task, Event::StepDone(result)),
            _ => self.deliver(task, Event::EngineExited(Exit::KILLED)),
        }
    }

    fn latency(&mut self) -> Duration {
        let is_slow = self.is_stormy && self.random.u8(..100) == 0;
        self.within(if is_slow { 8000 } else { 30 })
    }

    fn look(&mut self, task: usize, members: &Members) {
        let is_lost = self.is_stormy && self.random.u8(..50) == 0;
        let mut seen =
            if is_lost { Observation::default() } else { self.world.observe(task, members) };
        seen.may_hang |= !is_lost && self.runtime(task).has_stuck_engine;
        self.runtime(task).look = Some((self.latency(), Work::Done(seen)));
    }

    fn take_effect(&mut self, task: usize, step: Step) {
        if !self.world.reaches_storage(task) {
            self.runtime(task).step = Some((self.world.now + STORAGE_RETRY, Work::Asked(step)));
            return;
        }
        // The volume makes its changes in the order in which they were asked for.
        if uses_volume(&step)
            && let Some((_, late)) = self.runtime(task).late.take()
        {
            self.land(task, late);
        }
        self.runtime(task).has_stuck_engine &= !matches!(step, Step::Stop(_));
        // The runtime takes a seat and tells the node of it without a pause between.
        let is_lease = matches!(step, Step::Lease(_));
        let result = self.perform(task, step);
        if is_lease {
            return self.deliver(task, Event::StepDone(result));
        }
        self.runtime(task).step = Some((self.latency(), Work::Done(result)));
    }

    /// A real task keeps a seat until its abandoned write has ended. So where the seat is released
    /// already, that write has failed.
    fn land(&mut self, task: usize, step: Step) {
        let (Step::Save(folder, _) | Step::Disk(folder, _)) = &step else { unreachable!() };
        if !self.world.task(task).holds(folder) {
            return;
        }
        if self.world.reaches_storage(task) {
            self.note(|| format!("  an abandoned write of task {task} lands"));
            let _ = self.perform(task, step);
        } else {
            self.runtime(task).late = Some((self.world.now + STORAGE_RETRY, step));
        }
    }

    /// A step on the volume can report an error, whether or not it took effect.
    fn perform(&mut self, task: usize, step: Step) -> StepResult {
        let mishap = (self.is_stormy && uses_volume(&step) && self.random.u8(..100) == 0)
            .then(|| self.random.bool());
        if self.trace.is_some() && has_effect(&step) {
            self.note(|| format!("  task {task} {}", crate::verify::model::describe(&step)));
        }
        let error = || StepError::Volume("an I/O error".into());
        match mishap {
            None => self.world.perform(task, step),
            Some(true) => self.world.perform(task, step).and(Err(error())),
            Some(false) => Err(error()),
        }
    }

    /// Gives the node an event, and takes up what it asks for.
    fn deliver(&mut self, task: usize, mut event: Event) {
        let now = self.world.now;
        loop {
            let runtime = self.placements[task].runtime.as_mut().expect("the task runs");
            if runtime.timers.now != now {
                runtime.timers.now = now;
                runtime.age_reports(now);
            }
            let mut actions = self.world.deliver(task, event, &runtime.peers, &mut runtime.timers);
            runtime.reasons.take_from(&mut actions.notices, now);
            for reason in std::mem::take(&mut runtime.reasons.news) {
                let placement = &self.placements[task];
                let (slot, host) = (placement.slot, placement.host);
                self.note(|| format!("task {task} (slot {slot}, host {host}): {reason}"));
                self.spread_news();
            }
            if let Some(reply) = actions.reply {
                self.note_reply(task, &reply);
            }
            if actions.end.is_some() {
                return self.kill(task);
            }
            if actions.abandon {
                self.abandon(task);
            }
            if let Some(members) = actions.observe {
                self.runtime(task).look = Some((self.latency(), Work::Asked(members)));
            }
            // It looks less often than a real task, which makes a run cheaper and its facts older.
            let pause = if actions.pace == Pace::AtOnce { 1 } else { self.random.u64(200..3000) };
            self.runtime(task).tick = now + millis(pause);
            match actions.step {
                Some(step) if takes_time(&step) => return self.begin(task, step),
                Some(step) => event = Event::StepDone(self.perform(task, step)),
                None => return,
            }
        }
    }

    fn begin(&mut self, task: usize, step: Step) {
        match &step {
            Step::Engine(EngineOp::Create(folder))
                if matches!(
                    self.world.engines.kind,
                    Kind::Group | Kind::Voters | Kind::Elected
                ) =>
            {
                let disk = self.world.held_disk(task, folder);
                self.world.engines.disks[disk].data = Some(Dataset::half());
            }
            Step::Stop(_) => self.runtime(task).look = None,
            _ => {}
        }
        self.runtime(task).step = Some((self.latency(), Work::Asked(step)));
    }

    fn abandon(&mut self, task: usize) {
        if let Some((time, Work::Asked(step))) = self.runtime(task).step.take()
            && uses_volume(&step)
        {
            let time = time.max(self.within(3000));
            self.runtime(task).late = Some((time, step));
        }
    }

    /// A change of a task's reason makes the others look soon.
    fn spread_news(&mut self) {
        for task in self.running() {
            let soon = self.within(400);
            let runtime = self.runtime(task);
            runtime.tick = runtime.tick.min(soon);
        }
    }

    /// DNS lists only healthy tasks. The others become known by asking, and by word of mouth.
    fn hear(&mut self, task: usize) {
        let now = self.world.now;
        let side = |swarm: &Self, task: usize| swarm.world.hosts[swarm.placements[task].host].side;
        for peer in self.running() {
            let is_listed = self.world.task(peer).is_healthy() && !self.runtime(peer).is_stopping;
            if peer == task {
                let since = &mut self.runtime(task).healthy_since;
                *since = since.or(is_listed.then_some(now));
                continue;
            }
            let can_ask = is_listed
                || (self.world.task(task).member().is_some()
                    && self.runtime(task).met.contains(&peer));
            if !can_ask || !self.world.is_awake(peer) || side(self, peer) != side(self, task) {
                continue;
            }
            let run = self.world.task(peer).run;
            let is_recent = self
                .runtime(task)
                .heard
                .get(&run)
                .is_some_and(|(_, time)| now - *time < timing::EXCHANGE);
            if is_recent && self.is_stormy && self.random.bool() {
                continue;
            }
            let report = self.world.task(peer).report(Default::default());
            let known = self.runtime(peer).met.clone();
            self.runtime(peer).met.insert(task);
            let runtime = self.runtime(task);
            runtime.heard.insert(run, (report, now));
            runtime.met.extend(known.into_iter().chain([peer]));
        }
        self.runtime(task).age_reports(now);
    }
}

fn uses_volume(step: &Step) -> bool {
    matches!(step, Step::Save(..) | Step::Disk(..))
}

fn takes_time(step: &Step) -> bool {
    has_effect(step)
        || matches!(
            step,
            Step::Disk(_, DiskOp::Flush)
                | Step::Engine(EngineOp::Inspect(_))
                | Step::Hook(HookOp::BeforeStart(_) | HookOp::BeforeStop)
                | Step::Lease(
                    LeaseOp::Claim { .. } | LeaseOp::ClaimWhole { .. } | LeaseOp::AwaitRequest(..)
                )
        )
}
