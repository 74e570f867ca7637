//! The schedules for `single` on hosts with a volume each. The lease has a model of its own.

use super::Event::{self, *};
use super::{A, B, C, Schedule, State, THREE};
use crate::core::rules::Rule::*;
use crate::verify::fakes::Kind;

/// The program has had its first start on A, with an operator's consent.
fn unpinned(events: &[Event]) -> Schedule {
    Schedule::new(Kind::Single, &THREE, &[Boot(A), Settle, Recover(A), Settle, Write(A)], events)
}

/// The stack says that the service stays on its host, which is untrue.
fn pinned(before: &[Event], events: &[Event]) -> Schedule {
    let mut start = State::blank(Kind::Single, &THREE);
    start.world.is_pinned = true;
    Schedule::from(start, &[&[Boot(A), Settle, Write(A)], before].concat(), events)
}

#[test]
fn the_task_moves_to_a_host_with_an_empty_volume() {
    unpinned(&[Crash(A), Boot(B), Boot(A), Write(A)]).needs(&[UnusedVolumeHalts]);
}

#[test]
fn a_second_task_starts_on_another_volume() {
    pinned(&[], &[Boot(B), Write(A)]).needs(&[RivalStops, SettleBeforeStart]);
}

#[test]
fn the_holders_host_dies_and_its_task_moves_to_a_third() {
    pinned(&[Boot(B), Settle], &[Crash(A), Boot(C), Boot(A), Write(A)])
        .needs(&[RefusedTaskRemembers]);
}

/// Nothing could keep B from starting, but it must give way once the two meet.
#[test]
fn the_used_volume_comes_into_sight_after_the_program_has_begun_on_another() {
    let before = [Check(false), Stop(A), Boot(B), Settle];
    pinned(&before, &[Boot(A), Settle, Check(true)]).needs(&[TrialYields]);
}

#[test]
fn any_few_events_in_any_order() {
    unpinned(&[]).with_any_events(5).needs(&[]);
}
