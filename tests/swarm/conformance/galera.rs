//! The scenarios of Galera that every engine has.

use super::GALERA;

suite!(GALERA, a_first_start_and_a_full_outage);
