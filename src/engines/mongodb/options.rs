//! What becomes of each of the user's settings for mongod.

use std::path::Path;

use crate::engines::support::argv::{LOSES_WRITES, OURS, OUTSIDE_THE_SEAT};

pub(super) const LOG_FILE: [&str; 4] =
    ["systemLog.destination", "systemLog.path", "systemLog.logAppend", "systemLog.logRotate"];

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Keep,
    /// It is kept if the engine's user has this access to the path that it names.
    Needs(Access),
    /// It names a file in the volume, where several members may have their seats.
    Move,
    /// slotinit sets it, to the same effect.
    Implied,
    SetName(String),
    Refuse(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
}

impl Access {
    /// The arguments for `test`.
    pub fn test(self, path: &Path) -> Vec<&Path> {
        let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(".".as_ref());
        match self {
            Self::Read => vec!["-r".as_ref(), path],
            Self::Write => vec!["-w".as_ref(), path, "-o".as_ref(), "-w".as_ref(), folder],
        }
    }

    pub fn lack(self, path: &str) -> String {
        match self {
            Self::Read => format!("the engine's user cannot read {path}"),
            Self::Write => format!("the engine's user cannot write {path}"),
        }
    }
}

/// `name` is the one in a YAML file, which mongod also gives to its flags.
pub(super) fn judge(name: &str, value: &str, volume: &Path) -> Verdict {
    use Verdict::{Implied, Keep, Move, Needs, Refuse, SetName};
    let is_off = matches!(value, "false" | "0");
    let is_in_volume = || std::path::absolute(value).is_ok_and(|path| path.starts_with(volume));
    match name {
        "config" | "configExpand" | "outputConfig" => Implied,
        "replication.replSet" | "replication.replSetName" => {
            SetName(value.split('/').next().unwrap_or(value).into())
        }

        // Data in another folder would be passed over for an empty seat.
        "storage.dbPath" if Path::new(value) != volume && Path::new(value).exists() => {
            Refuse(OUTSIDE_THE_SEAT)
        }
        "storage.dbPath" => Implied,
        "systemLog.path"
        | "auditLog.path"
        | "processManagement.pidFilePath"
        | "setParameter.diagnosticDataCollectionDirectoryPath" => {
            if is_in_volume() {
                Move
            } else {
                Needs(Access::Write)
            }
        }
        "net.unixDomainSocket.pathPrefix" if is_in_volume() => {
            Refuse("members on one volume would share the socket. Name a folder outside the volume")
        }
        "processManagement.timeZoneInfo" | "net.tls.certificateKeyFile" | "net.tls.CAFile" => {
            Needs(Access::Read)
        }

        "net.port" if value == super::PORT.to_string() => Implied,
        "net.port" => Refuse("members use port 27017. Publish that under another number"),
        "net.bindIpAll" => Implied,
        "net.bindIp" if value.split(',').any(|it| matches!(it.trim(), "*" | "0.0.0.0" | "::")) => {
            Implied
        }
        "net.bindIp" => Refuse("members and clients reach a task at an address that changes"),
        "net.tls.mode" if value == "requireTLS" => {
            Refuse("slotinit asks the server without TLS. Use preferTLS")
        }

        "security.keyFile" => Implied,
        "security.authorization" if value == "enabled" => Implied,
        "security.clusterAuthMode" if value == "keyFile" => Implied,
        "security.transitionToAuth" if is_off => Implied,
        "security.authorization" | "security.clusterAuthMode" | "security.transitionToAuth" => {
            Refuse("authentication is always on, with a key from the cluster's secret")
        }

        "storage.engine" if value != "wiredTiger" => Refuse(LOSES_WRITES),
        "storage.wiredTiger.engineConfig.configString"
            if ["log=", "in_memory", "transaction_sync"]
                .iter()
                .any(|key| value.replace(' ', "").split(',').any(|it| it.starts_with(key))) =>
        {
            Refuse(LOSES_WRITES)
        }
        "setParameter.createRollbackDataFiles" if is_off => {
            Refuse("writes that are rolled back would be deleted")
        }
        "processManagement.fork" if is_off => Implied,
        "processManagement.fork" => Refuse("the server must stay in the foreground"),
        "repair" | "restore" | "upgrade" | "setParameter.recoverFromOplogAsStandalone"
            if !is_off =>
        {
            Refuse(LOSES_WRITES)
        }
        "shutdown" | "maintenanceMode" | "storage.queryableBackupMode" if !is_off => Refuse(OURS),
        _ if name.starts_with("sharding.") => Refuse("the driver runs a replica set, and no shard"),
        _ => Keep,
    }
}

/// The engine's user may not open the container's output by name, but has it already.
pub(super) fn is_output(path: &str) -> bool {
    let outputs = ["/dev/stdout", "/dev/stderr", "/dev/fd/1", "/proc/1/fd/1", "/proc/self/fd/1"];
    outputs.contains(&path)
}

/// A search server, a directory, a key server, or one that says if a certificate is revoked.
pub(super) fn leads_to_other_hosts(name: &str) -> bool {
    let name = name.to_lowercase();
    let words = ["host", "ldap", "kmip", "oidc", "sasl", "net.tls.", "authenticationmechanisms"];
    words.iter().any(|word| name.replace("localhost", "").contains(word))
}

/// As in the official image, the server of the first start goes without these.
pub(super) fn is_only_for_a_member(name: &str) -> bool {
    let sections = ["net.", "security.", "replication.", "processManagement.pid"];
    let is_socket = name == "net.unixDomainSocket.enabled";
    LOG_FILE.contains(&name) || (sections.iter().any(|it| name.starts_with(it)) && !is_socket)
}

/// A setting's name in the format of `key = value` lines.
pub(super) fn old_name(name: &str) -> &str {
    match name {
        "systemLog.path" => "logpath",
        "security.authorization" => "noauth",
        "storage.engine" => "storageEngine",
        _ => name.rsplit('.').next().unwrap_or(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(setting: &str) -> Verdict {
        let (name, value) = setting.split_once(' ').unwrap();
        judge(name, value, "/data/db".as_ref())
    }

    #[test]
    fn the_usual_settings_are_taken() {
        assert_eq!(verdict("replication.replSet shop/a:1"), Verdict::SetName("shop".into()));
        assert_eq!(verdict("systemLog.path /data/db/mongod.log"), Verdict::Move);
        assert_eq!(verdict("storage.directoryPerDB true"), Verdict::Keep);
        for setting in ["storage.dbPath /data/db/", "net.bindIp ::,0.0.0.0", "net.port 27017"] {
            assert_eq!(verdict(setting), Verdict::Implied, "{setting}");
        }
    }

    #[test]
    fn only_a_setting_for_another_server_needs_dns() {
        assert!(leads_to_other_hosts("setParameter.mongotHost"));
        assert!(!leads_to_other_hosts("setParameter.enableLocalhostAuthBypass"));
    }

    #[test]
    fn a_setting_that_breaks_a_promise_is_refused() {
        for setting in [
            "storage.dbPath /tmp",
            "net.bindIp 127.0.0.1",
            "net.tls.mode requireTLS",
            "security.authorization disabled",
            "storage.engine devnull",
            "storage.wiredTiger.engineConfig.configString cache_size=1G, log=(enabled=false)",
            "setParameter.createRollbackDataFiles false",
            "sharding.clusterRole shardsvr",
            "repair true",
        ] {
            assert!(matches!(verdict(setting), Verdict::Refuse(_)), "{setting}");
        }
    }
}
