//! Restoring a base backup, and replaying its WAL in a server of one process.
//!
//! Such a server has no socket and starts no worker, so no job or subscription runs on the copy.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use super::Archive;
use crate::backup::{BackupError, Result, Site, Source, files as backup_files};
use crate::core::backup::Time;
use crate::core::ballot::LogPosition;
use crate::engines::postgres::access::DATABASE;
use crate::engines::postgres::settings::{cleared_targets, option};
use crate::engines::postgres::wal::lsn;
use crate::storage::files;

/// The smallest page of WAL. A stretch that ends elsewhere than at a page ends with a whole record.
const PAGE_BYTES: u64 = 1024;
const NO_LATER_COMMIT: &str = "recovery ended before configured recovery target was reached";
const ASK_POSITION: &str = "SELECT pg_catalog.pg_last_wal_replay_lsn() - '0/0' AS reached\n";

pub(super) fn restore(
    archive: &Archive,
    site: &Site,
    source: &mut Source,
    folder: &Path,
) -> Result<()> {
    refuse_tablespaces(site)?;
    backup_files::unpack(site, source.full, folder)?;
    let start = source.start.ok_or_else(|| BackupError::failed("the backup has no position"))?;
    let sizes = files::below(&folder.join("pg_wal"))?.into_iter().map(|(_, size)| size);
    let segment_bytes = sizes.max().unwrap_or(0);
    let mut ends = vec![start.position()];
    for piece in &mut source.log {
        let (piece, content) = piece?;
        lay_in(content, folder, segment_bytes)?;
        ends.push(piece.to);
    }
    files::give_tree(&folder.join("pg_wal"), site.owner)?;
    let term = ends[ends.len() - 1].term;
    let is_exact = |end: &&LogPosition| end.term == term && !end.offset.is_multiple_of(PAGE_BYTES);
    let expected = ends.iter().rfind(is_exact).map_or(0, |end| end.offset);

    // The server counts a time as reached only once it has met a later commit.
    if source.stop_at.is_some() && replay(archive, site, folder, term, source.stop_at)?.is_some() {
        return Ok(());
    }
    match replay(archive, site, folder, term, None)? {
        Some(reached) if reached >= expected => Ok(()),
        reached => Err(BackupError::failed(format!(
            "the replay ended at {}, though the WAL goes on to {}. Restore to an earlier time",
            lsn(reached.unwrap_or(0)),
            lsn(expected)
        ))),
    }
}

/// The WAL names a tablespace by its path, so a replay would write to the member's own files there.
pub(super) fn refuse_tablespaces(site: &Site) -> Result<()> {
    let links = files::list(&site.data.join("pg_tblspc"))?.into_iter();
    match links.filter_map(|link| fs::read_link(link).ok()).next() {
        Some(place) => Err(BackupError::failed(format!(
            "the tablespace in {} is outside the data folder, and so is in no backup. Move its \
             tables to pg_default, and drop it",
            place.display()
        ))),
        None => Ok(()),
    }
}

fn lay_in(piece: impl Read, folder: &Path, segment_bytes: u64) -> Result<()> {
    for entry in tar::Archive::new(piece).entries()? {
        let mut entry = entry?;
        let name = files::name_of(&entry.path()?);
        let part = name
            .split_once('.')
            .and_then(|(name, at)| Some((name, u64::from_str_radix(at, 16).ok()?)));
        let mut file =
            files::open_or_make(&folder.join("pg_wal").join(part.map_or(&*name, |it| it.0)), None)?;
        if let Some((_, offset)) = part {
            file.set_len(segment_bytes)?;
            file.seek(SeekFrom::Start(offset))?;
        }
        io::copy(&mut entry, &mut file)?;
    }
    Ok(())
}

/// Returns the offset that it has reached, or `None` if the WAL has ended before `stop_at`.
fn replay(
    archive: &Archive,
    site: &Site,
    folder: &Path,
    term: u64,
    stop_at: Option<Time>,
) -> Result<Option<u64>> {
    let (config, question) = (site.scratch.join("replay.conf"), site.scratch.join("replay.sql"));
    // The server refuses to clear one kind of target after it has read another.
    let target = stop_at.map(|time| format!("recovery_target_time = '{}+00'\n", time.civil()));
    let lines =
        archive.options.lines_for(folder) + &cleared_targets() + &target.unwrap_or_default();
    files::replace(&config, lines.as_bytes(), site.owner)?;
    fs::write(&question, ASK_POSITION)?;
    files::remove(&folder.join("standby.signal"))?;
    files::replace(&folder.join("recovery.signal"), b"", site.owner)?;

    let mut server = archive.launcher.command();
    server.arg(archive.programs_for(folder)?.join("postgres")).args(["--single", "-D"]).arg(folder);
    server
        .args(option("data_directory", folder.display()))
        .args(option("config_file", config.display()));
    server.args(option("recovery_target_timeline", term));
    let small = [("shared_buffers", "128MB"), ("huge_pages", "off")];
    let fixed = [
        // All of the WAL is in its folder already.
        ("restore_command", "exit 1"),
        ("recovery_end_command", ""),
        ("recovery_target_action", "promote"),
        ("recovery_target_inclusive", "on"),
        ("recovery_min_apply_delay", "0"),
        ("hot_standby", "off"),
        ("archive_mode", "off"),
        ("wal_level", "replica"),
        ("wal_log_hints", "on"),
        // The agent flushes the folder before it takes it.
        ("fsync", "off"),
        ("log_destination", "stderr"),
        ("log_min_messages", "warning"),
        ("lc_messages", "C"),
        ("exit_on_error", "on"),
    ];
    let settings = fixed.into_iter().chain(small.into_iter().filter(|_| site.is_in_use));
    server.args(settings.flat_map(|(name, value)| option(name, value))).arg(DATABASE);

    let mut server = site.start(server, File::open(question)?.into(), None)?;
    let output = match server.finish() {
        Err(_) if server.output()?.contains(NO_LATER_COMMIT) => return Ok(None),
        output => output?,
    };
    let reached = output
        .split_once("reached = \"")
        .and_then(|(_, rest)| rest.split('"').next()?.parse().ok());
    reached.map(Some).ok_or_else(|| BackupError::failed("the restored server gives no position"))
}
