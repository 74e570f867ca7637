//! Tasks of a cluster of three voters, for the tests of single rules.

use std::collections::BTreeSet;

use super::decide;
use crate::core::*;

pub fn engine(id: u64) -> EngineId {
    EngineId(id.to_string())
}

/// An empty seat, whose name and slot are those of the member `slot`.
pub fn newcomer(id: u64, slot: u32) -> TaskState {
    let seat = SeatState {
        id: SeatId(id),
        name: format!("db-{slot}"),
        membership: Membership::default(),
        data: Data::Empty,
        engine: EngineState::Stopped,
    };
    let (run, slot) = (RunId(id), Some(Slot::Number(slot)));
    TaskState {
        run,
        slot,
        seats: vec![seat],
        proposal: None,
        orders: OperatorOrders::default(),
        halted: false,
        leaving: false,
        holds_back: false,
        gone: Default::default(),
        replica: Default::default(),
    }
}

/// One of the voters 1 to 3, with its engine stopped.
pub fn voter(id: u64) -> TaskState {
    let mut task = newcomer(id, id as u32);
    let SeatState { membership, data, .. } = &mut task.seats[0];
    membership.history.0.push(Epoch {
        number: 1,
        id: EpochId(1),
        start: 0,
        without: BTreeSet::new(),
        named_keys: true,
        unknown: Default::default(),
    });
    (membership.voter_state.disk_generation, *data) = (5, Data::Unchecked);
    membership.voter_state.has_served = true;
    for other in (1..=3).filter(|other| *other != id) {
        membership.enter(SeatId(other), Some(&format!("db-{other}")));
        membership.voter_state.others.insert(
            SeatId(other),
            Known {
                has_left: false,
                disk_generation: 5,
                slot: Some(Slot::Number(other as u32)),
                unknown: Default::default(),
            },
        );
    }
    task
}

/// Voter 1, which leads these members.
pub fn leader(members: &[u64], learners: &[u64]) -> TaskState {
    let mut task = voter(1);
    let list = Some(VoterView {
        leads: true,
        term: 1,
        learners: learners.iter().copied().map(engine).collect(),
        ..VoterView::default()
    });
    let members = members.iter().map(|id| (engine(*id), SeatId(*id))).collect();
    let view = EngineView {
        evicted: None,
        me: engine(1),
        quorum: true,
        progress: Progress::Synced,
        position: 0,
        origin: String::new(),
        members,
        list,
    };
    task.seats[0].engine = EngineState::Running { phase: Phase::Serving, view: Some(view) };
    task
}

/// The first plan that is more than a save, and the task with what it has saved.
pub fn plan_under(scheme: Scheme, mut me: TaskState, peers: &[&TaskState]) -> (Plan, TaskState) {
    let policy = Policy::new(scheme);
    for _ in 0..5 {
        match decide(&Facts { me: &me, peers, unverified_peers: &[], unresolved: &[], policy }).plan
        {
            Plan::Save(membership) => me.seats[0].membership = membership,
            plan => return (plan, me),
        }
    }
    panic!("it never stops taking notes")
}
