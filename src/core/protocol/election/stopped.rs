//! A seat whose engine is stopped starts it with no source, or takes a copy from the primary.

use super::{Peer, current_membership, latest_primary, members, standby, vote};
use crate::core::replication::ReplicaPlan;
use crate::core::rules::Rule;
use crate::core::seat::AsideCause;
use crate::core::{
    Data, Decision, Delay, EngineState, Facts, Plan, Reason, SeatState, names, quorum, recovery,
    rejoin, voter_state,
};

pub(super) fn decide(facts: &Facts) -> Decision {
    match latest_primary(facts) {
        Some(primary) => beside(facts, primary),
        None if vote::newest_voter(facts).is_none() || vote::is_forced(facts) => {
            recovery::decide(facts)
        }
        None => without_primary(facts),
    }
}

fn beside(facts: &Facts, primary: Peer) -> Decision {
    let me = facts.seat();
    if let Some(reason) = rejoin::mismatch(facts, primary.seat) {
        return Decision::halt(reason);
    }
    if let Some(cause) = why_not_a_member(facts, primary) {
        return cause.replace_seat();
    }
    if is_whole(me) {
        return Decision::now(Plan::Resume, Reason::Resuming);
    }
    match &primary.seat.engine {
        EngineState::Running { view: Some(view), .. } if standby::may_follow(facts, primary) => {
            let applied = voter_state::apply(facts, primary.seat, view);
            let membership = standby::following(me.id, applied, primary);
            let plan = Plan::Replica(ReplicaPlan::Copy(primary.id(), membership));
            Decision::now(plan, Reason::Joining { live: names([primary.seat]) })
        }
        _ => Decision::wait(Reason::AwaitAdmission),
    }
}

/// Why this seat must go on under a new id, if it must.
pub(super) fn why_not_a_member(facts: &Facts, primary: Peer) -> Option<AsideCause> {
    let me = facts.seat();
    let has_epoch = me.membership.history.current().is_some();
    if me.data == Data::Lost && Rule::EmptyNeverVotes.holds() {
        Some(AsideCause::Lost)
    } else if quorum::is_stale(facts, me) {
        Some(AsideCause::OldCopy)
    } else if me.shares_epoch(primary.seat) || me.data.is_empty() {
        None
    } else if has_epoch {
        Some(AsideCause::OtherCopy)
    } else {
        Some(AsideCause::AdoptedInVain)
    }
}

/// Whether the engine can start on this seat's data with no source.
fn is_whole(seat: &SeatState) -> bool {
    vote::has_whole_data(seat) && !seat.membership.ballot().voters.seats.is_empty()
}

fn without_primary(facts: &Facts) -> Decision {
    let me = facts.seat();
    // One voter alone can do nothing, and another may know that this disk is old or is not ours.
    let knows_me = |seat: &SeatState| {
        me.membership.roster.contains_key(&seat.id) || seat.membership.roster.contains_key(&me.id)
    };
    let is_witnessed = me.membership.roster.is_empty() || facts.peer_seats().any(knows_me);
    let recovers = facts.peers.iter().any(|task| task.proposal.is_some());
    let is_trusted = quorum::is_trusted(facts, me);
    if is_whole(me) && is_trusted && is_witnessed && !recovers {
        // A start takes processor time, which an election that can do without it needs more.
        let electing =
            members(facts).filter(|it| it.task.replica.has_served && it.link().is_some());
        if me.membership.ballot().voters.is_majority(electing.map(Peer::id)) {
            return Decision::after(Delay::Notice, Plan::Resume, Reason::Resuming);
        }
        return Decision::now(Plan::Resume, Reason::Resuming);
    }
    if me.data == Data::Empty
        && let Some(free) = facts.me.seats[1..].iter().find(|seat| is_whole(seat))
    {
        return Decision::now(Plan::Swap(free.id), Reason::Resuming);
    }
    let waiting = recovery::wait_for_voters(facts, vote::no_majority(facts));
    if is_trusted && me.membership.ballot().is_copying {
        // It has no position, but an election among all the voters needs its promise too.
        let membership = current_membership(facts);
        return waiting.after_saving(me, vote::with_promise(facts, membership));
    }
    waiting
}
