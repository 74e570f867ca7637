//! Backups: a snapshot in the RDB format, as a replica would get it.

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::data::SNAPSHOT;
use super::resp::{self, Login};
use crate::backup::{BackupError, Backups, LogStart, Result, Site, Source, files};
use crate::core::timing;

/// A snapshot ends with this byte, and then its checksum.
const END: u8 = 0xFF;
const CHECKSUM_BYTES: u64 = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct Archive(pub(super) Login);

impl Backups for Archive {
    fn dump(&self, site: &Site, out: &mut dyn Write) -> Result<Option<LogStart>> {
        site.block_on(async {
            let mut stream = self.0.connect().await?;
            stream.write_all(&resp::encode(&["REPLCONF", "capa", "eof", "rdb-only", "1"])).await?;
            resp::read_answer(&mut stream).await?;
            stream.write_all(&resp::encode(&["SYNC"])).await?;
            // The server sends empty lines until its snapshot begins.
            let mut head = String::new();
            while head.trim().is_empty() {
                head.clear();
                if timeout(timing::ACTION, stream.read_line(&mut head)).await.unwrap_or(Ok(0))? == 0
                {
                    return Err(broken_off());
                }
            }
            let head = head.trim();
            // One that goes straight to the socket has no known size, and ends with a mark.
            let (size, mark) =
                match (head.strip_prefix("$EOF:"), head.strip_prefix('$').map(str::parse)) {
                    (Some(mark), _) => (u64::MAX, mark.as_bytes()),
                    (None, Some(Ok(size))) => (size, &[][..]),
                    _ => {
                        return Err(BackupError::failed(format!(
                            "the server gives no snapshot: {head}"
                        )));
                    }
                };
            let (mut stream, mut held) = (stream.take(size), Vec::with_capacity(1 << 20));
            while stream.limit() > 0 && (mark.is_empty() || !held.ends_with(mark)) {
                if timeout(timing::ACTION, stream.read_buf(&mut held)).await.unwrap_or(Ok(0))? == 0
                {
                    return Err(broken_off());
                }
                out.write_all(held.drain(..held.len().saturating_sub(mark.len())).as_slice())?;
            }
            Ok(None)
        })
    }

    /// To load the snapshot beside a member could take all of the task's memory, so only its ends are checked.
    fn restore(&self, site: &Site, source: &mut Source, folder: &Path) -> Result<()> {
        let path = folder.join(SNAPSHOT);
        files::save(site, source.full, &path)?;
        let read = |offset, length| crate::storage::files::read_at(&path, offset, length);
        let (head, end) =
            (read(0, 6)?, read(path.metadata()?.len().saturating_sub(CHECKSUM_BYTES + 1), 1)?);
        if (head.starts_with(b"REDIS") || head == b"VALKEY") && end == [END] {
            Ok(())
        } else {
            Err(BackupError::failed("the backup is no whole snapshot"))
        }
    }
}

fn broken_off() -> BackupError {
    BackupError::failed("the server has broken off its snapshot. Its own log says why")
}
