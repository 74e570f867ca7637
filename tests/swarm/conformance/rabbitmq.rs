//! The scenarios of RabbitMQ.

use super::RABBITMQ;

suite!(RABBITMQ, long_a_first_start_and_a_full_outage);
scenarios!(RABBITMQ =>
    long_the_example = super::moving_in::example,
    long_a_stranger_and_foreign_data_are_refused = super::particular::refusals,
);
