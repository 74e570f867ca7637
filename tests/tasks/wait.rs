//! `slotinit wait`, and `SLOTINIT_WAIT_FOR`.

use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use crate::common::{throughout, until};
use crate::single::start;
use crate::task::{BINARY, Node};

#[test]
#[ignore = "needs root"]
fn it_waits_for_each_kind_of_target_and_then_runs_the_command() {
    let node = Node::new();
    let service = start(&node, "a", "--ready \"exec:test -e up\"");
    let (port, flag) = (service.port, node.path("flag"));
    let targets = format!(
        "tcp://:9000 unix://socket file://{} dns://localhost http://localhost:{port}/primary ready://127.0.0.1:{port}",
        flag.display()
    );
    let waiter = node.start(&format!("wait {targets}"), &["bash", "-c", "echo ran; exit 5"]);
    waiter.await_log("dns://localhost is ready");
    for why in [
        "9000 (Connection refused",
        "flag (No such file",
        "(it answers 503",
        "(0 of 1 tasks serve)",
    ] {
        waiter.await_log(why);
    }
    let _tcp = TcpListener::bind("127.0.0.1:9000").unwrap();
    let _unix = UnixListener::bind(node.path("socket")).unwrap();
    fs::write(node.path("up"), "").unwrap();
    until("only the file is missing", || waiter.log().matches(" is ready").count() == 5);
    throughout(1, "the command waits", || !waiter.log().contains("ran\n"));
    fs::write(flag, "").unwrap();
    assert!(waiter.wait() == 5 && waiter.log().ends_with("ran\n"));
}

#[test]
#[ignore = "needs root"]
fn alone_it_exits_with_0_only_if_all_is_ready() {
    let node = Node::new();
    assert_eq!(node.start("SLOTINIT_DRIVER=galera wait file:///", &[]).wait(), 0);
    let late = node.start("wait --timeout 1s dns://localhost?count=2", &[]);
    assert!(late.wait() == 75 && late.log().contains("(1 of 2 addresses)"));
    let stopped = node.start("wait localhost:9", &[]);
    stopped.await_log("Waiting for tcp://localhost:9");
    assert_eq!(stopped.stop(), 143);
    for (target, remedy) in [
        ("db", "tcp://HOST:PORT"),
        ("ready://db?count=2", "members=N"),
        ("https://me:hunter2@db", "does not speak TLS"),
    ] {
        let wrong = node.start(&format!("wait {target}"), &[]);
        assert!(
            wrong.wait() == 64 && wrong.log().contains(remedy) && !wrong.log().contains("hunter2"),
            "{target}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn under_a_driver_the_wait_comes_before_the_lease_and_shows_in_health() {
    let node = Node::new();
    let task = start(&node, "a", "--wait-for 'file://one, file://two'");
    task.await_reason("await-targets");
    task.slotinit("health").fails(1, "file://two");
    assert!(!node.path("volume/.slotinit").exists());
    ["one", "two"].iter().for_each(|name| fs::write(node.path(name), "").unwrap());
    task.await_reason("running");
    assert_eq!(task.stop(), 0);

    // The first must be guarded by the driver. The second, in its program, must not be again.
    let inner = [BINARY, "wait", "file://one", "--", "printenv", "SLOTINIT_LEASE"];
    let outer = node.start("SLOTINIT_DRIVER=single SLOTINIT_VOLUME=volume wait file://one", &inner);
    assert!(outer.wait() == 0 && outer.log().contains("\n2\n") && !outer.log().contains("WARN"));
}

#[test]
#[ignore = "needs root"]
fn a_standby_alone_does_not_serve() {
    let node = Node::new();
    let holder = start(&node, "a", "");
    holder.await_reason("running");
    let standby = start(&node, "b", "");
    standby.await_reason("standing-by");
    let waiter = node.start(&format!("wait ready://127.0.0.1:{}", standby.port), &[]);
    waiter.await_log("0 of 1 tasks serve");
    holder.stop();
    assert_eq!(waiter.wait(), 0);
}
