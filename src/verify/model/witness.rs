//! The schedules for an election with a witness. A is the first primary, B its standby, and C the
//! witness.

use super::Event::{self, *};
use super::{A, B, C, D, FORM, Schedule, State};
use crate::core::rules::Rule::*;
use crate::verify::fakes::Kind;

const SLOTS: [Option<u32>; 4] = [Some(1), Some(2), Some(3), Some(4)];
/// B is cut off, and A has a write that B lacks.
const A_IS_ALONE: [Event; 3] = [Move(B, 1), Settle, Write(A)];

fn cluster_of(hosts: usize, before: &[Event], events: &[Event]) -> Schedule {
    let mut start = State::blank(Kind::Elected, &SLOTS[..hosts]);
    start.world.witness = Some(C);
    Schedule::from(start, &[&FORM, before].concat(), events)
}

fn cluster(before: &[Event], events: &[Event]) -> Schedule {
    cluster_of(3, before, events)
}

#[test]
fn writes_go_on_without_any_one_host() {
    for (lost, other) in [(A, B), (B, A), (C, A)] {
        cluster(&[], &[Crash(lost), Write(other), Boot(lost), Write(other)]).needs(&[]);
    }
}

/// The witness goes from one side to the other at any point of their requests.
#[test]
fn both_ask_the_witness_at_once() {
    cluster(&[], &[Move(B, 1), Move(C, 1)])
        .or_not(Write(A))
        .then(&[Move(C, 0)])
        .or_not(Write(B))
        .needs(&[WitnessKnowsFirst]);
}

#[test]
fn the_stale_standby_meets_the_witness_while_the_primary_is_away() {
    cluster(&A_IS_ALONE, &[Crash(A), Move(B, 0), Boot(A), Write(A)]).needs(&[HolderElects]);
}

/// B streams again, and lacks the write that A has made since B last looked.
#[test]
fn the_standby_is_back_and_has_not_caught_up_when_the_primary_dies() {
    cluster(&A_IS_ALONE, &[Move(B, 0), Move(B, 1), Write(A), Move(B, 0), Crash(A)])
        .needs(&[BarrierBeforeHolder]);
}

#[test]
fn the_witness_loses_its_disk_while_only_it_knows_that_the_primary_is_alone() {
    cluster(&A_IS_ALONE, &[Wipe(C), Crash(A), Boot(C), Move(B, 0), Boot(A), Write(A)]).needs(&[]);
}

#[test]
fn the_only_holder_is_given_up_on() {
    let before = [&A_IS_ALONE[..], &[Crash(A), Move(B, 0), Settle]].concat();
    cluster(&before, &[GiveUp(B, A), Write(B)]).needs(&[]);
}

#[test]
fn the_standbys_disk_is_replaced_and_the_primary_dies_meanwhile() {
    cluster(&[Wipe(B), Settle, Write(A)], &[Boot(B), Crash(A)]).or_not(Write(B)).needs(&[]);
}

#[test]
fn a_third_member_with_data_takes_the_witnesss_vote() {
    let before = [Boot(D), Advance(D, 4)];
    cluster_of(4, &before, &[Move(A, 1)]).or_not(Write(A)).then(&[Write(B)]).needs(&[]);
}

#[test]
fn any_few_events_in_any_order() {
    cluster(&[], &[]).with_any_events(2).needs(&[]);
}
