//! A task is green only while a client would be served, and says so to whoever asks.

use std::fs;
use std::net::TcpStream;

use crate::common::{sh, until};
use crate::recipes::{ENGINE, RECIPE};
use crate::task::Node;

/// Listens on port 9001 of the address that it is given.
const LISTENER: &str = r#"use IO::Socket::INET;
    my $port = IO::Socket::INET->new(LocalAddr => "$ARGV[0]:9001", Listen => 9, ReuseAddr => 1) or die;
    open my $ready, '>', 'ready'; open my $rows, '>', "$ENV{SLOTINIT_DATA}/rows"; $port->accept while 1"#;

#[test]
#[ignore = "needs root"]
fn a_program_that_listens_only_on_loopback_is_not_ready() {
    let node = Node::new();
    sh("ip address add 10.9.9.9/32 dev lo", &[]);
    let options = "--driver single --volume volume --address 10.9.9.9 --forward 9000:9001";
    let hidden = node.start(options, &["perl", "-e", LISTENER, "127.0.0.1"]);
    hidden.await_log("nothing listens on 10.9.9.9:9001");
    assert_eq!(hidden.get("/ready").0, 503);
    hidden.stop();
    node.start(options, &["perl", "-e", LISTENER, "0.0.0.0"]).await_reason("running");
}

#[test]
#[ignore = "needs root"]
fn a_primary_whose_forwarded_port_leads_nowhere_is_not_ready() {
    let node = Node::new();
    fs::write(node.path("recipe.toml"), RECIPE).unwrap();
    let task = node.start_recipe("--forward 9000:9001", &ENGINE);
    task.await_reason("unreachable");
    assert_eq!(task.get("/ready").0, 503);
    assert!(task.slotinit("status").out.contains("nothing listens on 127.0.0.1:9001"));
}

#[test]
#[ignore = "needs root"]
fn the_forwarder_names_a_target_that_refuses_connections() {
    let node = Node::new();
    fs::write(node.path("recipe.toml"), RECIPE).unwrap();
    let task = node.start_recipe("--forward 9000:9001", &ENGINE);
    task.await_log("is now the primary");
    let _client = TcpStream::connect("127.0.0.1:9000").unwrap();
    task.await_log("127.0.0.1:9001 takes none: Connection refused");
}

#[test]
#[ignore = "needs root"]
fn an_engines_death_shows_during_a_step_that_never_ends() {
    let node = Node::new();
    fs::write(node.path("recipe.toml"), RECIPE).unwrap();
    let hook = "--stop-timeout 1h --hook-timeout 1h \
                --hook-before-stop 'sh -c \"echo the hook runs; sleep infinity\"'";
    let engine = r#"touch ready "$SLOTINIT_DATA/rows"; until [ -e die ]; do sleep 0.05; done"#;
    let task = node.start_recipe(hook, &["sh", "-c", engine]);
    let is_synced = || task.get("/status").1.contains("synced");
    until("it serves", is_synced);
    task.signal("TERM");
    task.await_log("the hook runs");
    fs::write(node.path("die"), "").unwrap();
    task.await_reason("engine-ended");
    assert!(!is_synced() && task.get("/ready").0 == 503);
}

#[test]
#[ignore = "needs root"]
fn a_command_with_only_a_wait_has_health_status_and_metrics() {
    let node = Node::new();
    let target = format!("file://{}", node.path("hunter2").display());
    let task = node.start(&format!("--wait-for {target}"), &["sleep", "300"]);
    task.await_reason("await-targets");
    assert!(task.slotinit("status").out.contains("hunter2"));
    assert!(["/status", "/health"].iter().all(|path| !task.get(path).1.contains("hunter2")));
    task.slotinit("health").fails(1, "await-targets");
    fs::write(node.path("hunter2"), "").unwrap();
    until("it is healthy", || task.slotinit("health").code == 0);
    assert!(task.get("/metrics").1.contains("slotinit_sidecar_restarts_total 0"));
}

#[test]
#[ignore = "needs root"]
fn no_empty_cluster_is_founded_beside_an_unknown_folder() {
    let node = Node::new();
    fs::write(node.path("recipe.toml"), RECIPE).unwrap();
    sh("mkdir -p $1/18/docker && touch $1/18/docker/table", &[&node.path("volume")]);
    let task = node.start_recipe("", &ENGINE);
    task.await_reason("cluttered");
    assert!(
        task.get("/metrics").1.contains(r#"slotinit_tasks_needing_help{reason="cluttered"} 1"#)
    );
    assert!(node.journal().is_empty());
    fs::rename(node.path("volume/18"), node.path("18")).unwrap();
    task.await_reason("serving");
}

#[test]
#[ignore = "needs root"]
fn single_starts_on_an_unused_local_volume_only_with_consent() {
    let node = Node::new();
    let start = |more: &str| {
        let options = format!("--driver single --volume volume --peers 127.0.0.1 {more}");
        node.start(&options, &["sh", "-c", "echo run >>journal; exec sleep 300"])
    };
    let in_swarm = "--task shop_app.1.0123456789abcdefghijklmno";
    let forbidden = start("--bootstrap never");
    forbidden.await_reason("unused-volume");
    forbidden.stop();
    let moved = start(in_swarm);
    moved.await_reason("unused-volume");
    assert!(node.journal().is_empty() && moved.get("/ready").0 == 503);
    moved.slotinit("recover --yes").ok();
    moved.await_reason("running");
    moved.stop();
    start(in_swarm).await_reason("running");
}

#[test]
#[ignore = "needs root"]
fn a_setting_that_would_do_nothing_is_refused() {
    let node = Node::new();
    for options in ["--volume volume", "--driver single --volume volume --bootstrap-expect 2"] {
        assert_eq!(node.start(options, &["true"]).wait(), 78, "{options}");
    }
    assert_eq!(node.start("--driver none --volume volume", &["true"]).wait(), 0);
}
