//! Tasks with `no-new-privileges`, and only the capabilities that docs/reference.md lists.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::common::sh;
use crate::recipes::{ENGINE, RECIPE};
use crate::task::{Node, Task};

const FOR_A_PROGRAM: &str = "--bounding-set=-all,+kill,+setgid,+setuid";
const FOR_A_CLUSTER: &str =
    "--bounding-set=-all,+kill,+setgid,+setuid,+chown,+dac_override,+fowner";

fn hardened(capabilities: &str) -> [&str; 4] {
    ["setpriv", "--no-new-privs", "--inh-caps=-all", capabilities]
}

fn node() -> Node {
    let node = Node::new();
    sh("chmod 777 $1", &[&node.path("")]);
    node
}

/// The program makes the file `ready`, and removes it at its stop signal.
fn check_user_and_stop(node: &Node, task: &Task) {
    assert_eq!(node.path("ready").metadata().unwrap().uid(), 4321);
    assert_eq!(task.stop(), 0);
    assert!(!node.path("ready").exists(), "it did not get its stop signal");
}

#[test]
#[ignore = "needs root"]
fn three_capabilities_start_and_stop_a_program_as_another_user() {
    let node = node();
    let program = "trap 'rm ready; exit 0' TERM; : >ready; echo it is up; sleep infinity & wait";
    let task = node.start_after(&hardened(FOR_A_PROGRAM), "--user 4321", &["sh", "-c", program]);
    task.await_log("it is up");
    check_user_and_stop(&node, &task);
}

#[test]
#[ignore = "needs root"]
fn six_capabilities_found_stop_and_resume_a_cluster_as_another_user() {
    let node = node();
    fs::write(node.path("recipe.toml"), RECIPE).unwrap();
    for _ in 0..2 {
        let task = node.start_recipe_after(&hardened(FOR_A_CLUSTER), "--user 4321", &ENGINE);
        task.await_reason("serving");
        check_user_and_stop(&node, &task);
    }
    assert_eq!(node.journal(), ["bootstrap as member-1", "resume as member-1"]);
}
