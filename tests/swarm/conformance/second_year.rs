//! What an owner does to a cluster that runs: turn on TLS, change a password, scale down, and
//! read what was set aside.

use std::collections::BTreeSet;

use serde_json::json;

use super::cluster::{Cluster, Engine};
use super::elected::lead_on;
use super::{ETCD, GALERA, MONGODB, POSTGRES, VALKEY};
use crate::common::{sh, throughout, until};
use crate::lab::{ROOT_PASSWORD, capture};

const NEW_PASSWORD: &str = r#"n3w 'p\"$(ö);#"#;

scenarios_of_each_engine!(
    long_tls_and_a_new_password = super::tls_and_a_new_password,
    long_five_become_three_without_a_command = super::scaling_down,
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
    until("a forwarded write can be read", || {
        // DNS may have sent each client straight to the primary's task.
        members_show_writes(&cluster) || {
            lead_on(&cluster, cluster.primary().node % 3 + 1);
            false
        }
    });
    cluster.remove_writers();
    deploy("DIRECT");
    cluster.await_writes();
    assert!(!members_show_writes(&cluster));
    no_login_is_in_the_clear(&cluster);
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

/// An agent asks other members' engines at its own engine's start, and in a handover.
fn no_login_is_in_the_clear(cluster: &Cluster) {
    const LOGINS: [&str; 4] = ["auth/authenticate", "SCRAM-SHA", "\r\nAUTH\r\n", "CONNECT {"];
    let (tasks, primary) = (cluster.tasks(), cluster.primary());
    let other = tasks.iter().find(|task| **task != primary).unwrap();
    let packets = capture::between(&tasks, || {
        cluster.kill_engine(other);
        cluster.await_synced(3);
        lead_on(cluster, other.node);
    });
    let packets = String::from_utf8_lossy(&packets);
    assert!(packets.len() > 10_000);
    assert_eq!(LOGINS.into_iter().find(|login| packets.contains(login)), None);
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

scenarios!(GALERA => long_galeras_set_aside_data_is_read = set_aside_data);
scenarios!(POSTGRES => long_postgresqls_set_aside_data_is_read = set_aside_data);
scenarios!(VALKEY => long_valkeys_set_aside_data_is_read = set_aside_data);
scenarios!(ETCD => long_etcds_set_aside_data_is_read = set_aside_data);
scenarios!(MONGODB => long_mongodbs_set_aside_data_is_read = set_aside_data);

fn set_aside_data(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let primary = cluster.primary();
    let task = cluster.tasks().into_iter().find(|task| *task != primary).unwrap();
    cluster.slotinit(&task, "read-aside").fails(1, "nothing is set aside");
    let earlier = cluster.acknowledged();
    cluster.await_copies();
    cluster.slotinit(&task, "discard --yes").ok();
    cluster.audit(3);
    let until_now = cluster.acknowledged();
    cluster.await_writes();
    let later = &cluster.acknowledged() - &until_now;
    until("the status says why", || {
        cluster.slotinit(&task, "status").out.contains("since an operator ran")
    });

    let script = r#"cd "$1/slotinit.aside"; find . -type f -exec cksum {} + | sort"#;
    let files = || sh(script, &[&cluster.volume(task.node)]);
    let before = files();
    let read =
        |word: &str| cluster.slotinit(&task, &format!("read-aside -- {} {word}", cluster.script()));
    let keys: BTreeSet<String> = read("copied_keys").ok().lines().map(Into::into).collect();
    assert!(keys.is_superset(&earlier) && keys.is_disjoint(&later));
    let refused = read("change_copy");
    assert!(refused.code != 0 && !refused.err.contains("slotinit:"), "{}", refused.err);
    eprintln!("the copy refuses a write: {}", refused.err);
    cluster.slotinit(&task, "read-aside other").fails(1, "name one of: db-node");
    assert_eq!(files(), before);
    cluster.audit(3);
}
