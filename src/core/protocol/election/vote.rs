//! No primary is in sight: who asks for the next term, who promises it, and who has won.

use std::cmp::Reverse;

use super::{Peer, current_membership, members, witness};
use crate::core::ballot::VoterList;
use crate::core::replication::{LogEnd, ReplicaPlan, Standing};
use crate::core::rules::Rule;
use crate::core::{
    Data, Decision, Delay, Facts, Membership, Plan, Reason, SeatId, SeatState, quorum,
};

/// Decides for a fenced engine.
pub(super) fn decide(facts: &Facts) -> Decision {
    let me = facts.seat();
    let membership = current_membership(facts);
    let waiting = Decision::wait(no_majority(facts));
    // The votes are counted by the newest list, and only once that is saved here.
    if membership.ballot().voters != me.membership.ballot().voters {
        return waiting.after_saving(me, membership);
    }
    if !quorum::is_trusted(facts, me) {
        return waiting;
    }
    let is_taking_office = |it: Peer| matches!(it.standing(), Standing::Promoting { term } if term >= membership.ballot().term);
    if members(facts).any(is_taking_office) {
        return waiting;
    }
    let voters = &me.membership.ballot().voters;
    let ready: Vec<Peer> = members(facts).filter(|it| can_promise(facts, *it)).collect();
    let favourite = favourite(facts, voters, &ready).filter(|_| is_enough(voters, &ready));
    match favourite {
        Some(favourite) if favourite.id() == me.id => stand(facts, favourite, &ready, membership),
        _ => waiting.after_saving(me, with_promise(facts, membership)),
    }
}

/// The membership with a promise to the task that asks for the highest term, if that is a new one.
/// The asker judges the logs by the very reports that carry the promises.
pub(super) fn with_promise(facts: &Facts, mut membership: Membership) -> Membership {
    let asks = |it: &Peer| {
        log_end(*it).is_some() && it.seat.membership.ballot().promised_to == Some(it.task.run)
    };
    let ballot = membership.ballot_mut();
    if let Some(asker) = members(facts).filter(asks).max_by_key(|it| it.term())
        && asker.term() > ballot.term
    {
        ballot.term = asker.term();
        ballot.promised_to = Some(asker.task.run);
    }
    membership
}

fn log_end(peer: Peer) -> Option<LogEnd> {
    match peer.standing() {
        Standing::Fenced(end) => Some(end),
        _ => None,
    }
}

/// Whether the seat can confirm nothing more, and has said all that it knows of its log.
fn can_promise(facts: &Facts, peer: Peer) -> bool {
    let has_no_log = peer.seat.membership.ballot().is_copying && !peer.seat.is_running();
    (log_end(peer).is_some() || has_no_log) && quorum::is_trusted(facts, peer.seat)
}

pub(super) fn has_whole_data(seat: &SeatState) -> bool {
    let is_lost = seat.data == Data::Lost && !Rule::EmptyNeverVotes.holds();
    let has_files = seat.is_running() || matches!(seat.data, Data::Unchecked | Data::At { .. });
    let is_copying = seat.membership.ballot().is_copying && Rule::CopyNeverVotes.holds();
    (has_files || is_lost) && !is_copying
}

/// Whether the seat's log has every write that it ever confirmed. A witness has confirmed none.
fn remembers(seat: &SeatState) -> bool {
    let is_torn = seat.membership.voter_state.torn && Rule::TornNeverTips.holds();
    seat.is_witness() || (has_whole_data(seat) && !is_torn)
}

/// Whether these seats, which all remember, have every commit between them.
fn have_every_commit(voters: &VoterList, sound: impl Iterator<Item = SeatId> + Clone) -> bool {
    let has_holder =
        sound.clone().any(|seat| voters.is_holder(seat)) || !Rule::HolderElects.holds();
    has_holder && voters.is_majority(sound)
}

/// A majority that remembers has every commit. So have all the voters together, unless every disk
/// with some commit has lost it.
fn is_enough(voters: &VoterList, seats: &[Peer]) -> bool {
    let sound = seats.iter().filter(|it| remembers(it.seat)).map(|it| it.id());
    let is_here = |voter: &SeatId| seats.iter().any(|it| it.id() == *voter);
    have_every_commit(voters, sound) || voters.seats.keys().all(is_here)
}

/// The voter that should ask. Every task that sees the same reports chooses the same one.
fn favourite<'a>(facts: &Facts, voters: &VoterList, ready: &[Peer<'a>]) -> Option<Peer<'a>> {
    let can_lead = |it: &Peer| {
        voters.has(it.id()) && it.link().is_some() && !it.task.leaving && !it.task.halted
    };
    let candidates = ready.iter().copied().filter(can_lead);
    candidates.filter(|it| log_end(*it).is_some()).max_by_key(|it| {
        let end = log_end(*it).filter(|_| Rule::FreshestLeads.holds());
        let has_led = it.task.replica.heir.is_some();
        (end, is_heir(facts, it.id()), !has_led, Reverse(it.id()))
    })
}

fn is_heir(facts: &Facts, seat: SeatId) -> bool {
    facts.tasks().any(|task| task.replica.heir == Some(seat))
}

/// This seat is the favourite. It wins with the promises that it has, or asks for them.
fn stand(facts: &Facts, me: Peer, ready: &[Peer], mut membership: Membership) -> Decision {
    let (voters, term) = (me.voters(), me.term());
    let position = log_end(me).unwrap_or_default().position;
    let has_promised = |it: &Peer| {
        it.term() == term && it.seat.membership.ballot().promised_to == Some(me.task.run)
    };
    let is_behind = |it: &Peer| {
        log_end(*it).is_none_or(|end| end.position <= position) || !Rule::FreshestLeads.holds()
    };
    // A list with this term shows that the term has had its primary.
    let asks = has_promised(&me) && voters.term < term;
    let is_backer = |it: &Peer| (has_promised(it) || !Rule::AwaitPromises.holds()) && is_behind(it);
    let backers: Vec<Peer> = ready.iter().copied().filter(is_backer).collect();
    if asks && is_enough(voters, &backers) {
        let holders = witness::holders_of_term(voters, me.id(), &backers);
        let voters = VoterList { term, holders, ..voters.clone() };
        let ballot = membership.ballot_mut();
        ballot.terms = ballot.terms.continued(position, term);
        ballot.voters = voters;
        let plan = Plan::Replica(ReplicaPlan::Promote(membership));
        return Decision::now(plan, Reason::Promoting { term });
    }
    let highest = members(facts).map(Peer::term).max().unwrap_or(term);
    let is_taken = |it: Peer| it.term() >= term && !has_promised(&it);
    if asks && !members(facts).any(is_taken) {
        let pending = members(facts).filter(|it| voters.has(it.id()) && !has_promised(it));
        let seats = pending.map(|it| it.seat.name.clone()).collect();
        return Decision::wait(Reason::AwaitPromises { seats }).after_saving(me.seat, membership);
    }
    let ballot = membership.ballot_mut();
    ballot.term = highest.max(voters.term).max(position.term) + 1;
    ballot.promised_to = Some(me.task.run);
    let plan = Plan::Save(membership);
    match pause_before_asking(facts, voters, ready, highest) {
        Some((delay, reason)) => Decision::after(delay, plan, reason),
        None => Decision::now(plan, no_majority(facts)),
    }
}

fn pause_before_asking(
    facts: &Facts,
    voters: &VoterList,
    ready: &[Peer],
    highest: u64,
) -> Option<(Delay, Reason)> {
    let is_ready = |id: SeatId| ready.iter().any(|it| it.id() == id);
    let is_awaited =
        |id: &SeatId| !is_ready(*id) && !members(facts).any(|it| it.id() == *id && it.task.halted);
    // A disk can lose the end of its log, or be an older copy, without a sign. After a restart, the
    // voters that are still missing may so be the only ones with some commit.
    let unbroken = ready.iter().filter(|it| it.task.replica.has_served && remembers(it.seat));
    if voters.seats.keys().any(is_awaited) && !voters.is_majority(unbroken.map(|it| it.id())) {
        let here = voters.seats.keys().filter(|id| is_ready(**id)).count();
        let reason = Reason::AwaitStragglers { here, expected: voters.seats.len() };
        return Some((Delay::Outage, reason));
    }
    // A voter that is about to be fenced may have a better claim, and a rival may be about to win.
    let is_near = |it: Peer| match it.standing() {
        Standing::Following { .. } => voters.has(it.id()),
        Standing::Unfenced => is_heir(facts, it.id()),
        _ => false,
    };
    let is_contested = highest > voters.term && voters.seats.len() > 1;
    (members(facts).any(is_near) || is_contested).then(|| (Delay::Notice, no_majority(facts)))
}

/// The seat with the newest list of voters, among those that have data or are the witness.
pub(super) fn newest_voter<'a>(facts: &Facts<'a>) -> Option<&'a SeatState> {
    let has_list = |seat: &&SeatState| {
        !seat.membership.ballot().voters.seats.is_empty() && !seat.data.is_empty()
            || seat.is_running()
            || seat.is_voting_witness()
    };
    facts.seats().filter(has_list).max_by_key(|seat| {
        (seat.membership.history.number(), seat.membership.ballot().voters.version())
    })
}

/// The voters that are absent or cannot vote, if without them there can be no election.
fn missing_voters(facts: &Facts, voters: &VoterList) -> Vec<SeatId> {
    let is_trusted = |seat: &&SeatState| voters.has(seat.id) && quorum::is_trusted(facts, seat);
    let can_promise = |seat: &&SeatState| {
        has_whole_data(seat) || seat.membership.ballot().is_copying || seat.is_witness()
    };
    let here: Vec<&SeatState> = facts.seats().filter(is_trusted).filter(can_promise).collect();
    let sound = here.iter().filter(|seat| remembers(seat)).map(|seat| seat.id);
    if have_every_commit(voters, sound) {
        return Vec::new();
    }
    let has_log = here.iter().any(|seat| has_whole_data(seat));
    let is_missing = |id: &SeatId| !has_log || here.iter().all(|seat| seat.id != *id);
    voters.seats.keys().copied().filter(is_missing).collect()
}

pub(super) fn can_elect(facts: &Facts) -> bool {
    newest_voter(facts)
        .is_some_and(|seat| missing_voters(facts, &seat.membership.ballot().voters).is_empty())
}

/// Whether the operator wants a new epoch: for an upgrade, or without voters that the rest cannot
/// elect anyone without. While they can, force could only lose writes.
pub(super) fn is_forced(facts: &Facts) -> bool {
    let has_given_up = facts.tasks().any(|task| !task.orders.without.is_empty());
    facts.upgrade().is_some() || (has_given_up && !can_elect(facts))
}

pub(super) fn no_majority(facts: &Facts) -> Reason {
    let absent = newest_voter(facts).map(|seat| {
        let missing = missing_voters(facts, &seat.membership.ballot().voters);
        missing.into_iter().map(|id| quorum::name_of(facts, seat, id)).collect()
    });
    Reason::NoMajority { absent: absent.unwrap_or_default() }
}
