//! The scenarios of Redis, which shares its driver with Valkey.

use super::REDIS;

scenarios!(REDIS =>
    a_first_start = super::faults::first_start,
    long_a_first_start_and_a_full_outage = super::faults::first_start_and_outage,
    long_a_staggered_start_an_update_and_a_lost_primary = super::faults::update_and_lost_primary,
);
scenarios!(REDIS.newest() =>
    long_the_newest_with_the_users_own_files = super::valkey::own_files,
    long_the_newest_with_a_hardened_file = super::valkey::hardened_file,
    long_the_newest_adopts_the_keys_of_a_module = super::valkey::modules,
);
