//! A group's witness runs an arbitrator, which votes on the group's quorum and keeps no data.
//!
//! It never opens, so it is never live and is on no roster. The rosters then already make a stale
//! member wait for the one that went on alone.

use crate::core::{
    Decision, Delay, EngineState, Facts, Membership, Plan, Reason, SeatState, names, recovery,
    rejoin,
};

pub(super) fn decide(facts: &Facts) -> Decision {
    let me = facts.seat();
    let EngineState::Running { view, .. } = &me.engine else { return start(facts) };
    let members = || facts.peer_seats().filter(|seat| seat.shares_epoch(me) && !seat.is_witness());
    // An arbitrator that is left alone keeps its quorum, and a recovery waits until it has ended.
    if !members().any(SeatState::is_running) {
        let delay = facts.peers.is_empty().then_some(Delay::Quorum);
        return Decision { plan: Plan::StopEngine, reason: Reason::NoQuorum, delay };
    }
    if !view.as_ref().is_some_and(|view| view.quorum) || !members().any(SeatState::may_be_live) {
        // Beside evictions, a join takes over 5 s.
        let delay = if members().any(SeatState::is_live) { Delay::Turn } else { Delay::Quorum };
        return Decision::after(delay, Plan::StopEngine, Reason::AwaitAdmission);
    }
    let live: Vec<&SeatState> = members().filter(|seat| seat.is_live()).collect();
    let decision = Decision::now(Plan::Serve, Reason::Witnessing { members: live.len() + 1 });
    match live.first() {
        Some(first) => decision.after_saving(me, remembered(facts, first)),
        None => decision,
    }
}

/// How many witnesses vote in this seat's group. The engine's view lists only members with data.
pub(super) fn count(facts: &Facts) -> usize {
    let is_ours = |seat: &&SeatState| seat.is_witness() && seat.shares_epoch(facts.seat());
    let has_quorum = |seat: &&SeatState| matches!(&seat.engine, EngineState::Running { view: Some(view), .. } if view.quorum);
    facts.peer_seats().filter(is_ours).filter(has_quorum).count()
}

fn start(facts: &Facts) -> Decision {
    let Some((live, view)) = facts.live().find_map(|seat| Some((seat, seat.live_view()?))) else {
        return recovery::decide(facts);
    };
    if let Some(reason) = rejoin::mismatch(facts, live) {
        return Decision::halt(reason);
    }
    let membership = remembered(facts, live);
    // Beside one member, an arbitrator's loss would cost the quorum and its vote gain nothing.
    match view.members.len() {
        copies @ ..2 => Decision::now(Plan::Serve, Reason::WitnessIdle { copies })
            .after_saving(facts.seat(), membership),
        _ => Decision::now(Plan::Join(membership), Reason::Joining { live: names(facts.live()) }),
    }
}

/// The witness knows who has the data, so that empty disks beside it found no new cluster.
fn remembered(facts: &Facts, live: &SeatState) -> Membership {
    let Membership { cluster, origin, history, .. } = live.membership.clone();
    let mine = facts.seat().membership.clone();
    let mut membership =
        Membership { cluster, origin, history, roster: Default::default(), ..mine };
    for (seat, name) in
        facts.live().flat_map(|seat| seat.known_members()).chain([(live.id, live.name.clone())])
    {
        membership.enter(seat, Some(&name));
    }
    membership.roster.remove(&facts.seat().id);
    membership
}
