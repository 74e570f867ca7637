//! One copy of a program that cannot cluster, behind forwarding standbys.

use serde_json::{Value, json};

use crate::common::{get, throughout, until};
use crate::lab::{CURRENT, Images, Lab, SHARED, Task};

/// A small server under `single`, with `folder` as its volume.
fn deploy(lab: &Lab, folder: &str, deploy: Value, published: bool) {
    let mut service = json!({
        "image": CURRENT,
        "hostname": "web-{{.Task.ID}}",
        "environment": {
            "SLOTINIT_TASK": "{{.Task.Name}}",
            "SLOTINIT_DRIVER": "single",
            "SLOTINIT_VOLUME": "/data",
            "SLOTINIT_FORWARD": "8000:8080",
        },
        "command": ["perl", "-e", include_str!("server.pl")],
        "volumes": [format!("{folder}:/data")],
        "stop_grace_period": "2m",
        "deploy": deploy,
    });
    if folder == "own" {
        service["environment"]["SLOTINIT_STORAGE"] = "local".into();
    }
    service["deploy"]["endpoint_mode"] = "dnsrr".into();
    service["deploy"]["update_config"] = json!({"delay": "1s"});
    if published {
        service["ports"] = json!([{"published": 8080, "target": 8000, "mode": "host"}]);
    }
    let networks = json!({"default": {"driver": "overlay", "attachable": true}});
    lab.deploy_stack(
        "one_web",
        &[],
        json!({"services": {"web": service}, "volumes": {"own": {}}, "networks": networks}),
    );
}

fn start_client(lab: &Lab, network: &str, servers: &[&str]) {
    let mut command = lab.client(1);
    command.args([
        "run",
        "--detach",
        "--no-healthcheck",
        "--network",
        network,
        "--entrypoint",
        "perl",
        CURRENT,
    ]);
    crate::common::run(command.args(["-e", include_str!("client.pl")]).args(servers)).ok();
    await_answers(lab);
}

fn await_answers(lab: &Lab) {
    let before = lab.count("client: answered");
    until("the client gets answers", || lab.count("client: answered") > before + 20);
}

/// Waits until `count` tasks are ready, and returns the one that runs the program.
#[track_caller]
pub fn await_holder(lab: &Lab, count: usize) -> Task {
    get("one task runs the program, and the others stand by", || {
        let tasks = lab.tasks();
        let answers = |task: &Task, path| task.get(path).is_some_and(|(code, _)| code == 200);
        let ready = tasks.len() == count
            && tasks.iter().all(|task| task.is_healthy() && answers(task, "/ready"));
        tasks.into_iter().find(|task| ready && answers(task, "/primary"))
    })
}

fn update(lab: &Lab, order: &str) {
    replace_each(lab, || lab.update(&format!("--force --update-order {order}")));
}

fn replace_each(lab: &Lab, change: impl FnOnce()) {
    let old = lab.tasks();
    change();
    until("every task is replaced", || {
        lab.tasks().iter().all(|task| !old.contains(task))
            && lab.update_state().ends_with("completed")
    });
    await_holder(lab, old.len());
    await_answers(lab);
}

/// No question went unanswered, and the program's runs never overlapped.
fn audit(lab: &Lab) {
    let log = lab.log();
    let failed: Vec<&str> = log.lines().filter(|line| line.contains("client: FAILED")).collect();
    assert!(failed.is_empty(), "{failed:#?}");
    let gaps = lab.turns("server: ");
    eprintln!(
        "{} answers. From each stop to the next start, in ms: {gaps:?}",
        lab.count("client: answered")
    );
}

fn move_in_every_way(lab: &Lab, folder: &str) {
    deploy(lab, folder, json!({"replicas": 3}), false);
    let first = await_holder(lab, 3);
    start_client(lab, "one_default", &["web:8000"]);
    lab.slotinit(&first, "handover").ok();
    until("another task runs it", || await_holder(lab, 3) != first);
    update(lab, "stop-first");
    update(lab, "start-first");
    audit(lab);
}

#[test]
#[ignore = "needs root and Docker"]
fn no_connection_fails_in_a_handover_or_an_update_on_a_local_volume() {
    move_in_every_way(&Lab::swarm(1), "own");
}

#[test]
#[ignore = "needs root and Docker"]
fn long_no_connection_fails_in_a_handover_or_an_update_on_gluster() {
    move_in_every_way(&Lab::swarm(3).with_gluster(), SHARED);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_global_service_with_a_host_port_updates_under_load() {
    let lab = Lab::swarm(3).with_gluster();
    deploy(&lab, SHARED, json!({"mode": "global"}), true);
    await_holder(&lab, 3);
    start_client(&lab, "host", &["10.77.0.11:8080", "10.77.0.12:8080", "10.77.0.13:8080"]);
    update(&lab, "stop-first");
    audit(&lab);
}

#[test]
#[ignore = "needs root and Docker"]
fn replicas_on_different_volumes_do_not_both_run() {
    let lab = Lab::swarm(2);
    let both = || {
        deploy(
            &lab,
            "own",
            json!({"replicas": 2, "placement": {"max_replicas_per_node": 1}}),
            false,
        )
    };
    let refuser = || {
        get("one refuses", || {
            lab.tasks()
                .into_iter()
                .find(|task| task.reason().is_some_and(|it| it.starts_with("[other-volume]")))
        })
    };
    let runs_only_beside = |refuser: &Task| {
        let one_copy = || {
            let tasks = lab.tasks();
            let runs = |task: &Task| task.process("perl").is_some();
            tasks.len() == 2 && tasks.iter().all(|task| runs(task) == (task != refuser))
        };
        until("only the other runs", one_copy);
        throughout(10, "only the other runs", one_copy);
    };
    both();
    let wrong = refuser();
    assert!(lab.log_of(&wrong).contains("are on different volumes"));
    runs_only_beside(&wrong);
    until("doctor names it", || lab.slotinit(&wrong, "doctor").out.contains("[not-shared]"));

    // The volume that has the data wins, even if the other's task has begun without seeing it.
    let right = 3 - wrong.node;
    let schedule =
        |state| lab.docker(1, &format!("node update --availability {state} node{right}")).code == 0;
    lab.scale(0);
    until("both are gone", || lab.tasks().is_empty());
    until("the node is paused", || schedule("pause"));
    both();
    lab.await_reason(wrong.node, "running");
    until("the node is active", || schedule("active"));
    let again = refuser();
    assert_eq!(again.node, wrong.node);
    runs_only_beside(&again);
    let is_used = |node| {
        let look = format!("exec {} test -e /data/.slotinit/used", lab.task_on(node).container);
        lab.docker(node, &look).code == 0
    };
    assert_eq!((is_used(right), is_used(wrong.node)), (true, false));
}

#[test]
#[ignore = "needs root and Docker"]
fn long_the_release_is_updated_under_load_and_rolled_back() {
    let lab = Lab::with_images(1, Images::WithRelease("galera")).joined();
    deploy(&lab, "own", json!({"replicas": 0}), false);
    lab.update(&format!("--image {CURRENT}:released --env-rm SLOTINIT_STORAGE --replicas 3"));
    await_holder(&lab, 3);
    start_client(&lab, "one_default", &["web:8000"]);
    replace_each(&lab, || lab.update(&format!("--image {CURRENT}")));
    replace_each(&lab, || lab.roll_back());
    audit(&lab);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_refused_task_keeps_a_replacement_off_an_empty_disk() {
    let lab = Lab::swarm(4);
    // The manager takes no task, so that any holder's node can crash.
    let placement = json!({"max_replicas_per_node": 1, "constraints": ["node.role == worker"]});
    deploy(&lab, "own", json!({"replicas": 2, "placement": placement}), false);
    let says = |code: &str| {
        get(&format!("a task says {code}"), || {
            lab.tasks()
                .into_iter()
                .find(|task| task.reason().is_some_and(|it| it.starts_with(code)))
        })
    };
    let (holder, refused) = (says("[running]"), says("[other-volume]"));
    until("each has seen the other", || {
        let sees_server = |status: Value| status["members"].to_string().contains(r#""serving""#);
        lab.log_of(&holder).contains("needs help: [other-volume]")
            && refused.status().is_some_and(sees_server)
    });
    lab.crash([holder.node]);
    assert_ne!(says("[unused-volume]").node, refused.node);
    throughout(10, "the program runs nowhere", || {
        lab.tasks().iter().all(|task| task.process("perl").is_none())
    });
}
