//! Random faults under writes, with no help from an operator. `tests/run --chaos` runs it.

mod faults;
mod fresh_data;
mod planted;
mod report;
mod storm;
mod subject;
mod verdict;

use crate::common::number;
use crate::conformance::{
    ETCD, Engine, GALERA, MONGODB, NATS, NATS_2_14, POSTGRES, RABBITMQ, REDIS, VALKEY,
};
use subject::{Layout, Subject};

macro_rules! subjects {
    ($($name:ident = $engine:expr, $layout:ident;)+) => {$(
        #[test]
        #[ignore = "needs root and Docker"]
        fn $name() {
            run(stringify!($name), $engine, Layout::$layout);
        }
    )+};
}

subjects! {
    galera = GALERA, Three;
    postgres = POSTGRES, Three;
    valkey = VALKEY, Three;
    redis = REDIS, Three;
    mongodb = MONGODB, Three;
    etcd = ETCD, Three;
    nats = NATS, Three;
    later_nats = NATS_2_14, Three;
    rabbitmq = RABBITMQ, Three;
    single = VALKEY, Single;
    witness_galera = GALERA, Witness;
    witness_postgres = POSTGRES, Witness;
    witness_valkey = VALKEY, Witness;
}

/// NATS copies its messages one by one, and would soon need longer for that than a wait may take.
/// So its faults are shared among several clusters.
fn run(name: &str, engine: Engine, layout: Layout) {
    let seed = number("SEED").unwrap_or_else(|| fastrand::u64(..1_000_000));
    let faults = number("FAULTS").unwrap_or(150);
    let rounds = if engine.image == "nats" { faults.div_ceil(50) } else { 1 };
    for round in 0..rounds {
        let name = if rounds == 1 { name.into() } else { format!("{name}-{}", round + 1) };
        run_on(&name, Subject::new(engine, layout), seed + round, faults.div_ceil(rounds));
    }
}

fn run_on(name: &str, subject: Subject, seed: u64, faults: u64) {
    subject.start();
    let storm = storm::run(&subject, seed, faults as usize);
    subject.remove_writers();
    let (history, findings) = subject.judge();
    report::write(name, &storm, &history, &findings, &subject.log());
    assert_eq!(findings, []);
    subject.assert_a_restore_brings_back(&history);
}
