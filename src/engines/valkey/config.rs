//! The server's configuration, which is made anew for each start.

use std::os::unix::ffi::OsStrExt;

use super::accounts::hashed;
use super::data::{LOG, LOG_FOLDER};
use super::grammar::{Directive, quoted};
use super::options::Options;
use super::resp::Login;
use super::server::Server;
use crate::storage::SeatDir;

pub(super) const ACCOUNT: &str = "slotinit";
/// Where clients reach the gate.
pub(super) const PORT: u16 = 6379;
/// Where the server takes TLS from the gate, on loopback.
pub(super) const INNER_TLS_PORT: u16 = 16380;
/// The server's places beyond those of the clients. Without them, clients could lock the agent and
/// the replicas out.
const RESERVED_CONNECTIONS: u32 = 64;

/// The user's settings may change what comes before them.
pub(super) fn server(options: &Options, seat: &SeatDir, login: &Login, server: &Server) -> String {
    let theirs = [options.directives(&seat.data(), &seat.scratch()), options.accounts.at_start()];
    let theirs: String = theirs.iter().flatten().map(Directive::line).collect();
    let announced = server.address.map_or(String::new(), |address| {
        format!("replica-announce-ip {address}\nreplica-announce-port {PORT}\n")
    });
    format!(
        "appendfsync {}\nrepl-diskless-sync-delay 0\nrepl-backlog-size 10mb\n{theirs}\
         port 0\nbind 127.0.0.1\ntls-port {}\nunixsocket {}\nunixsocketperm 700\n\
         protected-mode no\ndaemonize no\nuser {ACCOUNT} on {} ~* &* +@all\n\
         appendonly yes\nappenddirname {LOG_FOLDER}\nappendfilename {LOG}\n\
         stop-writes-on-bgsave-error no\npropagation-error-behavior panic-on-replicas\n\
         repl-ping-replica-period 1\nreplicaof 127.0.0.1 {}\nmasterauth {}\nmaxclients {}\n{announced}",
        if options.allows_unsafe { "everysec" } else { "always" },
        if options.tls_port.is_some() { INNER_TLS_PORT } else { 0 },
        quoted(login.socket.as_os_str().as_bytes()),
        hashed(login.password.as_bytes()),
        server.tunnel.port,
        server.identity.token,
        options.max_clients.saturating_add(RESERVED_CONNECTIONS),
    )
}
