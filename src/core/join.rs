//! A cluster is live and this seat's engine is stopped.

use super::rules::Rule;
use super::{Data, Decision, Delay, EngineState, Facts, Phase, Plan, Reason, SeatState, names};

/// `live` is the live member that has applied the most.
pub(super) fn decide(facts: &Facts, live: &SeatState) -> Decision {
    let me = facts.seat();
    if let Some(reason) = mismatch(facts, live) {
        return Decision::halt(reason);
    }
    match me.data {
        Data::Unchecked => return Decision::now(Plan::Inspect(me.id), Reason::Inspecting),
        Data::At { position, doubtful } => {
            if let Some(decision) = compare(facts, position, doubtful, live) {
                return decision;
            }
        }
        _ => {}
    }
    let mut membership = me.membership.clone();
    membership.join(me.id, live);
    let ahead = ahead_in_line(facts);
    if ahead.is_empty() {
        Decision::now(Plan::Join(membership), Reason::Joining { live: names(facts.live()) })
    } else {
        Decision::after(Delay::Turn, Plan::Join(membership), Reason::AwaitTurn { seats: ahead })
    }
}

pub(super) fn mismatch(facts: &Facts, live: &SeatState) -> Option<Reason> {
    let me = facts.seat();
    let (mine, theirs) = (&me.membership, &live.membership);
    let replaced = me.gave_way_to(live);
    if let (Some(mine), Some(live)) = (mine.cluster, theirs.cluster)
        && mine != live
        && !replaced
        && Rule::ForeignHalts.holds()
    {
        return Some(Reason::Foreign { mine: mine.to_string(), live: live.to_string() });
    }
    // This seat's side of a fork was chosen over the live one, or has already replaced it.
    let mut given_up = mine.history.beyond(&theirs.history).iter().flat_map(|epoch| &epoch.without);
    let outdated = theirs.history.precedes(&mine.history)
        || given_up.any(|seat| facts.live().any(|live| live.id == *seat));
    outdated.then(|| Reason::OutdatedCluster { live: names(facts.live()) })
}

/// What must happen to this seat's data before it may join, if anything.
pub(super) fn compare(
    facts: &Facts,
    position: u64,
    doubtful: bool,
    live: &SeatState,
) -> Option<Decision> {
    let me = facts.seat();
    // A member forgets this seat's last engine only once it has made that engine's writes durable.
    let covers = |live: &SeatState| {
        let entry = live.membership.roster.get(&me.id);
        live.position() >= Some(position) && entry.is_none_or(|entry| entry.engines.is_empty())
    };
    let history = &me.membership.history;
    let set_aside = |why| Some(Decision::now(Plan::SetAside, Reason::SettingAside { why }));
    if history.current().is_none() {
        set_aside("it was adopted, and the cluster began from another copy")
    } else if position > history.fork(&live.membership.history) && Rule::SetAsideDiverged.holds() {
        set_aside("it has writes that the live cluster lacks")
    } else if !facts.live().any(covers) && Rule::NoJoinWhileAhead.holds() {
        // A transfer could wipe the only durable copy of the last writes.
        Some(Decision::wait(Reason::Ahead { live: live.name.clone() }))
    } else if doubtful {
        set_aside("the engine stopped in a state that it does not vouch for")
    } else {
        None
    }
}

/// Joining one by one is faster than joining together. A seat also lets its last engine leave.
fn ahead_in_line(facts: &Facts) -> Vec<String> {
    let me = facts.seat();
    let active = facts.peers.iter().filter(|task| !task.halted && !task.leaving);
    let joiners = active.filter_map(|task| task.seats.first()).filter(|seat| match seat.engine {
        EngineState::Stopped => seat.id < me.id,
        EngineState::Running { phase, .. } => phase == Phase::Joining,
    });
    let lingers = facts.live().filter_map(SeatState::live_view).any(|view| view.has(me.id));
    names(joiners.chain(lingers.then_some(me)))
}
