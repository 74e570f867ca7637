//! A hang of NATS that the real server shows too seldom to be tested with it.

use crate::common::sh;
use crate::task::Node;

const SERVER: &str = r#"#!/usr/bin/perl
use IO::Socket::INET;
print("nats-server: v2.10.27\n"), exit if $ARGV[0] eq "--version";
my $hangs = mkdir "$ENV{SLOTINIT_DATA}/jetstream";
my $server = IO::Socket::INET->new(LocalPort => 8222, Listen => 9, ReuseAddr => 1);
while (my $client = $server->accept) {
    my $request = do { local $/ = "\r\n\r\n"; <$client> };
    print $client $hangs && $request =~ /healthz/
        ? "HTTP/1.0 503 No\r\n\r\nJetStream is not current with the meta leader"
        : qq(HTTP/1.0 200 OK\r\n\r\n"leader": "member-1");
}
"#;

#[test]
#[ignore = "needs root"]
fn a_server_that_never_follows_its_leader_is_started_again() {
    let node = Node::new();
    sh(r#"printf %s "$2" >"$1"; chmod +x "$1""#, &[&node.path("nats-server"), &SERVER]);
    let options = "NATS_PASSWORD=secret --driver nats --user 0";
    let task = node.start_recipe(options, &["./nats-server"]);
    task.await_reason("serving");
    assert_eq!(task.log().matches("so it is started again").count(), 1);
}
