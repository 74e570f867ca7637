//! How many replicas a stream is to have.
//!
//! Each stream is on every member, as far as the server allows. A majority of the members is then
//! a majority of every stream, also after a scale-down, which may take any two of five away.

use serde_json::Value;

/// The server's limit.
const MOST: usize = 5;
/// With this key set to `fixed` in its metadata, a stream keeps the count that its client gave.
pub const KEY: &str = "slotinit.replicas";

// JetStream's codes for its errors.
pub const NO_PEERS: u64 = 10005;
pub const NO_MEMBER: u64 = 10044;
pub const NO_STREAM: u64 = 10059;

pub fn wanted(members: usize) -> usize {
    members.clamp(1, MOST)
}

/// The count in a stream's config. `None` if slotinit is to leave it alone.
pub fn asked(config: &Value) -> Option<usize> {
    // The server allows that mode only with one replica.
    if config["metadata"][KEY] == "fixed" || config["persist_mode"] == "async" {
        return None;
    }
    match config.as_object()?.get("num_replicas") {
        None | Some(Value::Null) => Some(1),
        Some(count) => Some(usize::try_from(count.as_u64()?).ok()?.max(1)),
    }
}

/// The counts to put into a client's request, each if there are too few servers for the last.
pub fn to_try(asked: usize, existing: Option<usize>, updates: bool, members: usize) -> Vec<usize> {
    match existing {
        Some(existing) if updates => vec![existing.max(asked)],
        // A client that creates its stream at each start must find it as it made it.
        Some(existing) => vec![existing],
        // Two replicas keep a write through the loss of a disk, and the upkeep adds the rest.
        None => {
            let most = wanted(members).max(asked);
            (asked.max(2).min(most)..=most).rev().collect()
        }
    }
}

/// The next count for a stream whose config has `count`, and whose group has `size` servers.
///
/// It grows by one, so that its empty replicas are never a majority. It shrinks only to the
/// replicas that it has left, so that no copy is deleted.
pub fn next(count: usize, size: usize, members: usize) -> Option<usize> {
    let wanted = wanted(members);
    if count < wanted && size == count {
        Some(count + 1)
    } else if count > wanted && size <= wanted {
        Some(wanted)
    } else {
        None
    }
}
