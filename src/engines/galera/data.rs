//! The data folder of a stopped server: what it holds, and what must change before a start.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::server::{Server, errors};
use crate::engines::support::{has, series};
use crate::engines::{Inspection, StartSpec};
use crate::error::EngineError;
use crate::storage::{SeatDir, Version};

pub(super) const STATE: &str = "grastate.dat";
const NO_ORIGIN: &str = "00000000-0000-0000-0000-000000000000";
/// MariaDB 11 renamed it.
const UPGRADE_INFO_FILES: [&str; 2] = ["mariadb_upgrade_info", "mysql_upgrade_info"];

pub(super) async fn inspect(server: &Server, seat: &SeatDir) -> Result<Inspection, EngineError> {
    // A half copy can report the donor's position. A transfer works in `.sst` until it is whole.
    if has(seat, ".sst").await? || !has(seat, "mysql").await? {
        return Ok(Inspection::Incomplete);
    }
    let saved = seat.read(seat.data().join(STATE)).await?;
    mend_log_lists(seat).await?;
    let mut command = server.replicating(seat);
    // It insists on an address, and ends before it would use one.
    command.arg("--wsrep-cluster-address=gcomm://127.0.0.1:1");
    command.args(["--wsrep-recover", "--disable-log-error", "--skip-networking"]);
    let context = &server.context;
    let ran = context.supervisor.capture(command, &context.spawn(Some(seat))).await;
    let (exit, output) = ran.map_err(EngineError::failed)?;
    match judge(&output, saved.as_deref()) {
        Some(declined @ Inspection::Declined { .. }) => Ok(declined),
        Some(found) if exit.success() => Ok(found),
        _ => {
            let text = format!("MariaDB's crash recovery ended with {exit}: {}", errors(&output));
            Err(EngineError::BadData(text))
        }
    }
}

/// The server lists its binary logs by their full paths, which are wrong once the data has been moved
/// into a seat. It does not start while the last of them is missing.
async fn mend_log_lists(seat: &SeatDir) -> io::Result<()> {
    let data = seat.data();
    let files: BTreeSet<PathBuf> =
        seat.files(data.clone()).await?.into_iter().map(|it| it.0).collect();
    let is_list = |path: &&PathBuf| {
        path.parent() == Some(&data) && path.extension().is_some_and(|end| end == "index")
    };
    for list in files.iter().filter(is_list) {
        let old = seat.read(list.clone()).await?.unwrap_or_default();
        let mend = |line: &str| match line.rsplit_once('/') {
            Some((_, name)) if files.contains(&data.join(name)) => format!("./{name}\n"),
            _ => format!("{line}\n"),
        };
        let new: String = old.lines().map(mend).collect();
        if new != old {
            seat.replace(list.clone(), new).await?;
        }
    }
    Ok(())
}

/// Fails if the data in `folder` is that of a server which this `version` cannot follow.
pub(super) async fn check_version(
    seat: &SeatDir,
    folder: &Path,
    version: Version,
) -> Result<(), EngineError> {
    if seat.exists(folder.join("mysql.ibd")).await? {
        return Err(EngineError::Config(
            "the data is MySQL 8's or later, which MariaDB cannot open. Dump it there, and load \
                    the dump from /docker-entrypoint-initdb.d"
                .into(),
        ));
    }
    match read_upgrade_info(seat, folder).await? {
        Some([major, minor]) if [major, minor] > version => Err(EngineError::Config(format!(
            "the data is MariaDB {major}.{minor}'s. Use an image of that version or later"
        ))),
        _ => Ok(()),
    }
}

/// The release that last upgraded the system tables, if the folder says.
async fn read_upgrade_info(seat: &SeatDir, folder: &Path) -> io::Result<Option<Version>> {
    for name in UPGRADE_INFO_FILES {
        if let Some(version) = seat.read(folder.join(name)).await?.as_deref().and_then(series) {
            return Ok(Some(version));
        }
    }
    Ok(None)
}

/// `safe_to_bootstrap` is no evidence: it stays set in a lone member that crashed, and in old copies.
fn judge(output: &str, saved: Option<&str>) -> Option<Inspection> {
    if output.contains("Upgrade after a crash is not supported") {
        let why = "an older MariaDB crashed on this data. Run that version on it once, and stop it in good order";
        return Some(Inspection::Declined { why: why.into() });
    }
    let line = output.rsplit_once("Recovered position:")?.1.trim_start();
    let (origin, position) = line.split([',', '\n']).next()?.trim().split_once(':')?;
    let position: i64 = position.parse().ok()?;
    if position < 0 || origin == NO_ORIGIN {
        return Some(Inspection::Unreplicated);
    }
    let mut position = position.unsigned_abs();

    // Galera zeroes the file during DDL, during a transfer and after an inconsistency.
    let doubtful = field(saved, "uuid:") != Some(origin);
    // Changes of membership take a number that the storage engine may not have seen.
    if !doubtful && let Some(Ok(at_stop)) = field(saved, "seqno:").map(str::parse) {
        position = position.max(at_stop);
    }
    Some(Inspection::At { origin: origin.into(), position, doubtful })
}

fn field<'a>(saved: Option<&'a str>, name: &str) -> Option<&'a str> {
    saved?.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()))
}

/// Readies the folder for a start. Returns the data's origin, if Galera vouches for it.
pub(super) async fn ready(seat: &SeatDir, spec: &StartSpec) -> io::Result<Option<String>> {
    // The transfer script trusts a pid file, and process numbers repeat in containers.
    let mut stale = vec!["wsrep_sst.pid", "rsync_sst.pid", "sst_in_progress", "gvwstate.dat"];
    let origin = spec.position.as_ref().map(|(origin, _)| origin.clone());
    if spec.mode.begins_epoch() {
        match &origin {
            Some(origin) => write_state(seat, origin, true).await?,
            None => stale.push(STATE),
        }
    }
    seat.remove(stale.into_iter().map(|name| seat.data().join(name)).collect()).await?;
    let saved = seat.read(seat.data().join(STATE)).await?;
    Ok(origin.filter(|origin| field(saved.as_deref(), "uuid:") == Some(origin)))
}

/// Galera zeroes its state file when it asks for a transfer. If the joiner is stopped before
/// anything has arrived, that alone would cost it a full copy.
pub(super) async fn undo_request(seat: &SeatDir, origin: &str) -> io::Result<()> {
    if seat.exists(seat.data().join(".sst")).await? {
        Ok(())
    } else {
        write_state(seat, origin, false).await
    }
}

/// Galera heeds the start position only if this file has its origin and no position.
async fn write_state(seat: &SeatDir, origin: &str, safe_to_bootstrap: bool) -> io::Result<()> {
    let state = format!(
        "# GALERA saved state\nversion: 2.1\nuuid:    {origin}\nseqno:   -1\nsafe_to_bootstrap: {}\n",
        u8::from(safe_to_bootstrap)
    );
    seat.replace(seat.data().join(STATE), state).await
}

/// The release that the system tables are made for. A full copy does not always say, and then
/// its `source` is noted.
pub(super) async fn upgraded_to(
    seat: &SeatDir,
    source: Option<Version>,
) -> io::Result<Option<Version>> {
    if let Some(version) = read_upgrade_info(seat, &seat.data()).await? {
        return Ok(Some(version));
    }
    if let Some([major, minor]) = source {
        let path = seat.data().join(UPGRADE_INFO_FILES[usize::from(major < 11)]);
        seat.replace(path, format!("{major}.{minor}.0-MariaDB")).await?;
    }
    Ok(source)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGIN: &str = "8bcf4a34-aedb-11ee-9a7c-2f0c5d1b3e10";

    fn found(recovered: &str, saved: Option<(&str, i64)>) -> Option<Inspection> {
        let saved = saved.map(|(uuid, seqno)| {
            format!("# x\nuuid:    {uuid}\nseqno:   {seqno}\nsafe_to_bootstrap: 1\n  ")
        });
        judge(
            &format!("[Note] WSREP: Recovered position: {recovered}\n[Note] done\n"),
            saved.as_deref(),
        )
    }

    fn at(position: u64, doubtful: bool) -> Option<Inspection> {
        Some(Inspection::At { origin: ORIGIN.into(), position, doubtful })
    }

    #[test]
    fn the_position_comes_from_recovery_and_a_clean_stop() {
        assert_eq!(found(&format!("{ORIGIN}:41"), Some((ORIGIN, -1))), at(41, false));
        assert_eq!(found(&format!("{ORIGIN}:41,0-1-17"), Some((ORIGIN, 43))), at(43, false));
    }

    #[test]
    fn a_zeroed_or_missing_state_file_is_doubt_and_not_emptiness() {
        assert_eq!(found(&format!("{ORIGIN}:41"), Some((NO_ORIGIN, 99))), at(41, true));
        assert_eq!(found(&format!("{ORIGIN}:41"), None), at(41, true));
    }

    #[test]
    fn the_log_of_an_older_version_that_crashed_is_left_to_that_version() {
        let said =
            "[ERROR] InnoDB: Upgrade after a crash is not supported. The redo log was created with";
        assert!(matches!(judge(said, None), Some(Inspection::Declined { .. })));
    }

    #[test]
    fn a_zero_origin_is_no_position_whatever_its_number() {
        for number in [-1, 0, 1] {
            assert_eq!(
                found(&format!("{NO_ORIGIN}:{number}"), None),
                Some(Inspection::Unreplicated)
            );
        }
        assert_eq!(judge("[ERROR] InnoDB: Missing FILE_CHECKPOINT", None), None);
    }
}
