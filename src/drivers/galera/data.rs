//! The data folder of a stopped server: what it holds, and what must change before a start.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::server::{Server, errors};
use crate::drivers::{Found, Launch};
use crate::volume::files::{self, Owner};
use crate::volume::{SeatDir, Version};

const STATE: &str = "grastate.dat";
const NO_ORIGIN: &str = "00000000-0000-0000-0000-000000000000";
/// MariaDB 11 renamed it.
const UPGRADE_MARKS: [&str; 2] = ["mariadb_upgrade_info", "mysql_upgrade_info"];

/// The official image keeps the data at the volume's root, and Bitnami's a level or two down.
pub(super) fn locate(root: &Path) -> io::Result<Option<PathBuf>> {
    for folder in [root.to_owned(), root.join("data"), root.join("mariadb/data")] {
        for mark in ["mysql", "ibdata1", STATE] {
            if folder.is_dir() && folder.join(mark).try_exists()? {
                return Ok(Some(folder));
            }
        }
    }
    Ok(None)
}

pub(super) async fn inspect(server: &Server, seat: &SeatDir) -> Result<Found, String> {
    let data = seat.data();
    let has =
        |name| data.join(name).try_exists().map_err(|error| format!("{}: {error}", data.display()));
    // A half copy can report the donor's position. A transfer works in `.sst` until it is whole.
    if has(".sst")? || !has("mysql")? {
        return Ok(Found::Incomplete);
    }
    let saved = match fs::read(data.join(STATE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => Some(
            String::from_utf8_lossy(&read.map_err(|error| format!("{STATE}: {error}"))?)
                .into_owned(),
        ),
    };
    let mut command = server.replicating(seat);
    // It insists on an address, and ends before it would use one.
    command.arg("--wsrep-cluster-address=gcomm://127.0.0.1:1");
    command.args(["--wsrep-recover", "--disable-log-error", "--skip-networking"]);
    let context = &server.context;
    let ran = context.supervisor.capture(command, &context.spawn(Some(seat)), b"").await;
    let (exit, output) = ran.map_err(|failure| failure.to_string())?;
    judge(&output, saved.as_deref())
        .filter(|_| exit.success())
        .ok_or_else(|| format!("MariaDB's crash recovery ended with {exit}: {}", errors(&output)))
}

/// `safe_to_bootstrap` is no evidence: it stays set in a lone member that crashed, and in old copies.
fn judge(output: &str, saved: Option<&str>) -> Option<Found> {
    let line = output.rsplit_once("Recovered position:")?.1.trim_start();
    let (origin, position) = line.split([',', '\n']).next()?.trim().split_once(':')?;
    let position: i64 = position.parse().ok()?;
    let (Ok(position), false) = (u64::try_from(position), origin == NO_ORIGIN) else {
        return Some(Found::Unreplicated);
    };
    let field = |name: &str| saved?.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
    // Galera zeroes the file during DDL, during a transfer and after an inconsistency.
    let doubtful = field("uuid:") != Some(origin);
    // Changes of membership take a number that the storage engine may not have seen.
    let at_stop = field("seqno:").and_then(|seqno| seqno.parse().ok()).filter(|_| !doubtful);
    Some(Found::At {
        origin: origin.into(),
        position: position.max(at_stop.unwrap_or(0)),
        doubtful,
    })
}

pub(super) fn ready(data: &Path, launch: &Launch, owner: Owner) -> io::Result<()> {
    // The transfer script trusts a pid file, and process numbers repeat in containers.
    for stale in ["wsrep_sst.pid", "rsync_sst.pid", "sst_in_progress", "gvwstate.dat"] {
        files::remove(&data.join(stale))?;
    }
    match (&launch.join, &launch.position) {
        (Some(_), _) => Ok(()),
        (None, None) => files::remove(&data.join(STATE)),
        (None, Some((origin, _))) => write_state(data, origin, true, owner),
    }
}

pub(super) fn vouches(data: &Path, origin: &str) -> bool {
    fs::read_to_string(data.join(STATE)).is_ok_and(|state| state.contains(origin))
}

/// Galera zeroes its state file when it asks for a transfer. If the joiner is stopped before
/// anything has arrived, that alone would cost it a full copy.
pub(super) fn undo_request(data: &Path, origin: &str, owner: Owner) -> io::Result<()> {
    if data.join(".sst").try_exists()? { Ok(()) } else { write_state(data, origin, false, owner) }
}

/// Galera heeds the start position only if this file has its origin and no position.
fn write_state(data: &Path, origin: &str, founds: bool, owner: Owner) -> io::Result<()> {
    let state = format!(
        "# GALERA saved state\nversion: 2.1\nuuid:    {origin}\nseqno:   -1\nsafe_to_bootstrap: {}\n",
        u8::from(founds)
    );
    files::replace(&data.join(STATE), state.as_bytes(), owner)
}

/// The release that the system tables are made for. A full copy does not always say.
pub(super) fn upgraded_to(data: &Path) -> Option<Version> {
    UPGRADE_MARKS.iter().find_map(|name| series(&fs::read_to_string(data.join(name)).ok()?))
}

pub(super) fn note_upgrade(data: &Path, [major, minor]: Version, owner: Owner) -> io::Result<()> {
    let mark = data.join(UPGRADE_MARKS[usize::from(major < 11)]);
    files::replace(&mark, format!("{major}.{minor}.0-MariaDB").as_bytes(), owner)
}

/// From text that begins like `11.8.2-MariaDB`.
pub(super) fn series(text: &str) -> Option<Version> {
    let mut numbers = text.trim().split('.').map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGIN: &str = "8bcf4a34-aedb-11ee-9a7c-2f0c5d1b3e10";

    fn found(recovered: &str, saved: Option<(&str, i64)>) -> Option<Found> {
        let saved = saved.map(|(uuid, seqno)| {
            format!("# x\nuuid:    {uuid}\nseqno:   {seqno}\nsafe_to_bootstrap: 1\n  ")
        });
        judge(
            &format!("[Note] WSREP: Recovered position: {recovered}\n[Note] done\n"),
            saved.as_deref(),
        )
    }

    fn at(position: u64, doubtful: bool) -> Option<Found> {
        Some(Found::At { origin: ORIGIN.into(), position, doubtful })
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
    fn a_zero_origin_is_no_position_whatever_its_number() {
        for number in [-1, 0, 1] {
            assert_eq!(found(&format!("{NO_ORIGIN}:{number}"), None), Some(Found::Unreplicated));
        }
        assert_eq!(judge("[ERROR] InnoDB: Missing FILE_CHECKPOINT", None), None);
    }
}
