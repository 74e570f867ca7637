//! Galera under slotinit, and its floor: the same image and nodes under a script that knows everything.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{moment, report, rounds, said, seconds, time_to_serve};
use crate::common::{run, sh, until};
use crate::lab::{Images, Lab, project};

/// The seconds of a first start, a full outage, and one member's restart.
fn floor(lab: &Lab) -> [f64; 3] {
    let script = lab.file("floor", "");
    sh(r#"cp -p "$1/benches/galera-floor" "$2""#, &[&project(), &script]);
    let line = format!(
        "run --detach --init --name floor --network floor --user mysql --no-healthcheck \
         --volume {script}:/floor --entrypoint sleep slotinit/galera infinity"
    );
    lab.numbers().for_each(|node| drop(lab.docker(node, &line).ok()));
    let step = |node, words: &str| lab.docker(node, &format!("exec floor /floor {words}")).ok();
    let founder = lab.docker(1, "exec floor hostname -i").ok();
    let first = seconds(|| {
        step(1, "install");
        step(1, "found");
        [2, 3].into_iter().for_each(|node| drop(step(node, &format!("join {founder}"))));
    });
    step(1, "write");
    let restart = seconds(|| {
        step(3, "signal TERM");
        step(3, &format!("join {founder}"));
    });
    lab.numbers().for_each(|node| drop(step(node, "signal KILL")));
    let outage = seconds(|| {
        let positions: Vec<String> = lab.numbers().map(|node| step(node, "position")).collect();
        step(1, &format!("found --wsrep-start-position={}", positions[0]));
        for node in [2, 3] {
            step(node, &format!("join {founder} --wsrep-start-position={}", positions[node - 1]));
        }
    });
    lab.numbers().for_each(|node| drop(lab.docker(node, "rm --force --volumes floor").ok()));
    [first, outage, restart]
}

fn supervised(lab: &Lab, health: &mut Vec<(f64, f64)>) -> [f64; 3] {
    lab.deploy(json!({}));
    let tasks = lab.await_cluster(3);
    let first = time_to_serve(lab, &tasks);
    tasks[0].sql("CREATE DATABASE bench");

    let checks = r#"MYSQL_PWD=$(tr -d "\r\n" </run/secrets/db_root); export MYSQL_PWD; TIMEFORMAT=%R
        time for i in {1..100}; do slotinit health || exit; done >/dev/null
        time for i in {1..100}; do mariadb -uroot -e "select 1" || exit; done >/dev/null"#;
    let ran =
        run(lab.client(tasks[0].node).args(["exec", &tasks[0].container, "bash", "-c", checks]));
    let times: Vec<f64> = ran.err.lines().filter_map(|line| line.parse().ok()).collect();
    ran.ok();
    health.push((times[0] * 10.0, times[1] * 10.0));

    // Swarm's delays lie between the old container's end and the new one's start.
    let old = lab.tasks().into_iter().find(|task| task.get("/primary").unwrap().0 != 200).unwrap();
    old.signal(Signal::SIGTERM);
    until("it is gone", || !lab.tasks().contains(&old));
    let new = lab.await_cluster(3).into_iter().find(|task| task.node == old.node).unwrap();
    let stop = moment(lab, &old, "FinishedAt") - said(lab, &old, "stopping the engine");
    let restart = stop + time_to_serve(lab, &[new]);

    let old = lab.tasks();
    old.iter().for_each(|task| task.signal(Signal::SIGKILL));
    until("they are gone", || lab.tasks().iter().all(|task| !old.contains(task)));
    let outage = time_to_serve(lab, &lab.await_cluster(3));
    let log = lab.log_of(&lab.slot(1));
    log.lines().filter(|line| line.contains("Z slotinit ")).for_each(|line| println!("{line}"));
    lab.remove_stack();
    lab.numbers().for_each(|node| lab.wipe(node));
    [first, outage, restart]
}

#[test]
#[ignore = "a benchmark"]
fn galera_against_its_floor() {
    let lab = Lab::with_images(3, Images::Engine("galera")).joined();
    lab.docker(1, "network create --driver overlay --attachable floor").ok();
    let mut health = Vec::new();
    let runs: Vec<_> =
        (0..rounds(3)).map(|_| (supervised(&lab, &mut health), floor(&lab))).collect();
    for (index, what) in ["first start", "full outage", "one member's absence"].iter().enumerate() {
        let runs: Vec<_> = runs.iter().map(|(ours, floor)| (ours[index], floor[index])).collect();
        report(&format!("Galera, {what}"), "s", &runs);
    }
    report("health check", "ms", &health);
}
