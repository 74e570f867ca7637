//! The schedules for engines whose list slotinit keeps, each with the rules that stand against it.

use super::Event::*;
use super::voters::{B_HAS_OLD_COPY, C_LAGS};
use super::{A, B, C, Schedule, THREE};
use crate::core::rules::Rule::*;
use crate::verify::fakes::Kind;

const TOGETHER: Kind = Kind::Together { discounts_empty_votes: false };
const GUARDED: Kind = Kind::Together { discounts_empty_votes: true };

#[test]
fn two_empty_disks_fill_up_a_recovery() {
    let before =
        [Crash(A), Wipe(B), Wipe(C), Boot(A), Boot(B), Boot(C), Settle, GiveUp(A, B), GiveUp(A, C)];
    Schedule::cluster(TOGETHER, &before, &[Move(A, 1)]).needs(&[OneNewcomer]);
}

#[test]
fn a_member_loses_its_data_and_meets_one_that_lags() {
    let events = [Empty(B), Boot(B), Move(A, 2), Move(C, 0)];
    Schedule::cluster(Kind::Growing, &C_LAGS, &events).needs(&[]);
}

#[test]
fn an_old_copy_of_a_disk_meets_a_member_that_lags() {
    let events = [Crash(A), Restore(B), Move(C, 0), Boot(B), Boot(A), Write(C)];
    Schedule::cluster(Kind::Growing, &B_HAS_OLD_COPY, &events).needs(&[StaleNeverVotes]);
}

#[test]
fn a_torn_log_meets_a_member_that_lags() {
    let events = [Crash(A), Tear(B), Move(C, 0), Boot(B), Boot(A), Write(C)];
    Schedule::cluster(TOGETHER, &C_LAGS, &events).needs(&[TornNeverTips]);
}

#[test]
fn a_disk_is_replaced_and_the_leader_is_cut_off_meanwhile() {
    for kind in [Kind::Growing, GUARDED] {
        Schedule::cluster(kind, &C_LAGS, &[Wipe(B), Boot(B), Move(C, 0), Move(A, 1)]).needs(&[]);
    }
}

#[test]
fn the_founder_crashes_while_all_found_together() {
    let before = [Boot(A), Boot(B), Boot(C)];
    Schedule::new(TOGETHER, &THREE, &before, &[Crash(A), Write(B), Boot(A)]).needs(&[]);
}

#[test]
fn any_few_events_in_any_order() {
    Schedule::cluster(Kind::Growing, &[], &[]).with_any_events(3).needs(&[]);
}
