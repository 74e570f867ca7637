//! What every clustered driver must come through, under writes by its engine's own client.

/// Declares a test for each scenario, which is a function of an [`Engine`].
macro_rules! scenarios {
    ($engine:expr => $($name:ident = $scenario:path),+ $(,)?) => {$(
        #[test]
        #[ignore = "needs root and Docker"]
        fn $name() {
            $scenario($engine);
        }
    )+};
}

/// Declares these scenarios in a module for each built-in engine but Redis, which shares Valkey's driver.
macro_rules! scenarios_of_each_engine {
    ($($list:tt)+) => {
        mod galera { scenarios!(crate::conformance::GALERA => $($list)+); }
        mod postgres { scenarios!(crate::conformance::POSTGRES => $($list)+); }
        mod valkey { scenarios!(crate::conformance::VALKEY => $($list)+); }
        mod etcd { scenarios!(crate::conformance::ETCD => $($list)+); }
        mod mongodb { scenarios!(crate::conformance::MONGODB => $($list)+); }
        mod nats { scenarios!(crate::conformance::NATS => $($list)+); }
        mod rabbitmq { scenarios!(crate::conformance::RABBITMQ => $($list)+); }
    };
}

/// The scenarios for every engine. With `all`, CI runs each. Otherwise `$first` names the one that it may run.
macro_rules! suite {
    ($engine:expr, all) => {
        suite!($engine => a_first_start_and_a_full_outage, a_staggered_start_an_update_and_a_lost_primary,
            empty_and_old_disks, three_new_disks_and_three_to_five_to_three_to_five);
    };
    ($engine:expr, $first:ident) => {
        suite!($engine => $first, long_a_staggered_start_an_update_and_a_lost_primary,
            long_empty_and_old_disks, long_three_new_disks_and_three_to_five_to_three_to_five);
    };
    ($engine:expr => $outage:ident, $update:ident, $disks:ident, $scaling:ident) => {
        scenarios!($engine =>
            $outage = crate::conformance::faults::first_start_and_outage,
            $update = crate::conformance::faults::update_and_lost_primary,
            $disks = crate::conformance::faults::empty_and_old_disks,
            $scaling = crate::conformance::faults::new_disks_and_scaling,
        );
    };
}

mod cluster;
pub mod elected;
mod etcd;
mod faults;
mod galera;
mod history;
mod lone;
mod mongodb;
mod moving_in;
mod nats;
mod particular;
mod postgres;
mod rabbitmq;
mod redis;
mod second_year;
mod valkey;
mod voters;
pub mod witness;
mod zookeeper;

pub use cluster::{Cluster, Engine, is_ready};
pub use history::{History, Operation, Outcome, rival_terms};

pub const GALERA: Engine = Engine::new("galera", "galera_db");
pub const ETCD: Engine = Engine::new("etcd", "etcd_db");
pub const VALKEY: Engine = Engine::new("valkey", "valkey_db");
pub const REDIS: Engine = Engine::new("redis", "valkey_db");
pub const MONGODB: Engine = Engine::new("mongodb", "mongodb_db");
pub const NATS: Engine = Engine::new("nats", "nats_db");
/// The series of the default base.
pub const NATS_2_14: Engine = Engine { tag: ":2.14", ..NATS.newest() };
pub const RABBITMQ: Engine = Engine::new("rabbitmq", "rabbitmq_db");
pub const POSTGRES: Engine = Engine::new("postgres", "postgres_db");
pub const ZOOKEEPER: Engine = Engine::new("zookeeper", "zookeeper_db");
