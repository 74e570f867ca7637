//! Every choice that a task makes. Nothing here does I/O, reads a clock or knows an engine's name.
//!
//! A [`node::Node`] is the state of one task: events go in, and primitive steps come out. The
//! runtime, the model check and the simulation all drive that same type. It runs one of two
//! lifecycles. [`single::Single`] keeps one copy of a program. [`member::Member`] is a member of a
//! cluster, and asks its [`protocol`] for a plan in each round.
//!
//! Reports may be stale, and any step may be the last before a crash. `docs/deciding.md` gives
//! the rules, and why they keep the promises all the same. [`seat`] says when data is deleted or
//! set aside.

pub mod about;
pub mod backup;
pub mod ballot;
mod bootstrap;
pub mod commands;
mod departure;
mod duty;
pub mod engine;
pub mod exit;
mod facts;
mod history;
mod ids;
pub mod lease;
pub mod member;
mod membership;
pub mod node;
pub mod notice;
pub mod pacing;
mod plan;
pub mod primary;
pub mod protocol;
mod quorum;
mod reason;
mod reason_code;
pub mod record;
mod recovery;
pub mod registry;
mod rejoin;
pub mod replication;
pub mod report;
mod restore;
pub mod rules;
mod safeguards;
pub mod seat;
pub mod seat_choice;
mod seat_names;
pub mod single;
pub mod step;
pub mod takeover;
#[cfg(test)]
mod tests;
pub mod timeline;
pub mod timer;
pub mod timing;
pub mod transfer;
pub mod turn;
mod unknown;
pub mod volume;
mod voter_state;
mod witness;
pub mod words;

pub use duty::Duty;
pub use facts::{
    Data, EngineState, EngineView, Facts, OperatorOrders, Phase, Policy, Progress, Proposal,
    SeatState, Slot, TaskState, Upgrade, VoterView,
};
pub use history::{Epoch, History};
pub use ids::{ClusterId, EngineId, EpochId, RunId, SeatId};
pub use membership::{Entry, Membership, Promise};
pub use plan::{Decision, Delay, Plan};
pub use protocol::Scheme;
pub use protocol::group::EndedEngines;
pub use reason::{Explanation, Reason};
pub use reason_code::ReasonCode;
pub use unknown::Unknown;
pub use voter_state::{Known, VoterState};

/// The most bytes in the name of a task or a seat.
pub const LONGEST_NAME: usize = 100;

fn names<'a>(seats: impl IntoIterator<Item = &'a SeatState>) -> Vec<String> {
    let mut names: Vec<String> = seats.into_iter().map(|seat| seat.name.clone()).collect();
    names.sort();
    names
}
