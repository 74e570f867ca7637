//! `slotinit new`, `check` and `completions`, and the files that go with the examples.

mod check;
mod ecosystem;
mod moving_in;

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::{Ran, feed, run};
use crate::task::BINARY;

const ENGINES: [&str; 8] =
    ["galera", "postgres", "etcd", "valkey", "redis", "mongodb", "rabbitmq", "nats"];

fn project() -> &'static Path {
    env!("CARGO_MANIFEST_DIR").as_ref()
}

/// No variable of this machine's may stand in for one in a stack file.
fn slotinit(line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(shlex::split(line).unwrap()).env_clear();
    command
}

fn new(line: &str) -> String {
    run(&mut slotinit(&format!("new {line}"))).ok() + "\n"
}

fn check(stack: &str) -> Ran {
    feed(&mut slotinit("check -"), stack)
}

/// The stack as Docker understands it, which must be without a complaint.
fn docker_config(stack: &str) -> String {
    let ran = feed(Command::new("docker").args(["stack", "config", "--compose-file", "-"]), stack);
    assert_eq!(ran.err, "", "{stack}");
    ran.ok()
}

/// `REWRITE=1` writes the examples anew.
#[test]
fn the_examples_are_what_new_prints() {
    let witness = "--witness '${WITNESS_NODE:?name the node of the witness}'";
    let plain = ENGINES.into_iter().filter(|it| *it != "redis").map(|it| (it, it.to_owned()));
    for (example, line) in plain.chain([
        ("galera-two-nodes", format!("galera {witness}")),
        ("postgres-two-nodes", format!("postgres {witness}")),
        ("galera-shared", "galera --shared '${SHARED:?name the shared folder}'".into()),
    ]) {
        let path = project().join("examples").join(example).join("stack.yml");
        if std::env::var_os("REWRITE").is_some() {
            fs::write(&path, new(&line)).unwrap();
        }
        assert_eq!(fs::read_to_string(path).unwrap(), new(&line), "{example}");
    }
}

#[test]
#[ignore = "needs Docker's client"]
fn each_stack_that_new_prints_passes_check_and_docker() {
    let places = ["", "--witness small", "--shared '/mnt/a share'"];
    let backups = ["", "--backup /mnt/backups", "--backup s3://b/p --s3-endpoint http://s3:3900"];
    for engine in ENGINES {
        for (place, backup) in places.iter().flat_map(|place| backups.map(|it| (place, it))) {
            for more in ["", "--page --name shop --image localhost/db:1"] {
                let line = format!("{engine} {place} {backup} {more}");
                if place.contains("witness")
                    && ["etcd", "mongodb", "rabbitmq", "nats"].contains(&engine)
                {
                    run(&mut slotinit(&format!("new {line}"))).fails(78, "third member");
                    continue;
                }
                let stack = new(&line);
                assert_eq!(check(&stack).ok(), "Found no mistake in db.", "{line}");
                assert!(docker_config(&stack).contains("endpoint_mode: dnsrr"), "{line}");
            }
        }
    }
}

#[test]
fn a_wish_that_cannot_work_is_refused_with_its_remedy() {
    for (line, code, why) in [
        ("new galra", 64, "similar value exists: 'galera'"),
        ("new galera --backup backups", 78, "full path"),
        ("new galera --shared data", 64, "full path"),
        ("new galera --name 'a; b'", 64, "letters, digits"),
        ("new galera --page 3307", 64, "Choose another"),
        ("image etcd", 64, "--base"),
        ("image galera --base 'a\nRUN b'", 64, "image's name"),
    ] {
        run(&mut slotinit(line)).fails(code, why);
    }
}
