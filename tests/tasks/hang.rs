//! Hangs of NATS that the real server shows too seldom to be tested with it.

use crate::common::sh;
use crate::task::Node;

/// Its first run has the fault that `FAULT` names.
const SERVER: &str = r#"#!/usr/bin/perl
use IO::Select;
use IO::Socket::INET;
print("nats-server: v2.10.27\n"), exit if $ARGV[0] eq "--version";
my $fault = mkdir("$ENV{SLOTINIT_DATA}/jetstream") ? $ENV{FAULT} : "";
my $ports = IO::Select->new(map { IO::Socket::INET->new(LocalPort => $_, Listen => 9, ReuseAddr => 1) } 4222, 8222);
while (my ($port) = $ports->can_read) {
    my $client = $port->accept;
    sysread $client, my $request, 9999;
    my $silence = $fault eq "unheard" ? 3_600_000_000_000 : 1;
    print $client $port->sockport == 4222
        ? qq(MSG\r\n{"data":{"meta_cluster":{"leader":"member-2","replicas":[{"name":"member-1","active":$silence}]}}}\r\n)
        : $fault eq "behind" && $request =~ /healthz/
        ? "HTTP/1.0 503 No\r\n\r\nJetStream is not current with the meta leader"
        : qq(HTTP/1.0 200 OK\r\n\r\n"leader": "member-2");
}
"#;

fn is_started_again(fault: &str) {
    let node = Node::new();
    sh(r#"printf %s "$2" >"$1"; chmod +x "$1""#, &[&node.path("nats-server"), &SERVER]);
    let options = format!("FAULT={fault} NATS_PASSWORD=secret --driver nats --user 0");
    let task = node.start_recipe(&options, &["./nats-server"]);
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
