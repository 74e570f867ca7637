//! Restoring a backup, and replaying the log in a server without Galera, network or events.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Stdio;

use super::binlog::{self, MAGIC, Reader};
use super::{Archive, BACKUP_CONFIG, REPLAY_ACCOUNT};
use crate::backup::{BackupError, LogStart, Result, Running, Site, Source, files as backup_files};
use crate::core::backup::Time;
use crate::engines::galera::server::{joined, tool};
use crate::random;
use crate::storage::files;

const ALONE: [&str; 13] = [
    "--wsrep-on=OFF",
    "--skip-networking",
    "--skip-log-bin",
    "--skip-slave-start",
    "--event-scheduler=DISABLED",
    "--gtid-strict-mode=0",
    "--max-allowed-packet=1G",
    // The files of these may be the running member's.
    "--disable-log-error",
    "--general-log=0",
    "--slow-query-log=0",
    "--loose-innodb-buffer-pool-load-at-startup=0",
    "--loose-innodb-buffer-pool-dump-at-shutdown=0",
    // Its stop flushes all.
    "--innodb-flush-log-at-trx-commit=0",
];

pub(super) fn restore(
    archive: &Archive,
    site: &Site,
    source: &mut Source,
    folder: &Path,
) -> Result<()> {
    let mut unpack = tool("mbstream");
    unpack.args(["--extract", "--directory"]).arg(folder);
    site.stream_to(unpack, source.full)?;
    let log = site.scratch.join("replay.bin");
    let count = gather(site, source, &log)?;

    let mut prepare = tool("mariadb-backup");
    prepare.arg(joined("--defaults-file=", archive.private.join(BACKUP_CONFIG)));
    prepare.arg("--prepare").arg(joined("--target-dir=", folder));
    site.run(prepare)?;
    let is_of_backup = |name: &str| {
        ["xtrabackup_", "mariadb_backup_", "backup-my.cnf"].iter().any(|it| name.starts_with(it))
    };
    for path in files::list(folder)? {
        if path.is_file() && is_of_backup(&files::name_of(&path)) {
            files::remove(&path)?;
        }
    }

    let socket = archive.private.join(format!("{:x}.sock", random::number()));
    let server = start_alone(archive, site, folder, &socket)?;
    if count > 0 {
        apply(archive, site, &log, &socket)?;
    }
    server.stop()
}

/// Starts a server that is in no cluster and on no network, and waits until it answers.
pub(super) fn start_alone(
    archive: &Archive,
    site: &Site,
    folder: &Path,
    socket: &Path,
) -> Result<Running> {
    let mut server = archive.server.command();
    server.args(ALONE).args(site.is_in_use.then_some("--innodb-buffer-pool-size=128M"));
    server.arg(joined("--datadir=", folder)).arg(joined("--tmpdir=", &site.scratch));
    server.arg(joined("--socket=", socket)).arg(joined("--pid-file=", site.scratch.join("pid")));
    server.arg(joined("--init-file=", archive.private.join(REPLAY_ACCOUNT)));
    let mut server = site.start_server(server)?;
    let answers = async || Ok(archive.session(socket, "DO 1").run("DO 1").await?);
    server.await_answer(|| site.block_on(answers()).is_ok())?;
    Ok(server)
}

fn apply(archive: &Archive, site: &Site, log: &Path, socket: &Path) -> Result<()> {
    let (reader, writer) = std::io::pipe()?;
    let mut decode = tool("mariadb-binlog");
    // Each member has numbered its own GTIDs.
    decode.args(["--no-defaults", "--loose-skip-gtid-strict-mode"]).arg(log);
    let mut decode = site.start(decode, Stdio::null(), Some(writer.into()))?;
    let mut client = tool("mariadb");
    client
        .arg(joined("--defaults-file=", archive.private.join("client.cnf")))
        .arg(joined("--socket=", socket));
    // A statement can have a password in it.
    client.args(["--binary-mode", "--max-allowed-packet=1G", "--loose-skip-print-query-on-error"]);
    site.start(client, reader.into(), None)?.finish()?;
    decode.finish().map(drop)
}

/// Writes the entries that follow the backup into one file, and returns their number.
fn gather(site: &Site, source: &mut Source, log: &Path) -> Result<u64> {
    let mut out = BufWriter::new(files::open_or_make(log, site.owner)?);
    out.write_all(MAGIC)?;
    let Some(start) = source.start else { return Ok(0) };
    let mut selection = Selection::new(start, source.stop_at);
    let spool = site.scratch.join("piece.bin");
    for piece in &mut source.log {
        let (piece, mut content) = piece?;
        files::remove(&spool)?;
        backup_files::save(site, &mut content, &spool)?;
        if !selection.add(&spool, (piece.from.offset, piece.to.offset), &mut out)? {
            break;
        }
    }
    out.flush()?;
    Ok(selection.count)
}

/// Picks each entry once, from pieces that may overlap each other and the backup.
struct Selection {
    /// The last transaction that the data has.
    reached: u64,
    /// The data also has this many of the entries after it.
    further: u64,
    stop_at: Option<Time>,
    count: u64,
}

impl Selection {
    fn new(start: LogStart, stop_at: Option<Time>) -> Self {
        Self { reached: start.offset, further: start.further, stop_at, count: 0 }
    }

    /// Returns false once it has met the time at which to stop.
    fn add(&mut self, piece: &Path, (from, to): (u64, u64), out: &mut dyn Write) -> Result<bool> {
        let (file, mut reader) = (File::open(piece)?, Reader::open(piece, 0, u64::MAX)?);
        let (mut is_new, mut last) = (from == self.reached, None);
        while let Some(entry) = reader.next()? {
            last = entry.xid.or(last);
            if entry.is_format {
                binlog::copy(&file, entry.bytes, out)?;
            } else if !is_new {
                is_new = entry.xid == Some(self.reached);
            } else if self.further > 0 && entry.xid.is_none() {
                self.further -= 1;
            } else if self.stop_at.is_some_and(|time| entry.time >= time.0) {
                // An entry's time is rounded down, so one of that very second may be from after it.
                return Ok(false);
            } else {
                binlog::copy(&file, entry.bytes, out)?;
                (self.further, self.count) = (0, self.count + 1);
            }
        }
        if !is_new || last != Some(to) {
            let why = format!(
                "the log does not go on from transaction {}. Restore to an earlier time",
                self.reached
            );
            return Err(BackupError::failed(why));
        }
        self.reached = to;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::binlog::tests::{entries, log};
    use super::*;

    type Entries<'a> = &'a [(u32, Option<u64>)];

    /// Each piece comes with the transaction that it follows.
    fn selected(
        start: (u64, u64),
        stop_at: Option<u64>,
        pieces: &[(u64, Entries)],
    ) -> Result<Vec<u32>> {
        let mut selection = Selection::new(
            LogStart { term: 0, offset: start.0, further: start.1 },
            stop_at.map(Time),
        );
        let (file, mut out) = (tempfile::NamedTempFile::new()?, MAGIC.to_vec());
        for (from, piece) in pieces {
            std::fs::write(&file, log(piece))?;
            if !selection.add(file.path(), (*from, piece[piece.len() - 1].1.unwrap()), &mut out)? {
                break;
            }
        }
        Ok(entries(&out)?.into_iter().map(|(time, _)| time).collect())
    }

    #[test]
    fn each_entry_after_the_backup_is_applied_once_and_none_after_the_time() {
        let first: Entries = &[(1, Some(11)), (2, None), (3, None), (4, Some(14))];
        let overlapping: Entries = &[(2, None), (3, None), (4, Some(14)), (5, None), (6, Some(17))];
        let pieces = [(10, first), (11, overlapping)];
        assert_eq!(selected((10, 0), None, &pieces).unwrap(), [1, 2, 3, 4, 5, 6]);
        assert_eq!(selected((11, 1), None, &pieces).unwrap(), [3, 4, 5, 6]);
        assert_eq!(selected((11, 1), Some(5), &pieces).unwrap(), [3, 4]);
        assert!(selected((12, 0), None, &pieces).is_err());
    }
}
