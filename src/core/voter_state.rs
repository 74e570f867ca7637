//! What a seat remembers beyond its engine's own list.

use std::collections::BTreeMap;

use super::ballot::Ballot;
use super::registry::Registry;
use super::{EngineView, Facts, Membership, SeatId, SeatState, Slot, Unknown};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VoterState {
    /// Grows at each start, and while the engine runs. An old copy of the disk has a lower one.
    pub disk_generation: u64,
    /// The member that is to be removed once it is absent: the one that this seat replaces, or one
    /// whose removal it knows to have begun.
    pub replaces: Option<SeatId>,
    /// The other voters, as they were last seen.
    pub others: BTreeMap<SeatId, Known>,
    pub registry: Registry,
    pub ballot: Ballot,
    /// The seat has let clients in. It is noted only where data votes.
    pub has_served: bool,
    /// The engine's log was found cut short, and the seat has not caught up since. The engine mends
    /// such a log when it starts, after which only this note tells of it.
    pub torn: bool,
    /// The seat votes, and never has data.
    pub is_witness: bool,
    pub unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Known {
    pub disk_generation: u64,
    pub slot: Option<Slot>,
    /// Its task was stopping in good order.
    pub has_left: bool,
    pub unknown: Unknown,
}

impl Membership {
    /// Whether the two differ at most in what they have seen of the other voters.
    pub fn differs_only_in_sightings(&self, other: &Self) -> bool {
        let voter_state =
            VoterState { others: other.voter_state.others.clone(), ..self.voter_state.clone() };
        Self { voter_state, ..self.clone() } == *other
    }
}

/// The latest disk generation at which any seat has seen this one.
pub fn known_generation(facts: &Facts, id: SeatId) -> u64 {
    let known =
        |seat: &SeatState| Some(seat.membership.voter_state.others.get(&id)?.disk_generation);
    facts.seats().filter_map(known).max().unwrap_or(0)
}

/// The membership of a running seat. With a `view`, its roster becomes that view's voters, and any
/// learner that this seat has begun to promote.
pub fn update(facts: &Facts, view: Option<&EngineView>) -> Membership {
    let me = facts.seat();
    let mut membership = me.membership.clone();
    if let Some(view) = view {
        let voters: Vec<SeatId> = view.voters().filter(|seat| *seat != me.id).collect();
        let stays = |seat: &SeatId| voters.contains(seat) || (view.leads() && view.has(*seat));
        membership.roster.retain(|seat, _| stays(seat));
        membership.voter_state.others.retain(|seat, _| stays(seat));
        membership.voter_state.replaces.take_if(|seat| !voters.contains(seat));
        // The leader may remove it and then be lost, before this seat has seen the shorter list.
        if let Some(forgotten) = voters.iter().find(|seat| facts.is_forgotten(**seat)) {
            membership.voter_state.replaces.get_or_insert(*forgotten);
        }
        // The recovery that it was for has not come about.
        membership.promise.take_if(|promise| promise.epoch > me.membership.history.number());
        let rosters = || facts.peer_seats().map(|seat| &seat.membership.roster);
        for seat in voters.into_iter().filter(|seat| !me.membership.roster.contains_key(seat)) {
            membership
                .enter(seat, rosters().find_map(|roster| Some(roster.get(&seat)?.name.as_str())));
        }
    }
    for task in facts.peers {
        let Some(seat) = task.seats.first().filter(|seat| membership.roster.contains_key(&seat.id))
        else {
            continue;
        };
        membership.enter(seat.id, Some(&seat.name));
        let known = membership.voter_state.others.entry(seat.id).or_default();
        *known = Known {
            disk_generation: known.disk_generation.max(seat.membership.voter_state.disk_generation),
            slot: task.slot.clone(),
            has_left: task.leaving,
            unknown: known.unknown.clone(),
        };
        // It is still a voter and has another slot, so it is there to stay.
        if view.is_some() && task.slot != facts.me.slot {
            membership.voter_state.replaces.take_if(|old| *old == seat.id);
        }
    }
    membership
}

/// The membership with which a seat asks `leader` to admit it, or returns to its cluster.
pub fn apply(facts: &Facts, leader: &SeatState, view: &EngineView) -> Membership {
    let me = facts.seat();
    let theirs = &leader.membership;
    if me.shares_epoch(leader) {
        return me.membership.clone();
    }
    let mut membership =
        Membership { promise: me.membership.promise.clone(), ..Membership::default() };
    membership.join(me.id, leader);
    if view.has(me.id) {
        return membership;
    }
    let had_my_name = |id: &SeatId| {
        !facts.is_here(*id) && theirs.roster.get(id).is_some_and(|entry| entry.name == me.name)
    };
    let had_my_slot = |id: &SeatId| {
        let task =
            facts.peers.iter().find(|task| task.seats.first().is_some_and(|seat| seat.id == *id));
        let slot = task.map(|task| &task.slot).or(theirs
            .voter_state
            .others
            .get(id)
            .map(|known| &known.slot));
        facts.me.slot.is_some() && slot == Some(&facts.me.slot)
    };
    membership.voter_state.replaces =
        view.voters().find(had_my_name).or(view.voters().find(had_my_slot));
    membership
}
