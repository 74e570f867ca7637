//! Two members with data, on the nodes 2 and 3, and a witness on node 1, which is Swarm's manager.

use std::time::Instant;

use serde_json::{Value, json};

use super::cluster::{Cluster, Engine, is_ready};
use super::{GALERA, POSTGRES, VALKEY};
use crate::common::{sh, throughout, until};
use crate::lab::{Images, Lab, Task};

const DATA: [usize; 2] = [2, 3];

macro_rules! engines {
    ($($module:ident = $engine:expr),+) => {$(
        mod $module {
            use super::*;

            scenarios!($engine =>
                long_each_host_is_killed_cut_off_and_wiped = each_host_in_turn,
                long_a_stale_member_waits_and_the_witness_comes_and_goes = stale_member_and_changes,
            );
        }
    )+};
}

engines!(galera = GALERA, postgres = POSTGRES, valkey = VALKEY);

pub fn with_witness() -> Value {
    json!({"environment": {"SLOTINIT_WITNESS": "db-node1"}})
}

fn is_whole(task: &Task) -> bool {
    task.status().is_some_and(|status| {
        let members = status["members"].as_array().unwrap();
        let mut states: Vec<_> = members.iter().map(|it| it["state"].as_str().unwrap()).collect();
        states.sort();
        let text = status.to_string();
        states == ["synced", "synced", "witness"]
            && text.contains("witnessing")
            && !text.contains("one-copy")
    })
}

pub fn await_whole(cluster: &Cluster) {
    until("two are synced beside the witness", || {
        cluster.tasks().iter().filter(|task| is_whole(task) && task.is_healthy()).count() == 3
    });
}

fn audit(cluster: &Cluster) {
    await_whole(cluster);
    cluster.await_writes();
    cluster.await_copies_on(DATA);
}

fn has_one_copy(task: &Task) -> bool {
    let metrics = task.get("/metrics").unwrap_or_default().1;
    metrics.contains("slotinit_copies 1")
        && metrics.contains(r#"slotinit_risks{risk="one-copy"} 1"#)
}

fn each_host_in_turn(engine: Engine) {
    stalls(engine);
}

/// Returns each fault with the seconds until a client on another host could write again.
pub fn stalls(engine: Engine) -> Vec<(String, f64)> {
    let cluster = Cluster::new(engine, 3);
    cluster.deploy(with_witness());
    audit(&cluster);
    let mut stalls = Vec::new();
    for fault in ["killed", "cut off", "wiped"] {
        // Each fault strikes a primary, a standby and the witness.
        for role in ["primary", "standby", "witness"] {
            let primary = cluster.primary().node;
            let standby = DATA.into_iter().find(|node| *node != primary).unwrap();
            let (node, other) = match role {
                "primary" => (primary, standby),
                "standby" => (standby, primary),
                _ => (1, standby),
            };
            let (task, began) = (cluster.task_on(other), Instant::now());
            if fault == "cut off" {
                cluster.cut(node)
            } else {
                cluster.crash([node])
            }
            until("a write is acknowledged", || {
                let put = format!("put probe-{}", fastrand::u32(..));
                cluster.client_with(&task, "FORWARDED=1 HOST=127.0.0.1", &put).code == 0
            });
            stalls.push((format!("{role} {fault}"), began.elapsed().as_secs_f64()));
            eprintln!("{:?}", stalls.last().unwrap());
            until("the number of copies shows", || has_one_copy(&task) == (node != 1));
            cluster.await_writes();
            if fault == "wiped" {
                cluster.wipe(node);
            }
            if fault == "cut off" {
                cluster.heal(node)
            } else {
                cluster.boot(node)
            }
            audit(&cluster);
        }
    }
    let files = sh(r#"cd "$1"; find . -type f -path '*/data/*'"#, &[&cluster.volume(1)]);
    assert_eq!(files, "", "the witness has data");
    stalls
}

fn stale_member_and_changes(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    cluster.replace_each(|| cluster.deploy(with_witness()));
    audit(&cluster);
    // `db` also resolves to the witness, so the engine's own port must work there.
    let port = [("galera", 3306), ("postgres", 5432), ("valkey", 6379)];
    let port = port.iter().find(|(image, _)| *image == engine.image).unwrap().1;
    cluster.shell(&cluster.task_on(1), &format!(": </dev/tcp/127.0.0.1/{port}")).ok();

    cluster.crash([2]);
    until("the other goes on alone", || has_one_copy(&cluster.task_on(3)));
    cluster.await_writes();
    cluster.crash([3]);
    cluster.boot(2);
    let absent = || cluster.task_on(2).status().unwrap_or_default()["reason"]["text"].to_string();
    until("the stale one names whom it waits for", || absent().contains("db-node3"));
    // That is longer than any wait for stragglers.
    throughout(40, "nobody serves", || !cluster.tasks().iter().any(is_ready));
    cluster.boot(3);
    audit(&cluster);

    cluster.roll(|| cluster.deploy(json!({})));
    cluster.assert_never_said("out of time to wait");
}

#[test]
#[ignore = "needs root and Docker"]
fn long_the_examples_run() {
    for (image, example) in [("postgres", "postgres-two-nodes"), ("galera", "galera-two-nodes")] {
        let lab = Lab::with_images(3, Images::Engine(image)).joined();
        let said = lab.example("up", example);
        assert!(said.contains("2 of 2 members serve, beside a witness"), "{said}");
    }
}
