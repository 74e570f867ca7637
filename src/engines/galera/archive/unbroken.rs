//! From which file on a member's binary log has every write.
//!
//! The log shows no trace of a run that logged nothing, or only its own clients' writes. Galera's
//! numbers do not either, since they have holes anyway. So a note in the data folder names the first
//! file, and a start without backups deletes that note.

use std::io;
use std::path::Path;

use crate::core::timing;
use crate::engines::galera::sql::Session;
use crate::error::EngineError;
use crate::storage::SeatDir;

const NOTE: &str = "slotinit-log-since";

pub async fn forget(seat: &SeatDir) -> io::Result<()> {
    seat.remove(vec![seat.data().join(NOTE)]).await
}

/// It comes after each start with backups. The server has then begun a new file.
pub async fn note(seat: &SeatDir, session: &mut Session) -> Result<(), EngineError> {
    let files: Vec<(String, u64)> = session.rows("SHOW BINARY LOGS", timing::STATEMENT).await?;
    let Some((newest, _)) = files.last() else { return Ok(()) };
    let path = seat.data().join(NOTE);
    let noted = seat.read(path.clone()).await?.unwrap_or_default();
    if Path::new(&noted).file_stem() != Path::new(newest).file_stem() {
        seat.replace(path, newest.clone()).await?;
    }
    Ok(())
}

/// Leaves out the files from before the noted one. If that one is purged, they all are.
pub(super) fn trim(data: &Path, files: &mut Vec<(String, u64)>) -> io::Result<()> {
    let first = std::fs::read_to_string(data.join(NOTE))?;
    files.drain(..files.iter().position(|(name, _)| *name == first).unwrap_or(0));
    Ok(())
}
