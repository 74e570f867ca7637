//! Tests each rule of the `Voters` protocol on the facts that need it.

use std::collections::BTreeSet;

use super::*;
use crate::core::protocol::decide;
use crate::core::protocol::samples::*;
use crate::core::rules::without;
use crate::core::{EngineState, Policy, RunId, Scheme, SeatId, TaskState};

fn plan(me: TaskState, peers: &[&TaskState]) -> (Plan, TaskState) {
    plan_under(Scheme::Voters, me, peers)
}

#[test]
fn a_wiped_member_is_removed_before_its_successor_is_admitted() {
    let (waits, applicant) = plan(newcomer(9, 3), &[&leader(&[1, 2, 3], &[]), &voter(2)]);
    assert_eq!(waits, Plan::Wait);
    let next = |members: &[u64], learners: &[u64]| {
        plan(leader(members, learners), &[&voter(2), &applicant]).0
    };
    assert_eq!(next(&[1, 2, 3], &[]), Plan::ChangeVoters(VoterChange::Remove(engine(3))));
    assert_eq!(
        next(&[1, 2], &[]),
        Plan::ChangeVoters(VoterChange::Admit(SeatId(9), "db-3".into()))
    );
    assert_eq!(next(&[1, 2, 9], &[9]), Plan::Serve);
    assert!(matches!(plan(applicant.clone(), &[&leader(&[1, 2, 9], &[9])]).0, Plan::Join(_)));
}

#[test]
fn a_member_that_is_only_absent_stays_until_it_is_forgotten() {
    let mut second = voter(2);
    assert_eq!(plan(leader(&[1, 2, 3], &[]), &[&second]).0, Plan::Serve);
    second.orders.forget.insert(SeatId(3));
    assert_eq!(
        plan(leader(&[1, 2, 3], &[]), &[&second]).0,
        Plan::ChangeVoters(VoterChange::Remove(engine(3)))
    );
    assert_eq!(plan(leader(&[1, 2, 3], &[]), &[&second, &voter(3)]).0, Plan::Serve);
}

#[test]
fn two_empty_seats_wait_with_the_third_and_without_it() {
    let (one, two, three) = (newcomer(7, 1), newcomer(8, 2), voter(3));
    assert_eq!(plan(one.clone(), &[&two]).0, Plan::Wait);
    assert_eq!(plan(one.clone(), &[&two, &three]).0, Plan::Wait);
    assert_eq!(plan(three, &[&one, &two]).0, Plan::Wait);
}

#[test]
fn a_voter_whose_data_is_gone_does_not_start_as_that_voter() {
    let mut emptied = voter(2);
    emptied.seats[0].data = Data::Empty;
    let next = || plan(emptied.clone(), &[&leader(&[1, 2, 3], &[])]).0;
    assert_eq!(next(), Plan::ReplaceSeat(AsideCause::Lost));
    assert!(matches!(without(Rule::EmptyNeverVotes, next), Plan::Join(_)));
}

#[test]
fn an_old_copy_of_a_voters_disk_does_not_vote() {
    let mut old = voter(2);
    assert_eq!(plan(old.clone(), &[&voter(3)]).0, Plan::Resume);
    old.seats[0].membership.voter_state.disk_generation = 4;
    let resume_or_recover = || plan(old.clone(), &[&voter(3)]).0;
    assert_eq!(
        (resume_or_recover(), without(Rule::StaleNeverVotes, resume_or_recover)),
        (Plan::Wait, Plan::Resume)
    );
    assert_eq!(plan(old.clone(), &[]).0, Plan::Wait);
    assert_eq!(plan(old, &[&leader(&[1, 2, 3], &[])]).0, Plan::ReplaceSeat(AsideCause::OldCopy));
}

#[test]
fn an_order_forces_nothing_while_the_rest_are_a_majority() {
    let mut ordered = voter(2);
    ordered.orders.without.insert(SeatId(1));
    assert_eq!(plan(ordered.clone(), &[&voter(3)]).0, Plan::Resume);
    let mut emptied = voter(3);
    emptied.seats[0].data = Data::Lost;
    assert_eq!(plan(ordered, &[&emptied]).0, Plan::Inspect(SeatId(2)));
}

#[test]
fn a_voter_that_has_promised_waits_for_whom_it_may_have_promised_to() {
    let mut promised = voter(2);
    let proposal =
        crate::core::Proposal { epoch: 2, seats: Default::default(), without: BTreeSet::new() };
    promised.seats[0].membership.promise(&proposal, RunId(1), None);
    let next = || plan(promised.clone(), &[&voter(3)]).0;
    assert_eq!((next(), without(Rule::PromiseBelongs, next)), (Plan::Wait, Plan::Resume));
    assert_eq!(plan(promised, &[&voter(1), &voter(3)]).0, Plan::Resume);
}

fn torn(id: u64) -> TaskState {
    let mut task = voter(id);
    task.seats[0].membership.voter_state.torn = true;
    task
}

fn facts<'a>(me: &'a TaskState, peers: &'a [&'a TaskState]) -> Facts<'a> {
    Facts { me, peers, unverified_peers: &[], unresolved: &[], policy: Policy::new(Scheme::Voters) }
}

#[test]
fn a_torn_log_makes_up_no_bare_majority() {
    let beside_one = || plan(torn(3), &[&voter(1)]).0;
    assert_eq!(
        (beside_one(), without(Rule::TornNeverTips, beside_one)),
        (Plan::Wait, Plan::Resume)
    );
    let absent = vec!["db-2".to_owned()];
    assert_eq!(decide(&facts(&torn(3), &[&voter(1)])).reason, Reason::TornLog { absent });
    assert_eq!(plan(torn(3), &[&voter(1), &voter(2)]).0, Plan::Wait);
    assert!(matches!(plan(torn(3), &[&leader(&[1, 2, 3], &[]), &voter(2)]).0, Plan::Join(_)));
}

#[test]
fn with_all_voters_here_only_as_many_torn_logs_start_as_a_majority_needs() {
    assert_eq!(plan(torn(2), &[&voter(1), &torn(3)]).0, Plan::Resume);
    assert_eq!(plan(torn(3), &[&voter(1), &torn(2)]).0, Plan::Wait);
    assert_eq!(plan(torn(2), &[&torn(1), &torn(3)]).0, Plan::Resume);
}

#[test]
fn an_order_against_voters_that_are_here_forces_nothing() {
    let mut ordered = voter(3);
    ordered.orders.without.extend([SeatId(1), SeatId(2)]);
    assert_eq!(plan(ordered, &[&voter(1), &voter(2)]).0, Plan::Resume);
}

#[test]
fn a_leader_that_hears_no_majority_does_not_say_that_it_serves() {
    let code = |peers: &[&TaskState]| {
        decide(&facts(&plan(leader(&[1, 2, 3], &[]), peers).1, peers)).reason.explain().code
    };
    assert_eq!((code(&[&voter(2)]), code(&[])), ("members-absent".into(), "no-majority".into()));
}

#[test]
fn a_leaver_waits_for_an_absent_voter_that_the_majority_needs() {
    let (mut leaver, mut second) = (leader(&[1, 2, 3], &[]), voter(2));
    (leaver.leaving, second.seats[0].engine) = (true, leaver.seats[0].engine.clone());
    let awaited = crate::core::member::leave_guard(&facts(&leaver, &[&second]));
    assert_eq!(awaited, Some(Reason::AwaitOthers { seats: vec!["db-3".into()] }));
}

#[test]
fn one_slow_answer_does_not_take_the_role_from_a_primary() {
    use crate::core::primary::{Candidate, Role, engines_role};
    let (mut slow, other) = (voter(2), leader(&[1, 2, 3], &[]));
    slow.seats[0].engine = EngineState::Running { phase: Phase::Serving, view: None };
    let role = Role { leads: true, ..Role::default() };
    let leads = |peers: &[Candidate]| engines_role(Candidate { task: &slow, role }, peers).leads;
    assert_eq!((leads(&[]), leads(&[Candidate { task: &other, role }])), (true, false));
}

#[test]
fn a_learner_that_is_here_does_not_stand_in_the_way_of_a_recovery() {
    let (mut first, mut learner) = (voter(1), voter(2));
    first.orders.without.insert(SeatId(3));
    assert!(!quorum::forced_recovery_requested(&facts(&first, &[&learner])));
    learner.seats[0].membership.voter_state.has_served = false;
    assert!(quorum::forced_recovery_requested(&facts(&first, &[&learner])));
}

#[test]
fn a_voter_that_may_have_been_removed_does_not_stand_in_the_way_of_a_recovery() {
    let mut first = leader(&[1, 2, 3], &[]);
    first.orders.forget.insert(SeatId(2));
    let (_, mut first) = plan(first, &[&voter(3)]);
    first.seats[0].engine = EngineState::Stopped;
    first.orders.without.insert(SeatId(3));
    assert!(quorum::forced_recovery_requested(&facts(&first, &[&voter(2)])));
}
