//! Engines with one primary and no election of their own. The agents hold one, as Raft does, with
//! the engine's log as Raft's log.
//!
//! A commit waits until a majority of the voters has it. A new primary needs promises from a
//! majority whose logs have stopped growing, and none of which is ahead of its own. Any two
//! majorities share a voter, so the winner has every commit, and the old primary can make no more.
//!
//! The first start and a forced recovery are as for any engine, and leave one voter.

pub mod limits;
mod primary;
mod standby;
mod stopped;
mod vote;
pub mod witness;

use super::{Protocol, ProtocolTraits};
use crate::core::ballot::VoterList;
use crate::core::replication::{Link, Replica, Standing};
use crate::core::rules::Rule;
use crate::core::{
    Decision, EngineId, EngineView, Facts, Membership, Phase, Progress, Proposal, SeatId,
    SeatState, TaskState, VoterView, quorum, voter_state,
};

pub struct Election;

impl Protocol for Election {
    fn traits(&self) -> ProtocolTraits {
        ProtocolTraits {
            keeps_absent_members: true,
            engine_elects: true,
            data_votes: true,
            keeps_registry: false,
            agents_elect: true,
        }
    }

    fn while_running(&self, facts: &Facts, phase: Phase, _: Option<&EngineView>) -> Decision {
        match facts.me.replica.standing {
            Standing::Primary { term, confirmed } => primary::decide(facts, phase, term, confirmed),
            _ => standby::decide(facts, phase),
        }
    }

    fn beside_live_cluster(&self, facts: &Facts, _: &SeatState) -> Decision {
        stopped::decide(facts)
    }

    fn without_live_cluster(&self, facts: &Facts) -> Decision {
        stopped::decide(facts)
    }

    fn as_witness(&self, facts: &Facts) -> Decision {
        witness::decide(facts)
    }

    fn working<'a>(&self, facts: &Facts<'a>) -> Option<&'a SeatState> {
        facts.leader().map(|(seat, _)| seat)
    }

    fn elects_unaided(&self, facts: &Facts) -> bool {
        vote::can_elect(facts)
    }

    fn begin_epoch(&self, facts: &Facts, membership: &mut Membership, proposal: &Proposal) {
        let me = facts.seat();
        let voters = VoterList {
            seats: [(me.id, me.name.clone())].into(),
            is_founding: proposal.without.is_empty(),
            ..VoterList::default()
        };
        membership.take_voters(me.id, voters);
        membership.ballot_mut().promised_to = None;
        // Its log is the new epoch's beginning, whatever it has lost.
        membership.voter_state.torn = false;
    }
}

/// A task, and its own seat.
#[derive(Clone, Copy)]
struct Peer<'a> {
    task: &'a TaskState,
    seat: &'a SeatState,
}

impl<'a> Peer<'a> {
    fn of(task: &'a TaskState) -> Option<Self> {
        Some(Self { task, seat: task.seats.first()? })
    }

    fn id(self) -> SeatId {
        self.seat.id
    }

    fn standing(self) -> Standing {
        self.task.replica.standing
    }

    fn link(self) -> Option<&'a Link> {
        self.task.replica.link.as_ref()
    }

    fn term(self) -> u64 {
        self.seat.membership.ballot().term
    }

    fn voters(self) -> &'a VoterList {
        &self.seat.membership.ballot().voters
    }
}

/// The seats of this seat's epoch whose records can be believed, this one among them.
fn members<'a>(facts: &Facts<'a>) -> impl Iterator<Item = Peer<'a>> {
    let is_member =
        |it: &Peer| it.seat.shares_epoch(facts.seat()) && !quorum::is_stale(facts, it.seat);
    facts.tasks().filter_map(Peer::of).filter(is_member)
}

/// The latest primary among the other tasks, whether or not it is open or answers.
fn latest_primary<'a>(facts: &Facts<'a>) -> Option<Peer<'a>> {
    let all = facts.peers.iter().copied().filter_map(Peer::of);
    all.filter(|it| matches!(it.standing(), Standing::Primary { .. }))
        .max_by_key(|it| (it.seat.membership.history.number(), it.term()))
}

/// This seat's membership, with the newest list of voters and what it has seen of them.
fn current_membership(facts: &Facts) -> Membership {
    let me = facts.seat();
    let mut membership = voter_state::update(facts, None);
    if let Some(newest) = members(facts).map(Peer::voters).max_by_key(|list| list.version())
        && newest.version() > membership.ballot().voters.version()
        && Rule::NewestVoters.holds()
    {
        membership.take_voters(me.id, newest.clone());
    }
    if facts.working().is_some_and(|primary| primary.shares_epoch(me)) {
        // The recovery that it was for has not come about.
        membership.promise.take_if(|promise| promise.epoch > me.membership.history.number());
    }
    // A voter that is here with another slot is there to stay.
    let stays = |task: &&TaskState, old: SeatId| {
        task.slot != facts.me.slot && task.seats.first().is_some_and(|seat| seat.id == old)
    };
    membership.voter_state.replaces.take_if(|old| facts.peers.iter().any(|it| stays(it, *old)));
    membership
}

/// The view that the rules for all protocols go by. The engine itself knows no members.
pub fn view(facts: &Facts, replica: &Replica) -> Option<EngineView> {
    let (me, link) = (facts.seat(), replica.link.as_ref()?);
    let ballot = me.membership.ballot();
    let (leads, quorum, is_synced) = match replica.standing {
        Standing::Primary { confirmed, .. } => (true, confirmed.is_some(), true),
        Standing::Following { confirms, .. } => {
            let is_served = facts.working().is_some() && link.is_current;
            (false, link.streams, is_served && confirms && ballot.voters.is_holder(me.id))
        }
        _ => (false, false, false),
    };
    let engine = |seat: SeatId| EngineId(seat.to_string());
    Some(EngineView {
        me: engine(me.id),
        quorum,
        progress: if is_synced { Progress::Synced } else { Progress::CatchingUp },
        position: link.offset,
        origin: link.origin.clone(),
        members: ballot.voters.seats.keys().map(|seat| (engine(*seat), *seat)).collect(),
        list: Some(VoterView { leads, term: ballot.term, ..VoterView::default() }),
        evicted: None,
    })
}
