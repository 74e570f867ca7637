//! The shipped nodes under random faults, with real timers and slow steps.
//!
//! `SEEDS=1000` runs that many for each protocol, and `SEED=7` tells one run's story.

mod failover;
mod hang;
mod operator;
mod story;
mod swarm;
mod task;

use std::panic::catch_unwind;

use super::fakes::Kind;
use super::number;
use crate::core::rules::{self, Rule};

/// The seeds take the `kinds` in turn.
fn every_run(kinds: &[Kind]) {
    every_run_with(kinds, false);
}

fn every_run_with(kinds: &[Kind], has_witness: bool) {
    let first = number("FROM").unwrap_or(0);
    let seeds = number("SEED")
        .map_or(first..first + number("SEEDS").unwrap_or(1000), |seed| seed..seed + 1);
    let mut failures = Vec::new();
    for seed in seeds {
        let kind = kinds[seed as usize % kinds.len()];
        let play = || story::play(kind, has_witness, seed, number("SEED").is_some());
        let (outcome, trace) = catch_unwind(play).unwrap_or((Err("it panicked"), String::new()));
        print!("{trace}");
        failures.extend(outcome.err().map(|fault| format!("SEED={seed}: {fault}")));
        if failures.len() == 20 {
            break;
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_run_of_a_group_keeps_the_promises_and_heals() {
    every_run(&[Kind::Group]);
}

#[test]
fn every_run_of_voters_keeps_the_promises_and_heals() {
    every_run(&[Kind::Voters]);
}

#[test]
fn every_run_of_a_registry_keeps_the_promises_and_heals() {
    every_run(&[Kind::Growing, Kind::Together { discounts_empty_votes: true }]);
}

#[test]
fn every_run_of_an_election_keeps_the_promises_and_heals() {
    every_run(&[Kind::Elected]);
}

#[test]
fn every_run_of_an_election_with_a_witness_keeps_the_promises_and_heals() {
    every_run_with(&[Kind::Elected], true);
}

#[test]
fn every_run_of_single_keeps_the_promises_and_heals() {
    every_run(&[Kind::Single]);
}

/// Each of these has found a fault. A change to the simulation's random choices makes them ordinary runs.
#[test]
fn rare_runs_keep_the_promises_and_heal() {
    for (kind, has_witness, seed) in [
        // A witness's disk is replaced just as the primary lists it.
        (Kind::Elected, true, 104_901),
        (Kind::Elected, true, 107_866),
        // A disk goes back in time while the removal of a fourth member is pending.
        (Kind::Together { discounts_empty_votes: true }, false, 104_123),
        // A disk goes back by half a minute, to when its member was the only voter.
        (Kind::Growing, false, 113_286),
        // A second task asks for a first start, just as the founder returns.
        (Kind::Elected, true, 1299),
        // A member that was replaced is back, and its data does not count towards a majority.
        (Kind::Together { discounts_empty_votes: true }, false, 18_539),
        // A lone member gives up on a newcomer, just as that gets its vote.
        (Kind::Growing, false, 64_480),
        // A seat with half a copy blocks a recovery, and has the name of an absent one.
        (Kind::Elected, true, 97_030),
    ] {
        assert_eq!(story::play(kind, has_witness, seed, false).0, Ok(()), "SEED={seed}");
    }
}

/// The model check has a schedule for each rule. These show that random runs have teeth too.
#[test]
fn a_run_fails_when_a_rule_is_taken_out() {
    for (kind, rule) in [
        (Kind::Group, Rule::WholeRoster),
        (Kind::Group, Rule::FreshestLeads),
        (Kind::Group, Rule::SetAsideDiverged),
        (Kind::Group, Rule::ThawByNumber),
        (Kind::Elected, Rule::FreshestLeads),
        (Kind::Elected, Rule::MatchBeforeFollow),
        (Kind::Single, Rule::FreezeWhenOverdue),
        (Kind::Single, Rule::UnusedVolumeHalts),
    ] {
        let breaks = |seed: &u64| {
            story::play(kind, false, *seed, false).0.is_err_and(|fault| fault != story::STUCK)
        };
        let seed = rules::without(rule, || (0..5000).find(breaks));
        println!("without {rule:?}: {seed:?}");
        assert!(seed.is_some(), "no run breaks without {rule:?}");
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(story::play(Kind::Group, false, 7, true), story::play(Kind::Group, false, 7, true));
}
