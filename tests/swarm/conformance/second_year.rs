//! What an owner does to a cluster that runs: turn on TLS, change a password, and scale down.

use serde_json::json;

use super::cluster::{Cluster, Engine};
use super::{ETCD, GALERA, MONGODB, NATS, POSTGRES, RABBITMQ, VALKEY};
use crate::common::{throughout, until};
use crate::lab::{ROOT_PASSWORD, capture};

const NEW_PASSWORD: &str = r#"n3w 'p\"$(ö);#"#;

macro_rules! engines {
    ($($module:ident = $engine:expr),+) => {$(
        mod $module {
            use super::*;

            scenarios!($engine =>
                long_tls_and_a_new_password = tls_and_a_new_password,
                long_five_become_three_without_a_command = scaling_down,
            );
        }
    )+};
}

engines!(
    galera = GALERA,
    postgres = POSTGRES,
    valkey = VALKEY,
    etcd = ETCD,
    mongodb = MONGODB,
    nats = NATS,
    rabbitmq = RABBITMQ
);

fn tls_and_a_new_password(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    let deploy = |route: &str| {
        let writers = json!({"environment": {route: "1", "PGSSLMODE": "disable"}});
        cluster.deploy_with(json!({"environment": {"NATS_TLS": "yes"}}), writers);
    };
    // The control: a client without TLS is in the clear also where a member forwards it.
    deploy("FORWARDED");
    cluster.audit(3);
    assert!(members_show_writes(&cluster));
    cluster.remove_writers();
    deploy("DIRECT");
    cluster.await_writes();
    assert!(!members_show_writes(&cluster));
    clients_verify_the_members(&cluster);

    cluster.file("clients/old", ROOT_PASSWORD);
    cluster.file("clients/new", NEW_PASSWORD);
    let takes = |file: &str| {
        let variable = format!("PASSWORD_FILE=/clients/{file}");
        cluster.client_with(&cluster.task_on(1), &variable, "plain").code == 0
    };
    assert!(takes("old") && !takes("new"));
    cluster.secret("db_root", &format!("{NEW_PASSWORD}\n"));
    cluster.roll(|| deploy("DIRECT"));
    assert!(takes("new") && !takes("old"));
    cluster.roll(|| {
        cluster.roll_back();
        cluster.docker(1, &format!("service rollback --detach {}", cluster.writer_service())).ok();
    });
    assert!(takes("old") && !takes("new"));
    let log = cluster.log();
    assert!(!log.contains(&NEW_PASSWORD[..6]) && !log.contains(&ROOT_PASSWORD[..7]));
    let changes = log.lines().filter(|line| line.contains("now has the password")).count();
    // Galera has two accounts for root. Valkey and NATS read their passwords at each start.
    assert!(changes <= if engine.image == "galera" { 4 } else { 2 }, "{changes} changes");
}

/// Whether any write can be read in the traffic between the members. No password may be without one.
fn members_show_writes(cluster: &Cluster) -> bool {
    let before = cluster.acknowledged();
    let packets = capture::between(&cluster.tasks(), || {
        cluster.await_writes();
        cluster.await_writes();
        cluster.await_copies();
    });
    let packets = String::from_utf8_lossy(&packets);
    assert!(packets.len() > 10_000);
    let shows = (&cluster.acknowledged() - &before).iter().any(|key| packets.contains(key));
    assert!(shows || !packets.contains(&ROOT_PASSWORD[..6]));
    shows
}

fn clients_verify_the_members(cluster: &Cluster) {
    let task = cluster.task_on(1);
    cluster.file("clients/ours.pem", &cluster.slotinit(&task, "ca").ok());
    cluster.file(
        "clients/other.pem",
        &cluster.shell(&task, "SLOTINIT_CLUSTER=other slotinit ca").ok(),
    );
    cluster.client(&task, "verified /clients/ours.pem").ok();
    assert_ne!(cluster.client(&task, "verified /clients/other.pem").code, 0);
}

fn scaling_down(engine: Engine) {
    let cluster = Cluster::new(engine, 5);
    let environment = json!({"SLOTINIT_FORGET_AFTER": "10s"});
    cluster.deploy(json!({"environment": environment, "deploy": {"replicas": 5}}));
    cluster.audit(5);
    cluster.scale(3);
    cluster.audit(3);

    // Node 1 is Swarm's manager.
    let tasks = cluster.tasks();
    let spare = cluster.numbers().filter(|node| tasks.iter().all(|task| task.node != *node));
    spare.for_each(|node| cluster.label(node, false));
    let lost = tasks.iter().map(|task| task.node).max().unwrap();
    cluster.crash([lost]);
    cluster.await_writes();
    cluster.await_writes();
    cluster.boot(lost);
    cluster.audit(3);

    cluster.scale(2);
    until("one has left", || cluster.tasks().len() == 2);
    let removals = cluster.count("which has left in good order");
    throughout(20, "three members stay", || {
        cluster.count("which has left in good order") == removals
    });
    cluster.numbers().for_each(|node| cluster.label(node, true));
    cluster.scale(5);
    cluster.audit(5);
}
