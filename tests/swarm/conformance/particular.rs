//! What only some engines promise.

use nix::sys::signal::Signal;
use serde_json::json;

use super::cluster::{Cluster, Engine, is_ready};
use crate::common::{get, sh, throughout, until};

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

pub fn dead_patroni_and_lost_etcd(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    let hook = "sh -c 'while [ -e /var/lib/postgresql/data/hold ]; do sleep 0.2; done'";
    cluster.deploy(json!({"environment": {"SLOTINIT_HOOK_BEFORE_START": hook, "SLOTINIT_HOOK_TIMEOUT": "10m"}}));
    cluster.audit(3);
    let primary = cluster.primary();
    let server = primary.process("postgres").unwrap();
    assert!(primary.signal_one("patroni", Signal::SIGKILL));
    until("PostgreSQL is killed", || !primary.processes().contains(&server));
    cluster.audit(3);

    // The asynchronous replica misses the last writes, and is the first to be back with data.
    let primary = cluster.primary();
    let (behind, ahead) = get("one replica is synchronous", || {
        let mut replicas = cluster.tasks().into_iter().filter(|task| *task != primary);
        let (one, other) = (replicas.next()?, replicas.next()?);
        let is_synchronous =
            |node| cluster.client(&cluster.task_on(node), "is_synchronous").code == 0;
        [(one.node, other.node), (other.node, one.node)].into_iter().find(|it| is_synchronous(it.1))
    });
    cluster.task_on(behind).signal_engine(Signal::SIGSTOP);
    cluster.await_writes();
    cluster.crash(1..=3);
    cluster.wipe(primary.node);
    for node in 1..=3 {
        let etcd = cluster.volume(node).join("../../patroni_etcd/_data");
        sh(r#"find "$1" -mindepth 1 -delete"#, &[&etcd]);
    }
    // etcd needs all three nodes, so a hook holds the members with data back.
    let hold = |node| cluster.volume(node).join("hold");
    [behind, ahead].into_iter().for_each(|node| std::fs::write(hold(node), "").unwrap());
    let founded = cluster.count("is starting as the first member");
    (1..=3).for_each(|node| cluster.boot(node));
    let stays_down = |what| throughout(20, what, || !cluster.tasks().iter().any(is_ready));
    until("etcd is founded anew", || cluster.count("is starting as the first member") > founded);
    stays_down("the empty member founds nothing");
    std::fs::remove_file(hold(behind)).unwrap();
    until("the lagging replica runs", || cluster.task_on(behind).process("postgres").is_some());
    stays_down("the lagging replica does not lead");
    std::fs::remove_file(hold(ahead)).unwrap();
    cluster.audit(3);
}
