//! The list of settings. `--help` and the reference in the manual are both made from it.

pub struct Setting {
    /// The variable's name after `SLOTINIT_`.
    pub name: &'static str,
    /// It ends with the default in brackets, if there is one.
    pub help: &'static str,
}

pub struct Topic {
    pub title: &'static str,
    pub settings: &'static [Setting],
}

impl Setting {
    /// A password has no flag, since anyone on the host can read a command line.
    pub fn flag(&self) -> Option<String> {
        (!self.name.ends_with("_PASSWORD"))
            .then(|| self.name.to_ascii_lowercase().replace('_', "-"))
    }
}

pub fn all() -> impl Iterator<Item = &'static Setting> + Clone {
    TOPICS.iter().flat_map(|topic| topic.settings)
}

const fn setting(name: &'static str, help: &'static str) -> Setting {
    Setting { name, help }
}

#[rustfmt::skip]
pub const TOPICS: &[Topic] = &[
    Topic { title: "The task", settings: &[
        setting("DRIVER", "The kind of engine, a recipe's path, `single`, or `none` for a plain init [default: none]"),
        setting("TASK", "Swarm's `{{.Task.Name}}`, which gives the service and the slot"),
        setting("SLOT", "A number from 1, or a node's id [default: from the task, or a StatefulSet's ordinal plus one]"),
        setting("NAME", "A new seat's name [default: the host name]"),
        setting("USER", "USER[:GROUP] to run the command as, by name or number [default: the driver's]"),
        setting("STOP_TIMEOUT", "The time for a whole stop. Keep it under `stop_grace_period` [default: 100s]"),
    ] },
    Topic { title: "The cluster", settings: &[
        setting("CLUSTER", "The cluster's name. Set it to the old one if you rename the service [default: the service, or the StatefulSet]"),
        setting("PEERS", "DNS names or addresses of the tasks, with commas [default: tasks.SERVICE]"),
        setting("ADDRESS", "The task's address, or a CIDR or an interface to pick it by [default: the one that reaches the peers]"),
        setting("BOOTSTRAP_EXPECT", "The tasks that a first start needs, and that `status` expects. Change it when you scale [default: 3, with numbered slots]"),
        setting("BOOTSTRAP", "`auto`, or `never` to refuse a first start on empty disks [default: auto]"),
        setting("WITNESS", "The host name of the task that votes and holds no data"),
        setting("FORGET_AFTER", "How long a member that has left in good order stays one, or `never` [default: 10m]"),
    ] },
    Topic { title: "Storage", settings: &[
        setting("VOLUME", "Where the volume is mounted. `single` has no default [default: the driver's]"),
        setting("STORAGE", "`local` says that one host has the volume. `shared` refuses an unused folder on the host's own disk. `ephemeral` allows a volume that goes with the task [default: auto]"),
        setting("LEASE_TTL", "The least time that a silent holder keeps its seat on shared storage, from 5s [default: 15s]"),
        setting("TAKEOVER", "What follows when a holder has vanished on shared storage: `safe`, `fast` or `manual` [default: safe]"),
    ] },
    Topic { title: "Clients", settings: &[
        setting("FORWARD", "LISTEN:TARGET ports, with commas, which each task carries to the primary"),
        setting("FORWARD_WAIT", "How long a new connection waits for a primary [default: 2m]"),
        setting("READY", "When the program of `single` serves: `tcp://:PORT`, `http://:PORT/PATH` or `exec:COMMAND`"),
    ] },
    Topic { title: "Backups", settings: &[
        setting("BACKUP", "The repository: a folder, or `s3://BUCKET/PREFIX`"),
        setting("BACKUP_KEY_FILE", "The backups' age keys, one a line [default: /run/secrets/slotinit_backup]"),
        setting("BACKUP_SCHEDULE", "When full backups are taken, in cron's syntax and UTC [default: 0 3 * * *]"),
        setting("BACKUP_KEEP", "The days, weeks and months for which backups stay [default: 7d,4w]"),
        setting("BACKUP_PAUSE", "How long the program of `single` may stand still for a backup [default: 10s]"),
        setting("RESTORE", "`latest` has empty disks restore this cluster's backups without a command"),
        setting("RESTORE_FROM", "REPOSITORY/CLUSTER, of which empty disks take a copy"),
    ] },
    Topic { title: "Secrets and TLS", settings: &[
        setting("SECRET_FILE", "Up to 8 cluster secrets of at least 16 characters, one a line. The first signs, and all are accepted [default: /run/secrets/slotinit]"),
        setting("TLS_CERT_FILE", "Your own certificate for clients, with its chain [default: one that `slotinit ca` verifies]"),
        setting("TLS_KEY_FILE", "That certificate's key"),
    ] },
    Topic { title: "Watching", settings: &[
        setting("PAGE_PORT", "The port of the status page, which is off without one"),
        setting("PAGE_PASSWORD_FILE", "The file with the page's password, for the user `admin`"),
        setting("PAGE_PASSWORD", "The password itself. It has no flag"),
        setting("HOST", "What the page calls the task's machine, such as `{{.Node.Hostname}}` [default: the host name]"),
        setting("PORT", "The port for peers, probes and metrics. Never publish it [default: 7468]"),
        setting("LOG", "`error`, `warn`, `info`, `debug` or `trace` [default: info]"),
        setting("LOG_FORMAT", "`text` or `json`. The log goes to stderr [default: text]"),
    ] },
    Topic { title: "Waits and hooks", settings: &[
        setting("WAIT_FOR", "Targets to wait for before the start, with commas, as for `slotinit wait`"),
        setting("WAIT_TIMEOUT", "How long to wait for them [default: no limit]"),
        setting("HOOK_BEFORE_START", "A command that must succeed before each start of the engine"),
        setting("HOOK_AFTER_BOOTSTRAP", "A command for when the engine first serves on new data"),
        setting("HOOK_PROMOTED", "A command for when this task has become the primary"),
        setting("HOOK_DEMOTED", "A command for when it has ceased to be"),
        setting("HOOK_BEFORE_STOP", "A command for before the engine is stopped"),
        setting("HOOK_EVICT", "A command that has the shared storage drop the locks of a silent holder's host"),
        setting("HOOK_FENCE", "A command that must succeed before an unclean takeover on shared storage"),
        setting("HOOK_TIMEOUT", "How long a hook may run [default: 30s]"),
    ] },
];
