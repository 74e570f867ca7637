//! The scenarios of Valkey.

use super::VALKEY;

suite!(VALKEY, a_first_start_and_a_full_outage);
scenarios!(VALKEY =>
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_the_example = super::moving_in::example,
);
