//! The server's and the Sentinel's configuration. Both are made anew for each start.

use std::ffi::OsString;
use std::net::IpAddr;

use sha2::{Digest, Sha256};

use crate::drivers::argv::{self, LOSES_WRITES, OURS, OUTSIDE_THE_SEAT};
use crate::drivers::{Launch, any_address, variables};
use crate::timing;

pub(super) const ACCOUNT: &str = "slotinit";
pub(super) const PORT: u16 = 6379;
pub(super) const SENTINEL_PORT: u16 = 26379;
/// What clients ask a Sentinel for.
pub(super) const SET: &str = "mymaster";
/// As `min-replicas-to-write`, it shuts out every write.
pub(super) const CLOSED: usize = 999;
pub(super) const PASSWORDS: [&str; 2] = ["VALKEY_PASSWORD", "REDIS_PASSWORD"];

/// The user's part. It has no `Debug` on purpose.
pub(super) struct Config {
    /// The user's file, as a line of ours.
    include: String,
    pub options: Vec<OsString>,
    /// How clients log in, as a rule of the access list.
    login: String,
}

impl Config {
    pub fn read(args: &[OsString]) -> Result<Self, String> {
        let (include, options) = match args.split_first() {
            Some((file, rest)) if !file.as_encoded_bytes().starts_with(b"-") => {
                let file = std::path::absolute(file).map_err(|error| error.to_string())?;
                (format!("include {}\n", quoted(file.as_os_str().as_encoded_bytes())), rest)
            }
            _ => (String::new(), args),
        };
        argv::refuse(argv::options(options), objection)?;
        let login = match variables::get(PASSWORDS[0])?.or(variables::get(PASSWORDS[1])?) {
            Some(password) => hashed(&password),
            None if variables::flag("ALLOW_EMPTY_PASSWORD")? == Some(true) => "nopass".into(),
            None => {
                return Err(
                    "set VALKEY_PASSWORD_FILE, or ALLOW_EMPTY_PASSWORD=yes to let anyone in".into(),
                );
            }
        };
        Ok(Self { include, options: options.into(), login })
    }

    /// The user's file may change what comes before it. It starts closed to writes and to promotion.
    pub fn server(&self, launch: &Launch, passwords: &[String], primary: IpAddr) -> String {
        let follows =
            if launch.join.is_some() { format!("{primary} {PORT}") } else { "no one".into() };
        format!(
            "appendfsync always\nrepl-diskless-sync-delay 0\nrepl-ping-replica-period 1\n{}{}\
             port {PORT}\nappendonly yes\nappenddirname appendonlydir\nappendfilename appendonly.aof\n\
             replicaof {follows}\nreplica-announce-ip {}\nreplica-read-only yes\nreplica-priority 0\n\
             masteruser {ACCOUNT}\nmasterauth {}\nmin-replicas-to-write {CLOSED}\nmin-replicas-max-lag {}\n",
            self.include,
            self.common(launch, passwords),
            launch.address,
            passwords[0],
            timing::DOWN_AFTER.as_secs() - 1,
        )
    }

    /// It takes part in no failover before it is told how many members there are.
    pub fn sentinel(
        &self,
        launch: &Launch,
        passwords: &[String],
        primary: IpAddr,
        term: u64,
    ) -> String {
        let down_after = timing::DOWN_AFTER.as_millis();
        let lines = [
            format!("myid {:0>40}", launch.seat.to_string()),
            format!("announce-ip {}", launch.address),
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
        format!("{}port {SENTINEL_PORT}\n{lines}", self.common(launch, passwords))
    }

    fn common(&self, launch: &Launch, passwords: &[String]) -> String {
        let own: Vec<String> = passwords.iter().map(|password| hashed(password)).collect();
        format!(
            "bind {}\nprotected-mode no\ndaemonize no\n\
             user default on {} ~* &* +@all\nuser {ACCOUNT} on {} ~* &* +@all\n",
            any_address(launch.address),
            self.login,
            own.join(" ")
        )
    }
}

fn objection(name: &str) -> Option<&'static str> {
    Some(match name {
        "requirepass" => "others can read a command line. Set VALKEY_PASSWORD_FILE",
        "dir" | "appenddirname" | "appendfilename" | "dbfilename" => OUTSIDE_THE_SEAT,
        "min-replicas-to-write"
        | "min-slaves-to-write"
        | "min-replicas-max-lag"
        | "min-slaves-max-lag" => LOSES_WRITES,
        "replicaof"
        | "slaveof"
        | "sentinel"
        | "cluster-enabled"
        | "port"
        | "bind"
        | "daemonize"
        | "masterauth"
        | "masteruser"
        | "primaryauth"
        | "primaryuser"
        | "replica-priority"
        | "slave-priority"
        | "replica-announce-ip"
        | "replica-announce-port" => OURS,
        "user" | "include" => "put it in a config file, and give that as the first argument",
        "aclfile" => "slotinit's own account could not be added. Use `user` lines in a config file",
        _ => return None,
    })
}

fn hashed(password: &str) -> String {
    format!("#{}", hex::encode(Sha256::digest(password)))
}

fn quoted(text: &[u8]) -> String {
    format!("\"{}\"", text.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>())
}
