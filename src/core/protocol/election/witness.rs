//! Two data voters and a witness. The witness has no log, so the list of voters also names the
//! **holders**: the data voters that have every confirmed write.
//!
//! While both are holders, each commit waits for both. A primary whose standby is lost saves a list
//! in which it is the only holder, and stops waiting only once a majority has saved that too. Any
//! later majority then knows of that list, and elects nobody without a holder.

use super::{Peer, current_membership, latest_primary, members, primary, standby, vote};
use crate::core::ballot::{Holders, VoterList};
use crate::core::replication::{Link, LogEnd, Standing};
use crate::core::rules::Rule;
use crate::core::seat::AsideCause;
use crate::core::{
    Decision, Delay, EngineState, Facts, Membership, Plan, Reason, SeatId, SeatState, quorum,
    recovery, rejoin, voter_state,
};

/// Decides for the witness's own seat.
pub(super) fn decide(facts: &Facts) -> Decision {
    let me = facts.seat();
    if let Some(primary) = answering_primary(facts) {
        return beside(facts, primary);
    }
    if vote::newest_voter(facts).is_none() || vote::is_forced(facts) {
        return recovery::decide(facts);
    }
    let waiting = Decision::wait(vote::no_majority(facts));
    if me.membership.history.current().is_none() || !quorum::is_trusted(facts, me) {
        return waiting;
    }
    waiting.after_saving(me, counted(me, vote::with_promise(facts, newest_membership(facts))))
}

/// A witness that hears a primary promises nothing, and says so. A standby that only the primary
/// cannot reach so begins no term.
pub fn standing(facts: &Facts) -> Standing {
    match answering_primary(facts).filter(|primary| standby::may_follow(facts, *primary)) {
        _ if !facts.seat().is_voting_witness() => Standing::Unfenced,
        Some(primary) => Standing::Following { term: primary.term(), goal: 0, confirms: false },
        None => Standing::Fenced(LogEnd::default()),
    }
}

fn answering_primary<'a>(facts: &Facts<'a>) -> Option<Peer<'a>> {
    latest_primary(facts).filter(|primary| primary.link().is_some())
}

fn beside(facts: &Facts, primary: Peer) -> Decision {
    let me = facts.seat();
    if let Some(reason) = rejoin::mismatch(facts, primary.seat) {
        return Decision::halt(reason);
    }
    if quorum::is_stale(facts, me) {
        return AsideCause::OldCopy.replace_seat();
    }
    let EngineState::Running { view: Some(view), .. } = &primary.seat.engine else {
        return Decision::wait(Reason::AwaitAdmission);
    };
    if !standby::may_follow(facts, primary) {
        return Decision::wait(vote::no_majority(facts));
    }
    let membership = if me.shares_epoch(primary.seat) {
        newest_membership(facts)
    } else {
        voter_state::apply(facts, primary.seat, view)
    };
    let membership = counted(me, standby::following(me.id, membership, primary));
    let voters = primary.voters();
    let (members, copies) = (voters.seats.len(), voters.data_seats().count());
    let decision = if !primary.seat.is_live() {
        Decision::wait(Reason::AwaitLeader { leader: primary.seat.name.clone() })
    } else if voters.has(me.id) {
        Decision::now(Plan::Serve, Reason::Witnessing { members })
    } else if copies != 2 && membership.voter_state.replaces.is_none() {
        Decision::now(Plan::Serve, Reason::WitnessIdle { copies })
    } else {
        Decision::wait(Reason::AwaitAdmission)
    };
    decision.after_saving(me, membership)
}

/// A deposed primary may have saved that it goes on alone, which it no longer can. With that list,
/// the witness would keep out the standby that it has promised to.
fn newest_membership(facts: &Facts) -> Membership {
    let (me, mut membership) = (facts.seat(), current_membership(facts));
    if membership.ballot().voters.term < me.membership.ballot().term {
        membership.take_voters(me.id, me.membership.ballot().voters.clone());
    }
    membership
}

/// The disk's generation rises with all that the witness must remember, so that a copy which lacks
/// any of it shows.
fn counted(me: &SeatState, mut membership: Membership) -> Membership {
    let has_changed = membership.ballot() != me.membership.ballot();
    let state = &mut membership.voter_state;
    state.disk_generation = me.membership.voter_state.disk_generation + u64::from(has_changed);
    state.is_witness = true;
    membership
}

/// Decides for a primary that cannot commit, if a witness can let it go on alone.
pub(super) fn go_on_alone(facts: &Facts) -> Option<Decision> {
    let me = facts.seat();
    let voters = &me.membership.ballot().voters;
    members(facts).find(|it| Some(it.id()) == voters.witness && !facts.me.leaving)?;
    let mut membership = me.membership.clone();
    membership.take_voters(me.id, voters.changed(|next| next.holders = Holders::Only(me.id)));
    // A standby whose engine runs may be about to follow.
    let is_standby = |it: Peer| voters.standbys(me.id).any(|seat| seat == it.id());
    let is_near = members(facts).any(|it| is_standby(it) && it.seat.is_running());
    let delay = is_near.then_some(Delay::Notice);
    Some(Decision { plan: Plan::Save(membership), reason: Reason::GoingAlone, delay })
}

/// The next list on the way back to two holders. A barrier must have passed under the present one.
pub(super) fn regain_standby(facts: &Facts, link: &Link) -> Option<VoterList> {
    let me = facts.seat();
    let voters = &me.membership.ballot().voters;
    let standby = voters.data_seats().find(|seat| *seat != me.id)?;
    members(facts).find(|it| it.id() == standby && primary::is_ready(facts, *it, link))?;
    let holders = match voters.holders {
        Holders::Both => return None,
        Holders::Only(_) if Rule::BarrierBeforeHolder.holds() => Holders::Regaining(me.id),
        Holders::Only(_) | Holders::Regaining(_) => Holders::Both,
    };
    Some(voters.changed(|next| next.holders = holders))
}

/// The holders with which `winner` begins its term.
pub(super) fn holders_of_term(voters: &VoterList, winner: SeatId, backers: &[Peer]) -> Holders {
    let is_backer = |seat| backers.iter().any(|it| it.id() == seat);
    let has_both = voters.holders == Holders::Both && voters.data_seats().all(is_backer);
    if voters.witness.is_none() || has_both { Holders::Both } else { Holders::Only(winner) }
}

/// The list without `gone`. A witness stays for as long as it may be needed to keep a standby out.
pub(super) fn remove(voters: &VoterList, primary: SeatId, gone: SeatId) -> Option<VoterList> {
    let mut next = voters.changed(|next| _ = next.seats.remove(&gone));
    if next.witness.take_if(|witness| *witness == gone).is_some() {
        let can_go = voters.holders == Holders::Both || next.seats.len() == 1;
        return can_go.then_some(VoterList { holders: Holders::Both, ..next });
    }
    if next.witness.is_some() {
        next.holders = Holders::Only(primary);
    }
    Some(next)
}

/// The next list on the way to one with `newcomer`. A witness joins only two data voters, and makes
/// way for a third.
pub(super) fn add(voters: &VoterList, primary: SeatId, newcomer: &SeatState) -> Option<VoterList> {
    let mut next = voters.changed(|next| _ = next.seats.insert(newcomer.id, newcomer.name.clone()));
    match (voters.witness, newcomer.is_witness(), voters.data_seats().count()) {
        (None, false, _) => {}
        (None, true, 2) => next.witness = Some(newcomer.id),
        (_, true, _) => return None,
        (Some(_), false, 1) => next.holders = Holders::Regaining(primary),
        (Some(witness), false, _) => return remove(voters, primary, witness),
    }
    Some(next)
}
