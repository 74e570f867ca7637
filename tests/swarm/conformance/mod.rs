//! What every clustered driver must come through, under writes by its engine's own client.

mod cluster;
mod faults;
mod moving_in;
mod particular;

pub use cluster::{Cluster, Engine};

macro_rules! scenarios {
    ($engine:ident: $($name:ident = $scenario:path),+ $(,)?) => {$(
        #[test]
        #[ignore = "needs root and Docker"]
        fn $name() {
            $scenario(super::$engine);
        }
    )+};
}

/// `$first` names the scenario that CI may run.
macro_rules! suite {
    ($module:ident, $engine:ident, $first:ident $(, $name:ident = $scenario:path)* $(,)?) => {
        mod $module {
            scenarios!($engine:
                $first = super::faults::first_start_and_outage,
                long_a_staggered_start_an_update_and_a_lost_primary = super::faults::update_and_lost_primary,
                long_empty_and_old_disks = super::faults::empty_and_old_disks,
                long_three_to_five_to_three_to_five = super::faults::scaling,
                $($name = $scenario),*
            );
        }
    };
}

pub const GALERA: Engine = Engine { image: "galera", service: "galera_db" };
pub const ETCD: Engine = Engine { image: "etcd", service: "etcd_db" };
pub const VALKEY: Engine = Engine { image: "valkey", service: "valkey_db" };
pub const REDIS: Engine = Engine { image: "redis", service: "valkey_db" };
pub const MONGODB: Engine = Engine { image: "mongodb", service: "mongodb_db" };
pub const NATS: Engine = Engine { image: "nats", service: "nats_db" };
pub const RABBITMQ: Engine = Engine { image: "rabbitmq", service: "rabbitmq_db" };
pub const PATRONI: Engine = Engine { image: "patroni", service: "patroni_db" };
pub const ZOOKEEPER: Engine = Engine { image: "zookeeper", service: "zookeeper_db" };

suite!(galera, GALERA, a_first_start_and_a_full_outage);
suite!(
    etcd,
    ETCD,
    a_first_start_and_a_full_outage,
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_the_example = super::moving_in::example,
);
suite!(
    valkey,
    VALKEY,
    a_first_start_and_a_full_outage,
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_the_example = super::moving_in::example,
);
suite!(
    mongodb,
    MONGODB,
    a_first_start_and_a_full_outage,
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_the_example = super::moving_in::example,
    long_init_scripts_run_once = super::moving_in::mongodb_init_scripts,
);
suite!(
    nats,
    NATS,
    a_first_start_and_a_full_outage,
    long_nothing_changes_at_rest = super::particular::rest,
    long_the_example = super::moving_in::example,
    long_a_stranger_and_foreign_data_are_refused = super::particular::refusals,
);
suite!(
    rabbitmq,
    RABBITMQ,
    long_a_first_start_and_a_full_outage,
    long_the_example = super::moving_in::example,
    long_a_stranger_and_foreign_data_are_refused = super::particular::refusals,
);
suite!(
    patroni,
    PATRONI,
    long_a_first_start_and_a_full_outage,
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_the_example = super::moving_in::example,
    long_init_scripts_run_once = super::moving_in::postgres_init_scripts,
    long_a_dead_patroni_and_a_lost_etcd = super::particular::dead_patroni_and_lost_etcd,
);

mod zookeeper {
    scenarios!(ZOOKEEPER:
        long_a_first_start_and_a_full_outage = super::faults::first_start_and_outage,
        long_empty_and_old_disks = super::faults::empty_and_old_disks,
    );
}

mod redis {
    scenarios!(REDIS:
        long_a_first_start_and_a_full_outage = super::faults::first_start_and_outage,
        long_a_staggered_start_an_update_and_a_lost_primary = super::faults::update_and_lost_primary,
    );
}
