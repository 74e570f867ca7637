//! Whole agents under random faults. `SEEDS=1000` runs that many, and `SEED=7` tells one's story.

mod lease;
mod story;
mod swarm;
mod volume;
mod world;

use super::number;
use crate::core::rules::{BROKEN, Rule};

#[test]
fn every_run_keeps_the_promises_and_heals() {
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(1000), |seed| seed..seed + 1);
    for seed in seeds {
        if story::play(seed, false).0.is_err() || number("SEED").is_some() {
            let (outcome, trace) = story::play(seed, true);
            println!("{trace}");
            outcome.unwrap_or_else(|fault| panic!("SEED={seed}: {fault}"));
        }
    }
}

/// The model check has a schedule for each rule. These show that random runs have teeth too.
#[test]
fn a_run_fails_when_a_rule_is_taken_out() {
    for rule in [
        Rule::WholeRoster,
        Rule::FreshestLeads,
        Rule::SetAsideDiverged,
        Rule::FreezeWhenOverdue,
        Rule::ThawByNumber,
    ] {
        BROKEN.set(Some(rule));
        let failure = (0..5000).find_map(|seed| {
            Some((seed, story::play(seed, false).0.err().filter(|fault| *fault != story::STUCK)?))
        });
        println!("without {rule:?}: {failure:?}");
        assert!(failure.is_some(), "no run breaks without {rule:?}");
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(story::play(7, true), story::play(7, true));
}
