//! What holds of the decision for any reports at all. `verify/` tests it in whole clusters.

use proptest::collection::vec;
use proptest::prelude::*;

use super::member::leave_guard;
use super::protocol::decide;
use super::protocol::samples::newcomer;
use super::*;
use crate::formats::samples;

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..samples::seeded() })]

    #[test]
    fn no_epoch_begins_beside_a_running_engine_or_a_stranger(me in samples::report(), peers in vec(samples::report(), 0..3), stranger: bool, scheme in 0..3_usize) {
        if me.task.seats.is_empty() {
            return Ok(());
        }
        let peers: Vec<&TaskState> = peers.iter().map(|report| &report.task).collect();
        let unverified_peers = vec![String::new(); stranger.into()];
        let policy = Policy { expect: Some(1), ..Policy::new([Scheme::Group, Scheme::Voters, Scheme::Election][scheme]) };
        let facts = Facts { me: &me.task, peers: &peers, unverified_peers: &unverified_peers, unresolved: &[], policy };
        let begins = matches!(decide(&facts).plan, Plan::Create | Plan::Propose(..) | Plan::Promise(..) | Plan::StartEpoch(_));
        prop_assert!(!(begins && (stranger || facts.seats().any(SeatState::is_running))));
    }
}

/// An open member whose view has these seats.
fn member(id: u64, quorum: bool, members: &[u64]) -> TaskState {
    let members = members.iter().map(|id| (EngineId(id.to_string()), SeatId(*id))).collect();
    let view = EngineView {
        evicted: None,
        list: None,
        me: EngineId(id.to_string()),
        quorum,
        progress: Progress::Synced,
        position: 0,
        origin: String::new(),
        members,
    };
    let mut task = newcomer(id, id as u32);
    task.seats[0].data = Data::Unchecked;
    task.seats[0].engine = EngineState::Running { phase: Phase::Serving, view: Some(view) };
    task
}

fn facts<'a>(me: &'a TaskState, peers: &'a [&'a TaskState]) -> Facts<'a> {
    Facts { me, peers, unverified_peers: &[], unresolved: &[], policy: Policy::new(Scheme::Group) }
}

/// It can be busy for minutes with the writes that it missed, and say "no quorum" meanwhile.
#[test]
fn an_engine_that_a_live_member_counts_in_is_not_stopped() {
    let plan = |counted| decide(&facts(&member(1, false, &[]), &[&member(2, true, counted)])).plan;
    assert_eq!((plan(&[1, 2]), plan(&[2])), (Plan::Wait, Plan::StopEngine));
}

#[test]
fn leavers_go_one_at_a_time_unless_all_are_leaving() {
    let leaver = |id, holds_back| TaskState { leaving: true, holds_back, ..member(id, true, &[]) };
    let waits = |other: TaskState, third: TaskState| {
        leave_guard(&facts(&leaver(2, false), &[&other, &third])).is_some()
    };
    let stayer = || member(9, true, &[]);
    assert!(!waits(member(1, true, &[]), stayer()));
    assert!(waits(member(1, false, &[]), stayer()), "another member is out");
    assert!(waits(leaver(1, true), stayer()), "its turn is earlier");
    assert!(waits(leaver(3, false), stayer()), "its turn is later, but it has not seen this one");
    assert!(!waits(leaver(3, true), stayer()));
    assert!(!waits(leaver(1, false), leaver(3, false)));
}

#[test]
fn a_role_that_was_handed_over_does_not_pass_for_vacant() {
    use super::primary::{Candidate, Role, next_role};
    let tasks = [1, 2, 3].map(|id| member(id, true, &[1, 2, 3]));
    let at = |index: usize, term| Candidate {
        task: &tasks[index],
        role: Role { term, ..Role::default() },
    };
    let takes =
        |successors_term| next_role(at(0, 1), &[at(1, 2), at(2, successors_term)], true).leads;
    assert_eq!((takes(1), takes(2)), (false, true));
}
