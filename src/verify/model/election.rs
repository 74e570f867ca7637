//! The schedules for the agents' election, each with the rules that stand against it. A is the first
//! primary, and of equal logs the host that comes first in the alphabet wins.

use super::Event::{self, *};
use super::voters::{B_HAS_OLD_COPY, C_LAGS};
use super::{A, B, C, D, E, FORM, Schedule, State};
use crate::core::rules::Rule::*;
use crate::verify::fakes::Kind;

const FIVE: [Option<u32>; 5] = [Some(1), Some(2), Some(3), Some(4), Some(5)];

fn cluster(before: &[Event], events: &[Event]) -> Schedule {
    Schedule::cluster(Kind::Elected, before, events)
}

/// B and C are fenced, B has asked, C has promised, and B has been promoted.
const B_WINS: [Event; 5] =
    [Advance(B, 1), Advance(C, 1), Advance(B, 1), Advance(C, 1), Advance(B, 1)];

#[test]
fn a_voter_goes_back_to_the_old_primary_after_its_report() {
    let events = [Move(A, 1), Move(C, 1), Write(A), Move(C, 0), Write(B)];
    cluster(&[], &events).needs(&[FenceEndsStream, PromiseBinds, AwaitPromises]);
}

#[test]
fn a_voter_promises_and_restarts_beside_the_old_primary() {
    let before = [&[Move(A, 1)], &B_WINS[..], &[Crash(C), Move(C, 1)]].concat();
    cluster(&before, &[Boot(C)])
        .or_not(Write(A))
        .then(&[Move(C, 0), Write(B)])
        .needs(&[StartsFenced]);
}

/// B has a write of A's that the new primary lacks, and has not heard that A is gone.
#[test]
fn another_member_gets_the_address_of_a_standbys_source() {
    let grow = [Boot(D), Settle, Boot(E), Settle];
    let split =
        [Lag(B), Move(A, 1), Move(B, 1), Begin(A), Advance(B, 0), Crash(A), Settle, Crash(E)];
    let events = [Move(B, 0), CatchUp(B), Write(C)];
    Schedule::new(Kind::Elected, &FIVE, &[&FORM[..], &grow, &split].concat(), &events)
        .needs(&[NamesHaveTerm]);
}

#[test]
fn an_empty_disk_meets_a_voter_that_lags() {
    let events = [Crash(A), Empty(B), Move(C, 0), Boot(B), Boot(A), Write(C)];
    cluster(&C_LAGS, &events).needs(&[EmptyNeverVotes]);
}

#[test]
fn an_old_copy_of_a_disk_meets_a_voter_that_lags() {
    let events = [Crash(A), Restore(B), Move(C, 0), Boot(B), Boot(A), Write(C)];
    cluster(&B_HAS_OLD_COPY, &events).needs(&[StaleNeverVotes]);
}

#[test]
fn the_last_primarys_log_is_cut_and_meets_a_voter_that_lags() {
    let events = [Crash(B), Tear(A), Move(C, 0), Boot(A), Boot(B), Write(C)];
    cluster(&C_LAGS, &events).needs(&[TornNeverTips]);
}

#[test]
fn a_primary_dies_unseen_and_returns_with_a_longer_log() {
    let before = [&[Crash(A)], &B_WINS[..], &[Crash(B), Boot(A), Settle]].concat();
    cluster(&before, &[Boot(B), Write(A), Crash(A), Write(B)]).needs(&[]);
    let before = [Begin(A), Begin(A), Crash(A), Settle];
    cluster(&before, &[Boot(A), Crash(C), Write(B)]).needs(&[MatchBeforeFollow]);
}

/// This is figure 8 of the Raft paper.
#[test]
fn an_old_write_reaches_a_majority_and_a_later_term_drops_it() {
    let before = [&[Begin(A), Crash(A)], &B_WINS[..], &[Crash(B)]].concat();
    cluster(&before, &[Boot(A), Crash(A), Boot(B), Write(B)]).needs(&[BarrierBeforeOpen]);
}

#[test]
fn the_primary_crashes_with_a_commit_waiting_and_is_back_at_once() {
    cluster(&[Begin(A), Crash(A), Boot(A)], &[Crash(A), Write(B)]).needs(&[BarrierBeforeOpen]);
}

#[test]
fn a_voter_restarts_with_some_of_its_log_unapplied() {
    let before = [Move(B, 1), Settle, Write(A), Crash(A), Crash(C), Move(B, 0)];
    cluster(&before, &[Boot(C), Write(B)]).needs(&[FenceAwaitsReplay, FreshestLeads]);
}

#[test]
fn one_voter_becomes_three_and_is_cut_off() {
    let mut start = State::blank(Kind::Elected, &FIVE[..3]);
    start.world.expect = Some(1);
    let before = [Boot(A), Settle, Boot(B), Boot(C), Advance(B, 4), Advance(C, 4)];
    Schedule::from(start, &before, &[Move(A, 1)])
        .or_not(Write(A))
        .then(&[Write(B)])
        .needs(&[SettleBeforeChange]);
}

#[test]
fn three_voters_become_five_and_one_has_not_heard() {
    let before =
        [Move(B, 1), Settle, Boot(D), Settle, Boot(E), Settle, Move(C, 2), Settle, Write(A)];
    let away = [Crash(A), Crash(D), Crash(E)];
    let events = [Move(B, 2), Move(D, 2), Boot(D), Write(D)];
    Schedule::new(Kind::Elected, &FIVE, &[&FORM[..], &before, &away].concat(), &events)
        .needs(&[NewestVoters]);
}

/// A adds D and is cut off with it, and its successor removes A.
#[test]
fn two_primaries_write_the_same_edition() {
    let before = [Boot(D), Advance(D, 4), Move(A, 1), Move(D, 1), Advance(A, 1), Crash(A), Settle];
    let events = [Forget(B, A), Write(B), Move(C, 1), Boot(A)];
    Schedule::new(Kind::Elected, &FIVE[..4], &[&FORM[..], &before].concat(), &events).needs(&[]);
}

/// A and B have a write that C lacks, and A has one more.
#[test]
fn a_rewind_is_cut_short_and_its_source_dies() {
    let before = [
        &C_LAGS[..],
        &[Begin(A), Crash(A), Move(C, 0), Advance(B, 2), Advance(C, 1), Advance(B, 1), Move(C, 1)],
    ];
    let events = [Boot(A), Crash(A), Crash(B), Move(C, 0), Boot(A)];
    cluster(&before.concat(), &events).needs(&[CopyNeverVotes]);
}

/// C hears nothing new from some point on, while the others hear it.
#[test]
fn the_heir_dies_before_its_promotion_and_a_voter_is_cut_off_one_way() {
    let before = [&[Begin(A), Crash(A)], &B_WINS[..3], &[Lag(C)]].concat();
    cluster(&before, &[Crash(B), Boot(A), CatchUp(C), Write(A)]).needs(&[]);
}

#[test]
fn an_upgrade_loses_its_leader_at_any_point() {
    cluster(&[Upgrade(A)], &[Crash(A), Write(B), Boot(A), Write(A)]).needs(&[]);
}

#[test]
fn any_few_events_in_any_order() {
    cluster(&[], &[]).with_any_events(2).needs(&[]);
}
