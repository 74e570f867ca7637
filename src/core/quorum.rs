//! Majorities of members that stay listed while they are absent: who may vote, and who is missed.
//!
//! An engine's own majorities keep its writes for as long as no voter forgets what it has
//! confirmed. So a seat that is empty, stale or torn must not vote as the member that it was.

use std::collections::BTreeSet;

use super::rules::Rule;
use super::{
    Data, Decision, EngineView, Facts, Membership, Plan, Reason, SeatId, SeatState, recovery,
    seat_names, voter_state,
};

/// Whether `count` members are more than half of `member`'s roster and `member` itself.
pub(super) fn is_majority(count: usize, member: &SeatState) -> bool {
    2 * count > member.membership.roster.len() + 1
}

/// The number of other members on this seat's roster that are synced.
pub(super) fn synced_others(facts: &Facts) -> usize {
    let roster = &facts.seat().membership.roster;
    facts.synced_peers().filter(|seat| roster.contains_key(&seat.id)).count()
}

pub(super) fn others_are_a_majority(facts: &Facts) -> bool {
    let me = facts.seat();
    let witness = me.membership.ballot().voters.witness;
    let votes = facts.same_epoch_peers().any(|it| Some(it.id) == witness && it.is_voting_witness());
    is_majority(synced_others(facts) + usize::from(votes), me)
}

/// Whether enough voters are here, with their data, to elect a leader.
pub(super) fn can_elect(facts: &Facts) -> bool {
    !is_any_member_stuck(facts, |member| missing_voters(facts, member).is_some())
}

/// Whether `is_stuck` holds for a seat that knows the voters, or there is no such seat. Rosters can
/// differ, as a joiner's does from its leader's, and every task must come to the same answer.
fn is_any_member_stuck(facts: &Facts, is_stuck: impl Fn(&SeatState) -> bool) -> bool {
    let mut voters = facts.seats().filter(|seat| can_vote(facts, seat));
    member(facts).is_none_or(&is_stuck) || voters.any(is_stuck)
}

pub(super) fn serving(facts: &Facts, view: &EngineView) -> Reason {
    let absent = absent_names(facts);
    let members = view.voters().count();
    if absent.is_empty() {
        Reason::Serving { members }
    } else {
        Reason::MembersAbsent { absent, members }
    }
}

/// No cluster is live, and this seat's engine is stopped. A voter starts again as the member that
/// it was. Only a first start, or an operator's order, begins an epoch.
pub(super) fn resume_or_recover(facts: &Facts) -> Decision {
    let me = facts.seat();
    let member = match member(facts) {
        Some(member) if !forced_recovery_requested(facts) => member,
        _ => return recovery::decide(facts),
    };
    // One voter alone can do nothing, and another may know that this disk is an old copy.
    let knows_me = |seat: &SeatState| {
        me.membership.roster.contains_key(&seat.id) || seat.membership.roster.contains_key(&me.id)
    };
    let witnessed = me.membership.roster.is_empty() || facts.peer_seats().any(knows_me);
    let recovers = facts.peers.iter().any(|task| task.proposal.is_some());
    if can_vote(facts, me) && witnessed && !recovers {
        return Decision::now(Plan::Resume, Reason::Resuming);
    }
    let borrowed = facts.me.seats[1..].iter().any(|seat| seat.id == member.id);
    let reason = match me.data {
        Data::Empty if borrowed => return Decision::now(Plan::Swap(member.id), Reason::Resuming),
        // It is founding the cluster, and this seat has promised.
        _ if member.is_founding() => Reason::AwaitLeader { leader: member.name.clone() },
        _ => match no_majority(facts, member) {
            Reason::NoMajority { absent } if is_held_back(facts, me) => Reason::TornLog { absent },
            reason => reason,
        },
    };
    recovery::wait_for_voters(facts, reason)
}

pub(super) fn is_stale(facts: &Facts, seat: &SeatState) -> bool {
    voter_state::known_generation(facts, seat.id) > seat.membership.voter_state.disk_generation
        && Rule::StaleNeverVotes.holds()
}

fn has_data(seat: &SeatState) -> bool {
    let has_files = seat.is_running() || matches!(seat.data, Data::Unchecked | Data::At { .. });
    has_files && seat.membership.history.current().is_some()
}

/// A seat that knows the voters: this one, if it can vote.
fn member<'a>(facts: &Facts<'a>) -> Option<&'a SeatState> {
    facts.seats().filter(|seat| has_data(seat)).min_by_key(|seat| !can_vote(facts, seat))
}

pub(super) fn can_vote(facts: &Facts, seat: &SeatState) -> bool {
    is_eligible(facts, seat) && !is_held_back(facts, seat)
}

/// Say that voter 1 lags, 2 and 3 confirm a write, all crash, and 3 loses the end of its log. Then 1
/// and 3 could elect a leader without that write, which would make 2 drop it.
///
/// So a seat with a torn log starts beside a live cluster. Otherwise it starts only once all voters
/// are here, and only if the whole logs are too few, so that each of those is part of the majority.
fn is_held_back(facts: &Facts, seat: &SeatState) -> bool {
    let is_torn = |seat: &SeatState| seat.membership.voter_state.torn;
    if !is_torn(seat) || facts.live().next().is_some() || !Rule::TornNeverTips.holds() {
        return false;
    }
    let others = &seat.membership.roster;
    let is_eligible_member =
        |other: &&SeatState| others.contains_key(&other.id) && is_eligible(facts, other);
    let here: Vec<&SeatState> = facts.seats().filter(is_eligible_member).collect();
    let go_first = here.iter().filter(|other| !is_torn(other) || other.id < seat.id).count();
    here.len() < others.len() || 2 * go_first > others.len() + 1
}

fn is_eligible(facts: &Facts, seat: &SeatState) -> bool {
    has_data(seat) && is_trusted(facts, seat)
}

/// Whether the seat's record is its latest, and binds it to no other epoch.
pub(super) fn is_trusted(facts: &Facts, seat: &SeatState) -> bool {
    let Membership { history, roster, .. } = &seat.membership;
    // The seat that it has promised to may have begun a new epoch out of sight.
    let is_bound = seat.membership.highest_epoch() > history.number()
        && !roster.keys().all(|id| facts.is_here(*id))
        && Rule::PromiseBelongs.holds();
    !is_stale(facts, seat) && !is_bound && !is_superseded(facts, seat)
}

pub(super) fn is_superseded(facts: &Facts, seat: &SeatState) -> bool {
    let number = |seat: &SeatState| seat.membership.history.number();
    facts.seats().any(|other| !other.shares_epoch(seat) && number(other) >= number(seat))
}

/// The voters that cannot vote, if without them there is no majority.
fn missing_voters(facts: &Facts, member: &SeatState) -> Option<BTreeSet<SeatId>> {
    let mut voters: BTreeSet<SeatId> =
        member.membership.roster.keys().copied().chain([member.id]).collect();
    let all = voters.len();
    let counts = |seat: &SeatState| {
        if facts.traits().keeps_registry {
            !facts.is_given_up(seat.id)
        } else {
            // The engine can compare its copies, so an order is no ground to pass over one that is
            // here. But a seat that has never served may not have got its vote yet, and one that is
            // to be removed may have lost it.
            let removes =
                |other: &SeatState| other.membership.voter_state.replaces == Some(seat.id);
            seat.membership.voter_state.has_served && !facts.seats().any(removes)
        }
    };
    for seat in facts.seats().filter(|seat| can_vote(facts, seat) && counts(seat)) {
        voters.remove(&seat.id);
    }
    (2 * voters.len() >= all).then_some(voters)
}

/// The operator has given up on some members, and the rest cannot go on by the engine's own
/// rules. While they can, force could only lose writes.
pub(super) fn forced_recovery_requested(facts: &Facts) -> bool {
    let is_given = facts.tasks().any(|task| !task.orders.without.is_empty());
    let is_stuck = |member: &SeatState| {
        missing_voters(facts, member).is_some() || facts.protocol().is_stranded(facts, member)
    };
    // A founder that is starting decides by itself whether it has lost another.
    is_given
        && !facts.peer_seats().any(SeatState::is_founding)
        && facts.working().is_none()
        && is_any_member_stuck(facts, is_stuck)
}

pub(super) fn no_majority(facts: &Facts, member: &SeatState) -> Reason {
    let only_waits =
        |id: &SeatId| facts.seats().any(|seat| seat.id == *id && is_eligible(facts, seat));
    let absent = missing_voters(facts, member).into_iter().flatten().filter(|id| !only_waits(id));
    Reason::NoMajority { absent: absent.map(|id| name_of(facts, member, id)).collect() }
}

pub(super) fn absent_names(facts: &Facts) -> Vec<String> {
    let absent = facts.seat().membership.members().into_keys().filter(|id| !facts.is_here(*id));
    absent.map(|id| name_of(facts, facts.seat(), id)).collect()
}

/// The name of a seat that `member` lists, as a command takes it.
pub(super) fn name_of(facts: &Facts, member: &SeatState, id: SeatId) -> String {
    seat_names::unique(facts, id, member.membership.members().remove(&id).unwrap_or(&member.name))
}
