//! The scenarios of Redis, which shares its driver with Valkey.

use super::REDIS;

scenarios!(REDIS =>
    long_a_first_start_and_a_full_outage = super::faults::first_start_and_outage,
    long_a_staggered_start_an_update_and_a_lost_primary = super::faults::update_and_lost_primary,
);
