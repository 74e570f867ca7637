//! `slotinit doctor` on a Swarm where much is wrong. `single.rs` and `storage.rs` have two more faults.

use serde_json::json;

use crate::common::{get, until};
use crate::lab::{CURRENT, Lab, SECRET, SERVICE};

#[test]
#[ignore = "needs root and Docker"]
fn doctor_names_each_mistake() {
    let lab = Lab::swarm(2);
    let apart = json!({"replicas": 2, "placement": {"max_replicas_per_node": 1}});
    lab.deploy(json!({"deploy": apart, "hostname": "db-{{.Task.Slot}}"}));
    let task = get("two tasks see each other", || {
        let sees_two = |task: &crate::lab::Task| {
            task.status().is_some_and(|it| it["members"].as_array().unwrap().len() == 2)
        };
        lab.tasks().into_iter().find(sees_two)
    });
    until("it has a seat", || task.member()["name"].is_string());
    let faults = |said: &str| -> Vec<String> {
        said.lines()
            .filter_map(|line| Some(line.strip_prefix("FAULT    [")?.split(']').next()?.into()))
            .collect()
    };
    until("DNS lists a task", || !lab.slotinit(&task, "doctor").out.contains("[unresolved]"));
    let said = lab.slotinit(&task, "doctor");
    let mut found = faults(&said.out);
    // The other task may not have come to its own verdict yet.
    found.retain(|code| code != "peer");
    assert_eq!(
        (said.code, found),
        (1, ["too-few", "host-name", "agent"].map(Into::into).into()),
        "{}",
        said.out
    );
    assert!(
        said.out.contains("2 of 3 expected")
            && said.out.contains("{{.Node.Hostname}}")
            && said.out.contains("accepts this task's secret")
    );

    // With no agent, as when a task cannot even start.
    let alone = |secret: &str, options: &str| {
        let secret = lab.file("secret", secret);
        let line = format!(
            "run --rm --entrypoint slotinit --hostname db-x -v {secret}:/run/secrets/slotinit -e SLOTINIT_TASK={SERVICE}.3.x {options} {CURRENT} doctor"
        );
        faults(&lab.docker(task.node, &line).out)
    };
    let volume = "-v spare:/var/lib/mysql";
    let all_well = format!("--network {SERVICE} {volume}");
    until("a sound third task has no fault", || alone(SECRET, &all_well).is_empty());
    assert_eq!(alone("another secret altogether", &all_well), ["secrets-differ"; 2]);
    assert_eq!(alone(SECRET, volume), ["no-overlay", "too-few"]);
    assert_eq!(
        alone(SECRET, &format!("{all_well} -e SLOTINIT_PEERS=tasks.galera_bd")),
        ["unresolved", "too-few"]
    );
    assert_eq!(alone(SECRET, &format!("--network {SERVICE}")), ["not-mounted"]);
    assert_eq!(alone(SECRET, &format!("{all_well} -e SLOTINIT_VOLUME=/srv")), ["not-mounted"]);
}
