//! The scenarios of etcd.

use super::ETCD;

suite!(ETCD, a_first_start_and_a_full_outage);
scenarios!(ETCD =>
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_the_example = super::moving_in::example,
);
