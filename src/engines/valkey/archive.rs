//! Backups: a snapshot in the RDB format, as a replica would get it.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::data::SNAPSHOT;
use super::resp::{self, Login};
use crate::backup::{self, BackupError, Backups, LogStart, OpenCopy, Result, Site, Source, files};
use crate::core::timing;

/// A snapshot ends with this byte, and then its checksum.
const END: u8 = 0xFF;
const CHECKSUM_BYTES: u64 = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct Archive {
    pub(super) login: Login,
    pub(super) server: OsString,
    pub(super) modules: Vec<Vec<u8>>,
    /// The name of the engine's own client.
    pub(super) client: String,
}

impl Backups for Archive {
    fn dump(&self, site: &Site, out: &mut dyn Write) -> Result<Option<LogStart>> {
        site.block_on(async {
            let mut stream = self.login.connect().await?;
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
    /// As a replica of a port that is closed, it takes no write and lets no key expire.
    fn open_copy(&self, site: &Site, folder: &Path, private: &Path) -> Result<OpenCopy> {
        backup::copy_data(site, folder)?;
        let socket = private.join("copy.sock");
        let mut server = Command::new(&self.server);
        server.arg("--dir").arg(folder).arg("--unixsocket").arg(&socket);
        server.args(
            "--port 0 --appendonly yes --databases 1024 --loglevel warning --replicaof 127.0.0.1 1"
                .split(' '),
        );
        server.args(self.modules.iter().map(|word| OsStr::from_bytes(word)));
        let mut server = site.start_server(server)?;
        let ping = || {
            let (mut stream, mut answer) = (UnixStream::connect(&socket)?, String::new());
            stream.write_all(b"PING\r\n")?;
            BufReader::new(stream).read_line(&mut answer).map(|_| answer)
        };
        server.await_answer(|| ping().is_ok_and(|answer| answer.starts_with('+')))?;
        let address = socket.display().to_string();
        let client = vec![self.client.clone(), "-s".into(), address.clone()];
        Ok(OpenCopy { server, address, variables: Vec::new(), client })
    }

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
