//! Backups: a base backup with its own WAL as one tar, and the WAL as a continuous log.

mod log;
mod reading;
mod replay;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::access::{self, AGENT};
use super::programs::{Programs, command_in};
use super::settings::Options;
use super::wal::parse_lsn;
use super::wire::Client;
use super::{PORT, Setup};
use crate::backup::{BackupError, Backups, Log, LogStart, OpenCopy, Result, Site, Source, Tool};
use crate::core::record::Version;
use crate::error::EngineError;

/// Two blocks of zeros end a tar.
const TWO_BLOCKS: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub struct Archive {
    /// It has slotinit's own socket.
    private: PathBuf,
    programs: Programs,
    options: Options,
    /// It runs its arguments, with the variables that a server without a named user needs.
    launcher: Tool,
}

impl Archive {
    pub(super) fn new(setup: &Setup) -> std::result::Result<Self, EngineError> {
        let mut launcher = command_in("/bin".as_ref(), "sh");
        access::name_the_user(&setup.private, launcher.args(["-c", r#"exec "$@""#, "slotinit"]))?;
        Ok(Self {
            private: setup.private.to_path_buf(),
            programs: setup.programs.clone(),
            options: setup.options.clone(),
            launcher: (&launcher).into(),
        })
    }

    fn socket(&self) -> PathBuf {
        self.private.join(format!(".s.PGSQL.{PORT}"))
    }

    /// The folder of the programs for this data.
    fn programs_for(&self, data: &Path) -> Result<&Path> {
        let major = std::fs::read_to_string(data.join("PG_VERSION"))?.trim().parse();
        Ok(self.programs.folder(major.map_err(BackupError::failed)?)?)
    }
}

impl Backups for Archive {
    /// The tool's own copy of the WAL would end where the data is consistent, which on a standby can
    /// be minutes back.
    fn dump(&self, site: &Site, out: &mut dyn Write) -> Result<Option<LogStart>> {
        replay::refuse_tablespaces(site)?;
        let mut wal = log::Wal::new(self, site)?;
        // The slot keeps the WAL until this session ends.
        let mut session = Client::new(self.socket());
        let hold = "SELECT \
            pg_create_physical_replication_slot('slotinit_backup_' || pg_backend_pid(), true, true)";
        wal.runtime.block_on(session.row(hold))?;

        let mut backup = command_in(self.programs_for(&site.data)?, "pg_basebackup");
        backup.args(["--pgdata=-", "--format=tar", "--wal-method=none", "--checkpoint=fast"]);
        backup.args(["--no-manifest", "--no-password", "--no-estimate-size", "--username", AGENT]);
        backup.arg(format!("--port={PORT}")).arg("--host").arg(&self.private);
        // A slow repository holds the stream up.
        backup.env("PGOPTIONS", "-c wal_sender_timeout=0");
        let mut unfinished = Unfinished { out, first: Vec::new(), held: Vec::new() };
        site.as_agent().stream_from(backup, &mut unfinished)?;
        if unfinished.held != [0; TWO_BLOCKS] {
            return Err(BackupError::failed("pg_basebackup has not ended its tar"));
        }
        let label = String::from_utf8_lossy(&unfinished.first);
        let start = label
            .split_once("START WAL LOCATION: ")
            .and_then(|(_, rest)| parse_lsn(rest.split(' ').next()?));
        let start = start.ok_or_else(|| BackupError::failed("the backup begins with no label"))?;
        let end = wal.append_since(start, out)?;
        Ok(Some(LogStart { term: end.term, offset: end.offset, further: 0 }))
    }

    fn log<'a>(&'a self, site: &'a Site) -> Option<Box<dyn Log + 'a>> {
        Some(Box::new(log::WalLog { archive: self, site, wal: None }))
    }

    /// An image can have several versions, and the data chooses among them.
    fn can_restore(&self, taken: Version, _: Version) -> bool {
        taken[0] <= self.programs.newest()
    }

    fn open_copy(&self, site: &Site, folder: &Path, private: &Path) -> Result<OpenCopy> {
        reading::open(self, site, folder, private)
    }

    fn restore(&self, site: &Site, source: &mut Source, folder: &Path) -> Result<()> {
        replay::restore(self, site, source, folder)
    }
}

/// Passes a tar on without its end, so that more files can follow.
struct Unfinished<'a> {
    out: &'a mut dyn Write,
    /// The first two blocks, which have the file `backup_label`.
    first: Vec<u8>,
    held: Vec<u8>,
}

impl Write for Unfinished<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.first.extend(bytes.iter().take(TWO_BLOCKS - self.first.len()));
        let surplus = (self.held.len() + bytes.len()).saturating_sub(TWO_BLOCKS);
        let of_held = surplus.min(self.held.len());
        self.out.write_all(self.held.drain(..of_held).as_slice())?;
        let (passed, held) = bytes.split_at(surplus - of_held);
        self.out.write_all(passed)?;
        self.held.extend(held);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
