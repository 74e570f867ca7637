//! Random faults under writes, with no help from an operator. `tests/run --chaos` runs it.

mod after_a_copy;
mod faults;
mod planted;
mod report;
mod storm;
mod subject;
mod verdict;

use crate::conformance::{ETCD, GALERA, MONGODB, NATS, POSTGRES, RABBITMQ, REDIS, VALKEY};
use subject::{Layout, Subject};

macro_rules! subjects {
    ($($name:ident = $engine:expr, $layout:ident;)+) => {$(
        #[test]
        #[ignore = "needs root and Docker"]
        fn $name() {
            run(stringify!($name), Subject::new($engine, Layout::$layout));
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
    rabbitmq = RABBITMQ, Three;
    single = VALKEY, Single;
    witness_galera = GALERA, Witness;
    witness_postgres = POSTGRES, Witness;
    witness_valkey = VALKEY, Witness;
}

fn run(name: &str, subject: Subject) {
    subject.start();
    let storm = storm::run(&subject);
    subject.remove_writers();
    let (history, findings) = subject.judge();
    report::write(name, &storm, &history, &findings, &subject.log());
    assert_eq!(findings, []);
    subject.assert_a_restore_brings_back(&history);
}
