//! What a lifecycle has at hand while it takes one event, and the steps that it lines up.

use std::collections::BTreeSet;

use super::Reason;
use super::engine::Members;
use super::exit::Exit;
use super::node::Lifecycle;
use super::notice::Notice;
use super::step::{Step, StepError};
use super::timer::Timers;
use crate::error::FatalError;

/// What is known at this moment without a step.
pub struct Surroundings<'a, Peers> {
    pub peers: &'a Peers,
    /// The folders of the held seats that another task asks for.
    pub wanted: &'a BTreeSet<String>,
    /// Hooks or sidecars that only the primary may run have not all ended yet.
    pub runs_primary_jobs: bool,
}

/// What the caller of a node must do after one event.
#[derive(Default)]
pub struct Actions {
    /// Stop waiting for the step in hand, and give no result for it. It may yet take effect.
    pub abandon: bool,
    /// Carry this out, and give its result.
    pub step: Option<Step>,
    /// Look at the engine, beside any step, and give what was found.
    pub observe: Option<Members>,
    pub notices: Vec<Notice>,
    /// The answer to the operator's command.
    pub reply: Option<Result<String, StepError>>,
    /// The task ends.
    pub end: Option<Ending>,
    pub pace: Pace,
}

pub type Ending = Result<Exit, FatalError>;

/// When the next tick is due, unless there is news before.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Pace {
    AtOnce,
    /// Clients wait for a primary.
    Urgent,
    #[default]
    Fast,
    /// Nothing is about to change.
    Steady,
}

/// One entry in the list of what a node has yet to do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Item<Next> {
    /// If this step fails, the rest of the list is dropped.
    Run(Step),
    /// The lifecycle gets this step's result, whether or not it worked.
    Ask(Step, Next),
    /// The lifecycle goes on from here, without a step.
    Then(Next),
}

pub struct Turn<'a, L: Lifecycle> {
    pub peers: &'a L::Peers,
    pub wanted: &'a BTreeSet<String>,
    pub runs_primary_jobs: bool,
    pub timers: &'a mut dyn Timers,
    pub actions: Actions,
    /// These come before whatever the node had lined up already.
    pub(super) items: Vec<Item<L::Next>>,
}

impl<L: Lifecycle> Turn<'_, L> {
    pub fn run(&mut self, step: Step) {
        self.items.push(Item::Run(step));
    }

    pub fn ask(&mut self, step: Step, next: impl Into<L::Next>) {
        self.items.push(Item::Ask(step, next.into()));
    }

    pub fn then(&mut self, next: impl Into<L::Next>) {
        self.items.push(Item::Then(next.into()));
    }

    pub fn log(&mut self, notice: Notice) {
        self.actions.notices.push(notice);
    }

    pub fn set_reason(&mut self, reason: Reason) {
        self.log(Notice::Reason(reason));
    }

    /// Tells the operator that the command has been carried out.
    pub fn reply(&mut self, done: String) {
        self.log(Notice::Obeyed { done: done.clone() });
        self.actions.reply = Some(Ok(done));
        self.actions.pace = Pace::AtOnce;
    }
}
