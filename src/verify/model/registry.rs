//! The schedules for engines whose list slotinit keeps, each with the rules that stand against it.

use super::Event::{self, *};
use super::voters::{B_HAS_OLD_COPY, C_LAGS};
use super::{A, B, C, D, E, FORM, Schedule, State, THREE};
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
    let events = [Wipe(B), Boot(B), Move(C, 0), Move(A, 1)];
    Schedule::cluster(TOGETHER, &C_LAGS, &events).needs(&[MajorityBeforeReplace]);
    for kind in [Kind::Growing, GUARDED] {
        Schedule::cluster(kind, &C_LAGS, &events).needs(&[]);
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

/// Plays the events in one order only. Returns each host's number in the registry, if it serves.
#[track_caller]
fn numbers_after(kind: Kind, hosts: usize, events: &[Event]) -> Vec<Option<u32>> {
    let mut state = State::blank(kind, &[1, 2, 3, 4, 5].map(Some)[..hosts]);
    state.world.expect = Some(hosts as u16);
    state.play(events);
    assert_eq!(state.fault(), None);
    let number = |host: usize| {
        let record = state.world.folders[host].record.as_ref()?;
        let number = record.membership.voter_state.registry.number_of(record.seat);
        state.world.engines.takes_writes(host).then_some(number?)
    };
    state.hosts().map(number).collect()
}

const ALL_THREE: [Option<u32>; 3] = [Some(1), Some(2), Some(3)];

#[test]
fn after_an_outage_a_wiped_disk_gets_its_number_back() {
    let outage = [Wipe(A), Crash(B), Crash(C), Boot(A), Boot(B), Boot(C), Settle];
    for kind in [Kind::Growing, TOGETHER, GUARDED] {
        assert_eq!(numbers_after(kind, 3, &[&FORM[..], &outage].concat()), ALL_THREE);
    }
}

#[test]
fn two_empty_disks_wait_for_an_operator() {
    let lost = [&FORM[..], &[Wipe(B), Wipe(C), Boot(B), Boot(C), Settle]].concat();
    let recovered = [&lost[..], &[GiveUp(A, B), GiveUp(A, C), Settle]].concat();
    for kind in [Kind::Growing, TOGETHER, GUARDED] {
        assert_eq!(numbers_after(kind, 3, &lost), [None; 3]);
        assert!(numbers_after(kind, 3, &recovered).iter().all(Option::is_some), "{kind:?}");
    }
}

#[test]
fn a_recovery_fills_every_entry_where_empty_votes_count_only_then() {
    let one_is_new = [Wipe(B), Wipe(C), Boot(B), Settle, GiveUp(A, B), GiveUp(A, C), Settle];
    let events = [&FORM[..], &one_is_new].concat();
    assert_eq!(numbers_after(TOGETHER, 3, &events), [Some(1), Some(2), None]);
    assert_eq!(numbers_after(GUARDED, 3, &events), [None; 3]);
    assert_eq!(numbers_after(GUARDED, 3, &[&events[..], &[Boot(C), Settle]].concat()), ALL_THREE);
}

#[test]
fn a_recovery_of_members_that_found_together_keeps_each_copy() {
    let mut state = State::blank(TOGETHER, &[1, 2, 3, 4, 5].map(Some));
    state.world.expect = Some(5);
    state.play(&[Boot(A), Boot(B), Boot(C), Boot(D), Boot(E), Settle, Write(A)]);
    state.play(&[Wipe(A), Wipe(B), Wipe(C), Boot(A), Boot(B), Boot(C), Settle]);
    let wiped = state.world.engines.aside.len();
    state.play(&[GiveUp(D, A), GiveUp(D, B), GiveUp(D, C), Settle]);
    assert!(state.hosts().all(|host| state.world.engines.takes_writes(host)));
    assert_eq!((state.world.engines.aside.len(), state.fault()), (wiped, None));
}
