//! The rules for engines with a list, each on the facts that it is there for.

use super::*;
use crate::decide::notes::Known;
use crate::decide::rules::BROKEN;
use crate::decide::{
    Epoch, EpochId, Membership, Orders, Policy, RunId, Scheme, Slot, Task, decide,
};

fn engine(id: u64) -> EngineId {
    EngineId(id.to_string())
}

/// An empty seat, whose name and slot are those of the member `slot`.
pub fn newcomer(id: u64, slot: u32) -> Task {
    let seat = Seat {
        id: SeatId(id),
        name: format!("db-{slot}"),
        membership: Membership::default(),
        data: Data::Empty,
        engine: Engine::Stopped,
    };
    let (run, slot) = (RunId(id), Some(Slot::Number(slot)));
    Task {
        run,
        slot,
        seats: vec![seat],
        ask: None,
        orders: Orders::default(),
        halted: false,
        leaving: false,
        holds_back: false,
        gone: Default::default(),
    }
}

/// One of the voters 1 to 3, with its engine stopped.
pub fn voter(id: u64) -> Task {
    let mut task = newcomer(id, id as u32);
    let Seat { membership, data, .. } = &mut task.seats[0];
    membership.history.0.push(Epoch {
        number: 1,
        id: EpochId(1),
        start: 0,
        without: BTreeSet::new(),
    });
    (membership.notes.beat, *data) = (5, Data::Unchecked);
    for other in (1..=3).filter(|other| *other != id) {
        membership.enter(SeatId(other), Some(&format!("db-{other}")));
        membership
            .notes
            .others
            .insert(SeatId(other), Known { beat: 5, slot: Some(Slot::Number(other as u32)) });
    }
    task
}

/// Voter 1, which leads these members.
pub fn leader(members: &[u64], learners: &[u64]) -> Task {
    let mut task = voter(1);
    let list = Some(List {
        leads: true,
        term: 1,
        learners: learners.iter().copied().map(engine).collect(),
    });
    let members = members.iter().map(|id| (engine(*id), SeatId(*id))).collect();
    let view = View {
        evicted: None,
        me: engine(1),
        quorum: true,
        progress: Progress::Synced,
        position: 0,
        origin: String::new(),
        members,
        list,
    };
    task.seats[0].engine = Engine::Running { gate: Gate::Open, view: Some(view) };
    task
}

/// The first plan that is more than a note, and the task with its notes.
pub fn plan_under(scheme: Scheme, mut me: Task, peers: &[&Task]) -> (Plan, Task) {
    let policy = Policy::new(scheme);
    for _ in 0..3 {
        match decide(&Facts { me: &me, peers, strangers: &[], unresolved: &[], policy }).plan {
            Plan::Note(membership) => me.seats[0].membership = membership,
            plan => return (plan, me),
        }
    }
    panic!("it never stops taking notes")
}

fn plan(me: Task, peers: &[&Task]) -> (Plan, Task) {
    plan_under(Scheme::Listed, me, peers)
}

pub fn without<T>(rule: Rule, run: impl FnOnce() -> T) -> T {
    BROKEN.set(Some(rule));
    let outcome = run();
    BROKEN.set(None);
    outcome
}

#[test]
fn a_wiped_member_is_removed_before_its_successor_is_admitted() {
    let (waits, applicant) = plan(newcomer(9, 3), &[&leader(&[1, 2, 3], &[]), &voter(2)]);
    assert_eq!(waits, Plan::Wait);
    let next = |members: &[u64], learners: &[u64]| {
        plan(leader(members, learners), &[&voter(2), &applicant]).0
    };
    assert_eq!(next(&[1, 2, 3], &[]), Plan::Amend(Amendment::Remove(engine(3))));
    assert_eq!(next(&[1, 2], &[]), Plan::Amend(Amendment::Admit(SeatId(9), "db-3".into())));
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
        Plan::Amend(Amendment::Remove(engine(3)))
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
    assert_eq!(next(), Plan::StartAnew);
    assert!(matches!(without(Rule::EmptyNeverVotes, next), Plan::Join(_)));
}

#[test]
fn an_old_copy_of_a_voters_disk_does_not_vote() {
    let mut old = voter(2);
    assert_eq!(plan(old.clone(), &[&voter(3)]).0, Plan::Resume);
    old.seats[0].membership.notes.beat = 4;
    let cold = || plan(old.clone(), &[&voter(3)]).0;
    assert_eq!((cold(), without(Rule::StaleNeverVotes, cold)), (Plan::Wait, Plan::Resume));
    assert_eq!(plan(old.clone(), &[]).0, Plan::Wait);
    assert_eq!(plan(old, &[&leader(&[1, 2, 3], &[])]).0, Plan::StartAnew);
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
    let ask = crate::decide::Ask { epoch: 2, seats: Default::default(), without: BTreeSet::new() };
    promised.seats[0].membership.promise(&ask, RunId(1), None);
    let next = || plan(promised.clone(), &[&voter(3)]).0;
    assert_eq!((next(), without(Rule::PromiseBelongs, next)), (Plan::Wait, Plan::Resume));
    assert_eq!(plan(promised, &[&voter(1), &voter(3)]).0, Plan::Resume);
}
