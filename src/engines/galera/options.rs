//! The user's own options for mariadbd: which to refuse, and which to overrule.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::Path;

use crate::engines::support::argv::OUTSIDE_THE_SEAT;
use crate::net::address;

pub(super) const ALLOW_UNSAFE: &str = "MARIADB_ALLOW_UNSAFE";

/// One option from a config file or the command line, in its plain spelling.
pub(super) struct UserOption {
    name: String,
    value: String,
}

/// The user's options, in the order in which mariadbd reads them.
pub(super) struct Options(Vec<UserOption>);

const BOOTSTRAP: &str = "slotinit alone decides which member starts the cluster";
const TLS: &str = "slotinit derives the members' certificates from the cluster secret";

/// slotinit's own value comes last, and wins.
const OVERRIDDEN: &[&str] = &[
    "wsrep-cluster-name",
    "wsrep-node-name",
    "wsrep-node-address",
    "wsrep-sst-receive-address",
    "wsrep-sst-donor",
];

/// Files that the server writes. Given only a name, it keeps them with the data.
const OWN_FILES: &[&str] = &[
    "log-bin",
    "log-bin-index",
    "relay-log",
    "relay-log-index",
    "relay-log-info-file",
    "master-info-file",
    "log-error",
    "log-tc",
    "log-ddl-recovery",
    "general-log-file",
    "slow-query-log-file",
    "log-slow-query-file",
    "server-audit-file-path",
    "sql-error-log-filename",
    "innodb-buffer-pool-filename",
];
/// Folders for parts of the data.
const OWN_FOLDERS: &[&str] = &[
    "innodb-data-home-dir",
    "innodb-log-group-home-dir",
    "innodb-undo-directory",
    "aria-log-dir-path",
    "wsrep-data-home-dir",
];
/// Paths that several members can share, or that slotinit replaces in any case.
const HARMLESS_PATHS: &[&str] = &[
    "datadir",
    "socket",
    "pid-file",
    "tmpdir",
    "init-file",
    "secure-file-priv",
    "plugin-dir",
    "ssl-ca",
    "ssl-capath",
    "ssl-cert",
    "ssl-crl",
    "ssl-key",
    "ft-stopword-file",
    "file-key-management-filename",
];

/// What the judgement of an option depends on.
pub(super) struct Environment<'a> {
    pub volume: &'a Path,
    pub allows_unsafe: bool,
    /// Whether a file there would go with the task.
    pub vanishes: fn(&Path) -> bool,
}

/// Something to say about one option. It leaves out the value, which may be a password.
#[derive(Debug, PartialEq)]
pub(super) struct Remark {
    pub name: String,
    pub text: String,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Verdict {
    /// The names of the options that must go.
    pub dropped: Vec<String>,
    /// What takes their place.
    pub arguments: Vec<String>,
    pub remarks: Vec<Remark>,
}

/// The arguments without this option, whose value may be an argument of its own.
pub(super) fn without(name: &str, arguments: Vec<OsString>) -> Vec<OsString> {
    let mut is_named = false;
    let stays = |argument: &OsString| {
        let argument = argument.to_string_lossy();
        if argument.starts_with('-') {
            is_named = UserOption::parse(&argument).is_some_and(|given| given.name == name);
        }
        !is_named
    };
    arguments.into_iter().filter(stays).collect()
}

/// An option's name without the spellings that mariadbd ignores, and whether it is negated.
pub(super) fn plain_name(name: &str) -> (String, bool) {
    let name = name.trim().to_ascii_lowercase().replace('_', "-");
    let name = name.trim_start_matches("loose-").trim_start_matches("enable-");
    let negated = name.strip_prefix("skip-").or(name.strip_prefix("disable-"));
    (negated.unwrap_or(name).into(), negated.is_some())
}

impl UserOption {
    fn parse(text: &str) -> Option<Self> {
        if let Some(directory) = text.strip_prefix("-h") {
            return Some(Self { name: "datadir".into(), value: directory.into() });
        }
        let (name, value) = text.strip_prefix("--")?.split_once('=').unwrap_or((&text[2..], "ON"));
        let (name, is_negated) = plain_name(name);
        let value = match (is_negated, is_off(value.trim())) {
            (false, _) => value.trim(),
            (true, false) => "OFF",
            (true, true) => "ON",
        };
        Some(Self { name, value: value.into() })
    }

    /// mariadbd takes any unique start of a name. An ambiguous one fails its own check.
    fn is(&self, name: &str) -> bool {
        self.name == name || (self.name.len() > 6 && name.starts_with(&self.name))
    }

    fn has(&self, values: &[&str]) -> bool {
        values.iter().any(|value| value.eq_ignore_ascii_case(&self.value))
    }

    fn objection(&self, volume: &Path) -> Option<&'static str> {
        let starts = ["wsrep-new-cluster", "wsrep-recover", "wsrep-start-position", "bootstrap"];
        Some(match self {
            _ if starts.iter().any(|name| self.is(name)) && !is_off(&self.value) => BOOTSTRAP,
            _ if self.is("wsrep-cluster-address") && !self.value.is_empty() => {
                "slotinit finds the members itself. SLOTINIT_PEERS says where to look"
            }
            _ if (self.is("wsrep-on") && is_off(&self.value))
                || (self.name == "wsrep-provider" && self.has(&["none"])) =>
            {
                "a member that does not replicate would diverge from the others"
            }
            _ if self.is("binlog-format") && !self.has(&["ROW", "2"]) => "Galera needs ROW",
            _ if self.is("wsrep-sst-method") && !self.has(&["mariabackup", "mariadb-backup"]) => {
                "only mariabackup copies over TLS, and leaves a half copy that can be told from a whole one"
            }
            _ if (self.is("grant-tables") && is_off(&self.value)) || self.is("wsrep-sst-auth") => {
                "slotinit uses an account of its own in the server"
            }
            _ if self.name == "datadir" && Path::new(&self.value) != volume => OUTSIDE_THE_SEAT,
            _ if (self.is("networking") && is_off(&self.value))
                || (self.is("bind-address") && self.value.split(',').all(is_out_of_reach)) =>
            {
                "no client on the network could connect. A task's address is new at each start"
            }
            _ if self.is_one_of(OWN_FOLDERS) => {
                let is_beside_data = self.has(&["", ".", "./"]) || Path::new(&self.value) == volume;
                if is_beside_data {
                    return None;
                }
                OUTSIDE_THE_SEAT
            }
            _ if self.is_in(volume)
                && !self.is_one_of(OWN_FILES)
                && !self.is_one_of(HARMLESS_PATHS) =>
            {
                "it names a path in the volume that is outside the seat. Give a name without a folder"
            }
            _ => return None,
        })
    }

    fn is_one_of(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.is(name))
    }

    fn is_in(&self, volume: &Path) -> bool {
        Path::new(&self.value).starts_with(volume)
    }

    /// The path that keeps its files in the seat, where members that share a volume cannot touch
    /// them. The crash recovery needs the binary log, so that must not go with the task either.
    fn path_in_seat(&self, environment: &Environment) -> Option<String> {
        let path = Path::new(&self.value);
        let is_needed = ["log-bin", "log-bin-index", "log-tc"].contains(&self.name.as_str());
        if (self.is_one_of(OWN_FILES) && self.is_in(environment.volume))
            || (is_needed && path.is_absolute() && (environment.vanishes)(path))
        {
            Some(path.file_name()?.to_string_lossy().into_owned())
        } else {
            None
        }
    }

    /// The value under which no acknowledged write is lost, if this is another.
    fn safe_value(&self) -> Option<&'static str> {
        Some(match self {
            _ if self.is("innodb-flush-log-at-trx-commit") && !self.has(&["1", "3"]) => "1",
            _ if self.name == "innodb-doublewrite" && !self.has(&["1", "ON", "true"]) => "ON",
            _ if self.is("innodb-flush-method") && self.has(&["nosync", "littlesync"]) => {
                "O_DIRECT"
            }
            _ if self.is("debug-no-sync") && !is_off(&self.value) => "OFF",
            _ if self.is_one_of(&["default-storage-engine", "storage-engine"])
                && !self.has(&["InnoDB"]) =>
            {
                "InnoDB"
            }
            _ if self.name == "wsrep-replicate-myisam" && !is_off(&self.value) => "OFF",
            _ if self.is("wsrep-ignore-apply-errors") && !self.has(&["0"]) => "0",
            _ => return None,
        })
    }
}

/// A host's name is left to the check of the running server.
fn is_out_of_reach(host: &str) -> bool {
    match host.trim().parse::<IpAddr>() {
        Ok(ip) => ip.is_loopback() || !(ip.is_unspecified() || address::is_own(ip)),
        Err(_) => host.trim().eq_ignore_ascii_case("localhost"),
    }
}

impl Options {
    /// An option's value may be the next argument.
    pub fn parse<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Self {
        let mut options: Vec<UserOption> = Vec::new();
        for argument in arguments {
            match (UserOption::parse(argument), options.last_mut()) {
                (Some(option), _) => options.push(option),
                (None, Some(last)) if !argument.starts_with('-') => last.value = argument.into(),
                (None, _) => {}
            }
        }
        Self(options)
    }

    /// The value that holds, which is the last.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|option| option.name == name).map(|option| option.value.as_str())
    }

    /// The error is a refusal.
    pub fn check(&self, environment: &Environment) -> Result<Verdict, Remark> {
        let mut verdict = Verdict::default();
        for (index, option) in self.0.iter().enumerate() {
            let name = &option.name;
            if self.0[index + 1..].iter().any(|later| later.name == *name) {
                continue;
            }
            let remark = |text: String| Remark { name: name.clone(), text };
            if let Some(why) = option.objection(environment.volume) {
                return Err(remark(refusal(&format!("--{name}"), why)));
            }
            if option.is_one_of(OWN_FOLDERS) || name == "datadir" {
                // The default is the data's folder. Given even as `.`, a full copy lands elsewhere.
                verdict.dropped.push(name.clone());
            } else if let Some(path) = option.path_in_seat(environment) {
                verdict.dropped.push(name.clone());
                verdict.arguments.push(format!("--loose-{name}={path}"));
            } else if !environment.allows_unsafe
                && let Some(safe) = option.safe_value()
            {
                verdict.dropped.push(name.clone());
                verdict.arguments.push(format!("--loose-{name}={safe}"));
                verdict.remarks.push(remark(format!(
                    "--{name} could lose acknowledged writes, so slotinit sets it to {safe}. \
                     To keep your value, set {ALLOW_UNSAFE}=yes"
                )));
            } else if OVERRIDDEN.contains(&name.as_str()) {
                verdict
                    .remarks
                    .push(remark(format!("--{name} has no effect, as slotinit sets it")));
            }
        }
        Ok(verdict)
    }

    /// What a member needs beyond that, so that a default client's writes are safe and show everywhere.
    pub fn for_members(&self, allows_unsafe: bool) -> Vec<String> {
        let mut arguments = Vec::new();
        if self.value("wsrep-sync-wait").is_none() {
            arguments.push("--wsrep-sync-wait=1".into());
        }
        // One applier flushes each commit alone, and so never catches up with clients that share flushes.
        if self.value("wsrep-slave-threads").is_none() {
            arguments.push("--wsrep-slave-threads=4".into());
        }
        if allows_unsafe {
            return arguments;
        }
        // The first mode refuses to make a table that Galera cannot replicate, and the second to write
        // to one. Replaying such writes as statements, as other modes do, lets the members drift apart.
        let mut modes = vec!["STRICT_REPLICATION", "DISALLOW_LOCAL_GTID"];
        let users = self.value("wsrep-mode").unwrap_or_default().split(',').map(str::trim);
        modes.extend(users.filter(|mode| {
            !mode.is_empty() && !mode.to_ascii_uppercase().starts_with("REPLICATE_")
        }));
        arguments.push(format!("--wsrep-mode={}", modes.join(",")));
        // A member that cannot apply a change then leaves, where it would have gone on without it.
        arguments.push("--wsrep-ignore-apply-errors=0".into());
        // After a crash, InnoDB takes back each commit that the binary log lacks.
        if self.keeps_binlog() {
            arguments.push("--sync-binlog=1".into());
        }
        arguments
    }

    pub fn has_own_tls(&self) -> bool {
        self.value("ssl").is_some_and(is_off)
            || ["ssl-cert", "ssl-key"].iter().any(|name| self.value(name).is_some())
    }

    pub fn keeps_binlog(&self) -> bool {
        self.value("log-bin").is_some_and(|value| !is_off(value))
    }
}

/// Checks the value of `wsrep_provider_options`.
pub(super) fn check_provider(options: &str) -> Result<(), Remark> {
    for (name, value) in options.split(';').filter_map(|option| option.split_once('=')) {
        let name = name.trim();
        let off = is_off(value.trim());
        let why = match name {
            "pc.recovery" | "pc.bootstrap" if !off => BOOTSTRAP,
            "pc.ignore_sb" | "pc.ignore_quorum" if !off => {
                "both sides of a split would take writes"
            }
            "socket.ssl" if off => TLS,
            "socket.dynamic" if !off => TLS,
            "socket.ssl_key" | "socket.ssl_cert" | "socket.ssl_ca" => TLS,
            "base_dir" | "gcache.dir" => OUTSIDE_THE_SEAT,
            "gcache.name" if value.contains('/') => OUTSIDE_THE_SEAT,
            _ => continue,
        };
        let text = refusal(&format!("{name} in --wsrep-provider-options"), why);
        return Err(Remark { name: "wsrep-provider-options".into(), text });
    }
    Ok(())
}

fn refusal(option: &str, why: &str) -> String {
    format!("remove the mariadbd option {option}: {why}")
}

fn is_off(value: &str) -> bool {
    ["0", "off", "false", "no"].iter().any(|off| off.eq_ignore_ascii_case(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(line: &str, allows_unsafe: bool) -> Result<Verdict, Remark> {
        let vanishes = |path: &Path| path.starts_with("/var/log");
        let environment =
            Environment { volume: "/var/lib/mysql".as_ref(), allows_unsafe, vanishes };
        Options::parse(line.split(' ')).check(&environment)
    }

    fn check(line: &str) -> Result<Verdict, Remark> {
        judge(line, false)
    }

    #[test]
    fn an_option_that_breaks_a_promise_is_refused_in_any_spelling() {
        for (line, name) in [
            ("--wsrep-new-cluster", "--wsrep-new-cluster"),
            ("--loose-wsrep_new_cluster=1", "--wsrep-new-cluster"),
            ("--wsrep-new", "--wsrep-new"),
            ("--wsrep_cluster_address=gcomm://", "--wsrep-cluster-address"),
            ("--wsrep-cluster-address gcomm://a,b", "--wsrep-cluster-address"),
            ("--skip-wsrep-on", "--wsrep-on"),
            ("--wsrep-provider=none", "--wsrep-provider"),
            ("--wsrep-sst-method=rsync", "--wsrep-sst-method"),
            ("--skip-grant-tables", "--grant-tables"),
            ("-h /data", "--datadir"),
            ("--innodb-log-group-home-dir=/logs", "--innodb-log-group-home-dir"),
            ("--bind-address=127.0.0.1", "--bind-address"),
            ("--bind_address=localhost,192.0.2.7", "--bind-address"),
            ("--skip-networking", "--networking"),
            ("--rocksdb-datadir=/var/lib/mysql/rocks", "--rocksdb-datadir"),
        ] {
            assert!(check(line).unwrap_err().text.contains(&format!("option {name}:")), "{line}");
        }
        assert!(
            check_provider("gcache.size=1G; pc.ignore_sb = TRUE")
                .unwrap_err()
                .text
                .contains("pc.ignore_sb")
        );
    }

    #[test]
    fn harmless_options_pass() {
        let line = "--max-connections 50 --datadir=/var/lib/mysql/ --wsrep_on=ON --binlog_format=row \
                    --wsrep-cluster-address= --wsrep-provider=/lib/g.so --skip-name-resolve \
                    --binlog-format=mixed --binlog-format=ROW --skip-networking=0 \
                    --bind-address=127.0.0.1 --bind-address=0.0.0.0 --log-bin=/binlogs/bin \
                    --secure-file-priv=/var/lib/mysql-files --log-error=/var/log/mysql/error.log";
        assert_eq!(
            check(line),
            Ok(Verdict { dropped: vec!["datadir".into()], ..Verdict::default() })
        );
        assert_eq!(check_provider("pc.recovery=false;gcache.size=1G;pc.weight=2"), Ok(()));
    }

    #[test]
    fn weaker_durability_needs_consent() {
        let line = "--innodb_flush_log_at_trx_commit=0 --default-storage-engine=MyISAM";
        let safe =
            ["--loose-innodb-flush-log-at-trx-commit=1", "--loose-default-storage-engine=InnoDB"];
        let Verdict { arguments, remarks, .. } = check(line).unwrap();
        assert_eq!((arguments, remarks.len()), (safe.map(String::from).to_vec(), 2));
        assert_eq!(judge(line, true), Ok(Verdict::default()));
    }

    #[test]
    fn a_member_takes_no_write_that_would_stay_on_it() {
        let options =
            Options::parse(["--wsrep-mode=REPLICATE_MYISAM,REQUIRED_PRIMARY_KEY", "--log-bin"]);
        assert_eq!(
            options.for_members(false).join(" "),
            "--wsrep-sync-wait=1 --wsrep-slave-threads=4 \
             --wsrep-mode=STRICT_REPLICATION,DISALLOW_LOCAL_GTID,REQUIRED_PRIMARY_KEY \
             --wsrep-ignore-apply-errors=0 --sync-binlog=1"
        );
        assert_eq!(options.for_members(true), ["--wsrep-sync-wait=1", "--wsrep-slave-threads=4"]);
        let own = Options::parse(["--wsrep_sync_wait=0", "--wsrep_slave_threads=1"]);
        assert!(own.for_members(true).is_empty());
    }

    #[test]
    fn files_in_the_volume_move_into_the_seat() {
        for (line, moved) in [
            ("--log-bin=/var/lib/mysql/mysql-bin", "--loose-log-bin=mysql-bin"),
            ("--log_bin=/var/log/mysql/bin.log", "--loose-log-bin=bin.log"),
            (
                "--slow_query_log_file=/var/lib/mysql/logs/slow.log",
                "--loose-slow-query-log-file=slow.log",
            ),
        ] {
            assert_eq!(check(line).unwrap().arguments, [moved]);
        }
        let line = "--a --innodb_data_home_dir /var/lib/mysql/ --b c";
        let Verdict { dropped, arguments, .. } = check(line).unwrap();
        let rest = without(&dropped[0], line.split(' ').map(Into::into).collect());
        assert!(arguments.is_empty() && rest == ["--a", "--b", "c"]);
    }

    #[test]
    fn a_refusal_does_not_show_the_value() {
        assert!(!check("--wsrep-sst-auth=me:hunter2").unwrap_err().text.contains("hunter2"));
    }
}
