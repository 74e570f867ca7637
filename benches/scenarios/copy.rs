//! A new member's copy, beside `pg_basebackup` and Galera's own transfer by `mariadb-backup`.

use std::time::Duration;

use serde_json::json;

use super::agent::private_mebibytes;
use super::ballast::{self, BATCHES};
use super::by_hand::ByHand;
use super::failover::title;
use super::figures::{Target, median, report, report_alone};
use super::{MEMBERS, machines, moment, said, show_agents};
use crate::common::{get, number, run, sh};
use crate::conformance::{Cluster, Engine, GALERA, POSTGRES};

/// Adds a member. Returns the seconds from its container's start until it serves, and the most memory of any agent.
fn add_member(cluster: &Cluster) -> (f64, f64) {
    let (old, mut peak) = (cluster.tasks(), 0.0);
    sh("sync", &[]);
    cluster.scale(old.len() + 1);
    let new =
        get("the task starts", || cluster.tasks().into_iter().find(|task| !old.contains(task)));
    get("it has its copy", || {
        peak = old.iter().chain([&new]).map(private_mebibytes).fold(peak, f64::max);
        std::thread::sleep(Duration::from_millis(20));
        new.get("/ready").filter(|(code, _)| *code == 200)
    });
    let (began, served) = (moment(cluster, &new, "StartedAt"), said(cluster, &new, "] Serving"));
    show_agents(cluster, began, served);
    cluster.await_synced(old.len() + 1);
    (served - began, peak)
}

fn supervised(engine: Engine, batches: u64) -> [(f64, f64); 2] {
    let cluster = machines(engine, "latest");
    let one = json!({"environment": {"SLOTINIT_BOOTSTRAP_EXPECT": "1"}, "deploy": {"replicas": 1}});
    cluster.deploy_with(one, json!({"deploy": {"replicas": 0}}));
    cluster.await_synced(1);
    let first = cluster.primary();
    cluster.shell(&first, "/clients/by-hand make_table").ok();
    for statement in ballast::statements(engine, batches) {
        let words = ["exec", &first.container, &cluster.script(), "query", &statement];
        run(crate::lab::Lab::client(&cluster, first.node).args(words)).ok();
    }
    [(); 2].map(|()| add_member(&cluster))
}

fn by_hand(engine: Engine, batches: u64) -> [f64; 2] {
    let (cluster, [first, later @ ..]) = (ByHand::new(engine), MEMBERS);
    cluster.found(&[first]);
    for statement in ballast::statements(engine, batches) {
        cluster.step(first, &["query", &statement]);
    }
    later.map(|node| {
        sh("sync", &[]);
        let began = cluster.start(&[node], first);
        cluster.await_current(&[node]) - began
    })
}

fn copies(engine: Engine) {
    let (title, large) = (title(engine), number("BATCHES").unwrap_or(BATCHES));
    let mut target = Target::None;
    for (size, batches) in [("200 MB", large / 10), ("2 GB", large)] {
        let (times, peaks): (Vec<_>, Vec<_>) = supervised(engine, batches).into_iter().unzip();
        let runs: Vec<_> = times.into_iter().zip(by_hand(engine, batches)).collect();
        report(&format!("{title}, a copy of {size}"), "s", &runs, Target::RatioAtMost(1.1));
        report_alone(
            &format!("{title}, the agent's memory in a copy of {size}"),
            "MiB",
            &peaks,
            target,
        );
        target = Target::AtMost(median(&peaks) * 1.1);
    }
}

#[test]
#[ignore = "a benchmark"]
fn postgres() {
    copies(POSTGRES);
}

#[test]
#[ignore = "a benchmark"]
fn galera() {
    copies(GALERA);
}
