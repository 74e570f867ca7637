//! The schedules for a group, each with the rules that stand against it.

use super::Event::{self, *};
use super::{A, B, C, D, E, F, FORM, Schedule, TWICE_THREE};
use crate::core::rules::Rule::*;
use crate::verify::fakes::Kind;

fn cluster(before: &[Event], events: &[Event]) -> Schedule {
    Schedule::cluster(Kind::Group, before, events)
}

#[test]
fn two_leave_and_return_while_the_third_wrote_alone() {
    cluster(&[], &[Stop(A), Stop(B), Write(C), Stop(C), Boot(A), Boot(B)]).needs(&[WholeRoster]);
}

#[test]
fn a_dropped_engine_merges_back_unannounced() {
    let events = [Move(A, 1), Stop(B), Move(A, 0), Stop(C), Write(A), Move(A, 1), Boot(C)];
    cluster(&[], &events).needs(&[EvictBeforeDrop, PardonOnlyGone]);
}

#[test]
fn a_dropped_engine_merges_with_a_member_that_joined_after_its_eviction() {
    let rejoin = [Move(A, 1), Stop(B), Boot(B), Stop(C)];
    let merge = [Move(A, 0), Stop(B), Write(A), Move(A, 1), Boot(B)];
    cluster(&[], &[&rejoin[..], &merge].concat()).needs(&[CopyEvictions]);
}

#[test]
fn the_last_member_crashes_before_a_write_is_durable_there() {
    cluster(&[], &[Write(A), Stop(A), Stop(B), Crash(C), Boot(C)]).needs(&[DurableBeforeDrop]);
}

const C_LEFT_LAST: [Event; 5] = [Stop(A), Settle, Stop(B), Settle, Stop(C)];

#[test]
fn a_seat_with_an_empty_roster_promises_and_is_cut_off() {
    cluster(&C_LEFT_LAST, &[Boot(B), Boot(C), Move(B, 1)]).needs(&[PromiseJoinsRoster]);
}

#[test]
fn a_seat_recovers_and_writes_between_its_report_and_its_promise() {
    let events =
        [Boot(B), Boot(C), Lag(B), Move(B, 1), Write(C), Stop(C), Move(B, 0), Boot(C), CatchUp(B)];
    cluster(&C_LEFT_LAST, &events).needs(&[AwaitPromises]);
}

#[test]
fn the_founder_is_cut_off_and_replaced_on_an_empty_disk() {
    let events = [Boot(A), Boot(B), Boot(C), Move(A, 1), Write(A), Boot(D)];
    Schedule::new(Kind::Group, &TWICE_THREE[..4], &[], &events).needs(&[PromiseBelongs]);
}

/// C recovers twice, alone. The others go on without it, and pass its position.
#[rustfmt::skip]
const FORK: [Event; 22] = [
    Stop(A), Stop(B), Settle, Move(C, 1), Crash(C), Boot(C), Settle, Write(C), Crash(C), Boot(C), Settle, Write(C), Crash(C),
    Boot(A), Boot(B), GiveUp(A, C), Settle, Write(A), Write(A), Write(A), Move(C, 0), Settle,
];

#[test]
fn a_seat_that_was_given_up_on_returns_with_the_higher_epoch() {
    cluster(&FORK, &[Stop(A), Stop(B), Boot(A), Boot(B), Boot(C)]).needs(&[EpochsById]);
}

#[test]
fn six_tasks_without_slots_are_split_in_halves() {
    let halves = [Move(D, 1), Move(E, 1), Move(F, 1)];
    Schedule::new(Kind::Group, &[None; 6], &halves, &[A, B, C, D, E, F].map(Boot))
        .needs(&[NoGuessedCount]);
}

#[test]
fn a_seat_that_was_given_up_on_returns_to_a_live_cluster() {
    cluster(&FORK, &[Boot(C), Write(A), Write(C)]).needs(&[SetAsideDiverged]);
}

#[test]
fn the_writes_have_moved_on_to_a_seat_that_the_freshest_never_saw() {
    let events = [Boot(C), Stop(B), Write(C), Stop(C), Boot(A), Boot(B)];
    cluster(&[Stop(C), Settle, Stop(A), Settle], &events).needs(&[RostersOfRosters]);
}

#[test]
fn all_crash_at_different_positions() {
    let events = [Write(C), Crash(A), Crash(B), Crash(C), Boot(A), Boot(B), Boot(C), Write(B)];
    cluster(&[], &events).needs(&[FreshestLeads]);
}

#[test]
fn the_only_live_member_leaves_as_a_joiner_opens() {
    let events = [Boot(A), Stop(C), Write(A), Move(A, 1), Boot(C)];
    cluster(&[Stop(A), Stop(B), Settle], &events).needs(&[ListedBeforeOpen]);
}

#[test]
fn the_only_durable_copy_of_a_write_is_in_doubt() {
    let events = [Write(A), Corrupt(A), Boot(A), Crash(B), Crash(C), Boot(B), Boot(C)];
    cluster(&[], &events).needs(&[NoJoinWhileAhead]);
}

#[test]
fn a_disk_of_another_cluster_turns_up() {
    let before = [
        Boot(D),
        Boot(E),
        Boot(F),
        Settle,
        Write(D),
        Stop(D),
        Stop(E),
        Stop(F),
        Seal(D),
        Seal(E),
        Seal(F),
    ];
    Schedule::new(
        Kind::Group,
        &TWICE_THREE,
        &[&before[..], &FORM].concat(),
        &[Stop(A), Boot(D), Write(B)],
    )
    .needs(&[ForeignHalts]);
}

#[test]
fn three_new_tasks_on_empty_disks_have_another_secret() {
    let before = [&FORM[..], &[D, E, F].map(SwapSecret)].concat();
    Schedule::new(Kind::Group, &TWICE_THREE, &before, &[D, E, F].map(Boot))
        .needs(&[StrangersBlock]);
}

#[test]
fn two_join_at_once_and_their_sponsor_goes() {
    let events = [Boot(A), Boot(B), Stop(C), Write(B), Crash(A), Crash(B), Boot(A), Boot(C)];
    cluster(&[Stop(A), Stop(B), Settle], &events).needs(&[]);
}

#[test]
fn the_only_durable_copy_of_a_write_does_not_open() {
    let events = [Write(A), Garble(A), Boot(A), Crash(B), Crash(C), Boot(B), Boot(C)];
    cluster(&[], &events).needs(&[MajorityBeforeRepair]);
}

#[test]
fn any_few_events_in_any_order() {
    cluster(&[], &[]).with_any_events(2).needs(&[]);
}
