//! What only some engines promise.

use serde_json::json;

use super::cluster::{Cluster, Engine};
use crate::common::{throughout, until};

/// For an engine that cannot take over a standalone server's data.
pub fn refusals(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    let foreign =
        cluster.volume(2).join(if engine.image == "nats" { "jetstream" } else { "mnesia" });
    std::fs::create_dir(&foreign).unwrap();
    cluster.deploy(json!({}));
    cluster.await_reason(2, "unadopted");
    cluster.slotinit(&cluster.task_on(2), "adopt").fails(1, "Start on empty volumes");
    std::fs::remove_dir(foreign).unwrap();
    let tasks = cluster.audit(3);
    let refused = cluster.client(&tasks[0], "stranger");
    assert_ne!(refused.code, 0);
    until("the server says why", || {
        cluster.count("authentication error") + cluster.count("login refused: user 'guest'") > 0
    });
}

/// For an engine whose primary the agents choose. The peers' connections are renewed twice meanwhile.
pub fn rest(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let lines = cluster.count("Z slotinit ");
    throughout(260, "the agents have nothing to say", || cluster.count("Z slotinit ") == lines);
}
