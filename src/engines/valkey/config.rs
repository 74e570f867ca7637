//! The server's and the Sentinel's configuration. Both are made anew for each start.

use std::net::IpAddr;

use super::accounts::hashed;
use super::data::{LOG, LOG_FOLDER};
use super::grammar::Directive;
use super::options::Options;
use crate::core::timing;
use crate::engines::StartSpec;
use crate::engines::support::any_address;
use crate::storage::SeatDir;

pub(super) const ACCOUNT: &str = "slotinit";
pub(super) const PORT: u16 = 6379;
pub(super) const SENTINEL_PORT: u16 = 26379;
/// What clients ask a Sentinel for.
pub(super) const SET: &str = "mymaster";
/// As `min-replicas-to-write`, it shuts out every write.
pub(super) const CLOSED: usize = 999;

/// The user's settings may change what comes before them. It starts closed to writes and to promotion.
pub(super) fn server(
    options: &Options,
    seat: &SeatDir,
    spec: &StartSpec,
    passwords: &[String],
    primary: IpAddr,
) -> String {
    let follows =
        if spec.mode.begins_epoch() { "no one".into() } else { format!("{primary} {PORT}") };
    let theirs = [options.directives(&seat.data(), &seat.scratch()), options.accounts.at_start()];
    let theirs: String = theirs.iter().flatten().map(Directive::line).collect();
    format!(
        "appendfsync always\nrepl-diskless-sync-delay 0\nrepl-ping-replica-period 1\n{theirs}{}\
         port {PORT}\nappendonly yes\nappenddirname {LOG_FOLDER}\nappendfilename {LOG}\n\
         replicaof {follows}\nreplica-announce-ip {}\nreplica-read-only yes\nreplica-priority 0\n\
         masteruser {ACCOUNT}\nmasterauth {}\nmin-replicas-to-write {CLOSED}\nmin-replicas-max-lag {}\n",
        common(spec, passwords),
        spec.address,
        passwords[0],
        timing::DOWN_AFTER.as_secs() - 1,
    )
}

/// It takes part in no failover before it is told how many members there are.
pub(super) fn sentinel(
    options: &Options,
    spec: &StartSpec,
    passwords: &[String],
    primary: IpAddr,
    term: u64,
) -> String {
    let down_after = timing::DOWN_AFTER.as_millis();
    let lines = [
        format!("myid {:0>40}", spec.seat.to_string()),
        format!("announce-ip {}", spec.address),
        format!("sentinel-user {ACCOUNT}"),
        format!("sentinel-pass {}", passwords[0]),
        format!("current-epoch {term}"),
        format!("monitor {SET} {primary} {PORT} {CLOSED}"),
        format!("config-epoch {SET} {term}"),
        format!("auth-user {SET} {ACCOUNT}"),
        format!("auth-pass {SET} {}", passwords[0]),
        format!("down-after-milliseconds {SET} {down_after}"),
        format!("failover-timeout {SET} {}", 2 * down_after),
        format!("parallel-syncs {SET} 99"),
    ];
    let lines: String = lines.iter().map(|line| format!("sentinel {line}\n")).collect();
    let clients = &options.accounts.of_sentinel;
    format!("{}user default {clients}\nport {SENTINEL_PORT}\n{lines}", common(spec, passwords))
}

fn common(spec: &StartSpec, passwords: &[String]) -> String {
    let own: Vec<String> = passwords.iter().map(|password| hashed(password.as_bytes())).collect();
    format!(
        "bind {}\nprotected-mode no\ndaemonize no\nuser {ACCOUNT} on {} ~* &* +@all\n",
        any_address(spec.address),
        own.join(" ")
    )
}
