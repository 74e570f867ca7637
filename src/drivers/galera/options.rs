//! The user's own options for mariadbd: which to refuse, and which to warn about.

use std::path::Path;

use crate::drivers::argv::OUTSIDE_THE_SEAT;

/// One option from a config file or the command line, in its plain spelling.
pub(super) struct Given {
    name: String,
    value: String,
}

/// The user's options, in the order in which mariadbd reads them.
pub(super) struct Options(Vec<Given>);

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

impl Given {
    fn parse(text: &str) -> Option<Self> {
        if let Some(directory) = text.strip_prefix("-h") {
            return Some(Self { name: "datadir".into(), value: directory.into() });
        }
        let (name, value) = text.strip_prefix("--")?.split_once('=').unwrap_or((&text[2..], "ON"));
        let name = name.trim().to_ascii_lowercase().replace('_', "-");
        let name = name.trim_start_matches("loose-").trim_start_matches("enable-");
        let negated = name.strip_prefix("skip-").or(name.strip_prefix("disable-"));
        let value = if negated.is_some() { "OFF" } else { value.trim() };
        Some(Self { name: negated.unwrap_or(name).into(), value: value.into() })
    }

    /// mariadbd takes any unique start of a name. An ambiguous one fails its own check.
    fn is(&self, name: &str) -> bool {
        self.name == name || (self.name.len() > 6 && name.starts_with(&self.name))
    }

    fn has(&self, values: &[&str]) -> bool {
        values.iter().any(|value| value.eq_ignore_ascii_case(&self.value))
    }

    fn objection(&self, volume: &Path) -> Option<&'static str> {
        let folders = [
            "innodb-data-home-dir",
            "innodb-log-group-home-dir",
            "innodb-undo-directory",
            "aria-log-dir-path",
        ];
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
            _ if self.is("grant-tables") || self.is("wsrep-sst-auth") => {
                "slotinit uses an account of its own in the server"
            }
            _ if self.name == "datadir" && Path::new(&self.value) != volume => OUTSIDE_THE_SEAT,
            _ if folders.iter().any(|name| self.is(name)) && !self.has(&["", ".", "./"]) => {
                OUTSIDE_THE_SEAT
            }
            _ => return None,
        })
    }

    fn warning(&self) -> Option<&'static str> {
        Some(match self {
            _ if self.is("innodb-flush-log-at-trx-commit") && !self.has(&["1", "3"]) => {
                "can lose acknowledged writes when every member fails at once. The safe value is 1"
            }
            _ if self.name == "innodb-doublewrite"
                && (is_off(&self.value) || self.has(&["fast"])) =>
            {
                "can leave damaged pages after a power cut. The safe value is ON"
            }
            _ if self.is("debug-no-sync") && !is_off(&self.value) => {
                "can lose writes in a power cut"
            }
            _ if self.is("default-storage-engine") && !self.has(&["InnoDB"]) => {
                "makes tables that Galera does not replicate. The safe value is InnoDB"
            }
            _ if OVERRIDDEN.contains(&self.name.as_str()) => "has no effect, as slotinit sets it",
            _ => return None,
        })
    }
}

impl Options {
    /// An option's value may be the next argument.
    pub fn parse<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Self {
        let mut options: Vec<Given> = Vec::new();
        for argument in arguments {
            match (Given::parse(argument), options.last_mut()) {
                (Some(option), _) => options.push(option),
                (None, Some(last)) if !argument.starts_with('-') => last.value = argument.into(),
                (None, _) => {}
            }
        }
        Self(options)
    }

    pub fn values(&self, name: &str) -> Vec<&str> {
        self.0
            .iter()
            .filter(|option| option.name == name)
            .map(|option| option.value.as_str())
            .collect()
    }

    /// Returns the warnings. Values are left out of all messages, as one may be a password.
    pub fn check(&self, volume: &Path) -> Result<Vec<String>, String> {
        let is_last =
            |index: usize| self.0[index + 1..].iter().all(|later| later.name != self.0[index].name);
        let mut warnings = Vec::new();
        for option in (0..self.0.len()).filter(|index| is_last(*index)).map(|index| &self.0[index])
        {
            if let Some(why) = option.objection(volume) {
                return Err(refusal(&format!("--{}", option.name), why));
            }
            warnings.extend(
                option.warning().map(|why| format!("the mariadbd option --{} {why}", option.name)),
            );
        }
        Ok(warnings)
    }
}

/// Checks the value of `wsrep_provider_options`.
pub(super) fn check_provider(options: &str) -> Result<(), String> {
    for (name, value) in options.split(';').filter_map(|option| option.split_once('=')) {
        let (name, off) = (name.trim(), is_off(value.trim()));
        let why = match name {
            "pc.recovery" | "pc.bootstrap" if !off => BOOTSTRAP,
            "pc.ignore_sb" | "pc.ignore_quorum" if !off => {
                "both sides of a split would take writes"
            }
            "socket.ssl" if off => TLS,
            "socket.dynamic" if !off => TLS,
            "socket.ssl_key" | "socket.ssl_cert" | "socket.ssl_ca" => TLS,
            "base_dir" | "gcache.dir" => OUTSIDE_THE_SEAT,
            _ => continue,
        };
        return Err(refusal(&format!("{name} in --wsrep-provider-options"), why));
    }
    Ok(())
}

fn refusal(option: &str, why: &str) -> String {
    format!("remove the mariadbd option {option} from the command and the config files: {why}")
}

fn is_off(value: &str) -> bool {
    ["0", "off", "false", "no"].iter().any(|off| off.eq_ignore_ascii_case(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(line: &str) -> Result<Vec<String>, String> {
        Options::parse(line.split(' ')).check("/var/lib/mysql".as_ref())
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
        ] {
            assert!(check(line).unwrap_err().contains(&format!("option {name} ")), "{line}");
        }
        assert!(
            check_provider("gcache.size=1G; pc.ignore_sb = TRUE")
                .unwrap_err()
                .contains("pc.ignore_sb")
        );
    }

    #[test]
    fn harmless_options_pass() {
        let line = "--max-connections 50 --datadir=/var/lib/mysql/ --wsrep_on=ON --binlog_format=row \
                    --wsrep-cluster-address= --wsrep-provider=/lib/g.so --skip-name-resolve \
                    --binlog-format=mixed --binlog-format=ROW";
        assert_eq!(check(line), Ok(vec![]));
        assert_eq!(check_provider("pc.recovery=false;gcache.size=1G;pc.weight=2"), Ok(()));
    }

    #[test]
    fn weaker_durability_gets_a_warning() {
        let warnings = check("--innodb_flush_log_at_trx_commit=0 --wsrep-node-name=me").unwrap();
        assert!(warnings[0].contains("can lose acknowledged writes"));
        assert!(warnings[1].contains("--wsrep-node-name has no effect"));
    }

    #[test]
    fn a_refusal_does_not_show_the_value() {
        assert!(!check("--wsrep-sst-auth=me:hunter2").unwrap_err().contains("hunter2"));
    }
}
