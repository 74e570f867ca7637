//! The scenarios of MongoDB.

use super::MONGODB;

suite!(MONGODB, a_first_start_and_a_full_outage);
scenarios!(MONGODB =>
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_the_example = super::moving_in::example,
    long_init_scripts_run_once = super::moving_in::mongodb_init_scripts,
);
