//! What the decision can tell a task to do.

use std::collections::BTreeSet;

use super::protocol::voters::VoterChange;
use super::registry::RegistryChange;
use super::replication::ReplicaPlan;
use super::restore::RestorePlan;
use super::seat::AsideCause;
use super::{EngineId, Membership, Proposal, Reason, SeatId, SeatState};

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub plan: Plan,
    pub reason: Reason,
    /// Carry the plan out only once it has stood for this long.
    pub delay: Option<Delay>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Plan {
    Serve,
    /// Time or another task will end this.
    Wait,
    /// Change nothing. It takes a person to end this.
    Halt,
    /// Find the position of a seat that this task holds.
    Inspect(SeatId),
    /// Move data that slotinit did not create into the seat.
    Adopt,
    /// Make the first data set, before asking for a bootstrap.
    Create,
    /// Make a borrowed seat this task's own.
    Swap(SeatId),
    /// Save the promise to itself, and publish the request.
    Propose(Proposal, Membership),
    /// Take that request back, which voids the promises that were made for it.
    Withdraw,
    /// Save a held seat's promise. One to another task withdraws this task's own request.
    Promise(SeatId, Membership),
    /// Save the new epoch, then start its first engine.
    StartEpoch(Proposal),
    /// Set the data aside, and go on as the same seat with an empty folder.
    SetAside(AsideCause),
    /// Save the membership, then start the engine towards the live members.
    Join(Membership),
    /// Save the membership.
    Save(Membership),
    /// Take the `absent` engines off the roster, after evicting those that may still run.
    /// An open member first makes its view durable. A joiner cannot, and so it keeps the open
    /// member `keep`, which answers for the absent.
    Drop {
        absent: BTreeSet<EngineId>,
        evict: BTreeSet<EngineId>,
        keep: Option<SeatId>,
    },
    Evict(BTreeSet<EngineId>),
    /// Lift every eviction.
    ClearEvictions,
    /// Start the engine as the member that it was, to find a majority with the others.
    Resume,
    /// Set the data aside, and go on as a new seat.
    ReplaceSeat(AsideCause),
    /// Change the engine's list of members.
    ChangeVoters(VoterChange),
    /// Tell the engine of a change that the registry has already.
    ApplyRegistryChange(RegistryChange),
    /// Do this task's part in the agents' election.
    Replica(ReplicaPlan),
    /// Do this task's part in a restore.
    Restore(RestorePlan),
    /// Do the part of the engine's start that needs it to answer.
    FinishStart,
    /// Let clients in.
    Open,
    StopEngine,
}

/// These delays only spare work and waiting, so the model check runs without them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delay {
    /// Fewer tasks than expected are here, and more may be starting.
    Stragglers,
    /// Another task is joining.
    Turn,
    /// The engine may find its group again.
    Quorum,
    /// Voters are missing after an outage, and may have the only sound copy of some write.
    Outage,
    /// The engine has not reached the live cluster yet.
    Connect,
    /// Another task may have begun its start before it heard of this one.
    Notice,
    /// An engine that has left the group is still shutting down.
    Farewell,
    /// An engine that does not answer may only be busy.
    Hang,
}

impl Delay {
    pub const ALL: [Self; 8] = [
        Self::Stragglers,
        Self::Turn,
        Self::Quorum,
        Self::Outage,
        Self::Connect,
        Self::Notice,
        Self::Farewell,
        Self::Hang,
    ];
}

impl Plan {
    pub fn takes_steps(&self) -> bool {
        !matches!(self, Self::Serve | Self::Wait | Self::Halt)
    }

    pub fn only_stops(&self) -> bool {
        matches!(self, Self::StopEngine | Self::Replica(ReplicaPlan::StepDown | ReplicaPlan::Abort))
    }

    /// Whether it only keeps a running member's records of the others true.
    pub fn is_upkeep(&self) -> bool {
        matches!(
            self,
            Self::Save(_)
                | Self::Drop { .. }
                | Self::Evict(_)
                | Self::ClearEvictions
                | Self::ChangeVoters(_)
                | Self::Replica(ReplicaPlan::Confirm)
        )
    }
}

impl Decision {
    pub(super) fn now(plan: Plan, reason: Reason) -> Self {
        Self { plan, reason, delay: None }
    }

    pub(super) fn after(delay: Delay, plan: Plan, reason: Reason) -> Self {
        Self { plan, reason, delay: Some(delay) }
    }

    pub(super) fn wait(reason: Reason) -> Self {
        Self::now(Plan::Wait, reason)
    }

    pub(super) fn halt(reason: Reason) -> Self {
        Self::now(Plan::Halt, reason)
    }

    /// The same decision, unless the seat must first save `membership`.
    pub(super) fn after_saving(self, seat: &SeatState, membership: Membership) -> Self {
        if membership == seat.membership {
            self
        } else {
            Self::now(Plan::Save(membership), self.reason)
        }
    }
}
