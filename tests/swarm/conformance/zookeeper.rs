//! The scenarios of ZooKeeper, which is a recipe.

use super::ZOOKEEPER;

scenarios!(ZOOKEEPER =>
    long_a_first_start_and_a_full_outage = super::faults::first_start_and_outage,
    long_empty_and_old_disks = super::faults::empty_and_old_disks,
);
