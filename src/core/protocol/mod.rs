//! How the members of a cluster hold together. Each kind of engine has one protocol.
//!
//! A protocol turns facts into a decision, and keeps no state. The protocols share the rules in
//! `bootstrap`, `recovery`, `rejoin` and `quorum`, and none of them calls another.

pub mod election;
pub mod group;
pub mod registry;
#[cfg(test)]
pub(super) mod samples;
pub mod voters;

use std::time::Duration;

use super::{
    Data, Decision, EngineState, EngineView, Facts, Membership, Phase, Plan, Proposal, Reason,
    SeatId, SeatState, names, quorum, timing,
};
use registry::RegistryOptions;

/// Names a protocol, in an engine's profile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    /// A group of equals that has whoever is connected.
    Group,
    /// A stored list of voters, which elect a leader and confirm its writes.
    Voters,
    /// A primary and its standbys, among which the agents hold the elections.
    Election,
    /// Members that start and stop by commands, and whose list slotinit keeps.
    Registry(RegistryOptions),
}

impl Scheme {
    pub fn protocol(&self) -> &dyn Protocol {
        match self {
            Self::Group => &group::Group,
            Self::Voters => &voters::Voters,
            Self::Election => &election::Election,
            Self::Registry(options) => options,
        }
    }
}

/// What the shared rules must know of a protocol.
#[derive(Clone, Copy)]
pub struct ProtocolTraits {
    /// A member stays one while it is absent.
    pub keeps_absent_members: bool,
    /// Only one member takes writes, and an election says which.
    pub engine_elects: bool,
    /// A member's data counts in the engine's own majorities, so it is never refilled in place.
    pub data_votes: bool,
    /// The engine gives no position and stores no list. Its copies cannot be compared, and it makes
    /// its first data only once it runs.
    pub keeps_registry: bool,
    /// The agents hold that election, and tell each engine whom to follow.
    pub agents_elect: bool,
}

impl ProtocolTraits {
    /// How long forwarded connections may stay with a primary that has lost the role. An elected
    /// leader gets less time, since it may refuse every write once it is deposed, while a client's
    /// pool holds on to it.
    pub fn drain_grace(self) -> Duration {
        if self.engine_elects { timing::DRAIN_DEPOSED } else { timing::DRAIN }
    }
}

/// The methods with a body say what holds for most protocols.
pub trait Protocol {
    fn traits(&self) -> ProtocolTraits;

    /// Decides for a seat whose engine runs. There is no `view` if the engine did not answer.
    fn while_running(&self, facts: &Facts, phase: Phase, view: Option<&EngineView>) -> Decision;

    /// Decides for a stopped seat. `live` is the live member that has applied the most.
    fn beside_live_cluster(&self, facts: &Facts, live: &SeatState) -> Decision;

    /// Decides for a stopped seat while no member is live.
    fn without_live_cluster(&self, facts: &Facts) -> Decision;

    /// Decides for a witness's seat. Only a protocol that has rules for one gets such a seat.
    fn as_witness(&self, _: &Facts) -> Decision {
        Decision::halt(Reason::Unusable { why: "this engine can have no witness".into() })
    }

    /// Whether the cluster serves, and has every confirmed write, without this task's seat.
    fn can_spare_me(&self, facts: &Facts) -> bool {
        quorum::others_are_a_majority(facts)
    }

    /// A live seat which shows that the cluster needs no recovery.
    fn working<'a>(&self, facts: &Facts<'a>) -> Option<&'a SeatState> {
        facts.live().next()
    }

    /// The seat whose list says who can be removed from the cluster.
    fn list_keeper<'a>(&self, facts: &Facts<'a>) -> Option<&'a SeatState> {
        self.working(facts)?;
        facts.leader().map(|(leader, _)| leader)
    }

    /// Whether the engine will elect a leader unaided, so that force could only lose writes.
    fn elects_unaided(&self, _: &Facts) -> bool {
        false
    }

    /// Whether `member` may be waiting for a seat that was given up, although it has a majority.
    fn is_stranded(&self, _: &Facts, _member: &SeatState) -> bool {
        false
    }

    /// Whether this seat's engine can have the quorum that it says it has.
    fn can_have_quorum(&self, _: &Facts) -> bool {
        true
    }

    /// Completes the membership with which this task's seat begins the epoch of `proposal`.
    fn begin_epoch(&self, _: &Facts, _: &mut Membership, _: &Proposal) {}

    /// Whether the engine of `seat`, as it resumes, is to be told of `other` as a live member.
    fn resumes_beside(&self, _seat: SeatId, _other: &SeatState) -> bool {
        false
    }

    /// Whether another member may have served, although the founder with this membership has not.
    fn may_be_established(&self, _: &Facts, _: &Membership) -> bool {
        false
    }
}

/// What the task that `facts` belong to does next. It must hold a seat.
pub fn decide(facts: &Facts) -> Decision {
    let protocol = facts.protocol();
    if let Some(reason) = two_clusters(facts) {
        return Decision::halt(reason);
    }
    if facts.seat().is_witness() {
        return own_fault(facts).unwrap_or_else(|| protocol.as_witness(facts));
    }
    if let EngineState::Running { phase, view } = &facts.seat().engine {
        return protocol.while_running(facts, *phase, view.as_ref());
    }
    if let Some(decision) = own_fault(facts) {
        return decision;
    }
    match facts.live().max_by_key(|seat| seat.position()) {
        Some(live) => protocol.beside_live_cluster(facts, live),
        None => protocol.without_live_cluster(facts),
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
