//! The scenarios of ZooKeeper, which is a recipe.

use super::{Cluster, Engine, ZOOKEEPER};

scenarios!(ZOOKEEPER =>
    long_a_first_start_and_a_full_outage = super::faults::first_start_and_outage,
    long_empty_and_old_disks = super::faults::empty_and_old_disks,
    long_clients_and_members_log_in = logins,
);

fn logins(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    for task in cluster.tasks() {
        let refused = cluster.client(&task, "stranger");
        assert!(refused.code != 0 && !refused.out.contains("keys"), "{refused:?}");
    }
    assert!(cluster.count("quorum.auth.serverRequireSasl set to true") >= 3);
}
