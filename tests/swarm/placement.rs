//! Galera on one shared volume, and in global mode.

use serde_json::json;

use crate::common::{get, until};
use crate::lab::{Lab, SHARED, query};

#[test]
#[ignore = "needs root and Docker"]
fn long_galera_on_one_gluster_volume_starts_updates_and_outlives_a_full_outage() {
    let lab = Lab::swarm(3).with_gluster();
    lab.deploy_engine("galera-shared_db", json!({}));
    lab.await_cluster(3);
    let load = lab.write();
    lab.roll(|| lab.update("--force"));
    lab.crash(lab.numbers());
    lab.numbers().for_each(|node| lab.boot(node));
    load.audit(&lab, 3);
    assert_eq!(lab.on_node(2, &format!("ls {SHARED}/slotinit.seats | xargs")), "db-1 db-2 db-3");
    assert_eq!(lab.full_copies(), 2);
    assert!(lab.log().contains("[holder-silent]"));
}

#[test]
#[ignore = "needs root and Docker"]
fn long_galera_in_global_mode_updates_under_load_with_one_writer_on_a_host_port() {
    let lab = Lab::swarm(3);
    lab.deploy_engine("galera-global_db", json!({}));
    lab.await_cluster(3);
    let writer_behind = |node: usize| {
        lab.inside_node(1, || query((&format!("10.77.0.1{node}"), 3306), "SELECT @@hostname"))
    };
    let one_writer = || {
        get("every node's port leads to one member", || {
            let writers: Vec<String> =
                lab.numbers().map(writer_behind).collect::<Result<_, _>>().ok()?;
            writers.iter().all(|writer| *writer == writers[0]).then(|| writers[0].clone())
        })
    };
    let load = lab.write_through(3307);
    let other = lab
        .numbers()
        .map(|node| format!("db-node{node}"))
        .find(|name| *name != one_writer())
        .unwrap();
    lab.slotinit(&lab.task_on(1), &format!("handover {other}")).ok();
    until("the role has moved", || one_writer() == other);

    let old = lab.tasks();
    lab.update("--force");
    until("the update is through", || {
        assert!(
            lab.numbers().any(|node| writer_behind(node).is_ok()),
            "no node's port leads to a writer"
        );
        lab.tasks().iter().all(|task| !old.contains(task)) && lab.update_state() == "completed"
    });
    lab.await_cluster(3);
    let killed = one_writer();
    lab.task_on(killed["db-node".len()..].parse().unwrap())
        .signal(nix::sys::signal::Signal::SIGKILL);
    load.audit(&lab, 3);
    assert!(one_writer() != killed, "the role does not go back");
    assert_eq!(lab.full_copies(), 2);
}
