//! The leader's changes to the list of members, one at a time.

use crate::core::{Delay, EngineId, EngineState, EngineView, Facts, Membership, SeatId, SeatState};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum VoterChange {
    /// Add a seat, by its id and name, as a member that does not vote.
    Admit(SeatId, String),
    Promote(EngineId),
    Remove(EngineId),
}

pub(super) fn next_change(
    facts: &Facts,
    view: &EngineView,
) -> Option<(VoterChange, Option<Delay>)> {
    let list = view.list.as_ref().filter(|list| list.leads)?;
    let same_epoch_peers: Vec<&SeatState> = facts.same_epoch_peers().collect();
    let unwanted = |id: SeatId| facts.is_forgotten(id) || facts.is_replaced(id);
    if let Some((engine, _)) = view.members.iter().find(|(_, id)| unwanted(**id)) {
        return Some((VoterChange::Remove(engine.clone()), None));
    }
    let seat_of =
        |engine| same_epoch_peers.iter().find(|seat| view.members.get(engine) == Some(&seat.id));
    let follows = |seat: &&SeatState| matches!(&seat.engine, EngineState::Running { view: Some(theirs), .. } if theirs.quorum);
    if let Some(engine) = list.learners.iter().find(|engine| seat_of(*engine).is_some_and(follows))
    {
        return Some((VoterChange::Promote(engine.clone()), None));
    }
    if let Some(engine) = list.learners.iter().find(|engine| seat_of(*engine).is_none()) {
        return Some((VoterChange::Remove(engine.clone()), Some(Delay::Turn)));
    }
    let applies =
        |seat: &&&SeatState| !seat.is_running() && seat.data.is_empty() && !view.has(seat.id);
    let applicant = same_epoch_peers.iter().filter(applies).min_by_key(|seat| seat.id)?;
    // A learner has no vote, so a second one risks nothing. One whose copy is long, or stands still,
    // must not keep a lost disk from being replaced.
    let delay = (!list.learners.is_empty()).then_some(Delay::Turn);
    Some((VoterChange::Admit(applicant.id, applicant.name.clone()), delay))
}

/// The membership to save before a change of the voters. If the leader lost its quorum just after
/// the change, the rosters would otherwise show a majority that the engine lacks, and no recovery
/// could be ordered.
pub(super) fn note_before(change: &VoterChange, me: &SeatState, view: &EngineView) -> Membership {
    let mut membership = me.membership.clone();
    let (VoterChange::Promote(engine) | VoterChange::Remove(engine)) = change else {
        return membership;
    };
    match (change, view.members.get(engine).copied()) {
        (VoterChange::Promote(_), Some(seat)) => _ = membership.enter(seat, None),
        (VoterChange::Remove(_), Some(seat)) if view.voters().any(|voter| voter == seat) => {
            membership.voter_state.replaces.get_or_insert(seat);
        }
        _ => {}
    }
    membership
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::protocol::samples::{leader, newcomer, plan_under, voter};
    use crate::core::{Phase, Plan, Scheme, TaskState};

    fn applicant(id: u64) -> TaskState {
        let (leader, second) = (leader(&[1, 2, 3], &[]), voter(2));
        plan_under(Scheme::Voters, newcomer(id, id as u32), &[&leader, &second]).1
    }

    #[test]
    fn a_learner_that_stands_still_holds_up_no_other() {
        let (mut stuck, mut next) = (applicant(4), applicant(5));
        stuck.seats[0].engine = EngineState::Running { phase: Phase::Joining, view: None };
        let plan = |members: &[u64], next: &TaskState| {
            let peers = [&voter(2), &voter(3), &stuck, next];
            plan_under(Scheme::Voters, leader(members, &members[3..]), &peers).0
        };
        let admit = VoterChange::Admit(SeatId(5), "db-5".into());
        assert_eq!(plan(&[1, 2, 3, 4], &next), Plan::ChangeVoters(admit));

        let view = leader(&[1, 2, 3], &[]).seats[0].live_view().cloned();
        next.seats[0].engine = EngineState::Running { phase: Phase::Joining, view };
        let promote = VoterChange::Promote(EngineId("5".into()));
        assert_eq!(plan(&[1, 2, 3, 4, 5], &next), Plan::ChangeVoters(promote));
    }
}
