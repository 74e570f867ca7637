//! A running engine that is not the primary follows one, or is fenced for an election.

use super::{Peer, current_membership, latest_primary, limits, stopped, vote};
use crate::core::ballot::LogPosition;
use crate::core::replication::{Link, LogEnd, ReplicaPlan, Standing};
use crate::core::rules::Rule;
use crate::core::{
    Decision, Delay, Facts, Membership, Phase, Plan, Reason, SeatId, names, quorum, rejoin,
};

pub(super) fn decide(facts: &Facts, phase: Phase) -> Decision {
    let me = facts.seat();
    let primary = latest_primary(facts);
    let must_stop = match primary {
        Some(primary) => {
            rejoin::mismatch(facts, primary.seat).is_some()
                || stopped::why_not_a_member(facts, primary).is_some()
        }
        // A primary that is stopping still sends its last writes.
        None => {
            vote::is_forced(facts) && !facts.me.replica.link.as_ref().is_some_and(|it| it.streams)
        }
    };
    if must_stop {
        return Decision::now(Plan::StopEngine, Reason::Stopping);
    }
    let primary = primary.filter(|primary| may_follow(facts, *primary));
    let decision = match (facts.me.replica.standing, primary) {
        (Standing::Following { term, goal, confirms }, _) => {
            keep_following(facts, phase, primary, Stream { term, goal, confirms })
        }
        (Standing::Fenced(end), Some(primary)) if primary.link().is_some() => {
            return begin_following(facts, end, primary);
        }
        (Standing::Fenced(_), _) => return vote::decide(facts),
        _ => return Decision::now(Plan::Replica(ReplicaPlan::Fence), Reason::Replaying),
    };
    if decision.plan.takes_steps() && decision.delay.is_none() {
        return decision;
    }
    decision.after_saving(me, current_membership(facts))
}

/// A promise is a promise to confirm no write of an earlier term.
pub(super) fn may_follow(facts: &Facts, primary: Peer) -> bool {
    let me = facts.seat();
    !me.shares_epoch(primary.seat)
        || primary.term() >= me.membership.ballot().term
        || !Rule::PromiseBinds.holds()
}

/// The membership with which a seat follows this primary.
pub(super) fn following(me: SeatId, mut membership: Membership, primary: Peer) -> Membership {
    if primary.voters().version() > membership.ballot().voters.version() {
        membership.take_voters(me, primary.voters().clone());
    }
    let ballot = membership.ballot_mut();
    ballot.term = primary.term();
    ballot.promised_to = Some(primary.task.run);
    ballot.terms.clone_from(&primary.seat.membership.ballot().terms);
    membership
}

/// An engine would append to whatever it has. With writes that the primary lacks, it would then
/// confirm a commit that it never got.
fn begin_following(facts: &Facts, end: LogEnd, primary: Peer) -> Decision {
    let membership = following(facts.seat().id, current_membership(facts), primary);
    let LogEnd { position, .. } = end;
    let (plan, reason) = if !is_prefix(position, primary) {
        (ReplicaPlan::Rewind(primary.id(), membership), Reason::Rewinding)
    } else if is_out_of_reach(position.offset, primary) {
        (ReplicaPlan::Copy(primary.id(), membership), Reason::CatchingUp)
    } else {
        let live = names([primary.seat]);
        (ReplicaPlan::Follow(primary.id(), membership), Reason::Joining { live })
    };
    Decision::now(Plan::Replica(plan), reason)
}

fn is_prefix(position: LogPosition, primary: Peer) -> bool {
    primary.seat.membership.ballot().terms.contains(position) || !Rule::MatchBeforeFollow.holds()
}

/// The primary has deleted the part of its log that comes next.
fn is_out_of_reach(offset: u64, primary: Peer) -> bool {
    primary.link().is_some_and(|link| offset < link.oldest)
}

/// The fields of [`Standing::Following`].
#[derive(Clone, Copy)]
struct Stream {
    term: u64,
    goal: u64,
    confirms: bool,
}

fn keep_following(facts: &Facts, phase: Phase, primary: Option<Peer>, stream: Stream) -> Decision {
    let is_copying = facts.seat().membership.ballot().is_copying;
    // Half a copy has no position to be fenced at, so it is begun again.
    let leave = if is_copying { Plan::StopEngine } else { Plan::Replica(ReplicaPlan::Fence) };
    let Some(link) = &facts.me.replica.link else {
        let reason =
            if phase == Phase::Serving { Reason::EngineSilent } else { Reason::CatchingUp };
        return Decision::after(Delay::Hang, Plan::StopEngine, reason);
    };
    if link.needs_restart {
        return Decision::now(Plan::StopEngine, Reason::SettingsChanged);
    }
    match primary {
        Some(primary) if primary.term() != stream.term => Decision::now(leave, Reason::CatchingUp),
        Some(primary) if link.streams => catch_up(facts, phase, primary, link, stream),
        None if is_copying => Decision::after(Delay::Quorum, leave, vote::no_majority(facts)),
        // The primary may be sending its last writes, or be well and only unheard.
        None if link.streams => Decision::wait(vote::no_majority(facts)),
        Some(primary) if primary.link().is_some() => {
            if !is_copying && is_out_of_reach(link.offset, primary) {
                Decision::now(leave, Reason::CatchingUp)
            } else {
                Decision::after(Delay::Hang, Plan::StopEngine, Reason::CatchingUp)
            }
        }
        // Being fenced costs nothing: no term begins until a majority is.
        _ => Decision::now(leave, vote::no_majority(facts)),
    }
}

fn catch_up(facts: &Facts, phase: Phase, primary: Peer, link: &Link, stream: Stream) -> Decision {
    let me = facts.seat();
    let catching_up = |plan| Decision::now(plan, Reason::CatchingUp);
    if !link.is_current || link.offset < stream.goal {
        catching_up(Plan::Wait)
    } else if me.membership.ballot().is_copying {
        catching_up(Plan::Replica(ReplicaPlan::FinishCopy))
    } else if !stream.confirms {
        catching_up(Plan::Replica(ReplicaPlan::Follow(primary.id(), me.membership.clone())))
    } else if phase != Phase::Serving {
        catching_up(Plan::Open)
    } else if let Some(view) = me.live_view().filter(|_| me.is_synced()) {
        if limits::standby_must_restart(facts, primary) {
            return Decision::now(Plan::StopEngine, Reason::SettingsChanged);
        }
        Decision::now(Plan::Serve, quorum::serving(facts, view))
    } else {
        Decision::wait(Reason::AwaitAdmission)
    }
}
