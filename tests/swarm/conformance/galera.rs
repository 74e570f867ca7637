//! The scenarios of Galera that every engine has.

use super::GALERA;

suite!(GALERA, a_first_start_and_a_full_outage);
scenarios!(GALERA => long_the_release_is_updated_under_writes_and_rolled_back = super::faults::update_from_the_release_and_back);
