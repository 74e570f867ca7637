//! A group of equals, whose members are whoever is connected.
//!
//! The engine keeps no list, so each seat keeps a roster of the seats that may hold writes which it
//! lacks. While the engine runs, the rules here keep that roster true, let clients in, and stop an
//! engine that has lost its group. After an outage, a recovery needs the whole roster.

mod eviction;
mod join;
mod witness;

use super::{Protocol, ProtocolTraits};
use crate::core::rules::Rule;
use crate::core::{
    Decision, Delay, EngineView, Facts, Membership, Phase, Plan, Progress, Reason, SeatState,
    names, recovery,
};
pub use eviction::{EndedEngines, EvictionLog};

pub struct Group;

impl Protocol for Group {
    fn traits(&self) -> ProtocolTraits {
        ProtocolTraits {
            keeps_absent_members: false,
            engine_elects: false,
            data_votes: false,
            keeps_registry: false,
            agents_elect: false,
        }
    }

    fn while_running(&self, facts: &Facts, phase: Phase, view: Option<&EngineView>) -> Decision {
        while_running(facts, phase, view)
    }

    fn beside_live_cluster(&self, facts: &Facts, live: &SeatState) -> Decision {
        join::join(facts, live)
    }

    fn without_live_cluster(&self, facts: &Facts) -> Decision {
        recovery::decide(facts)
    }

    fn as_witness(&self, facts: &Facts) -> Decision {
        witness::decide(facts)
    }

    /// A member forgets this seat's last engine only once it has made that engine's writes durable.
    fn can_spare_me(&self, facts: &Facts) -> bool {
        facts.synced_peers().any(|seat| {
            let entry = seat.membership.roster.get(&facts.seat().id);
            entry.is_none_or(|entry| entry.engines.is_empty())
        })
    }
}

fn while_running(facts: &Facts, phase: Phase, view: Option<&EngineView>) -> Decision {
    let me = facts.seat();
    let same_epoch_peers: Vec<&SeatState> =
        facts.peer_seats().filter(|seat| seat.shares_epoch(me)).collect();
    let decision = match view {
        None => silent(me, phase, &same_epoch_peers),
        Some(view) if !view.quorum => without_quorum(view, &same_epoch_peers),
        Some(view) if view.progress == Progress::CatchingUp => Decision::wait(Reason::CatchingUp),
        Some(view) => {
            let usual = match phase {
                Phase::Bootstrapping => Decision::now(Plan::Open, Reason::Starting),
                Phase::Joining => enter(facts, view, &same_epoch_peers),
                Phase::Serving => serve(facts, view),
            };
            match eviction::sync_evictions(facts, view, &same_epoch_peers) {
                Some(plan) => Decision::now(plan, usual.reason),
                None => usual,
            }
        }
    };
    decision.after_saving(me, grow(me, phase, view, &same_epoch_peers))
}

/// A joiner copies the live members' rosters. That way it lists a second joiner even while it
/// is too deep in a transfer to have a view.
fn grow(
    me: &SeatState,
    phase: Phase,
    view: Option<&EngineView>,
    same_epoch_peers: &[&SeatState],
) -> Membership {
    let mut grown = me.membership.clone();
    if let Some(view) = view.filter(|view| view.quorum) {
        grown.note(me.id, view);
    }
    for peer in same_epoch_peers {
        if phase == Phase::Joining && peer.is_live() {
            grown.merge(me.id, &peer.membership);
        }
        if grown.roster.contains_key(&peer.id) {
            grown.enter(peer.id, Some(&peer.name));
        }
    }
    grown
}

fn serve(facts: &Facts, view: &EngineView) -> Decision {
    let me = facts.seat();
    let reason = Reason::Serving { members: view.members.len() + witness::count(facts) };
    match me.membership.absent(me.id, view) {
        Some(absent) => eviction::drop_absent(facts, absent, None, reason),
        None => Decision::now(Plan::Serve, reason),
    }
}

/// A joiner opens once its roster is its view, and each other member lists its engine. No write
/// is then ever acknowledged by a seat that some member could recover without.
fn enter(facts: &Facts, view: &EngineView, same_epoch_peers: &[&SeatState]) -> Decision {
    let me = facts.seat();
    let members: Vec<&SeatState> =
        same_epoch_peers.iter().copied().filter(|seat| view.has(seat.id)).collect();
    let Some(sponsor) = members.iter().find(|seat| seat.is_live()) else {
        return alone(same_epoch_peers);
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
fn without_quorum(view: &EngineView, same_epoch_peers: &[&SeatState]) -> Decision {
    let mut live = same_epoch_peers.iter().filter_map(|seat| seat.live_view());
    if live.any(|theirs| theirs.members.contains_key(&view.me)) {
        Decision::wait(Reason::CatchingUp)
    } else {
        lost_quorum(Reason::NoQuorum)
    }
}

/// An engine that does not answer is judged by what the live members say of it.
fn silent(me: &SeatState, phase: Phase, same_epoch_peers: &[&SeatState]) -> Decision {
    let live: Vec<&SeatState> =
        same_epoch_peers.iter().copied().filter(|seat| seat.is_live()).collect();
    let attached = live.iter().filter_map(|seat| seat.live_view()).any(|view| view.has(me.id));
    match phase {
        Phase::Bootstrapping => Decision::wait(Reason::Starting),
        Phase::Serving if attached || live.is_empty() => Decision::wait(Reason::EngineSilent),
        Phase::Serving => lost_quorum(Reason::NoQuorum),
        Phase::Joining if attached => Decision::wait(Reason::CatchingUp),
        Phase::Joining if live.is_empty() => alone(same_epoch_peers),
        Phase::Joining => {
            Decision::after(Delay::Connect, Plan::StopEngine, Reason::Joining { live: names(live) })
        }
    }
}

/// Decides for a joiner without a live member beside it. A member that is only too busy to answer
/// still counts as live.
fn alone(same_epoch_peers: &[&SeatState]) -> Decision {
    if same_epoch_peers.iter().any(|seat| seat.may_be_live() && !seat.is_live()) {
        Decision::wait(Reason::CatchingUp)
    } else {
        lost_quorum(Reason::NoQuorum)
    }
}

fn lost_quorum(reason: Reason) -> Decision {
    Decision::after(Delay::Quorum, Plan::StopEngine, reason)
}
