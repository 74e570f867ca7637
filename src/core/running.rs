//! The engine runs: keep the roster true, let clients in, and stop an engine that is adrift.

use super::eviction;
use super::rules::Rule;
use super::{
    Decision, Delay, EngineView, Facts, Membership, Phase, Plan, Progress, Reason, SeatState, names,
};

pub(super) fn decide(facts: &Facts, phase: Phase, view: Option<&EngineView>) -> Decision {
    let me = facts.seat();
    let fellows: Vec<&SeatState> =
        facts.peer_seats().filter(|seat| seat.shares_epoch(me)).collect();
    let decision = match view {
        None => silent(me, phase, &fellows),
        Some(view) if !view.quorum => without_quorum(view, &fellows),
        Some(view) if view.progress == Progress::CatchingUp => Decision::wait(Reason::CatchingUp),
        Some(view) => {
            let usual = match phase {
                Phase::Bootstrapping => Decision::now(Plan::Open, Reason::Starting),
                Phase::Joining => enter(facts, view, &fellows),
                Phase::Serving => serve(facts, view),
            };
            match eviction::level(facts, view, &fellows) {
                Some(plan) => Decision::now(plan, usual.reason),
                None => usual,
            }
        }
    };
    let grown = grow(me, phase, view, &fellows);
    if grown == me.membership {
        decision
    } else {
        Decision::now(Plan::Save(grown), decision.reason)
    }
}

/// A joiner copies the live members' rosters. That way it lists a second joiner even while it
/// is too deep in a transfer to have a view.
fn grow(
    me: &SeatState,
    phase: Phase,
    view: Option<&EngineView>,
    fellows: &[&SeatState],
) -> Membership {
    let mut grown = me.membership.clone();
    if let Some(view) = view.filter(|view| view.quorum) {
        grown.note(me.id, view);
    }
    for fellow in fellows {
        if phase == Phase::Joining && fellow.is_live() {
            grown.merge(me.id, &fellow.membership);
        }
        if grown.roster.contains_key(&fellow.id) {
            grown.enter(fellow.id, Some(&fellow.name));
        }
    }
    grown
}

fn serve(facts: &Facts, view: &EngineView) -> Decision {
    let (me, reason) = (facts.seat(), Reason::Serving { members: view.members.len() });
    match me.membership.absent(me.id, view) {
        Some(absent) => eviction::drop_absent(facts, absent, None, reason),
        None => Decision::now(Plan::Serve, reason),
    }
}

/// A joiner opens once its roster is its view, and each other member lists its engine. No write
/// is then ever acknowledged by a seat that some member could recover without.
fn enter(facts: &Facts, view: &EngineView, fellows: &[&SeatState]) -> Decision {
    let me = facts.seat();
    let members: Vec<&SeatState> =
        fellows.iter().copied().filter(|seat| view.has(seat.id)).collect();
    let Some(sponsor) = members.iter().find(|seat| seat.is_live()) else {
        return alone(fellows);
    };
    let agrees = |seat: &SeatState| {
        seat.membership.lists(me.id, &view.me)
            && !(seat.is_live() && seat.membership.absent(me.id, view).is_some())
    };
    let pending: Vec<String> = (me.membership.roster.iter())
        .filter(|(id, _)| view.has(**id))
        .filter(|(id, _)| !members.iter().any(|seat| seat.id == **id && agrees(seat)))
        .map(|(_, entry)| entry.name.clone())
        .collect();
    if !pending.is_empty() && Rule::ListedBeforeOpen.holds() {
        return Decision::wait(Reason::AwaitListing { seats: pending });
    }
    match me.membership.absent(me.id, view) {
        Some(absent) => eviction::drop_absent(facts, absent, Some(sponsor.id), Reason::CatchingUp),
        None => Decision::now(Plan::Open, Reason::CatchingUp),
    }
}

/// An engine learns that it is back in its group only after it has applied all that it missed.
fn without_quorum(view: &EngineView, fellows: &[&SeatState]) -> Decision {
    let mut live = fellows.iter().filter_map(|seat| seat.live_view());
    if live.any(|theirs| theirs.members.contains_key(&view.me)) {
        Decision::wait(Reason::CatchingUp)
    } else {
        adrift(Reason::NoQuorum)
    }
}

/// An engine that does not answer is judged by what the live members say of it.
fn silent(me: &SeatState, phase: Phase, fellows: &[&SeatState]) -> Decision {
    let live: Vec<&SeatState> = fellows.iter().copied().filter(|seat| seat.is_live()).collect();
    let attached = live.iter().filter_map(|seat| seat.live_view()).any(|view| view.has(me.id));
    match phase {
        Phase::Bootstrapping => Decision::wait(Reason::Starting),
        Phase::Serving if attached || live.is_empty() => Decision::wait(Reason::EngineSilent),
        Phase::Serving => adrift(Reason::NoQuorum),
        Phase::Joining if attached => Decision::wait(Reason::CatchingUp),
        Phase::Joining if live.is_empty() => alone(fellows),
        Phase::Joining => {
            Decision::after(Delay::Connect, Plan::StopEngine, Reason::Joining { live: names(live) })
        }
    }
}

/// A joiner without a live member beside it. One that is only too busy to answer still counts.
fn alone(fellows: &[&SeatState]) -> Decision {
    if fellows.iter().any(|seat| seat.may_be_live() && !seat.is_live()) {
        Decision::wait(Reason::CatchingUp)
    } else {
        adrift(Reason::NoQuorum)
    }
}

fn adrift(reason: Reason) -> Decision {
    Decision::after(Delay::Quorum, Plan::StopEngine, reason)
}
