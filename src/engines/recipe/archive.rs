//! Backups: whatever the recipe's `backup` writes. Its `restore` reads that in the founder.

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::redact::redact;
use crate::backup::{BackupError, Backups, LogStart, Result, Site, Source, Tool, files};
use crate::engines::support::{import, not_running};

#[derive(Clone, Serialize, Deserialize)]
pub struct Archive {
    /// `None` until the engine has been opened.
    pub(super) backup: Option<Tool>,
    /// The recipe has the action `restore`.
    pub(super) can_import: bool,
    /// No error may quote these.
    pub(super) secrets: Vec<String>,
}

impl Backups for Archive {
    fn dump(&self, site: &Site, out: &mut dyn Write) -> Result<Option<LogStart>> {
        let command = self.backup.as_ref().ok_or_else(not_running)?.command();
        let secrets: Vec<&str> = self.secrets.iter().map(String::as_str).collect();
        let dumped = site.stream_from(command, out);
        dumped
            .map(|()| None)
            .map_err(|error| BackupError::failed(redact(&error.to_string(), &secrets)))
    }

    fn restore(&self, site: &Site, source: &mut Source, folder: &Path) -> Result<()> {
        if !self.can_import {
            let why = "the recipe reads no backups. Give it `backup` and `restore` under [actions]";
            return Err(BackupError::failed(why));
        }
        files::save(site, source.full, &folder.join(import::NAME))
    }
}
