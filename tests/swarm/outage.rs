//! Every member is gone, and the cluster comes back by itself.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::{get, sh, throughout, until};
use crate::lab::Lab;

#[test]
#[ignore = "needs root and Docker"]
fn long_every_node_is_killed_under_writes_and_the_stack_is_deployed_again_with_other_slots() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();

    lab.crash(1..=3);
    [3, 1, 2].into_iter().for_each(|node| lab.boot(node));
    let before = lab.await_cluster(3);
    before.iter().for_each(|task| load.await_writes_on(task));

    lab.remove_stack();
    lab.numbers().for_each(|node| lab.label(node, false));
    lab.deploy(json!({"deploy": {"replicas": 1}}));
    for slot in 1..=3 {
        let node = before[slot % 3].node;
        lab.label(node, true);
        lab.scale(slot);
        assert_eq!(lab.slot(slot as u32).node, node);
    }
    load.audit(&lab, 3);
    assert_eq!(lab.full_copies(), 2, "only the first start needs full copies");
    lab.assert_never_said("set aside");
}

#[test]
#[ignore = "needs root and Docker"]
fn long_slot_one_returns_with_an_empty_volume_and_then_with_an_old_one() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    let (node, origin) = (lab.slot(1).node, lab.slot(1).variable("wsrep_cluster_state_uuid"));
    let old = lab.dir.join("old");

    lab.crash([node]);
    sh(r#"cp -a "$1" "$2""#, &[&lab.volume(node), &old]);
    lab.wipe(node);
    lab.boot(node);
    lab.await_cluster(3).iter().for_each(|task| load.await_writes_on(task));
    assert_eq!(lab.full_copies(), 3);

    lab.crash([node]);
    lab.wipe(node);
    sh(r#"cp -a "$1/." "$2""#, &[&old, &lab.volume(node)]);
    lab.boot(node);
    load.audit(&lab, 3);
    assert_eq!(lab.slot(1).variable("wsrep_cluster_state_uuid"), origin);
    assert_eq!(lab.count("bootstrapping new group"), 1);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_misleading_state_files_and_a_frozen_winner_give_one_primary() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    let stale = lab.task_on(3);
    lab.crash([3]);
    until("two go on", || lab.task_on(1).is_settled(2));
    load.await_writes_on(&lab.task_on(1));
    lab.crash([1, 2]);

    // The stale member and one other claim to be safe, and the third looks cut off in mid-DDL.
    let edit = |node, script: &str| {
        sh(r#"sed -i "$1" "$2"/slotinit.seats/*/data/grastate.dat"#, &[&script, &lab.volume(node)])
    };
    [stale.node, 1].into_iter().for_each(|node| drop(edit(node, "s/bootstrap: 0/bootstrap: 1/")));
    edit(2, "s/^uuid:.*/uuid:    00000000-0000-0000-0000-000000000000/");
    lab.numbers().for_each(|node| lab.boot(node));
    let winner = get("a member starts the cluster", || {
        lab.tasks().into_iter().find(|task| task.command_lines().contains("--wsrep-new-cluster"))
    });
    winner.signal_all(Signal::SIGSTOP);
    assert_ne!(winner.node, stale.node);
    throughout(20, "no other member starts a cluster", || {
        lab.tasks()
            .iter()
            .all(|task| *task == winner || !task.command_lines().contains("--wsrep-new-cluster"))
    });
    winner.signal_all(Signal::SIGCONT);
    load.audit(&lab, 3);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_the_founder_is_killed_at_each_step_of_the_first_start() {
    let lab = Lab::swarm(3);
    lab.deploy(json!({}));
    for step in ["mariadb-install-db", "--skip-networking", "--wsrep-new-cluster", "--role donor"] {
        let founder = get(step, || {
            lab.tasks()
                .into_iter()
                .find(|task| task.command_lines().replace('\'', "").contains(step))
        });
        founder.signal(Signal::SIGKILL);
        until("it is gone", || !lab.tasks().contains(&founder));
    }
    lab.await_cluster(3);
    lab.write().audit(&lab, 3);
}
