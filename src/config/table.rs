//! The list of settings, and their values as flags and variables give them.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::InvalidValue;
use crate::error::FatalError;

const PREFIX: &str = "SLOTINIT_";

pub struct Setting {
    /// The variable's name after `SLOTINIT_`.
    pub name: &'static str,
    pub flag: &'static str,
    pub help: &'static str,
}

const fn setting(name: &'static str, flag: &'static str, help: &'static str) -> Setting {
    Setting { name, flag, help }
}

#[rustfmt::skip]
pub const SETTINGS: &[Setting] = &[
    setting("DRIVER", "driver", "single, the kind of engine, or a recipe's path. Without one, slotinit is a plain init"),
    setting("TASK", "task", "Swarm's {{.Task.Name}}, which gives the service and the slot"),
    setting("SLOT", "slot", "Swarm's {{.Task.Slot}} [default: from the task]"),
    setting("PEERS", "peers", "DNS names or addresses, with commas [default: tasks.<service>]"),
    setting("ADDRESS", "address", "Own address, or a CIDR or interface to pick it by [default: found]"),
    setting("CLUSTER", "cluster", "The cluster's name [default: the service]"),
    setting("NAME", "name", "A new seat's name [default: the host name]"),
    setting("BOOTSTRAP_EXPECT", "bootstrap-expect", "Tasks needed for the first start [default: 3, with numbered slots]"),
    setting("BOOTSTRAP", "bootstrap", "auto, or never to refuse a first start on empty disks [default: auto]"),
    setting("WITNESS", "witness", "The host name of the task that votes and holds no data"),
    setting("FORGET_AFTER", "forget-after", "How long a member that has left in good order stays one, or never [default: 10m]"),
    setting("VOLUME", "volume", "The mounted volume [default: the driver's]"),
    setting("STORAGE", "storage", "auto, local, shared, or ephemeral to allow a volume that goes with the task [default: auto]"),
    setting("LEASE_TTL", "lease-ttl", "The least time that a silent holder keeps its seat on shared storage [default: 15s]"),
    setting("TAKEOVER", "takeover", "After a holder vanished on shared storage: safe, fast or manual [default: safe]"),
    setting("FORWARD", "forward", "LISTEN:TARGET ports, with commas, carried to the primary"),
    setting("FORWARD_WAIT", "forward-wait", "How long a new connection waits for a primary [default: 2m]"),
    setting("READY", "ready", "When single's program serves: tcp://:PORT, http://:PORT/PATH or exec:COMMAND"),
    setting("WAIT_FOR", "wait-for", "Targets to wait for before the start, as for `slotinit wait`"),
    setting("WAIT_TIMEOUT", "wait-timeout", "How long to wait for them [default: no limit]"),
    setting("HOOK_BEFORE_START", "hook-before-start", "A command that must succeed before each start of the engine"),
    setting("HOOK_AFTER_BOOTSTRAP", "hook-after-bootstrap", "A command for when the engine first serves on new data"),
    setting("HOOK_PROMOTED", "hook-promoted", "A command for when this task has become the primary"),
    setting("HOOK_DEMOTED", "hook-demoted", "A command for when it has ceased to be"),
    setting("HOOK_BEFORE_STOP", "hook-before-stop", "A command for before the engine is stopped"),
    setting("HOOK_FENCE", "hook-fence", "A command that must succeed before an unclean takeover on shared storage"),
    setting("HOOK_TIMEOUT", "hook-timeout", "How long a hook may run [default: 30s]"),
    setting("BACKUP", "backup", "The repository for backups: a folder, or s3://BUCKET/PREFIX"),
    setting("BACKUP_KEY_FILE", "backup-key-file", "The age identities of the backups [default: /run/secrets/slotinit_backup]"),
    setting("BACKUP_SCHEDULE", "backup-schedule", "When full backups are taken, in cron's syntax and UTC [default: 0 3 * * *]"),
    setting("BACKUP_KEEP", "backup-keep", "The days, weeks and months for which backups stay [default: 7d,4w]"),
    setting("BACKUP_PAUSE", "backup-pause", "How long single's program may stand still for a backup [default: 10s]"),
    setting("RESTORE", "restore", "latest, to have empty disks restore this cluster's backups without a command"),
    setting("RESTORE_FROM", "restore-from", "REPOSITORY/CLUSTER, of which empty disks take a copy"),
    setting("STOP_TIMEOUT", "stop-timeout", "Budget for a whole stop [default: 100s]"),
    setting("SECRET_FILE", "secret-file", "The cluster's secrets, one a line [default: /run/secrets/slotinit]"),
    setting("TLS_CERT_FILE", "tls-cert-file", "Your own certificate for clients, with its chain [default: one that `slotinit ca` verifies]"),
    setting("TLS_KEY_FILE", "tls-key-file", "That certificate's key"),
    setting("PORT", "port", "For peers, /health, /ready, /primary, /status and /metrics [default: 7468]"),
    setting("USER", "user", "USER[:GROUP] to run the command as [default: the driver's]"),
    setting("LOG", "log", "error, warn, info, debug or trace [default: info]"),
    setting("LOG_FORMAT", "log-format", "text or json [default: text]"),
];

/// What slotinit tells its children. One of them may be slotinit again.
const TOLD: &[&str] = &[
    "DATA",
    "INSIDE",
    "LEASE",
    "PEER_ADDRESSES",
    "ROLE",
    "VANISHED_LEASE",
    "VANISHED_NAME",
    "VANISHED_SLOT",
];

/// A sidecar's variables and a hook's own time-out have no flags.
fn is_setting(name: &str) -> bool {
    let listed = |name: &str| SETTINGS.iter().any(|setting| setting.name == name);
    let times_hook = name.starts_with("HOOK_") && name.strip_suffix("_TIMEOUT").is_some_and(listed);
    listed(name) || times_hook || name.strip_prefix("SIDECAR_").is_some_and(|rest| !rest.is_empty())
}

/// The settings that were given, as text.
#[derive(Clone, Default)]
pub struct Values {
    /// By name: how the user wrote the setting, and its value.
    given: BTreeMap<String, (String, OsString)>,
    pub warnings: Vec<String>,
    pub in_kubernetes: bool,
    /// This process was started by a slotinit, and has inherited its variables.
    nested: bool,
}

impl Values {
    pub fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let mut values = Self::default();
        for (variable, value) in variables {
            let variable = variable.to_string_lossy();
            let upper = variable.trim().to_ascii_uppercase();
            values.in_kubernetes |= variable == "KUBERNETES_SERVICE_HOST";
            let Some(name) = upper.strip_prefix(PREFIX) else { continue };
            values.nested |= name == "INSIDE";
            // A sidecar's name is the user's own, in any letter case.
            let exact = variable == upper || variable.starts_with("SLOTINIT_SIDECAR_");
            if exact && is_setting(name) {
                values.given.insert(name.into(), (variable.into_owned(), value));
            } else if !TOLD.contains(&name) {
                let distance = |setting: &&Setting| strsim::damerau_levenshtein(setting.name, name);
                let nearest =
                    SETTINGS.iter().min_by_key(distance).expect("there are settings").name;
                let nearest = if name.starts_with("SIDECAR") { "SIDECAR_NAME" } else { nearest };
                values.warnings.push(format!(
                    "{variable} is not a setting and has no effect. Did you mean {PREFIX}{nearest}?"
                ));
            }
        }
        values
    }

    /// Without what it has inherited from a slotinit above, which has acted on that already.
    pub fn own(&self) -> Self {
        let mut own = self.clone();
        own.given.retain(|name, (spelling, _)| {
            !self.nested || spelling.starts_with("--") || name.ends_with("_TIMEOUT")
        });
        own
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.given.keys().map(String::as_str)
    }

    /// A flag wins over its variable.
    pub fn set_flag(&mut self, setting: &Setting, value: OsString) {
        self.given.insert(setting.name.into(), (format!("--{}", setting.flag), value));
    }

    /// Parses a setting. One that is empty counts as not given.
    pub fn get<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, InvalidValue>,
    ) -> Result<Option<T>, FatalError> {
        self.parse(name, tidy, parse).map_err(|(spelling, value, why)| {
            FatalError::Settings(format!("{spelling}={value:?}: {why}"))
        })
    }

    /// The same for a command or a URL. Its own quotes stay, and no error shows it, as it may
    /// hold a password.
    pub fn get_line<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, InvalidValue>,
    ) -> Result<Option<T>, FatalError> {
        self.parse(name, unwrap, parse)
            .map_err(|(spelling, _, why)| FatalError::Settings(format!("{spelling}: {why}")))
    }

    fn parse<T>(
        &self,
        name: &str,
        trim: fn(&str) -> &str,
        parse: impl FnOnce(&str) -> Result<T, InvalidValue>,
    ) -> Result<Option<T>, (&String, &OsString, InvalidValue)> {
        debug_assert!(is_setting(name));
        let Some((spelling, value)) = self.given.get(name) else { return Ok(None) };
        let parsed = match value.to_str().map(trim) {
            Some("") => return Ok(None),
            Some(text) if text.contains("{{") => Err(InvalidValue::UnexpandedTemplate),
            Some(text) => parse(text),
            None => Err(InvalidValue::NotUtf8),
        };
        parsed.map(Some).map_err(|why| (spelling, value, why))
    }

    /// Parses a setting that is one of a few words, in any letter case.
    pub fn choice<T: Copy>(
        &self,
        name: &str,
        words: &[(&str, T)],
    ) -> Result<Option<T>, FatalError> {
        self.get(name, |text| {
            let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
            found.map(|(_, value)| *value).ok_or_else(|| {
                InvalidValue::NotOneOf(words.iter().map(|(word, _)| word.to_string()).collect())
            })
        })
    }
}

/// A stack file's list form (`- NAME="value"`) and env files keep quotes as part of the value.
pub fn tidy(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\"'“”‘’".contains(c))
}

/// Takes off one pair of quotes that is around the whole text.
fn unwrap(text: &str) -> &str {
    let text = text.trim();
    let inside = |(open, close): (char, char)| {
        text.strip_prefix(open)?.strip_suffix(close).filter(|inner| !inner.contains(close))
    };
    [('"', '"'), ('\'', '\''), ('“', '”')].into_iter().find_map(inside).unwrap_or(text).trim()
}
