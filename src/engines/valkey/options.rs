//! What becomes of each of the user's settings: it is passed on, moved, overruled aloud, or refused.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::accounts::{AccountSettings, Accounts};
use super::data::Names;
use super::grammar::{Directive, Reader};
use crate::error::EngineError;

pub(super) const COMMAND: &str = "the command";
pub(super) const EXTRA_FLAGS: &str = "VALKEY_EXTRA_FLAGS";

/// The server's own default for `maxclients`.
const USUAL_MAX_CLIENTS: u32 = 10_000;

/// The commands that replicas and slotinit send to a server, and that are in its log.
const NEEDED: &[&str] = &[
    "acl",
    "auth",
    "config",
    "eval",
    "exec",
    "info",
    "mget",
    "multi",
    "ping",
    "psync",
    "replconf",
    "replicaof",
    "role",
    "select",
    "set",
    "wait",
];

/// All that the user and the image have given.
/// It has no `Debug`, so that no password can reach a log.
pub(super) struct Given<'a> {
    /// Each with the name of its source.
    pub arguments: Vec<(&'a str, &'a [u8])>,
    pub password: Option<String>,
    pub allows_empty: bool,
    pub allows_unsafe: bool,
    /// The modules that the image's own entrypoint would load.
    pub modules: Vec<PathBuf>,
    pub volume: &'a Path,
    pub working_folder: PathBuf,
}

pub(super) struct Options {
    /// What the server gets as it is.
    passed: Vec<Directive>,
    /// Each names a file that the server writes, and that belongs in the seat.
    moved: Vec<Directive>,
    pub accounts: Accounts,
    pub names: Names,
    /// Replies do not wait for a majority.
    pub allows_unsafe: bool,
    /// The gate listens on these for the server. The socket has its permissions.
    pub tls_port: Option<u16>,
    pub socket: Option<(PathBuf, u32)>,
    /// The gate lets in so many clients, and the server has further places for the members.
    pub max_clients: u32,
    /// The files in the volume that each start reads.
    in_volume: Vec<PathBuf>,
    /// For the log: each setting that does not have the effect that it has on a plain server.
    pub notices: Vec<String>,
}

impl Options {
    /// The arguments that load the modules, without which a server cannot read their keys.
    pub fn module_arguments(&self) -> Vec<Vec<u8>> {
        let modules = self.passed.iter().filter(|directive| directive.name == "loadmodule");
        modules.flat_map(|it| [&[b"--loadmodule".into()], &it.values[..]].concat()).collect()
    }

    pub fn read(given: Given) -> Result<Self, EngineError> {
        let mut reader = Reader::new(given.volume, given.working_folder);
        reader.arguments(&given.arguments)?;
        let mut accounts = AccountSettings {
            password: given.password,
            allows_empty: given.allows_empty,
            ..AccountSettings::default()
        };
        let mut passed = Vec::new();
        let mut moved = Vec::new();
        let mut notices = Vec::new();
        let mut names = Names::default();
        let mut aclfile = None;
        let mut max_clients = USUAL_MAX_CLIENTS;
        let (mut tls_port, mut socket, mut permissions) = (None, None, 0o755);
        for mut directive in std::mem::take(&mut reader.directives) {
            let name = directive.name.clone();
            let text = directive.text();
            if let Some(why) = objection(&directive) {
                return Err(directive.refuse(why));
            }
            names.note(&directive, given.volume)?;
            if let Some((usual, why)) = overruled(&name, given.allows_unsafe) {
                if !usual.contains(&text.as_str()) {
                    notices.push(directive.say(&format!("`{name}` is not used: {why}")));
                }
                continue;
            }
            match name.as_str() {
                "requirepass" => accounts.requirepass = Some(directive),
                "user" => accounts.users.push(directive),
                "aclfile" if text.is_empty() => aclfile = None,
                "aclfile" => aclfile = Some(directive),
                "rename-command" if is_needed(&directive) => {
                    notices.push(directive.say("the members need this command, so it stays, and is forbidden to every client"));
                    accounts.disabled.push(directive);
                }
                "databases" if text.parse::<u32>().is_ok_and(|count| count < 16) => {
                    notices.push(
                        directive
                            .say("`databases` is not used: slotinit keeps a key in database 15"),
                    );
                }
                _ if name.starts_with("enable-") && text == "local" => {
                    passed.retain(|earlier: &Directive| earlier.name != name);
                    notices.push(directive.say("`local` counts as `no`: every client comes through slotinit, and would pass for a local one"));
                }
                "tls-port" => {
                    tls_port = text.parse().ok().filter(|port| *port > 0);
                    passed.push(directive);
                }
                // A value that is no number is left for the server to refuse.
                "maxclients" => {
                    max_clients = text.parse().unwrap_or(max_clients);
                    passed.push(directive);
                }
                "unixsocketperm" => {
                    permissions =
                        u32::from_str_radix(&text, 8).ok().filter(|it| *it > 0).unwrap_or(0o755);
                    passed.push(directive);
                }
                "unixsocket" if text.is_empty() => socket = None,
                "unixsocket" => {
                    let path = directive.path()?;
                    if path.is_relative() || path.starts_with(given.volume) {
                        return Err(directive.refuse("slotinit serves this socket, also while it has no seat. Give a path outside the volume, such as /run/valkey.sock"));
                    }
                    socket = Some(path.to_owned());
                    passed.push(directive);
                }
                "logfile" | "pidfile" => {
                    // Only the last counts, wherever the earlier ones pointed.
                    passed.retain(|earlier: &Directive| earlier.name != name);
                    moved.retain(|earlier: &Directive| earlier.name != name);
                    let path = directive.path()?;
                    if !text.is_empty() && (path.is_relative() || path.starts_with(given.volume)) {
                        notices.push(
                            directive.say(&format!("`{name}` is moved into this member's seat")),
                        );
                        moved.push(directive);
                    } else {
                        passed.push(directive);
                    }
                }
                _ if names_an_input(&name) && !text.is_empty() => {
                    let path = reader.locate(&directive.values[0]);
                    directive.values[0] = path.as_os_str().as_bytes().into();
                    passed.push(directive);
                }
                _ => passed.push(directive),
            }
        }
        if let Some(aclfile) = aclfile {
            accounts.users.extend(reader.access_list(&aclfile)?);
        }
        for module in given.modules {
            // `CONFIG REWRITE` has put the image's modules in many a file, and a second load fails.
            if !passed.iter().any(|directive| loads(directive, &module)) {
                passed.push(Directive::new(
                    "the image's modules",
                    "loadmodule",
                    &[module.as_os_str().as_bytes()],
                ));
            }
        }
        let accounts = accounts.resolve()?;
        Ok(Self {
            passed,
            moved,
            accounts,
            names,
            allows_unsafe: given.allows_unsafe,
            tls_port,
            socket: socket.map(|path| (path, permissions)),
            max_clients,
            in_volume: reader.in_volume,
            notices,
        })
    }

    /// An adoption moves all that is in `folder`, and the next start would miss such a file.
    pub fn refuse_inputs_in(&self, folder: &Path) -> Result<(), EngineError> {
        match self.in_volume.iter().find(|path| path.starts_with(folder)) {
            Some(path) => Err(EngineError::Config(format!(
                "the server needs {}, which would be moved with the data. Mount it outside the volume",
                path.display()
            ))),
            None => Ok(()),
        }
    }

    /// The user's settings but for the accounts. A log goes in `lasting`, and what else is moved in `passing`.
    pub fn directives(&self, lasting: &Path, passing: &Path) -> Vec<Directive> {
        let place = |directive: &Directive| {
            let folder = if directive.name == "logfile" { lasting } else { passing };
            let name = directive.path().ok().and_then(Path::file_name).unwrap_or_default();
            Directive::new(
                &directive.place,
                &directive.name,
                &[folder.join(name).as_os_str().as_bytes()],
            )
        };
        let moved = self.moved.iter().map(place);
        self.passed.iter().cloned().chain(moved).collect()
    }
}

/// Why a setting can neither be obeyed nor be passed over.
fn objection(directive: &Directive) -> Option<&'static str> {
    let text = directive.text();
    Some(match directive.name.as_str() {
        "requirepass" if directive.place.ends_with(COMMAND) && !text.is_empty() => {
            "others can read a command line. Set VALKEY_PASSWORD_FILE instead"
        }
        "port" if text != "6379" => {
            "the members need port 6379. Take `port` out. SLOTINIT_FORWARD gives clients any other port"
        }
        "tls-port" if text == "6379" => {
            "slotinit serves port 6379 without TLS. Give `tls-port` another"
        }
        "tls-replication" if text == "yes" => {
            "the members replicate without TLS. Take `tls-replication` out, and encrypt the overlay network"
        }
        "replicaof" | "slaveof" if !["no one", ""].contains(&text.as_str()) => {
            "slotinit chooses the primary. Take this out. To bring a server's data in, use `slotinit adopt`"
        }
        "cluster-enabled" if text == "yes" => {
            "this driver runs one primary with replicas, and no shards. Take `cluster-enabled` out"
        }
        "sentinel" => "slotinit answers Sentinel's clients itself. Give only the server's settings",
        "preload-file" if !text.is_empty() => {
            "it would replace the cluster's data at each start. Take it out, and use `slotinit adopt`"
        }
        "rename-command" if is_needed(directive) => match &directive.values[..] {
            [command, _] if command.eq_ignore_ascii_case(b"auth") => {
                "the members log in with AUTH. Take this out"
            }
            [_, new_name] if new_name.is_empty() => return None,
            _ => {
                "the members need this command under its own name. Rename it to \"\", or forbid it in a `user` line"
            }
        },
        _ => return None,
    })
}

/// For a setting that is slotinit's: the values that make no difference, and why others are not used.
fn overruled(name: &str, allows_unsafe: bool) -> Option<(&'static [&'static str], &'static str)> {
    const LISTENS: &str = "the members and the clients reach this server over the network";
    const REPLICATES: &str = "slotinit sets up the replication";
    const FLUSHES: &str =
        "a power cut could lose acknowledged writes. VALKEY_ALLOW_UNSAFE=yes allows it";
    const IN_THE_SEAT: &str = "the data is in this member's seat, under the usual names";
    Some(match name {
        "port" => (&["6379"], LISTENS),
        "bind" => (&["*", "* -::*", "0.0.0.0"], LISTENS),
        "bind-source-addr" => (&[""], LISTENS),
        "protected-mode" => (&["yes", "no"], LISTENS),
        "daemonize" | "supervised" => (&["no"], "slotinit watches the server"),
        "dir" => (&[".", "./", "/data", "/data/"], IN_THE_SEAT),
        "appenddirname" => (&["appendonlydir"], IN_THE_SEAT),
        "appendfilename" => (&["appendonly.aof"], IN_THE_SEAT),
        "appendonly" => (&["yes"], "a member without a log would lose writes in a restart"),
        "appendfsync" if !allows_unsafe => (&["always"], FLUSHES),
        "no-appendfsync-on-rewrite" if !allows_unsafe => (&["no"], FLUSHES),
        "stop-writes-on-bgsave-error" => (&["yes", "no"], IN_THE_SEAT),
        "replica-serve-stale-data" | "slave-serve-stale-data" => (&["yes", "no"], REPLICATES),
        "repl-diskless-load" => (&["disabled"], REPLICATES),
        "repl-ping-replica-period" | "repl-ping-slave-period" => (&["1", "10"], REPLICATES),
        "propagation-error-behavior" => (&["panic-on-replicas"], REPLICATES),
        "replica-ignore-disk-write-errors" => (&["no"], REPLICATES),
        "replicaof" | "slaveof" => (&["no one", ""], REPLICATES),
        "replica-priority" | "slave-priority" => (&["100"], REPLICATES),
        "replica-read-only" | "slave-read-only" | "replica-announced" => (&["yes"], REPLICATES),
        "min-replicas-to-write" | "min-slaves-to-write" => (&["0"], REPLICATES),
        "min-replicas-max-lag"
        | "min-slaves-max-lag"
        | "masterauth"
        | "masteruser"
        | "primaryauth"
        | "primaryuser"
        | "replica-announce-ip"
        | "slave-announce-ip"
        | "replica-announce-port"
        | "slave-announce-port" => (&[], REPLICATES),
        _ => return None,
    })
}

fn is_needed(rename: &Directive) -> bool {
    let is_it =
        |command: &Vec<u8>| NEEDED.iter().any(|name| command.eq_ignore_ascii_case(name.as_bytes()));
    rename.values.first().is_some_and(is_it)
}

fn names_an_input(name: &str) -> bool {
    name == "loadmodule"
        || (name.starts_with("tls-") && (name.ends_with("-file") || name.ends_with("-dir")))
}

fn loads(directive: &Directive, module: &Path) -> bool {
    let has_its_name = |path: &Vec<u8>| {
        Path::new(std::ffi::OsStr::from_bytes(path)).file_name() == module.file_name()
    };
    directive.name == "loadmodule" && directive.values.first().is_some_and(has_its_name)
}
