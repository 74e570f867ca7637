//! The model check of `decide`. A schedule fixes the order of some events. The checker tries
//! every way in which the steps of the agents and the engines can fall between them.

mod lease;
mod schedules;
mod state;

use stateright::{Checker, Model, Property};

use crate::core::rules::{BROKEN, Rule};
use state::{Event, State};

/// How many more times than at the start a disk's engine may be started. That makes it finite.
const MORE_STARTS: u64 = 2;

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
    Agent(usize),
    Engine(usize),
}

impl Model for Schedule {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![self.start.clone()]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        actions
            .extend(self.events.get(state.done).into_iter().flatten().copied().map(Action::Event));
        actions.extend(state.disks().flat_map(|disk| [Action::Agent(disk), Action::Engine(disk)]));
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        BROKEN.set(self.broken);
        let mut next = state.clone();
        match action {
            Action::Event(event) => next.happen(event).map(|()| next.done += 1),
            Action::Agent(disk) => next.agent_step(disk).map(drop),
            Action::Engine(disk) => next.engine_step(disk).map(drop),
        }?;
        Some(next)
    }

    fn within_boundary(&self, state: &State) -> bool {
        state.most_starts() <= self.start.most_starts() + MORE_STARTS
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
    fn new(slots: &[Option<u32>], before: &[Event], events: &[Event]) -> Self {
        let mut start = State::blank(slots);
        for event in before {
            start.happen(*event).unwrap_or_else(|| panic!("{event:?} cannot happen"));
        }
        Self { start, events: events.iter().map(|event| vec![*event]).collect(), broken: None }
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
        let lines = actions.into_iter().map(|action| match action {
            Action::Event(event) => format!("{:?}\n", state.happen(event).map(|()| event).unwrap()),
            Action::Agent(disk) => format!(
                "  agent {disk}: {:.150}\n",
                format!("{:?}", state.agent_step(disk).unwrap())
            ),
            Action::Engine(disk) => {
                format!("  engine {disk}: {:?}\n", state.engine_step(disk).unwrap())
            }
        });
        let story: String = lines.collect();
        BROKEN.set(None);
        story + state.fault().unwrap_or_default()
    }
}
