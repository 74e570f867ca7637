//! The backups of `single`: its volume's files, as a crash at one instant would have left them.

use std::io::Write;
use std::path::Path;

use super::files::{self, Snapshot};
use super::job::{Event, await_consent, tell};
use super::{BackupError, Backups, LogStart, Result, Site, Source};

pub struct Program;

impl Backups for Program {
    fn dump(&self, site: &Site, out: &mut dyn Write) -> Result<Option<LogStart>> {
        let mut snapshot =
            Snapshot::begin(site, |name| [".slotinit", "lost+found"].contains(&name))?;
        // Only the agent may stop and wake the program, since it also does so for the lease.
        tell(&Event::Pause);
        if !await_consent()? {
            return Err(BackupError::failed("the program cannot be paused"));
        }
        let completed = snapshot.complete();
        tell(&Event::Resume);
        if !await_consent()? {
            return Err(BackupError::failed(
                "the program had to go on before its changed files were copied. Allow it more time \
                 with SLOTINIT_BACKUP_PAUSE",
            ));
        }
        completed?;
        snapshot.write_tar(out).map(|()| None)
    }

    fn restore(&self, site: &Site, source: &mut Source, folder: &Path) -> Result<()> {
        files::unpack(site, source.full, folder)
    }
}
