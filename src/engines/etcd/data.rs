//! What a stopped member's files say, and the changes that a recovery makes to them.

use std::io;
use std::path::{Path, PathBuf};

use super::{database, wal};
use crate::storage::{SeatDir, Version};

pub(super) const MEMBER: &str = "member";
pub(super) const LOG: &str = "member/wal";
pub(super) const DATABASE: &str = "member/snap/db";
/// Where a recovery makes the member's next folder, and where the last one goes.
pub(super) const RESTORED: &str = "restored";
const REPLACED: &str = "replaced";

/// The database takes its entries from the log. If it has one that the log lacks, the log has lost
/// its end, even though the rest reads well. That stays so after etcd has repaired a torn log.
pub(super) async fn is_log_whole(seat: &SeatDir) -> io::Result<bool> {
    let applied = match value(seat, &seat.data(), "meta", "consistent_index").await {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => return Ok(false),
        applied => applied?.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_be_bytes),
    };
    Ok(match newest_log(seat).await? {
        Some((_, Some(end))) => applied <= end.index(),
        Some((_, None)) => false,
        None => applied == 0,
    })
}

/// A forced start cuts the log at the last entry that the member knew to be committed. A leader
/// acknowledges a write before it tells its followers so, and the survivor may hold the only copy.
/// Raft would commit all of these entries if it elected this member, so this does too.
pub(super) async fn commit_whole_log(seat: &SeatDir) -> io::Result<()> {
    // Of a torn log, etcd keeps a copy before it repairs it.
    if let Some((path, Some(end))) = newest_log(seat).await?
        && let Some(frame) = end.commit_all()
    {
        seat.write_at(path, end.offset, frame).await?;
    }
    Ok(())
}

/// The lowest release series among the members, when this one last ran.
pub(super) async fn cluster_version(seat: &SeatDir, folder: &Path) -> io::Result<Option<Version>> {
    let version = value(seat, folder, "cluster", "clusterVersion").await?;
    Ok(version.and_then(|bytes| crate::engines::support::series(str::from_utf8(&bytes).ok()?)))
}

/// Puts a whole restored folder in the member's place.
pub(super) async fn take_restored(seat: &SeatDir) -> io::Result<()> {
    seat.rename(seat.data().join(MEMBER), seat.data().join(REPLACED)).await?;
    finish_restore(seat).await
}

/// Finishes a restore that was cut short between its two renames, and discards one that was cut
/// short earlier.
pub(super) async fn finish_restore(seat: &SeatDir) -> io::Result<()> {
    let [member, restored, replaced] =
        [MEMBER, RESTORED, REPLACED].map(|name| seat.data().join(name));
    if !seat.exists(restored.clone()).await? {
        return Ok(());
    }
    if !seat.exists(member.clone()).await? {
        seat.rename(restored.join(MEMBER), member).await?;
    }
    seat.remove(vec![replaced, restored]).await
}

async fn newest_log(seat: &SeatDir) -> io::Result<Option<(PathBuf, Option<wal::End>)>> {
    let files = seat.files(seat.data().join(LOG)).await?;
    let newest = files.into_iter().rev().find_map(|(path, size)| {
        Some((wal::first_index(path.file_name()?.to_str()?)?, size, path))
    });
    let Some((first, size, path)) = newest else { return Ok(None) };
    let read = async |offset, length| seat.read_at(path.clone(), offset, length).await;
    let end = wal::scan(first, size, read).await?;
    Ok(Some((path, end)))
}

async fn value(
    seat: &SeatDir,
    folder: &Path,
    bucket: &str,
    key: &str,
) -> io::Result<Option<Vec<u8>>> {
    let path = folder.join(DATABASE);
    if !seat.exists(path.clone()).await? {
        return Ok(None);
    }
    let read = async |offset, length| seat.read_at(path.clone(), offset, length).await;
    database::get(bucket, key, read).await
}
