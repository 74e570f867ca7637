//! What a stand-in for NATS must show: hangs that the real server has too seldom, an old version, and
//! a kill during the checks at the start.

use crate::common::sh;
use crate::task::{Node, Task};

/// Its first run has the fault that `FAULT` names.
const SERVER: &str = r#"#!/usr/bin/perl
use IO::Socket::INET;
kill "KILL", $$ if $ENV{FAULT} eq "killed";
print("nats-server: v", $ENV{FAULT} eq "old" ? "2.9.10" : "2.10.27", "\n"), exit if $ARGV[0] eq "--version";
exit 1 if $ARGV[1] =~ /trial/;
sleep if $ARGV[1] =~ /witness/;
my $fault = mkdir("$ENV{SLOTINIT_DATA}/jetstream") ? $ENV{FAULT} : "";
my $silence = $fault eq "unheard" ? 3_600_000_000_000 : 1;
my $health = $fault eq "behind" ? '"error":"JetStream is not current with the meta leader"' : '"status":"ok"';
my $leader = $fault eq "leaderless" ? "" : "member-2";
my $cluster = qq("meta_cluster":{"leader":"$leader","cluster_size":2,"replicas":[{"peer":"SH3Rw2S9","active":$silence}]});
my $port = IO::Socket::INET->new(LocalPort => 4222, Listen => 9, ReuseAddr => 1);
while (my $client = $port->accept) {
    next if fork;
    print $client "INFO {}\r\n";
    while (<$client>) {
        $cluster = '"disabled":true' if $fault eq "full" && -e "$ENV{SLOTINIT_DATA}/full";
        my $answer = qq({"total":0,"server":{"name":"member-2"},"data":{$health,$cluster,"routes":[{"remote_id":"B"}]}});
        print $client "MSG $1 1 ", length $answer, "\r\n$answer\r\n" if /^PUB \S+ (\S+)/;
    }
    exit;
}
"#;

fn start<'a>(node: &'a Node, fault: &str) -> Task<'a> {
    sh(r#"printf %s "$2" >"$1"; chmod +x "$1""#, &[&node.path("nats-server"), &SERVER]);
    let options = format!("FAULT={fault} NATS_PASSWORD=secret --driver nats --user 0");
    node.start_recipe(&options, &["./nats-server"])
}

fn is_started_again(fault: &str) {
    let node = Node::new();
    let task = start(&node, fault);
    task.await_reason("serving");
    assert_eq!(task.log().matches("so it is started again").count(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_server_that_never_follows_its_leader_is_started_again() {
    is_started_again("behind");
}

#[test]
#[ignore = "needs root"]
fn a_healthy_server_that_its_leader_does_not_hear_is_started_again() {
    is_started_again("unheard");
}

#[test]
#[ignore = "needs root"]
fn a_server_that_reaches_a_majority_and_finds_no_leader_is_started_again() {
    is_started_again("leaderless");
}

#[test]
#[ignore = "needs root"]
fn a_server_that_has_turned_jetstream_off_is_started_again() {
    let node = Node::new();
    let task = start(&node, "full");
    task.await_reason("serving");
    sh(r#"cd "$1"/slotinit.seats/*/data; touch full"#, &[&node.path("volume")]);
    task.await_log("so it is started again");
    task.await_reason("serving");
}

#[test]
#[ignore = "needs root"]
fn a_server_that_is_too_old_is_refused() {
    let node = Node::new();
    let task = start(&node, "old");
    task.await_log("NATS 2.9.10 is too old");
    assert_eq!(task.wait(), 78);
}

#[test]
#[ignore = "needs root"]
fn a_kill_during_the_checks_is_not_blamed_on_the_settings() {
    let node = Node::new();
    let task = start(&node, "killed");
    task.await_log("nats-server was killed before it ended");
    assert_eq!(task.wait(), 70);
}
