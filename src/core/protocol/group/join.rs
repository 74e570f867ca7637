//! A group is live, and this seat's engine is stopped.

use crate::core::rejoin::{compare, mismatch};
use crate::core::{
    Data, Decision, Delay, EngineState, Facts, Phase, Plan, Reason, SeatState, names,
};

pub(super) fn join(facts: &Facts, live: &SeatState) -> Decision {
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

/// Joining one by one is faster than joining together. A seat also lets its last engine leave.
fn ahead_in_line(facts: &Facts) -> Vec<String> {
    let me = facts.seat();
    let active = facts.peers.iter().filter(|task| !task.halted && !task.leaving);
    let joiners = active.filter_map(|task| task.seats.first()).filter(|seat| match seat.engine {
        _ if seat.is_witness() => false,
        EngineState::Stopped => seat.id < me.id,
        EngineState::Running { phase, .. } => phase == Phase::Joining,
    });
    let lingers = facts.live().filter_map(SeatState::live_view).any(|view| view.has(me.id));
    names(joiners.chain(lingers.then_some(me)))
}
