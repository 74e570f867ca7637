//! The one loop: events go into the node, and its steps are carried out one at a time.

use std::collections::BTreeSet;
use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::execute::{Executor, Resources};
use super::observer::Watch;
use super::servers::CommandQueue;
use super::{TaskContext, events, reminders};
use crate::core::node::{Event, Lifecycle, Node};
use crate::core::notice::{Notice, Severity};
use crate::core::pacing::{ReasonLog, Stopwatches};
use crate::core::step::Step;
use crate::core::timeline::{self, EventKind};
use crate::core::turn::{Ending, Pace, Surroundings};
use crate::core::{Explanation, timing};
use crate::{counters, journal, ticks};

/// Connects a lifecycle to its peers, and to the servers that speak for the task.
pub(super) trait Link {
    type Lifecycle: Lifecycle;

    fn peers(&self) -> <Self::Lifecycle as Lifecycle>::Peers;

    /// Is notified when a peer has news.
    fn news(&self) -> Option<&Notify>;

    /// Why a connection that is forwarded to this task would be refused, if it would.
    fn closed_port(&self) -> Option<String>;

    /// Makes the lifecycle's state this task's answer to peers, to clients and to the health check.
    fn publish(
        &mut self,
        lifecycle: &Self::Lifecycle,
        reason: &Explanation,
        peers: &<Self::Lifecycle as Lifecycle>::Peers,
        resources: &Resources,
    );
}

struct Loop<L: Link> {
    node: Node<L::Lifecycle>,
    timers: Stopwatches,
    reasons: ReasonLog,
    link: L,
    task: TaskContext,
    resources: Rc<Resources>,
    watch: Watch,
    commands: CommandQueue,
    began: Instant,
    next_tick: Instant,
    has_stop_signal: bool,
    step: Option<Step>,
    end: Option<Ending>,
}

pub(super) async fn run<L: Link>(
    lifecycle: L::Lifecycle,
    link: L,
    executor: Executor,
    commands: CommandQueue,
) -> Ending {
    let resources = executor.resources.clone();
    tokio::select! {
        biased;
        ending = drive(lifecycle, link, executor, commands) => ending,
        never = events::keep_saved(&resources) => match never {},
    }
}

async fn drive<L: Link>(
    lifecycle: L::Lifecycle,
    link: L,
    mut executor: Executor,
    commands: CommandQueue,
) -> Ending {
    let mut this = Loop {
        node: Node::new(lifecycle),
        timers: Stopwatches::default(),
        reasons: ReasonLog::default(),
        link,
        task: executor.task.clone(),
        resources: executor.resources.clone(),
        watch: Watch::default(),
        commands,
        began: Instant::now(),
        next_tick: Instant::now(),
        has_stop_signal: false,
        step: None,
        end: None,
    };
    loop {
        if let Some(ending) = this.end.take() {
            return ending;
        }
        let Some(step) = this.step.take() else {
            let event = this.next_event().await;
            this.handle(event);
            continue;
        };
        if matches!(step, Step::Stop(_)) {
            this.watch = Watch::default();
        }
        let mut work = pin!(executor.execute(step, this.node.lifecycle.to_observe()));
        loop {
            let event = tokio::select! {
                biased;
                result = &mut work => Event::StepDone(result),
                event = this.next_event() => event,
            };
            if this.handle(event) {
                break;
            }
        }
    }
}

impl<L: Link> Loop<L> {
    async fn next_event(&mut self) -> Event {
        let news = async {
            match self.link.news() {
                Some(news) => news.notified().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.task.supervisor.stop_requested(), if !self.has_stop_signal => {
                self.has_stop_signal = true;
                journal::note(EventKind::Stop, "was told to stop");
                Event::StopSignal
            }
            event = self.watch.next_event() => event,
            command = self.commands.next(), if self.node.is_idle() => Event::Command(command),
            _ = timeout_at(self.next_tick, news) => Event::Tick,
        }
    }

    /// Returns true if the step in hand has ended, or is to be abandoned.
    fn handle(&mut self, mut event: Event) -> bool {
        if let Some(running) = self.resources.started.take() {
            self.watch = Watch::new(running);
        }
        // The check binds the port for a moment, which must not get in the way of an engine's start.
        if let Event::Observed(seen) = &mut event
            && (seen.is_ready || seen.view.is_some())
        {
            seen.closed_port = self.link.closed_port();
        }
        let is_done = matches!(event, Event::StepDone(_));
        let peers = self.link.peers();
        let seats = self.resources.seats.borrow();
        let wanted: BTreeSet<String> = seats
            .iter()
            .filter(|(_, seat)| seat.is_wanted())
            .map(|(folder, _)| folder.clone())
            .collect();
        drop(seats);
        let around = Surroundings {
            peers: &peers,
            wanted: &wanted,
            runs_primary_jobs: self.task.hooks.is_on_duty(),
        };
        self.timers.now = self.began.elapsed();
        let mut actions = self.node.handle(event, around, &mut self.timers);

        self.reasons.take_from(&mut actions.notices, self.timers.now);
        for explanation in self.reasons.news.drain(..) {
            reminders::say(&explanation, "");
            journal::note_reason(&explanation);
        }
        actions.notices.iter().for_each(log);
        let lifecycle = &self.node.lifecycle;
        self.link.publish(lifecycle, &self.reasons.explanation, &peers, &self.resources);
        self.task.hooks.set_primary(lifecycle.wants_primary_jobs());
        // A seat is released only after the report has stopped naming it.
        self.resources.seats.borrow_mut().retain(|folder, _| lifecycle.holds(folder));

        if let Some(members) = actions.observe {
            self.watch.begin_look(members);
        }
        if let Some(reply) = actions.reply {
            self.commands.reply(reply.into());
        }
        self.next_tick = Instant::now()
            + match actions.pace {
                Pace::AtOnce => Duration::ZERO,
                Pace::Urgent => timing::ROUND_URGENT,
                Pace::Fast => timing::ROUND_FAST,
                Pace::Steady => ticks::until_tick(timing::ROUND_STEADY),
            };
        self.step = actions.step;
        self.end = actions.end;
        is_done || actions.abandon
    }
}

fn log(notice: &Notice) {
    match notice {
        Notice::EngineCrashed => counters::ENGINE_RESTARTS.add(1),
        Notice::Recovered => counters::RECOVERIES.add(1),
        _ => {}
    }
    timeline::of_notice(notice).into_iter().for_each(|(kind, text)| journal::note(kind, &text));
    match notice.severity() {
        Severity::Debug => log::debug!("{notice}"),
        Severity::Info => log::info!("{notice}"),
        Severity::Warning => log::warn!("{notice}"),
        Severity::Error => log::error!("{notice}"),
    }
}
