//! Patroni's settings: a folder of files, of which the later win.

use std::ffi::OsString;
use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::config::secret;
use crate::engines::support::private::Private;
use crate::engines::support::registered::Run;
use crate::engines::support::{any_address, variables};
use crate::error::EngineError;

pub(super) const API_PORT: u16 = 8008;
const PORT: u16 = 5432;
pub(super) const USERS_SETTINGS: &str = "PATRONI_CONFIGURATION";
/// Patroni would let these variables win over the files.
#[rustfmt::skip]
const OURS: &[&str] = &[
    "NAME", "SCOPE", "NAMESPACE", "RESTAPI_LISTEN", "RESTAPI_CONNECT_ADDRESS", "RESTAPI_USERNAME",
    "RESTAPI_PASSWORD", "POSTGRESQL_LISTEN", "POSTGRESQL_CONNECT_ADDRESS", "POSTGRESQL_DATA_DIR",
    "REPLICATION_USERNAME", "REPLICATION_PASSWORD", "SUPERUSER_USERNAME", "REWIND_USERNAME",
];

/// It holds a password, so it must not derive `Debug`.
pub(super) struct Config {
    pub folder: Private,
    pub superuser: String,
    etcd_password: Option<String>,
}

impl Config {
    pub fn read(folder: Private, arguments: &[OsString]) -> Result<Self, EngineError> {
        variables::refuse("PATRONI_", OURS)?;
        let users_settings = match (arguments, variables::get(USERS_SETTINGS)?) {
            ([], text) => text,
            ([path], None) => Some(secret::read_text(path.as_ref()).map_err(|error| {
                EngineError::Config(format!(
                    "cannot read {}: {error}. Give Patroni one file of settings, or none",
                    path.display()
                ))
            })?),
            _ => {
                return Err(EngineError::Config(format!(
                    "give Patroni one file of settings, or {USERS_SETTINGS}"
                )));
            }
        };
        let is_etcds = |name: OsString| name.as_encoded_bytes().starts_with(b"PATRONI_ETCD3_");
        if users_settings.is_none() && !std::env::vars_os().any(|(name, _)| is_etcds(name)) {
            return Err(EngineError::config(
                "Patroni needs an etcd. Set PATRONI_ETCD3_HOSTS, as in etcd:2379",
            ));
        }
        folder.write("1-defaults.yml", defaults().to_string())?;
        if let Some(text) = users_settings {
            folder.write("2-user.yml", text)?;
        }
        let superuser = variables::get("POSTGRES_USER")?.unwrap_or("postgres".into());
        Ok(Self { folder, superuser, etcd_password: variables::get("PATRONI_ETCD3_PASSWORD")? })
    }

    /// With `holds_back`, this member does not race for the leader's key.
    pub fn write(&self, run: &Run, holds_back: bool) -> Result<(), EngineError> {
        let at = |port| SocketAddr::new(run.spec.address, port).to_string();
        let any = |port| SocketAddr::new(any_address(run.spec.address), port).to_string();
        let (name, password) = accounts(run).swap_remove(0);
        let account = json!({"username": name, "password": password});
        let mut settings = json!({
            "name": run.host(),
            "scope": "postgres",
            // A recovery must not find the keys that name the members which were given up.
            "namespace": format!("/slotinit/{}/", run.spec.epoch),
            "restapi": {"listen": any(API_PORT), "connect_address": at(API_PORT), "authentication": account},
            "postgresql": {
                "listen": any(PORT),
                "connect_address": at(PORT),
                "data_dir": run.seat.data(),
                "pgpass": self.folder.join("pgpass"),
                "use_unix_socket": true,
                "use_unix_socket_repl": true,
                "authentication": {
                    "superuser": {"username": self.superuser}, "replication": account, "rewind": account,
                },
            },
        });
        if let Some(password) = &self.etcd_password {
            settings["etcd3"] = json!({"password": password});
        }
        if holds_back {
            settings["tags"] = json!({"nofailover": true});
        }
        // Without this section, Patroni never runs initdb.
        if !run.spec.mode.begins_epoch() {
            settings["bootstrap"] = Value::Null;
        }
        self.folder.write("3-slotinit.yml", settings.to_string()).map_err(EngineError::failed)
    }
}

/// One name and password for each of the cluster's secrets, so that those can be rotated.
pub(super) fn accounts(run: &Run) -> Vec<(String, String)> {
    let names = run.context.passwords("slotinit patroni name", run.spec.epoch).into_iter();
    let passwords = run.context.passwords("slotinit patroni password", run.spec.epoch);
    names.map(|name| format!("slotinit_{}", &name[..8])).zip(passwords).collect()
}

/// The SQL that makes those accounts and no others, with no password in the server's log.
pub(super) fn accounts_script(run: &Run) -> String {
    let accounts = accounts(run);
    let names: Vec<String> = accounts.iter().map(|(name, _)| format!("'{name}'")).collect();
    let make = |(name, password): &(String, String)| {
        format!(
            "SELECT $$CREATE ROLE {name} LOGIN SUPERUSER REPLICATION PASSWORD '{password}'$$ \
             WHERE to_regrole('{name}') IS NULL \\gexec\n"
        )
    };
    format!(
        "SET log_statement = none; SET log_min_error_statement = panic;\n\
         SET log_min_duration_statement = -1; SET synchronous_commit = local;\n\
         SELECT format('DROP ROLE %I', rolname) FROM pg_roles \
         WHERE rolname ~ '^slotinit_[0-9a-f]{{8}}$' AND rolname NOT IN ({}) \\gexec\n{}",
        names.join(", "),
        accounts.iter().map(make).collect::<String>()
    )
}

fn defaults() -> Value {
    json!({
        "bootstrap": {"dcs": {
            "ttl": 20, "loop_wait": 2, "retry_timeout": 8, "failsafe_mode": true, "synchronous_mode": true,
            "postgresql": {"use_pg_rewind": true},
        }},
        "log": {"deduplicate_heartbeat_logs": true},
        "postgresql": {
            "basebackup": {"checkpoint": "fast"},
            "parameters": {"unix_socket_directories": "/var/run/postgresql"},
            "pg_hba": [
                "local all all trust", "local replication all trust",
                "host all all all scram-sha-256", "host replication all all scram-sha-256",
            ],
        },
    })
}
