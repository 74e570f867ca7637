//! Keeping an engine that has left its group from merging back unannounced.
//!
//! An eviction has a price: each join stalls the group for seconds, and a member whose list is
//! longer than the other members' can fail at the next change of members. So only an engine that
//! may still run is evicted, all members keep the same list, and they clear it once all on it are
//! gone.

use std::collections::BTreeSet;

use crate::core::rules::Rule;
use crate::core::{
    Decision, Delay, EngineId, EngineState, EngineView, Facts, Phase, Plan, Reason, SeatId,
    SeatState,
};

/// The list can be bounded, since forgetting an engine costs only a needless eviction.
const MOST_GONE: usize = 16;

/// The latest engines that will never run again, in the order of their ends. A task names an
/// engine that it has seen end, or whose eviction has run out, and passes on what it hears.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct EndedEngines(pub BTreeSet<(u64, EngineId)>);

impl EndedEngines {
    pub fn has(&self, engine: &EngineId) -> bool {
        self.0.iter().any(|(_, gone)| gone == engine)
    }

    pub fn add(&mut self, engine: EngineId) {
        if !self.has(&engine) {
            let last = self.0.last().map_or(0, |(number, _)| *number);
            self.learn(&Self([(last.saturating_add(1), engine)].into()));
        }
    }

    pub fn learn(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
        while self.0.len() > MOST_GONE {
            self.0.pop_first();
        }
    }
}

/// What a task knows of the engines that have ended, its own among them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct EvictionLog {
    pub ended: EndedEngines,
    /// The id of this task's running engine, once it has given one.
    pub own: Option<EngineId>,
    /// The engine that last ran on this task's seat, until it has been named as ended.
    pub inherited: Option<EngineId>,
    /// The engines that it barred when it last said.
    evicted: BTreeSet<EngineId>,
}

impl EvictionLog {
    pub fn note_view(&mut self, view: &EngineView) {
        if view.members.contains_key(&view.me) {
            self.own = Some(view.me.clone());
        }
        // Each engine lets an eviction run out at its own time. So that the lists stay the same,
        // the first to do so names the evicted engine as ended for all.
        if let Some(evicted) = &view.evicted {
            for engine in &self.evicted - evicted {
                self.ended.add(engine);
            }
            self.evicted.clone_from(evicted);
        }
    }

    /// The seat's lock shows that its last engine has ended, unless the seat is a copy of another. A
    /// copy's original may still be in a live member's view, or have a task that answers.
    pub fn note_inherited_end(&mut self, facts: &Facts) {
        let Some(me) = facts.me.seats.first() else { return };
        let may_run = |engine: &EngineId| {
            let mut views = facts.live().filter_map(SeatState::live_view).peekable();
            views.peek().is_none()
                || views.any(|view| view.members.contains_key(engine))
                || facts.peer_seats().any(|seat| seat.id == me.id)
        };
        if let Some(engine) = self.inherited.take_if(|engine| !may_run(engine)) {
            self.ended.add(engine);
        }
    }

    /// Must not be called before the engine's last process is gone.
    pub fn note_end(&mut self) {
        if let Some(engine) = self.own.take() {
            self.ended.add(engine);
        }
        self.evicted.clear();
    }
}

impl Facts<'_> {
    fn is_gone(&self, engine: &EngineId) -> bool {
        self.tasks().any(|task| task.gone.has(engine))
    }
}

/// An absent engine whose task still answers will soon be named as gone, or be back.
pub(super) fn drop_absent(
    facts: &Facts,
    absent: BTreeSet<EngineId>,
    keep: Option<SeatId>,
    reason: Reason,
) -> Decision {
    let evict: BTreeSet<_> = absent.iter().filter(|it| !facts.is_gone(it)).cloned().collect();
    let is_tended = |engine: &EngineId| {
        facts.peer_seats().any(|seat| match &seat.engine {
            EngineState::Running { view: Some(view), .. } => view.me == *engine,
            EngineState::Running { phase: Phase::Serving, view: None } => {
                facts.seat().membership.lists(seat.id, engine)
            }
            _ => false,
        })
    };
    let delay = (!evict.is_empty() && evict.iter().all(is_tended)).then_some(Delay::Farewell);
    Decision { plan: Plan::Drop { absent, evict, keep }, reason, delay }
}

/// The change that this engine's list of evictions needs. A joiner may not have got the group's.
pub(super) fn sync_evictions(
    facts: &Facts,
    view: &EngineView,
    same_epoch_peers: &[&SeatState],
) -> Option<Plan> {
    let mine = view.evicted.as_ref()?;
    let members =
        same_epoch_peers.iter().filter(|seat| view.has(seat.id)).filter_map(|it| it.live_view());
    let theirs = members.filter_map(|view| view.evicted.as_ref()).flatten();
    let all: BTreeSet<EngineId> =
        theirs.chain(mine).filter(|it| **it != view.me).cloned().collect();
    if all.iter().all(|engine| facts.is_gone(engine)) || !Rule::PardonOnlyGone.holds() {
        return (!mine.is_empty()).then_some(Plan::ClearEvictions);
    }
    let lacking = &all - mine;
    (!lacking.is_empty() && Rule::CopyEvictions.holds()).then_some(Plan::Evict(lacking))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_that_hear_each_other_agree_on_the_latest_ends() {
        let engine = |number: usize| EngineId(format!("{}", 1000 - number));
        let (mut one, mut other) = (EndedEngines::default(), EndedEngines::default());
        for number in 0..3 * MOST_GONE {
            if number % 3 == 0 { &mut one } else { &mut other }.add(engine(number));
            one.learn(&other);
            other.learn(&one);
        }
        assert_eq!(one, other);
        assert!((0..3 * MOST_GONE).all(|it| one.has(&engine(it)) == (it >= 2 * MOST_GONE)));
    }
}
