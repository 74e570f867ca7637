//! A recipe around a shell script, in a cluster of one.

use std::fs;
use std::process::Command;

use crate::common::{run, until};
use crate::task::{BINARY, Node};

pub const RECIPE: &str = r#"format = 1
data = "rows"
stop_signal = "USR1"

[env]
START = "{{start}} as {{host}}"

[probes]
ready = { run = ["test", "-e", "ready"] }
"#;

pub const ENGINE: [&str; 3] = [
    "sh",
    "-c",
    r#"trap 'rm ready; exit' USR1; echo "$START" >>"$SLOTINIT_DATA/rows"; cp "$SLOTINIT_DATA/rows" journal
    touch ready; sleep infinity & wait"#,
];

fn node(recipe: &str) -> Node {
    let node = Node::new();
    fs::write(node.path("recipe.toml"), recipe).unwrap();
    node
}

#[test]
#[ignore = "needs root"]
fn the_first_start_is_a_bootstrap_and_data_that_has_gone_is_never_founded_again() {
    let node = node(RECIPE);
    for _ in 0..2 {
        let task = node.start_recipe("", &ENGINE);
        task.await_reason("serving");
        task.stop();
        assert!(!node.path("ready").exists(), "it did not get the recipe's stop signal");
    }
    fs::remove_file(node.path("volume/slotinit.seats/db-1/data/rows")).unwrap();
    node.start_recipe("", &ENGINE).await_reason("blocked");
    assert_eq!(node.journal(), ["bootstrap as member-1", "resume as member-1"]);
}

#[test]
#[ignore = "needs root"]
fn a_primary_keeps_its_role_through_a_slow_answer_and_loses_it_by_a_no() {
    let node = node(
        "format = 1\n[probes]\nready = { tcp = 81 }\nprimary = { tcp = 82, expect = 'leader' }",
    );
    // It leaves each connection open, and says nothing on the first after `slow` appears.
    let engine = r#"use IO::Socket::INET;
        my ($ready, $role) = map { IO::Socket::INET->new(LocalPort => $_, Listen => 999, ReuseAddr => 1) } 81, 82;
        while ($client = $role->accept) {
            print $client (-e "deposed" ? "follower" : "leader") unless unlink "slow";
            sysread $client, $_, 1;
            rename "again", "answered" unless -e "slow";
        }"#;
    let task = node.start_recipe("", &["perl", "-e", engine]);
    task.await_log("is now the primary");
    fs::write(node.path("slow"), "").unwrap();
    for _ in 0..2 {
        fs::write(node.path("again"), "").unwrap();
        until("the agent has asked again", || !node.path("again").exists());
    }
    assert!(!task.log().contains("is no longer the primary"));
    fs::write(node.path("deposed"), "").unwrap();
    task.await_log("is no longer the primary");
    task.await_reason("serving");
}

#[test]
#[ignore = "needs root"]
fn a_wrong_path_for_the_data_is_named_and_nothing_is_deleted() {
    let node = node(&RECIPE.replace(r#""rows""#, r#""rwos""#));
    let task = node.start_recipe("", &ENGINE);
    task.await_log("has no rwos");
    until("it has run twice on the same data", || node.journal().len() >= 2);
}

#[test]
#[ignore = "needs root"]
fn a_mistake_ends_the_task_before_the_volume_is_touched() {
    let node = node(&RECIPE.replace("{{host}}", "{{hots}}"));
    let task = node.start_recipe("", &ENGINE);
    task.await_log("line 6: there is no value hots");
    assert_eq!((task.wait(), fs::read_dir(node.path("volume")).unwrap().count()), (78, 0));
}

#[test]
#[ignore = "needs root"]
fn doctor_shows_what_a_recipe_would_run_and_no_secret() {
    let _network = Node::new();
    let mut doctor = Command::new(BINARY);
    doctor.arg("doctor").envs([
        ("SLOTINIT_DRIVER", concat!(env!("CARGO_MANIFEST_DIR"), "/src/engines/recipe/sample.toml")),
        ("SLOTINIT_PEERS", "127.0.0.1"),
        ("SLOTINIT_CLUSTER", "shop"),
    ]);
    assert!(run(&mut doctor).out.contains("Set NATS_PASSWORD or NATS_PASSWORD_FILE"));
    let said = run(doctor.env("NATS_PASSWORD", "hunter2")).out;
    let shown = [r#"join: ["COMMAND", "--config", "FILES/nats.conf"]"#, r#"password: "HIDDEN""#];
    assert!(shown.iter().all(|words| said.contains(words)) && !said.contains("hunter2"), "{said}");
}
