//! `install`, `doctor` and `/metrics`, as far as one machine shows them.

use std::net::TcpStream;
use std::process::Command;

use crate::common::{check_metrics, run, sh, until};
use crate::single::{has_started, start};
use crate::task::{BINARY, Node};

#[test]
#[ignore = "needs root"]
fn install_replaces_a_running_copy_with_one_that_any_user_can_run_in_an_empty_root() {
    let node = Node::new();
    let install = || sh("umask 077; $1 install $2", &[&BINARY, &node.path("volume")]);
    install();
    let mut old = Command::new(node.path("volume/slotinit"))
        .args(["wait", "-t", "60", "file:///none"])
        .spawn()
        .unwrap();
    assert!(install().starts_with("Installed"));
    assert!(old.try_wait().unwrap().is_none());
    old.kill().and_then(|()| old.wait()).unwrap();
    assert!(
        sh("ls -A $1; chroot --userspec=1:1 $1 /slotinit --version", &[&node.path("volume")])
            .starts_with("slotinit\nslotinit 0.")
    );
    run(Command::new(BINARY).args(["install", "/proc/none"])).fails(74, "Mount a writable volume");
}

#[test]
#[ignore = "needs root"]
fn doctor_goes_by_the_inits_flags_and_names_a_wrong_setting() {
    let node = Node::new();
    let task =
        start(&node, "a", &format!("--storage local --volume {}", node.path("volume").display()));
    task.await_reason("running");
    let doctor = |variable: &str| {
        let script = r#"nsenter --target $1 --pid --mount env $2 $3 doctor; echo "exit $?""#;
        run(Command::new("sh").args(["-c", script, "sh", &task.pid(), variable, BINARY])).out
    };
    let said = doctor("");
    assert!(
        said.contains("sees a lock on it")
            && said.contains("The agent says")
            && said.ends_with("exit 0\n"),
        "{said}"
    );
    for (variable, fault) in
        [("SLOTINIT_FORWARD=80", "LISTEN:TARGET"), ("SLOTINIT_FOWARD=1:2", "SLOTINIT_FORWARD?")]
    {
        let said = doctor(variable);
        assert!(
            said.contains("FAULT    [setting]")
                && said.contains(fault)
                && said.ends_with("exit 1\n"),
            "{said}"
        );
    }
    assert_eq!(sh("ls -A $1 | grep -c witness || true", &[&node.path("volume/.slotinit")]), "0");
}

#[test]
#[ignore = "needs root"]
fn metrics_count_what_happens() {
    let node = Node::new();
    let task = start(&node, "a", "SLOTINIT_SIDECAR_BAD=false --storage shared --forward 8000:9000");
    has_started(&node, "a");
    let shows = |line: &str| {
        until(line, || task.get("/metrics").1.contains(&format!("\nslotinit_{line}\n")))
    };
    let _client = TcpStream::connect("127.0.0.1:8000").unwrap();
    ["waiting_connections 1", "primary 0", r#"state{state="starting",reason="await-ready"} 1"#]
        .into_iter()
        .for_each(shows);
    let _server = std::net::TcpListener::bind("0.0.0.0:9000").unwrap();
    [
        "waiting_connections 0",
        "open_connections 1",
        "forwarded_connections_total 1",
        "primary 1",
        "lease_number 1",
    ]
    .into_iter()
    .for_each(shows);
    let metrics = task.get("/metrics").1;
    assert!(
        metrics.contains("\nslotinit_lease_age_seconds ")
            && !metrics.contains("\nslotinit_quorum ")
    );
    assert!(!metrics.contains("\nslotinit_sidecar_restarts_total 0\n"));
    check_metrics(&metrics);
}
