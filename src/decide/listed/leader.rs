//! The leader's changes to the list of members, one at a time.

use crate::decide::{Delay, Engine, EngineId, Facts, Seat, SeatId, View};

#[derive(Clone, Debug, PartialEq)]
pub enum Amendment {
    /// Add a seat, by its id and name, as a member that does not vote.
    Admit(SeatId, String),
    Promote(EngineId),
    Remove(EngineId),
}

pub(super) fn amendment(facts: &Facts, view: &View) -> Option<(Amendment, Option<Delay>)> {
    let list = view.list.as_ref().filter(|list| list.leads)?;
    let fellows: Vec<&Seat> = facts.fellows().collect();
    let unwanted = |id: SeatId| facts.is_forgotten(id) || facts.is_replaced(id);
    if let Some((engine, _)) = view.members.iter().find(|(_, id)| unwanted(**id)) {
        return Some((Amendment::Remove(engine.clone()), None));
    }
    if let Some(engine) = list.learners.first() {
        let learner = fellows.iter().find(|seat| view.members.get(engine) == Some(&seat.id));
        return match learner.map(|seat| &seat.engine) {
            Some(Engine::Running { view: Some(theirs), .. }) if theirs.quorum => {
                Some((Amendment::Promote(engine.clone()), None))
            }
            Some(_) => None,
            None => Some((Amendment::Remove(engine.clone()), Some(Delay::Turn))),
        };
    }
    let applies = |seat: &&&Seat| !seat.is_running() && seat.data.is_empty() && !view.has(seat.id);
    let applicant = fellows.iter().filter(applies).min_by_key(|seat| seat.id)?;
    Some((Amendment::Admit(applicant.id, applicant.name.clone()), None))
}
