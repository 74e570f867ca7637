//! Galera's first start, a member's absence and the health check, beside doing each by hand.

use nix::sys::signal::Signal;
use serde_json::json;

use super::by_hand::ByHand;
use super::figures::{Target, report};
use super::{MEMBERS, machines, moment, rounds, said, time_to_serve};
use crate::common::{now, until};
use crate::conformance::GALERA;

/// The seconds of a first start, and of one member's stop and return.
fn by_hand() -> [f64; 2] {
    let (cluster, [first, _, last]) = (ByHand::new(GALERA), MEMBERS);
    let first_start = cluster.found(&MEMBERS);
    let began = now();
    cluster.step(last, &["stop"]);
    cluster.start(&[last], first);
    [first_start, cluster.await_current(&[last]) - began]
}

fn supervised(health: &mut Vec<(f64, f64)>) -> [f64; 2] {
    let lab = machines(GALERA, "latest");
    lab.deploy_with(json!({}), json!({"deploy": {"replicas": 0}}));
    let tasks = lab.await_cluster(3);
    let first_start = time_to_serve(&lab, &tasks);

    let checks = r#"MYSQL_PWD=$(tr -d "\r\n" </run/secrets/db_root); export MYSQL_PWD; TIMEFORMAT=%R
        time for i in {1..100}; do slotinit health || exit; done >/dev/null
        time for i in {1..100}; do mariadb -uroot -e "select 1" || exit; done >/dev/null"#;
    let ran = lab.shell(&tasks[0], checks);
    let times: Vec<f64> = ran.err.lines().filter_map(|line| line.parse().ok()).collect();
    ran.ok();
    health.push((times[0] * 10.0, times[1] * 10.0));

    // Swarm's delays lie between the old container's end and the new one's start.
    let old = lab.tasks().into_iter().find(|task| task.get("/primary").unwrap().0 != 200).unwrap();
    old.signal(Signal::SIGTERM);
    until("it is gone", || !lab.tasks().contains(&old));
    let new = lab.await_cluster(3).into_iter().find(|task| task.node == old.node).unwrap();
    let stop = moment(&lab, &old, "FinishedAt") - said(&lab, &old, "stopping the engine");
    [first_start, stop + time_to_serve(&lab, &[new])]
}

#[test]
#[ignore = "a benchmark"]
fn starts_and_the_health_check() {
    let mut health = Vec::new();
    let runs: Vec<_> = (0..rounds(3)).map(|_| (supervised(&mut health), by_hand())).collect();
    let rows = [("A first start", 1.0), ("One member's stop and return", 1.3)];
    for (index, (what, ratio)) in rows.into_iter().enumerate() {
        let runs: Vec<_> = runs.iter().map(|(own, by_hand)| (own[index], by_hand[index])).collect();
        report(what, "s", &runs, Target::RatioAtMost(ratio));
    }
    report("The health check", "ms", &health, Target::RatioAtMost(0.2));
}
