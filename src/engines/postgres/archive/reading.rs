//! A server on a copy of set-aside data. It runs no job and no subscription.

use std::path::Path;

use super::{Archive, replay};
use crate::backup::{self, OpenCopy, Result, Site};
use crate::engines::postgres::PORT;
use crate::engines::postgres::access::AGENT;
use crate::engines::postgres::settings::option;
use crate::engines::postgres::wire::{CANNOT_CONNECT_NOW, Client};
use crate::engines::support::variables;
use crate::error::EngineError;
use crate::storage::files;

const SETTINGS: [(&str, &str); 12] = [
    ("listen_addresses", ""),
    ("ssl", "off"),
    ("default_transaction_read_only", "on"),
    ("max_worker_processes", "0"),
    ("max_logical_replication_workers", "0"),
    ("autovacuum", "off"),
    ("archive_mode", "off"),
    ("logging_collector", "off"),
    ("synchronous_standby_names", ""),
    ("shared_buffers", "32MB"),
    ("huge_pages", "off"),
    ("fsync", "off"),
];

pub(super) fn open(
    archive: &Archive,
    site: &Site,
    folder: &Path,
    private: &Path,
) -> Result<OpenCopy> {
    replay::refuse_tablespaces(site)?;
    backup::copy_data(site, folder)?;
    for stale in ["standby.signal", "postmaster.pid"] {
        files::remove(&folder.join(stale))?;
    }
    // Only the engine's user and root can reach the socket's folder.
    let (config, rules) = (private.join("server.conf"), private.join("hba.conf"));
    files::replace(&config, archive.options.lines_for(folder).as_bytes(), site.owner)?;
    files::replace(&rules, b"local all all trust\n", site.owner)?;
    let paths = [
        ("data_directory", folder),
        ("config_file", &config),
        ("hba_file", &rules),
        ("unix_socket_directories", private),
        ("external_pid_file", &private.join("pid")),
    ];
    let mut server = archive.launcher.command();
    server.arg(archive.programs_for(folder)?.join("postgres")).arg("-D").arg(folder);
    server.args(paths.iter().flat_map(|(name, path)| option(name, path.display())));
    server
        .args(SETTINGS.iter().flat_map(|(name, value)| option(name, value)))
        .args(option("port", PORT));
    let mut server = site.start_server(server)?;
    let (runtime, mut client) =
        (backup::runtime()?, Client::new(private.join(format!(".s.PGSQL.{PORT}"))));
    // Data that was adopted in vain has never had slotinit's role.
    let mut has_agent = true;
    server.await_answer(|| match runtime.block_on(client.rows("")) {
        Err(EngineError::Refused { code, .. }) if code != CANNOT_CONNECT_NOW => {
            has_agent = false;
            true
        }
        answer => answer.is_ok(),
    })?;
    let superuser = if has_agent {
        AGENT.into()
    } else {
        variables::get("POSTGRES_USER")?.unwrap_or("postgres".into())
    };
    let variables = vec![
        ("PGHOST", private.into()),
        ("PGPORT", PORT.to_string().into()),
        ("PGUSER", superuser.into()),
        ("PGDATABASE", "postgres".into()),
    ];
    Ok(OpenCopy {
        server,
        address: private.display().to_string(),
        variables,
        client: vec!["psql".into()],
    })
}
