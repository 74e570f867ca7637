//! The schedules for engines that keep a list of voters, each with the rules that stand against it.

use super::Event::{self, *};
use super::{A, B, C, D, Schedule, TWICE_THREE};
use crate::core::rules::Rule::*;
use crate::verify::fakes::Kind;

fn cluster(before: &[Event], events: &[Event]) -> Schedule {
    Schedule::cluster(Kind::Voters, before, events)
}

/// A and B confirm a write that C lacks.
pub(super) const C_LAGS: [Event; 3] = [Move(C, 1), Settle, Write(A)];

/// The same, and B's disk has an older copy that C knows to be old.
pub(super) const B_HAS_OLD_COPY: [Event; 7] =
    [Snapshot(B), Stop(B), Boot(B), Settle, Move(C, 1), Settle, Write(A)];

/// B has its vote before it opens, so its record still says that its folder may be half a copy.
#[test]
fn a_new_voter_loses_its_data_and_meets_one_that_lags() {
    let before = [Wipe(B), Boot(B)];
    let events = [Move(C, 1), Write(A), Empty(B), Boot(B), Move(A, 2), Move(C, 0)];
    cluster(&before, &events).needs(&[EmptyNeverVotes]);
}

#[test]
fn an_old_copy_of_a_disk_meets_a_voter_that_lags() {
    let events = [Crash(A), Restore(B), Move(C, 0), Boot(B), Boot(A), Write(C)];
    cluster(&B_HAS_OLD_COPY, &events).needs(&[StaleNeverVotes]);
}

#[test]
fn a_torn_log_meets_a_voter_that_lags() {
    let events = [Crash(A), Tear(B), Move(C, 0), Boot(B), Boot(A), Write(C)];
    cluster(&C_LAGS, &events).needs(&[TornNeverTips]);
}

#[test]
fn a_disk_is_replaced_and_the_leader_is_cut_off_meanwhile() {
    cluster(&C_LAGS, &[Wipe(B), Boot(B), Move(C, 0), Move(A, 1), Write(C)]).needs(&[]);
}

#[test]
fn the_founder_is_cut_off_and_replaced_on_an_empty_disk() {
    let events = [Boot(A), Boot(B), Boot(C), Move(A, 1), Write(A), Boot(D)];
    Schedule::new(Kind::Voters, &TWICE_THREE[..4], &[], &events).needs(&[PromiseBelongs]);
}

#[test]
fn a_recovery_from_one_voter_is_followed_by_the_return_of_another() {
    let before = [
        &C_LAGS[..],
        &[Crash(A), Crash(B), Move(C, 0), Settle, GiveUp(C, A), GiveUp(C, B), Wipe(B), Wipe(A)],
    ]
    .concat();
    cluster(&before, &[Write(C), Boot(A), Crash(C), Boot(C), Write(C)]).needs(&[]);
}

#[test]
fn a_member_is_discarded_and_another_is_cut_off() {
    cluster(&[], &[Discard(B), Move(A, 1)]).needs(&[]);
}

#[test]
fn any_few_events_in_any_order() {
    cluster(&[], &[]).with_any_events(3).needs(&[]);
}
