//! The order of the faults, which follows from a seed.

use fastrand::Rng;

use super::faults::{self, Fault, SUDDEN};
use super::subject::Subject;
use crate::common::{now, throughout};

/// Times are seconds since 1970, as in the clients' history.
pub struct Storm {
    pub seed: u64,
    pub strikes: Vec<Strike>,
    /// The longest wait for a whole cluster, from the end of a fault.
    pub slowest_healing: f64,
}

pub struct Strike {
    pub fault: Fault,
    pub node: usize,
    pub began: f64,
    pub ended: f64,
}

/// Lets a fault, or the repair that follows it, last for a while.
fn linger(subject: &Subject, seconds: u64, struck: Option<usize>) {
    throughout(seconds, "there is one cluster", || {
        let others = subject.tasks().into_iter().filter(|task| Some(task.node) != struck);
        others.filter_map(|task| task.status()).all(|status| {
            status["reason"]["code"] != "two-clusters" && status["reason"]["code"] != "forked"
        })
    });
}

pub fn run(subject: &Subject, seed: u64, count: usize) -> Storm {
    eprintln!("SEED={seed} FAULTS={count}");
    let mut kinds = faults::deck(subject.layout);
    if let Ok(wanted) = std::env::var("KINDS") {
        kinds.retain(|kind| wanted.split(',').any(|word| format!("{kind:?}").starts_with(word)));
        assert!(!kinds.is_empty(), "KINDS names no fault");
    }
    let (mut random, mut deck) = (Rng::with_seed(seed), Vec::new());
    let mut storm = Storm { seed, strikes: Vec::new(), slowest_healing: 0.0 };
    while storm.strikes.len() < count {
        // Each kind has its turn before any comes again.
        if deck.is_empty() {
            deck.clone_from(&kinds);
            random.shuffle(&mut deck);
        }
        let (fault, seconds) = (deck.pop().unwrap(), random.u64(1..16));
        let node = subject.only_node().unwrap_or(random.usize(1..=3));
        if fault == Fault::PowerLossOnAll {
            subject.await_whole();
            linger(subject, seconds / 2, None);
        }
        let second = random.choice(SUDDEN).filter(|_| random.u8(0..3) == 0);
        storm.strike(subject, fault, node, |storm| {
            linger(subject, seconds / 2, Some(node));
            second.into_iter().for_each(|fault| storm.strike(subject, fault, node % 3 + 1, |_| {}));
            linger(subject, seconds - seconds / 2, Some(node));
        });
        // Most faults hit a cluster that is still mending.
        let ended = now();
        linger(subject, random.u64(0..6), None);
        if random.u8(0..3) == 0 || storm.strikes.len() >= count {
            subject.await_whole();
            storm.slowest_healing = storm.slowest_healing.max(now() - ended);
        }
    }
    subject.await_end_of_update();
    storm
}

impl Storm {
    fn strike(
        &mut self,
        subject: &Subject,
        fault: Fault,
        node: usize,
        meanwhile: impl FnOnce(&mut Self),
    ) {
        if subject.only_node().is_some_and(|only| only != node) {
            return;
        }
        let (index, began) = (self.strikes.len(), now());
        eprintln!("{:.0} fault {}: {fault:?}, node {node}", jiff::Timestamp::now(), index + 1);
        self.strikes.push(Strike { fault, node, began, ended: began });
        faults::strike(subject, fault, node, || meanwhile(self));
        self.strikes[index].ended = now();
    }
}
