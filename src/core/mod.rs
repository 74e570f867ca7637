//! Facts in, a plan and its reason out. No I/O, no clock and no engine's name.
//!
//! Reports may be stale, and any step may be the last before a crash. `docs/deciding.md` gives
//! the rules, and why they keep the promises all the same.

mod duty;
mod eviction;
pub mod exit;
mod facts;
mod first_start;
mod history;
mod ids;
mod join;
pub mod lease;
mod leave;
mod led;
pub mod listed;
mod membership;
pub mod numbered;
mod plan;
pub mod primary;
mod reason;
pub mod record;
mod recover;
pub mod registry;
pub mod report;
pub mod rules;
mod running;
mod safeguards;
pub mod seat_choice;
pub mod single;
#[cfg(test)]
mod tests;
pub mod timing;
mod unknown;
pub mod volume;
mod voter_state;
pub mod words;

pub use duty::{Duty, duty};
pub use eviction::EndedEngines;
pub use facts::{
    Data, EngineState, EngineView, Facts, OperatorOrders, Phase, Policy, Progress, Proposal,
    Scheme, SeatState, Slot, TaskState,
};
pub use history::{Epoch, History};
pub use ids::{ClusterId, EngineId, EpochId, RunId, SeatId};
pub use leave::leave_guard;
pub use membership::{Entry, Membership, Promise};
pub use plan::{Decision, Delay, Plan};
pub use reason::{Explanation, Reason, ReasonCode};
pub use safeguards::{Insight, decide_with};
pub use unknown::Unknown;
pub use voter_state::{Known, VoterState};

/// What the task that `facts` belong to does next. It must hold a seat.
pub fn decide(facts: &Facts) -> Decision {
    let scheme = facts.policy.scheme;
    if let Some(reason) = two_clusters(facts).filter(|_| !led::is_left_behind(facts)) {
        return Decision::halt(reason);
    }
    if let EngineState::Running { phase, view } = &facts.seat().engine {
        return match scheme {
            Scheme::Group => running::decide(facts, *phase, view.as_ref()),
            Scheme::Voters => listed::running(facts, *phase, view.as_ref()),
            Scheme::Sentinel => led::running(facts, *phase, view.as_ref()),
            Scheme::Registry(options) => numbered::running(facts, options, *phase, view.as_ref()),
        };
    }
    if let Some(decision) = own_fault(facts) {
        return decision;
    }
    match (facts.live().max_by_key(|seat| seat.position()), scheme) {
        (Some(live), Scheme::Group) => join::decide(facts, live),
        (Some(live), Scheme::Voters) => listed::join(facts, live),
        (Some(live), Scheme::Sentinel) => led::join(facts, live),
        (None, Scheme::Group) => recover::decide(facts),
        (None, Scheme::Voters) => listed::cold(facts),
        (None, Scheme::Sentinel) => led::cold(facts),
        (_, Scheme::Registry(options)) => numbered::stopped(facts, options),
    }
}

fn two_clusters(facts: &Facts) -> Option<Reason> {
    let first = facts.live().next()?;
    let (one, other): (Vec<&SeatState>, Vec<&SeatState>) =
        facts.live().partition(|seat| seat.shares_epoch(first));
    (!other.is_empty()).then(|| Reason::TwoClusters { one: names(one), other: names(other) })
}

fn own_fault(facts: &Facts) -> Option<Decision> {
    let me = facts.seat();
    if facts.peer_seats().any(|seat| seat.id == me.id) {
        return Some(Decision::halt(Reason::Twin { seat: me.name.clone() }));
    }
    match &me.data {
        Data::Stray if facts.tasks().any(|task| task.orders.adopt) => {
            Some(Decision::now(Plan::Adopt, Reason::Adopting))
        }
        Data::Stray => Some(Decision::halt(Reason::Unadopted { seats: names([me]) })),
        Data::Unusable { why } => Some(Decision::halt(Reason::Unusable { why: why.clone() })),
        _ => None,
    }
}

fn names<'a>(seats: impl IntoIterator<Item = &'a SeatState>) -> Vec<String> {
    let mut names: Vec<String> = seats.into_iter().map(|seat| seat.name.clone()).collect();
    names.sort();
    names
}
