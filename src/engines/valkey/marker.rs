//! The key that gives the data its position. The server's own offsets do not outlast a restart.
//!
//! Its value is the term, and a count that grows by one at each barrier. A client can flush it, and
//! the server can evict it, so the log's last write of it stands in until the next barrier.

use std::path::PathBuf;

use super::data::LOG_FOLDER;
use super::resp::{self, Client};
use crate::core::ballot::LogPosition;
use crate::error::EngineError;
use crate::storage::{SeatDir, files};

/// This is the last of the databases that a server has by default, and few clients use it.
pub(super) const DATABASE: &str = "15";
pub(super) const KEY: &str = "slotinit:position";
const CHUNK_BYTES: u64 = 1 << 20;
/// The command that writes the marker is shorter than this.
const OVERLAP_BYTES: u64 = 256;

pub(super) fn value(position: LogPosition) -> String {
    format!("{} {}", position.term, position.offset)
}

fn parse(value: &str) -> Option<LogPosition> {
    let (term, count) = value.split_once(' ')?;
    Some(LogPosition { term: term.parse().ok()?, offset: count.parse().ok()? })
}

pub(super) async fn read(client: &mut Client) -> Result<Option<LogPosition>, EngineError> {
    // Unlike GET, this is no error if a client has put a list there.
    Ok(client.call(&["MGET", KEY]).await?.first().and_then(|value| parse(value)))
}

/// The files with the commands since the log was last written anew, oldest first.
pub(super) async fn log_files(seat: &SeatDir) -> Result<Vec<(PathBuf, u64)>, EngineError> {
    let number = |path: &PathBuf| {
        let name = files::name_of(path);
        name.strip_suffix(".incr.aof")?.rsplit('.').next()?.parse::<u64>().ok()
    };
    let mut found = seat.files(seat.data().join(LOG_FOLDER)).await?;
    found.retain(|(path, _)| number(path).is_some());
    found.sort_by_key(|(path, _)| number(path));
    Ok(found)
}

/// The last whole write of the marker in these bytes of a log, and where the next command begins.
fn last_in(bytes: &[u8]) -> Option<(LogPosition, usize)> {
    let key = format!("\r\n{KEY}\r\n$");
    let starts = bytes.windows(key.len()).enumerate().rev().filter(|(_, it)| *it == key.as_bytes());
    starts.map(|(start, _)| start + key.len()).find_map(|start| {
        let mut lines = bytes[start..].split_inclusive(|byte| *byte == b'\n');
        let (size, value) = (lines.next()?, lines.next()?);
        let position = parse(str::from_utf8(value).ok()?.strip_suffix("\r\n")?)?;
        Some((position, start + size.len() + value.len()))
    })
}

pub(super) async fn last_in_log(seat: &SeatDir) -> Result<Option<LogPosition>, EngineError> {
    for (path, size) in log_files(seat).await?.into_iter().rev() {
        for chunk in (0..size.div_ceil(CHUNK_BYTES)).rev() {
            let bytes = seat
                .read_at(path.clone(), chunk * CHUNK_BYTES, CHUNK_BYTES + OVERLAP_BYTES)
                .await?;
            if let Some((position, _)) = last_in(&bytes) {
                return Ok(Some(position));
            }
        }
    }
    Ok(None)
}

/// The server drops half a command when it starts, after which nothing shows that the log was cut.
pub(super) async fn ends_with_a_command(seat: &SeatDir) -> Result<bool, EngineError> {
    let Some((path, size)) = log_files(seat).await?.pop() else { return Ok(true) };
    Ok(is_whole(&seat.read_at(path, size.saturating_sub(CHUNK_BYTES), CHUNK_BYTES).await?).await)
}

async fn is_whole(tail: &[u8]) -> bool {
    let Some((_, next)) = last_in(tail) else { return tail.is_empty() || tail.ends_with(b"\r\n") };
    let mut rest = &tail[next..];
    while !rest.is_empty() {
        if resp::read_command_within(&mut rest, CHUNK_BYTES).await.is_err() {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log() -> Vec<Vec<u8>> {
        let commands: [&[&str]; 5] = [
            &["SET", KEY, "3 9"],
            &["SET", KEY, "3 10"],
            &["SET", "a", "1\r\n"],
            &["DEL", KEY],
            &["FLUSHALL"],
        ];
        commands.iter().map(|command| resp::encode(command)).collect()
    }

    #[test]
    fn a_marker_that_was_deleted_or_cut_leaves_the_last_whole_one() {
        let count = |bytes: &[u8]| last_in(bytes).map(|(position, _)| position.offset);
        assert_eq!(count(&log().concat()), Some(10));
        let two = log()[..2].concat();
        assert_eq!(count(&two[..two.len() - 3]), Some(9));
    }

    #[test]
    fn a_cut_is_noticed_anywhere_but_between_two_commands() {
        let whole = log().concat();
        let ends: Vec<usize> = (1..=5).map(|count| log()[..count].concat().len()).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for length in ends[0]..=whole.len() {
            assert_eq!(
                runtime.block_on(is_whole(&whole[..length])),
                ends.contains(&length),
                "{length}"
            );
        }
    }
}
