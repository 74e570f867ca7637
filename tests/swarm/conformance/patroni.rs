//! The scenarios of PostgreSQL under Patroni.

use super::PATRONI;

suite!(PATRONI, long_a_first_start_and_a_full_outage);
scenarios!(PATRONI =>
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_the_example = super::moving_in::example,
    long_init_scripts_run_once = super::moving_in::postgres_init_scripts,
    long_a_dead_patroni_and_a_lost_etcd = super::particular::dead_patroni_and_lost_etcd,
);
