//! The releases of the server that slotinit does not run.

use std::ops::Range;

use crate::engines::support::release_numbers;
use crate::error::EngineError;
use crate::storage::Version;

/// An older server has no metadata on its streams.
const OLDEST: [u32; 3] = [2, 10, 0];
/// As they replay the metadata's log, these forget a stream that was updated since their last
/// snapshot. Half a minute later they delete it as an orphan, after a power loss on every member.
const DELETE_STREAMS: [Range<[u32; 3]>; 2] = [[2, 11, 10]..[2, 12, 0], [2, 12, 1]..[2, 12, 3]];

/// Returns the series of `release`, which is written as in `2.10.27`.
pub fn accept(release: &str) -> Result<Version, EngineError> {
    let why = match release_numbers(release) {
        Some(numbers) if DELETE_STREAMS.iter().any(|range| range.contains(&numbers)) => {
            "deletes a stream if it crashes within a minute of the stream's update"
        }
        Some(numbers @ [major, minor, _]) if numbers >= OLDEST => return Ok([major, minor]),
        _ => "is too old",
    };
    Err(EngineError::Config(format!("NATS {release} {why}. Use an image with 2.12.3 or later")))
}
