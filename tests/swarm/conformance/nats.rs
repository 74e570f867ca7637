//! The scenarios of NATS.

use super::NATS;

suite!(NATS, a_first_start_and_a_full_outage);
scenarios!(NATS =>
    long_nothing_changes_at_rest = super::particular::rest,
    long_the_example = super::moving_in::example,
    long_a_stranger_and_foreign_data_are_refused = super::particular::refusals,
);
