//! The user's settings, and those that slotinit lays over them.
//!
//! What must not change while the server runs goes on its command line, which wins even over
//! `ALTER SYSTEM`. What an election changes goes in a file that includes the user's own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::PORT;
use super::programs::Tools;
use crate::core::replication::Limits;
use crate::core::timing;
use crate::engines::Context;
use crate::engines::support::{argv, variables};
use crate::error::EngineError;
use crate::storage::below_seat_data;

/// Each limit has its name in the output of `pg_controldata`, and the least that the members need.
pub(super) const LIMITS: [(&str, &str, u64); 5] = [
    ("max_connections", "max_connections", 10),
    ("max_worker_processes", "max_worker_processes", 0),
    ("max_wal_senders", "max_wal_senders", 10),
    ("max_prepared_transactions", "max_prepared_xacts", 0),
    ("max_locks_per_transaction", "max_locks_per_xact", 0),
];

/// These are in slotinit's file, where the command line or `ALTER SYSTEM` would override them.
pub(super) const RELOADED: [&str; 3] =
    ["primary_conninfo", "synchronous_standby_names", "wal_retrieve_retry_interval"];

/// Each would end a standby's replay early. The server refuses to clear one on its command line.
const TARGETS: [&str; 5] = [
    "recovery_target",
    "recovery_target_lsn",
    "recovery_target_name",
    "recovery_target_time",
    "recovery_target_xid",
];

/// Any other value would give a standby another source, or hold its replay back.
const OF_A_STANDBY: [(&str, &str); 5] = [
    ("restore_command", ""),
    ("primary_slot_name", ""),
    ("recovery_target_timeline", "latest"),
    ("recovery_min_apply_delay", "0"),
    ("wal_receiver_status_interval", "1s"),
];

const DURABLE: [(&str, &[&str]); 3] = [
    ("fsync", &["on"]),
    ("full_page_writes", &["on"]),
    ("synchronous_commit", &["on", "remote_apply"]),
];

const TLS_FILES: [&str; 6] = [
    "ssl_ca_file",
    "ssl_cert_file",
    "ssl_crl_dir",
    "ssl_crl_file",
    "ssl_dh_params_file",
    "ssl_key_file",
];

/// Docker gives `/dev/shm` this much unless told otherwise.
const SMALL_SHARED_MEMORY: u64 = 64 << 20;

/// What the command and the variables say.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Options {
    arguments: Vec<OsString>,
    /// A relative path is one in the data folder.
    config_file: PathBuf,
    volume: PathBuf,
    pub allows_unsafe: bool,
}

impl Options {
    pub fn read(context: &Context) -> Result<Self, EngineError> {
        if std::env::var_os("POSTGRES_INITDB_WALDIR").is_some_and(|folder| !folder.is_empty()) {
            log::warn!("POSTGRES_INITDB_WALDIR is not used: the lease covers only the seat");
        }
        let allows_unsafe = variables::flag("POSTGRES_ALLOW_UNSAFE")? == Some(true);
        Self::of(&context.argv[1..], &context.volume, allows_unsafe)
    }

    fn of(arguments: &[OsString], volume: &Path, allows_unsafe: bool) -> Result<Self, EngineError> {
        let mut config_file = PathBuf::from("postgresql.conf");
        for (name, value) in assignments(arguments) {
            if RELOADED.contains(&name.as_str()) || TARGETS.contains(&name.as_str()) {
                return Err(EngineError::Config(format!(
                    "take {name} out of the command: {}",
                    argv::OURS
                )));
            } else if name == "config_file" {
                let given = std::path::absolute(value)?;
                let is_with_data = given.ancestors().any(|it| it.join("PG_VERSION").exists());
                let stays = given.exists() && !is_with_data;
                config_file = if stays { given } else { place_in_data(&given, volume).into() };
            }
        }
        Ok(Self { arguments: arguments.into(), config_file, volume: volume.into(), allows_unsafe })
    }

    pub fn config_file(&self, data: &Path) -> PathBuf {
        data.join(&self.config_file)
    }

    /// The user's settings for a server on this data folder, as the lines of a config file.
    pub fn lines_for(&self, data: &Path) -> String {
        let given = assignments(&self.arguments).filter(|(name, _)| name != "config_file");
        let lines: String =
            given.map(|(name, value)| format!("{name} = {}\n", quoted(value))).collect();
        format!("include {}\n{lines}", quoted(self.config_file(data).display()))
    }

    /// The user's arguments, for a server on this data folder.
    pub fn arguments_for(&self, data: &Path) -> Vec<OsString> {
        let mut arguments = self.arguments.clone();
        arguments.extend(["-D".into(), data.into()]);
        arguments.extend(option("data_directory", data.display()));
        arguments.extend(option("config_file", self.config_file(data).display()));
        arguments
    }
}

/// A file in an old data folder has moved into the seat with it, and one in another seat's data has
/// come with the copy. Any other path is kept.
fn place_in_data<'a>(path: &'a Path, volume: &Path) -> &'a Path {
    let folders = super::profile().stray_folders.iter().map(|folder| volume.join(folder));
    let below = folders.filter_map(|folder| path.strip_prefix(folder).ok());
    below_seat_data(path).or(below.min_by_key(|rest| rest.as_os_str().len())).unwrap_or(path)
}

/// Where this member has the file that a setting names.
async fn locate(given: PathBuf, tools: &Tools) -> Result<PathBuf, EngineError> {
    // Patroni writes its own seat's paths into the config file. On shared storage that seat is in
    // sight, but its data can be set aside at any time.
    if below_seat_data(&given).is_none() && tools.seat.exists(given.clone()).await? {
        return Ok(given);
    }
    Ok(tools.data.join(place_in_data(&given, &tools.setup.options.volume)))
}

/// The value that a plain server would run with.
async fn value_of(name: &str, tools: &Tools) -> Result<String, EngineError> {
    let mut ask = tools.command("postgres");
    ask.args(["-C", name]).args(tools.setup.options.arguments_for(&tools.data));
    let (exit, output) = tools.capture(ask).await?;
    if !exit.success() {
        let cause = output.trim().replace('\n', "; ");
        return Err(EngineError::Config(format!("the server refuses its settings: {cause}")));
    }
    Ok(output.lines().last().unwrap_or_default().to_owned())
}

/// The server takes `-c name=value`, `-cname=value` and `--name=value`.
fn assignments(arguments: &[OsString]) -> impl Iterator<Item = (String, String)> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    (0..words.len()).filter_map(move |index| {
        let text = match index.checked_sub(1) {
            Some(before) if words[before] == "-c" => &words[index],
            _ => words[index].strip_prefix("--").or(words[index].strip_prefix("-c"))?,
        };
        let (name, value) = text.split_once('=')?;
        Some((name.trim().to_ascii_lowercase().replace('-', "_"), value.into()))
    })
}

pub(super) fn option(name: &str, value: impl std::fmt::Display) -> [OsString; 2] {
    ["-c".into(), format!("{name}={value}").into()]
}

/// A value as a config file has it.
pub(super) fn quoted(value: impl std::fmt::Display) -> String {
    format!("'{}'", value.to_string().replace('\\', "\\\\").replace('\'', "''"))
}

/// slotinit's own folder, and those of `wanted` in which the server can make a socket.
pub(super) fn socket_folders(private: &Path, wanted: &str) -> String {
    let is_usable = |folder: &&str| {
        folder.starts_with('@')
            || nix::unistd::eaccess(*folder, nix::unistd::AccessFlags::W_OK).is_ok()
    };
    let wanted = wanted.split(',').map(|folder| folder.trim().trim_matches('"')).filter(is_usable);
    let private = private.display().to_string();
    wanted.chain([&*private]).collect::<Vec<_>>().join(",")
}

/// The values that a plain server would run with, by the server's own reading of its files.
pub(super) struct Settings(BTreeMap<&'static str, String>);

impl Settings {
    pub async fn read(tools: &Tools) -> Result<Self, EngineError> {
        let others = [
            "dynamic_shared_memory_type",
            "hba_file",
            "ident_file",
            "max_replication_slots",
            "port",
            "ssl",
            "unix_socket_directories",
            "wal_level",
        ];
        let mut values = BTreeMap::new();
        for name in LIMITS.map(|it| it.0).into_iter().chain(DURABLE.map(|it| it.0)).chain(others) {
            values.insert(name, value_of(name, tools).await?);
        }
        if values["port"] != PORT.to_string() {
            return Err(EngineError::Config(format!(
                "the members need port {PORT}, and `port` or PGPORT is {}. Take that out. \
                 SLOTINIT_FORWARD gives clients any other port",
                values["port"]
            )));
        }
        Ok(Self(values))
    }

    fn number(&self, name: &str) -> Result<u64, EngineError> {
        self.0[name].parse().map_err(|_| EngineError::Failed(format!("{name} is not a number")))
    }

    pub fn limits(&self) -> Result<Limits, EngineError> {
        let limit = |(name, _, least): &(&str, _, u64)| {
            Ok((name.to_string(), self.number(name)?.max(*least)))
        };
        LIMITS.iter().map(limit).collect()
    }

    /// `name` is `hba_file` or `ident_file`.
    pub async fn file(&self, name: &str, tools: &Tools) -> Result<PathBuf, EngineError> {
        locate(self.0[name].clone().into(), tools).await
    }

    /// The new paths of the user's TLS files, for those that have moved with the data.
    pub async fn moved_tls_files(
        &self,
        tools: &Tools,
    ) -> Result<Vec<(&'static str, String)>, EngineError> {
        let mut moved = Vec::new();
        for name in TLS_FILES.into_iter().filter(|_| self.has_tls()) {
            let given = PathBuf::from(value_of(name, tools).await?);
            if given.is_absolute() {
                let found = locate(given.clone(), tools).await?;
                moved.extend((found != given).then(|| (name, found.display().to_string())));
            }
        }
        Ok(moved)
    }

    pub fn has_tls(&self) -> bool {
        self.0["ssl"] == "on"
    }

    /// What is fixed for a run, but for the limits.
    pub fn overrides(&self, tools: &Tools) -> Result<Vec<(&'static str, String)>, EngineError> {
        let private = &tools.setup.private;
        let path = |name| private.join(name).display().to_string();
        let level = if self.0["wal_level"] == "logical" { "logical" } else { "replica" };
        let mut values: Vec<(&str, String)> = vec![
            ("data_directory", tools.data.display().to_string()),
            ("hba_file", path("hba.conf")),
            ("ident_file", path("ident.conf")),
            ("listen_addresses", "*".into()),
            (
                "unix_socket_directories",
                socket_folders(private, &self.0["unix_socket_directories"]),
            ),
            // After a crash, a primary would show commits that no standby has.
            ("restart_after_crash", "off".into()),
            ("wal_level", level.into()),
            // A rewind needs this, or checksums.
            ("wal_log_hints", "on".into()),
            ("max_replication_slots", self.number("max_replication_slots")?.max(10).to_string()),
        ];
        values.extend(OF_A_STANDBY.map(|(name, value)| (name, value.into())));
        let silence = timing::STREAM_SILENCE.as_millis().to_string();
        values
            .extend(["wal_receiver_timeout", "wal_sender_timeout"].map(|it| (it, silence.clone())));
        if !self.has_tls() {
            values.extend([
                ("ssl", "on".into()),
                ("ssl_cert_file", path(crate::tls::SERVER)),
                ("ssl_key_file", path(crate::tls::SERVER)),
            ]);
        }
        if self.0["dynamic_shared_memory_type"] == "posix" && has_little_shared_memory() {
            values.push(("dynamic_shared_memory_type", "sysv".into()));
        }
        for (name, safe) in DURABLE.iter().filter(|_| !tools.setup.options.allows_unsafe) {
            let wanted = self.0[name].as_str();
            if !safe.contains(&wanted) {
                log::warn!(
                    "{name} = {wanted} is not used: {}. POSTGRES_ALLOW_UNSAFE=yes allows it",
                    argv::LOSES_WRITES
                );
            }
            values.push((name, if safe.contains(&wanted) { wanted } else { "on" }.into()));
        }
        Ok(values)
    }
}

/// A large parallel query would then fail. System V's shared memory has no such limit.
fn has_little_shared_memory() -> bool {
    nix::sys::statvfs::statvfs("/dev/shm")
        .is_ok_and(|it| it.blocks() * it.fragment_size() <= SMALL_SHARED_MEMORY)
}

/// The part of slotinit's file that stays the same. The user's may change what comes before it.
pub(super) fn constant_lines(users_file: &Path, volume_bytes: u64) -> String {
    let cleared = cleared_targets();
    format!(
        "max_slot_wal_keep_size = {}MB\nwal_keep_size = 32MB\ninclude {}\n{cleared}",
        ((volume_bytes / 4) >> 20).min(i32::MAX as u64),
        quoted(users_file.display()),
    )
}

pub(super) fn cleared_targets() -> String {
    TARGETS.iter().map(|name| format!("{name} = ''\n")).collect()
}

/// `postgresql.auto.conf` without the settings that are slotinit's.
pub(super) fn without_ours(auto_conf: &[u8]) -> Vec<u8> {
    let is_ours = |line: &&[u8]| {
        let line = String::from_utf8_lossy(line).trim_start().to_ascii_lowercase();
        let name = line.split([' ', '\t', '=']).next().unwrap_or_default();
        RELOADED.contains(&name) || TARGETS.contains(&name)
    };
    let lines = auto_conf.split_inclusive(|byte| *byte == b'\n');
    lines.filter(|line| !is_ours(line)).collect::<Vec<_>>().concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(line: &str) -> Result<Options, EngineError> {
        let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
        Options::of(&words, "/volume".as_ref(), false)
    }

    #[test]
    fn a_config_file_is_found_in_each_spelling_and_follows_the_data_into_the_seat() {
        let file = |line| options(line).unwrap().config_file("/seat".as_ref());
        for line in
            ["-c config_file=/etc/a.conf", "-cCONFIG_FILE=/etc/a.conf", "--config-file=/etc/a.conf"]
        {
            assert_eq!(file(line), Path::new("/etc/a.conf"));
        }
        assert_eq!(file("-c config_file=/volume/pgdata/a/own.conf"), Path::new("/seat/a/own.conf"));
        assert_eq!(file("-N 50"), Path::new("/seat/postgresql.conf"));
    }

    #[test]
    fn a_file_in_the_data_of_any_seat_is_this_members_own() {
        let place = |path| place_in_data(Path::new(path), "/volume".as_ref()).to_str().unwrap();
        assert_eq!(place("/volume/slotinit.seats/db-2/data/pg_hba.conf"), "pg_hba.conf");
        assert_eq!(place("/other/slotinit.seats/data/data/data/a.conf"), "data/a.conf");
        assert_eq!(place("/etc/data/pg_hba.conf"), "/etc/data/pg_hba.conf");
    }

    #[test]
    fn a_setting_that_an_election_changes_is_refused_without_its_value() {
        let error = options("-c primary_conninfo=password=hunter2").err().unwrap().to_string();
        assert!(error.contains("primary_conninfo") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn only_our_own_lines_leave_the_file_of_alter_system() {
        let file =
            b"# \xff\nwork_mem = '8MB'\n Synchronous_Standby_Names=''\nrecovery_target_time = 'x'";
        assert_eq!(without_ours(file), b"# \xff\nwork_mem = '8MB'\n");
    }
}
