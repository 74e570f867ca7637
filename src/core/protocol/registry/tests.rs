//! The rules of a registry that depend on its options. `verify` runs whole clusters.

use super::*;
use crate::core::protocol::decide;
use crate::core::protocol::samples::{leader, newcomer, voter};
use crate::core::rules::without;
use crate::core::{Policy, Scheme, TaskState, VoterState};

const GROWING: RegistryOptions = RegistryOptions {
    in_turn: false,
    majority: true,
    together: false,
    only_copies: false,
    elects: false,
};
const TOGETHER: RegistryOptions = RegistryOptions { together: true, ..GROWING };
const IN_TURN: RegistryOptions = RegistryOptions { in_turn: true, majority: false, ..GROWING };

/// One of the members 1 to 3, which has served and whose engine is stopped.
fn stopped(id: u64) -> TaskState {
    let mut task = voter(id);
    let SeatState { membership, data, .. } = &mut task.seats[0];
    for seat in 1..=3 {
        membership.voter_state.registry.add(SeatId(seat), &format!("db-{seat}"), true);
    }
    membership.origin = Some(String::new());
    *data = Data::At { position: 0, doubtful: false };
    task
}

fn with_engine(id: u64, engine: EngineState) -> TaskState {
    let mut task = stopped(id);
    task.seats[0].engine = engine;
    task
}

fn serving(id: u64) -> TaskState {
    with_engine(id, leader(&[1, 2, 3], &[]).seats.remove(0).engine)
}

fn starting(id: u64) -> TaskState {
    with_engine(id, EngineState::Running { phase: Phase::Joining, view: None })
}

fn decision(options: RegistryOptions, me: &TaskState, peers: &[&TaskState]) -> Decision {
    let policy = Policy::new(Scheme::Registry(options));
    decide(&Facts { me, peers, unverified_peers: &[], unresolved: &[], policy })
}

fn registry(task: &mut TaskState) -> &mut Registry {
    &mut task.seats[0].membership.voter_state.registry
}

/// The registry that this task saves next, if it has a change.
fn next_registry(
    options: RegistryOptions,
    me: &TaskState,
    peers: &[&TaskState],
) -> Option<Registry> {
    match decision(options, me, peers).plan {
        Plan::Save(membership) => Some(membership.voter_state.registry),
        _ => None,
    }
}

#[test]
fn a_member_that_may_hold_an_only_copy_is_not_replaced_for_its_slot() {
    let mut applicant = newcomer(9, 3);
    applicant.seats[0].name = "elsewhere".into();
    let change = |only_copies| {
        let options = RegistryOptions { only_copies, ..GROWING };
        next_registry(options, &serving(1), &[&serving(2), &applicant]).unwrap().pending.unwrap()
    };
    assert_eq!(change(false), RegistryChange::Replace(3));
    assert_eq!(change(true), RegistryChange::Add(4));
}

#[test]
fn empty_seats_are_admitted_one_at_a_time() {
    let mut members = [serving(1), serving(2), serving(3)];
    for member in &mut members {
        registry(member).add(SeatId(8), "db-4", false);
    }
    let [first, second, third] = &members;
    let admits = || {
        let peers = [second, third, &newcomer(8, 4), &newcomer(9, 5)];
        next_registry(GROWING, first, &peers).is_some()
    };
    assert!(!admits() && without(Rule::OneNewcomer, admits));
}

#[test]
fn an_emptied_folder_starts_only_as_a_new_seat() {
    let mut emptied = stopped(3);
    emptied.seats[0].data = Data::Empty;
    let plan = || decision(TOGETHER, &emptied, &[&serving(1), &serving(2)]).plan;
    assert_eq!(plan(), Plan::ReplaceSeat(AsideCause::Lost));
    assert_eq!(without(Rule::EmptyNeverVotes, plan), Plan::Resume);
}

#[test]
fn members_that_start_in_turn_go_by_number_and_wait_for_each_other() {
    let starts = |me: u64, other: TaskState| {
        decision(IN_TURN, &stopped(me), &[&other, &stopped(3)]).plan == Plan::Resume
    };
    assert!(starts(1, stopped(2)) && starts(2, serving(1)));
    assert!(!starts(2, stopped(1)) && !starts(1, starting(2)));
}

#[test]
fn an_engine_without_majorities_can_be_recovered_from_one_lost_member() {
    let mut me = starting(1);
    me.orders.without.insert(SeatId(3));
    assert_eq!(decision(IN_TURN, &me, &[&starting(2)]).plan, Plan::StopEngine);
    assert_eq!(decision(GROWING, &me, &[&starting(2)]).plan, Plan::Wait);
}

#[test]
fn a_seat_that_never_served_does_not_lead_a_recovery() {
    let leads = |has_served| {
        let mut me = stopped(1);
        me.seats[0].membership.voter_state.has_served = has_served;
        me.orders.without.insert(SeatId(3));
        matches!(decision(IN_TURN, &me, &[&stopped(2)]).plan, Plan::Propose(..))
    };
    assert!(leads(true) && !leads(false));
}

/// A coordinator saves a proposal, and crashes before anyone has seen it. The next one gives the
/// same number to another seat.
#[test]
fn a_proposal_that_nobody_saw_does_not_undo_what_the_engine_was_told() {
    let proposal = |id| {
        next_registry(TOGETHER, &serving(1), &[&serving(2), &serving(3), &newcomer(id, 4)]).unwrap()
    };
    let (unseen, mut saved) = (proposal(9), proposal(8));
    assert!(unseen > saved);
    let told = loop {
        let [mut first, mut second] = [serving(1), serving(2)];
        *registry(&mut first) = saved.clone();
        *registry(&mut second) = saved.clone();
        match decision(TOGETHER, &first, &[&second]).plan {
            Plan::Save(membership) => saved = membership.voter_state.registry,
            Plan::ApplyRegistryChange(_) => break saved,
            plan => panic!("{plan:?}"),
        }
    };
    assert!(told > unseen && told.number_of(SeatId(8)) == Some(4));
}

#[test]
fn a_founder_that_starts_again_bootstraps_only_if_nobody_can_have_served() {
    let unopened = |id| {
        let mut task = stopped(id);
        task.seats[0].membership.origin = None;
        task.seats[0].membership.voter_state.has_served = false;
        task
    };
    let founder = unopened(1);
    let judge = |peers: &[&TaskState]| {
        let policy = Policy::new(Scheme::Registry(TOGETHER));
        let facts = Facts { me: &founder, peers, unverified_peers: &[], unresolved: &[], policy };
        let waits = decide(&facts).delay.is_some();
        (TOGETHER.may_be_established(&facts, &founder.seats[0].membership), waits)
    };
    assert_eq!(judge(&[&unopened(2), &unopened(3)]), (false, false));
    assert_eq!(judge(&[&unopened(2)]), (true, true));
    assert_eq!(judge(&[&stopped(2)]), (true, false));
}

#[test]
fn a_recovery_never_starts_from_a_copy_that_the_operator_excluded() {
    let [first, second, mut third] = [1, 2, 3].map(stopped);
    third.orders.without.extend([SeatId(1), SeatId(2)]);
    let proposes = |me: &TaskState, peers: &[&TaskState]| {
        let options = RegistryOptions { majority: false, ..GROWING };
        matches!(decision(options, me, peers).plan, Plan::Propose(..))
    };
    assert!(!proposes(&first, &[&second, &third]) && proposes(&third, &[&first, &second]));
}

#[test]
fn an_old_or_a_torn_copy_does_not_lead_a_recovery() {
    let leads_despite = |spoil: fn(&mut VoterState)| {
        let mut me = stopped(1);
        spoil(&mut me.seats[0].membership.voter_state);
        me.orders.without.insert(SeatId(3));
        matches!(decision(IN_TURN, &me, &[&stopped(2)]).plan, Plan::Propose(..))
    };
    let old_copy_leads = || leads_despite(|state| state.disk_generation -= 1);
    assert!(!old_copy_leads() && without(Rule::StaleNeverVotes, old_copy_leads));
    assert!(!leads_despite(|state| state.torn = true));
}

#[test]
fn a_member_that_was_removed_does_not_lead_a_recovery() {
    let mut second = stopped(2);
    *registry(&mut second) = registry(&mut second).changed(|next| _ = next.entries.remove(&1));
    second.orders.without.insert(SeatId(3));
    assert!(matches!(decision(IN_TURN, &second, &[&stopped(1)]).plan, Plan::Propose(..)));
}

#[test]
fn nobody_opens_before_a_founder_that_may_have_half_a_backup_loaded() {
    let unopened = |id| {
        let mut task = serving(id);
        let EngineState::Running { phase, .. } = &mut task.seats[0].engine else { unreachable!() };
        *phase = Phase::Joining;
        task.seats[0].membership.voter_state.has_served = false;
        task
    };
    let waits = |me: TaskState, peers: &[&TaskState], may_import| {
        let policy = Policy { may_import, ..Policy::new(Scheme::Registry(TOGETHER)) };
        let facts = Facts { me: &me, peers, unverified_peers: &[], unresolved: &[], policy };
        first_founder(&facts).is_some()
    };
    assert!(waits(unopened(2), &[&unopened(3)], true));
    assert!(!waits(unopened(2), &[&unopened(3)], false));
    assert!(!waits(unopened(2), &[&serving(1)], true));
    assert!(!waits(unopened(1), &[&unopened(2)], true));
    let mut giving_up = unopened(3);
    giving_up.orders.without.insert(SeatId(1));
    assert!(!waits(unopened(2), &[&giving_up], true));
}
