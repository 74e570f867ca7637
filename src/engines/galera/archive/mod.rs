//! Backups: the stream of `mariadb-backup`, and the binary log as a continuous log.
//!
//! A position is Galera's number of a transaction, which every member logs as its `Xid`. DDL has no
//! such number, and the members' files and GTIDs differ.

mod binlog;
mod log;
mod replay;
pub(super) mod trim;
pub(super) mod unbroken;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::server::{ACCOUNT, Server, joined, tool};
use super::sql::Session;
use crate::backup::{
    self, BackupError, Backups, Log, LogStart, OpenCopy, Result, Site, Source, Tool,
};
use crate::core::record::Version;
use crate::core::timing;
use crate::error::EngineError;
use crate::storage::files;

const BACKUP_CONFIG: &str = "backup.cnf";
const REPLAY_ACCOUNT: &str = "replay.sql";

#[derive(Clone, Serialize, Deserialize)]
pub struct Archive {
    private: PathBuf,
    socket: PathBuf,
    password: String,
    /// mariadbd with the user's options, and on no data yet.
    server: Tool,
}

impl Archive {
    pub(super) fn new(server: &Server) -> std::result::Result<Self, EngineError> {
        let Server { private, password, socket, settings, .. } = server;
        let login =
            format!("[mariadb-backup]\nuser={ACCOUNT}\npassword={password}\nhost=localhost\n");
        private.write(BACKUP_CONFIG, [&settings.config, login.as_bytes()].concat())?;
        private.write(REPLAY_ACCOUNT, server.account_statements())?;
        Ok(Self {
            private: private.to_path_buf(),
            socket: socket.clone(),
            password: password.clone(),
            server: (&server.without_data()).into(),
        })
    }

    /// Near its end, `mariadb-backup` holds the member's writes up, and it goes on streaming meanwhile.
    fn is_held_up(&self) -> bool {
        let mut session = self.session(&self.socket, "SET wsrep_sync_wait=0");
        let query = "SHOW GLOBAL STATUS WHERE variable_name = 'wsrep_local_state' AND value = '2'";
        let rows = session.rows::<(String, String)>(query, timing::STATEMENT);
        backup::runtime().is_ok_and(|runtime| runtime.block_on(rows).is_ok_and(|it| !it.is_empty()))
    }

    fn session(&self, socket: &Path, setup: &str) -> Session {
        Session::new(socket, ACCOUNT, Some(&self.password), setup)
    }
}

impl Backups for Archive {
    fn dump(&self, site: &Site, out: &mut dyn Write) -> Result<Option<LogStart>> {
        // The backup's position is counted from a transaction, so the log must have one.
        let mut log = log::Binlog::new(self, site);
        log.write_anchor()?;
        let mut backup = tool("mariadb-backup");
        backup.arg(joined("--defaults-file=", self.private.join(BACKUP_CONFIG)));
        backup.args(["--backup", "--galera-info", "--stream=xbstream"]);
        backup.arg(joined("--datadir=", &site.data)).arg(joined("--socket=", &self.socket));
        for option in ["--target-dir=", "--tmpdir=", "--extra-lsndir="] {
            backup.arg(joined(option, &site.scratch));
        }
        site.stream_while_harmless(backup, out, || self.is_held_up())?;
        match end_in_log(&site.scratch).and_then(|end| log.start_of(&end)) {
            // A log that the user filters or encrypts would fail every further try too.
            Err(BackupError::Io(why)) if why.kind() == ErrorKind::InvalidData => {
                ::log::warn!("no log can follow this backup: {why}");
                Ok(None)
            }
            start => start.map(Some),
        }
    }

    fn log<'a>(&'a self, site: &'a Site) -> Option<Box<dyn Log + 'a>> {
        Some(Box::new(log::Binlog::new(self, site)))
    }

    /// Only the series that took a backup can make its files consistent.
    fn can_restore(&self, taken: Version, own: Version) -> bool {
        taken == own
    }

    fn restore(&self, site: &Site, source: &mut Source, folder: &Path) -> Result<()> {
        replay::restore(self, site, source, folder)
    }

    /// Every client reads the file in its home last, so none reaches the member's own server.
    fn open_copy(&self, site: &Site, folder: &Path, private: &Path) -> Result<OpenCopy> {
        let is_link = |(path, _): &(PathBuf, u64)| path.extension().is_some_and(|end| end == "isl");
        if files::below(&site.data)?.iter().any(is_link) {
            let why = "it has a table with a DATA DIRECTORY, whose file the member uses too";
            return Err(BackupError::failed(format!(
                "no server can safely start on this data: {why}"
            )));
        } else if !site.data.join("mysql").try_exists()? {
            let place = site.data.display();
            return Err(BackupError::failed(format!(
                "{place} has only the files of single tables. Copy them into a plain server's database"
            )));
        }
        backup::copy_data(site, folder)?;
        let socket = private.join("copy.sock");
        let server = replay::start_alone(self, site, folder, &socket)?;
        let mut session = self.session(&socket, "DO 1");
        site.block_on(async { Ok(session.run("SET GLOBAL tx_read_only=1").await?) })?;
        let (address, password) = (socket.display().to_string(), &self.password);
        let login = format!(
            "[client]\nprotocol=socket\nsocket={address}\nuser={ACCOUNT}\npassword={password}\n"
        );
        files::replace(&private.join(".my.cnf"), login.as_bytes(), None)?;
        let variables = vec![("HOME", private.into())];
        Ok(OpenCopy { server, address, variables, client: vec!["mariadb".into()] })
    }
}

/// The file and the offset in this member's binary log at which the backup ends.
fn end_in_log(folder: &Path) -> Result<(String, u64)> {
    // MariaDB 11 renamed the file.
    let info =
        files::list(folder)?.into_iter().find(|path| files::name_of(path).ends_with("backup_info"));
    let info = info.map(std::fs::read_to_string).transpose()?.unwrap_or_default();
    let line = info.lines().find(|line| line.starts_with("binlog_pos")).unwrap_or_default();
    match line.split('\'').collect::<Vec<_>>()[..] {
        [_, file, _, offset, ..] => Ok((file.into(), offset.parse().map_err(BackupError::failed)?)),
        _ => Err(BackupError::failed("mariadb-backup gives no place in the binary log")),
    }
}
