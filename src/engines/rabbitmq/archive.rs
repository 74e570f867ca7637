//! Backups: the definitions, as `rabbitmqctl export_definitions` writes them. They have no messages.

use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::node::{Request, Socket};
use crate::backup::{Backups, LogStart, Result, Site, Source, files};
use crate::core::timing;
use crate::engines::support::import;

#[derive(Clone, Serialize, Deserialize)]
pub struct Archive(pub(super) Socket);

impl Backups for Archive {
    fn dump(&self, site: &Site, out: &mut dyn Write) -> Result<Option<LogStart>> {
        let export =
            async { Ok(self.0.ask::<Box<RawValue>>(Request::Export, timing::ACTION).await?) };
        out.write_all(site.block_on(export)?.get().as_bytes())?;
        Ok(None)
    }

    fn restore(&self, site: &Site, source: &mut Source, folder: &Path) -> Result<()> {
        let path = folder.join(import::NAME);
        files::save(site, source.full, &path)?;
        serde_json::from_slice::<Box<RawValue>>(&std::fs::read(path)?).map_err(io::Error::from)?;
        Ok(())
    }
}
