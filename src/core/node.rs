//! The state of one task: events go in, and primitive steps come out, one at a time.
//!
//! A task works in rounds. A round begins with a tick, takes a look at the engine if one runs, and
//! then lines up steps. Looks go on beside a long step, so that the task's report stays true.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::hash::Hash;

use super::Reason;
use super::commands::{Command, Refusal};
use super::engine::{Members, Observation};
use super::exit::Exit;
use super::step::{Outcome, StepError, StepResult};
use super::timer::Timers;
use super::turn::{Actions, Item, Surroundings, Turn};

pub enum Event {
    /// Time has passed, or a peer has news.
    Tick,
    /// The answer to [`Actions::observe`].
    Observed(Observation),
    EngineExited(Exit),
    /// The answer to [`Actions::step`].
    StepDone(StepResult),
    /// It must come only while [`Node::is_idle`].
    Command(Command),
    StopSignal,
}

/// What a task does with its seats: keep one copy of a program, or be a member of a cluster.
///
/// An error from any of these drops the steps that are lined up. It then goes to the operator if a
/// command is under way, and otherwise to `fail`.
pub trait Lifecycle: Sized {
    /// What the other tasks say.
    type Peers;
    /// Where to go on after a step.
    type Next: Clone + Debug + Eq + Hash;

    /// Brings up to date what the task says of itself. It lines up no step.
    fn refresh(&mut self, turn: &mut Turn<Self>);

    /// `None` unless there is an engine to look at.
    fn to_observe(&self) -> Option<Members>;

    fn observed(&mut self, observation: Observation, turn: &mut Turn<Self>);

    fn engine_exited(&mut self, exit: Exit);

    /// Whether a round must begin although a look is under way, which a hung engine draws out.
    fn cannot_await_look(&self, _: &Turn<Self>) -> bool {
        false
    }

    /// The node calls this when nothing is lined up, and the last look began after the last step
    /// had ended.
    fn begin_round(&mut self, turn: &mut Turn<Self>) -> Result<(), StepError>;

    /// Each command must lead to a reply or to an error, since the operator waits for one.
    fn obey(&mut self, command: Command, turn: &mut Turn<Self>) -> Result<(), StepError>;

    fn resume(
        &mut self,
        next: Self::Next,
        result: StepResult,
        turn: &mut Turn<Self>,
    ) -> Result<(), StepError>;

    fn fail(&mut self, error: StepError, turn: &mut Turn<Self>);

    /// Returns true if the work in hand is to be abandoned for the steps that this lines up.
    fn stop(&mut self, turn: &mut Turn<Self>) -> bool;

    /// Whether the task keeps its lease on the seat in this folder.
    fn holds(&self, folder: &str) -> bool;

    /// Whether the hooks and sidecars of the primary should run.
    fn wants_primary_jobs(&self) -> bool;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node<L: Lifecycle> {
    pub lifecycle: L,
    in_hand: Option<InHand<L::Next>>,
    todo: VecDeque<Item<L::Next>>,
    look: Look,
    /// An operator waits for a reply.
    is_obeying: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct InHand<Next> {
    next: Option<Next>,
    needs_running_engine: bool,
}

/// The look at the engine that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Look {
    None,
    Current,
    /// A step has ended since it began. It could show the engine as it was before that step, and
    /// lead to the same step again, or undo what the step has taught the node.
    Outdated,
}

impl<L: Lifecycle> Node<L> {
    pub fn new(lifecycle: L) -> Self {
        Self {
            lifecycle,
            in_hand: None,
            todo: VecDeque::new(),
            look: Look::None,
            is_obeying: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.in_hand.is_none()
    }

    pub fn handle(
        &mut self,
        event: Event,
        around: Surroundings<L::Peers>,
        timers: &mut dyn Timers,
    ) -> Actions {
        let Surroundings { peers, wanted, runs_primary_jobs } = around;
        let actions = Actions::default();
        let turn =
            &mut Turn { peers, wanted, runs_primary_jobs, timers, actions, items: Vec::new() };
        let mut result = match event {
            Event::Tick => self.tick(turn),
            Event::Observed(observation) => self.observed(observation, turn),
            Event::EngineExited(exit) => self.engine_exited(exit, turn),
            Event::StepDone(result) => self.step_done(result, turn),
            Event::Command(command) => {
                self.is_obeying = true;
                self.lifecycle.obey(command, turn)
            }
            Event::StopSignal => {
                self.stop(turn);
                Ok(())
            }
        };
        loop {
            self.line_up(result, turn);
            let Some(next) = self.advance(turn) else { break };
            result = self.lifecycle.resume(next, Ok(Outcome::Done), turn);
        }
        if self.look != Look::None && self.lifecycle.to_observe().is_none() {
            self.look = Look::None;
        }
        std::mem::take(&mut turn.actions)
    }

    fn tick(&mut self, turn: &mut Turn<L>) -> Result<(), StepError> {
        match self.lifecycle.to_observe() {
            Some(members) if self.look == Look::None => {
                self.look = Look::Current;
                turn.actions.observe = Some(members);
                Ok(())
            }
            Some(_) if !self.lifecycle.cannot_await_look(turn) => {
                self.lifecycle.refresh(turn);
                Ok(())
            }
            _ => self.round(turn),
        }
    }

    fn observed(&mut self, observation: Observation, turn: &mut Turn<L>) -> Result<(), StepError> {
        match std::mem::replace(&mut self.look, Look::None) {
            Look::Current => {
                self.lifecycle.observed(observation, turn);
                self.round(turn)
            }
            Look::Outdated => self.tick(turn),
            Look::None => Ok(()),
        }
    }

    fn round(&mut self, turn: &mut Turn<L>) -> Result<(), StepError> {
        self.lifecycle.refresh(turn);
        if self.is_idle() { self.lifecycle.begin_round(turn) } else { Ok(()) }
    }

    fn engine_exited(&mut self, exit: Exit, turn: &mut Turn<L>) -> Result<(), StepError> {
        self.lifecycle.engine_exited(exit);
        if self.in_hand.as_ref().is_some_and(|step| step.needs_running_engine) {
            turn.actions.abandon = true;
            self.lifecycle.refresh(turn);
            return self.step_done(Err(StepError::EngineEnded(exit)), turn);
        }
        if !self.is_idle() {
            turn.set_reason(Reason::EngineEnded);
        }
        self.round(turn)
    }

    fn step_done(&mut self, result: StepResult, turn: &mut Turn<L>) -> Result<(), StepError> {
        if self.look == Look::Current {
            self.look = Look::Outdated;
        }
        match self.in_hand.take().and_then(|step| step.next) {
            Some(next) => self.lifecycle.resume(next, result, turn),
            None => result.map(drop),
        }
    }

    fn stop(&mut self, turn: &mut Turn<L>) {
        if !self.lifecycle.stop(turn) {
            return;
        }
        self.todo.clear();
        if self.in_hand.take().is_some() {
            turn.actions.abandon = true;
            if self.look == Look::Current {
                self.look = Look::Outdated;
            }
        }
        if std::mem::take(&mut self.is_obeying) {
            turn.actions.reply = Some(Err(Refusal::Interrupted.into()));
        }
    }

    /// Puts what the lifecycle has just lined up at the front of the list.
    fn line_up(&mut self, result: Result<(), StepError>, turn: &mut Turn<L>) {
        if let Err(error) = result {
            self.todo.clear();
            turn.items.clear();
            if self.is_obeying {
                turn.actions.reply = Some(Err(error));
            } else {
                self.lifecycle.fail(error, turn);
            }
        }
        self.is_obeying &= turn.actions.reply.is_none();
        for item in turn.items.drain(..).rev() {
            self.todo.push_front(item);
        }
    }

    /// Hands out the next step, unless one is in hand or the lifecycle has more to say first.
    fn advance(&mut self, turn: &mut Turn<L>) -> Option<L::Next> {
        if !self.is_idle() {
            return None;
        }
        let (step, next) = match self.todo.pop_front()? {
            Item::Then(next) => return Some(next),
            Item::Run(step) => (step, None),
            Item::Ask(step, next) => (step, Some(next)),
        };
        self.in_hand = Some(InHand { next, needs_running_engine: step.needs_running_engine() });
        turn.actions.step = Some(step);
        None
    }
}
