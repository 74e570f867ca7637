//! The model check of the shipped nodes. A schedule fixes the order of some events. The checker
//! tries every way in which the plans of the tasks and the steps of the engines can fall between
//! them, and for each crash every point within a plan.

mod election;
mod group;
mod lease;
mod registry;
mod repairs;
mod single;
mod state;
mod story;
mod voters;
mod witness;

use stateright::{Checker, Model, Property};

use super::fakes::Kind;
use crate::core::rules::{BROKEN, Rule};
pub use state::{Deed, Event, State};
pub use story::{describe, tell};

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
const D: usize = 3;
const E: usize = 4;
const F: usize = 5;
pub const THREE: [Option<u32>; 3] = [Some(1), Some(2), Some(3)];
const TWICE_THREE: [Option<u32>; 6] = [Some(1), Some(2), Some(3), Some(1), Some(2), Some(3)];
const FORM: [Event; 5] =
    [Event::Boot(A), Event::Boot(B), Event::Boot(C), Event::Settle, Event::Write(A)];

/// How many more times than at the start an engine may be started on a disk. That makes it finite.
const MORE_STARTS: u64 = 2;
/// The same for the terms of an election.
const MORE_TERMS: u64 = 2;
/// No plan has more steps with an effect than this.
const MOST_STEPS: usize = 5;

#[derive(Clone)]
struct Schedule {
    start: State,
    /// For each turn, the events of which one happens.
    events: Vec<Vec<Event>>,
    broken: Option<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Event(Event),
    /// It is the event `Crash`, after this many steps of a plan.
    CrashWithinPlan(usize, usize),
    Task(usize),
    Engine(usize),
}

impl Action {
    fn apply(self, state: &mut State, log: &mut Vec<Deed>) -> Option<()> {
        match self {
            Self::Event(event) => state.happen(event, log).map(|()| state.done += 1),
            Self::CrashWithinPlan(host, steps) => {
                state.crash_within_plan(host, steps, log).map(|()| state.done += 1)
            }
            Self::Task(host) => state.task_step(host, log),
            Self::Engine(host) => state.engine_step(host, log),
        }
    }
}

impl Model for Schedule {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![self.start.clone()]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        for event in self.events.get(state.done).into_iter().flatten() {
            actions.push(Action::Event(*event));
            if let Event::Crash(host) = event {
                actions.extend((1..MOST_STEPS).map(|steps| Action::CrashWithinPlan(*host, steps)));
            }
        }
        actions.extend(state.hosts().flat_map(|host| [Action::Task(host), Action::Engine(host)]));
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        BROKEN.set(self.broken);
        let mut next = state.clone();
        action.apply(&mut next, &mut Vec::new())?;
        Some(next)
    }

    fn within_boundary(&self, state: &State) -> bool {
        state.most_starts() <= self.start.most_starts() + MORE_STARTS
            && state.highest_term() <= self.start.highest_term() + MORE_TERMS
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let safe =
            Property::always("the promises hold", |_, state: &State| state.fault().is_none());
        let played = Property::sometimes("every event happens", |model: &Self, state| {
            state.done == model.events.len()
        });
        if self.broken.is_some() { vec![safe] } else { vec![safe, played] }
    }
}

impl Schedule {
    /// `before` happens in one fixed order, and only sets the scene.
    fn new(kind: Kind, slots: &[Option<u32>], before: &[Event], events: &[Event]) -> Self {
        Self::from(State::blank(kind, slots), before, events)
    }

    fn from(mut start: State, before: &[Event], events: &[Event]) -> Self {
        start.play(before);
        Self { start, events: events.iter().map(|event| vec![*event]).collect(), broken: None }
    }

    /// A cluster of three with one write, to which `before` has happened.
    fn cluster(kind: Kind, before: &[Event], events: &[Event]) -> Self {
        Self::new(kind, &THREE, &[&FORM, before].concat(), events)
    }

    /// Adds an event that the rules may make impossible, so that the schedule goes on without it.
    fn or_not(mut self, event: Event) -> Self {
        self.events.push(vec![event, Event::Check(true)]);
        self
    }

    fn then(mut self, events: &[Event]) -> Self {
        self.events.extend(events.iter().map(|event| vec![*event]));
        self
    }

    /// Adds this many turns, or `TURNS`, in each of which any common event may happen to any host.
    fn with_any_events(mut self, turns: u64) -> Self {
        use Event::{Boot, Crash, Move, Stop, Write};
        let kinds =
            |host| [Stop(host), Crash(host), Boot(host), Write(host), Move(host, 0), Move(host, 1)];
        let any: Vec<Event> = self.start.hosts().flat_map(kinds).collect();
        self.events.extend((0..super::number("TURNS").unwrap_or(turns)).map(|_| any.clone()));
        self
    }

    /// The promises hold, and they break without each of `rules`.
    #[track_caller]
    fn needs(self, rules: &[Rule]) {
        let checker = self.clone().checker().spawn_bfs().join();
        if let Some(path) = checker.discovery("the promises hold") {
            panic!("{}", self.story(path.into_actions()));
        }
        assert!(
            checker.discovery("every event happens").is_some(),
            "the schedule cannot be played to its end"
        );
        println!("{} states", checker.unique_state_count());
        for rule in rules {
            let broken = Self { broken: Some(*rule), ..self.clone() };
            let path = broken.clone().checker().spawn_bfs().join().discovery("the promises hold");
            let path = path.unwrap_or_else(|| panic!("nothing breaks without {rule:?}"));
            println!("without {rule:?}:\n{}", broken.story(path.into_actions()));
        }
    }

    fn story(&self, actions: Vec<Action>) -> String {
        BROKEN.set(self.broken);
        let mut state = self.start.clone();
        let mut story = String::new();
        for action in actions {
            let mut log = Vec::new();
            action.apply(&mut state, &mut log);
            if !matches!(action, Action::Task(_) | Action::Engine(_)) {
                story += &format!("{action:?}\n");
            }
            story += &tell(&log);
        }
        BROKEN.set(None);
        story + state.fault().unwrap_or_default()
    }
}

impl State {
    /// Lets the events happen, each of which must be able to.
    #[track_caller]
    fn play(&mut self, events: &[Event]) {
        let mut log = Vec::new();
        for event in events {
            assert!(
                self.happen(*event, &mut log).is_some(),
                "{event:?} cannot happen after:\n{}",
                tell(&log)
            );
        }
    }
}
