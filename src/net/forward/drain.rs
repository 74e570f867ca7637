//! Letting a primary's clients finish before it stops.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::config::forward::Forwarding;
use crate::core::timing;

/// The other tasks need `notice` to learn that the role has moved. What they connected until then
/// gets a moment to end. A pooled connection never does, so the wait is short.
pub async fn drain(settings: &Forwarding, notice: Duration) {
    if settings.pairs.is_empty() {
        return;
    }
    sleep(notice).await;
    let is_target = |port: u16| settings.pairs.iter().any(|pair| pair.target == port);
    let quiet = async {
        while ["tcp", "tcp6"].into_iter().flat_map(ports_in_use).any(is_target) {
            sleep(timing::POLL).await;
        }
    };
    let _ = timeout(timing::DRAIN, quiet).await;
}

/// The members replicate through the clients' port, so no table of connections shows when the
/// clients are done. A pool's connections go on working meanwhile.
pub async fn await_last_requests(settings: &Forwarding) {
    if !settings.pairs.is_empty() {
        sleep(timing::LAST_REQUESTS).await;
    }
}

/// The local port of each connection on which an answer may still be awaited.
fn ports_in_use(table: &str) -> Vec<u16> {
    const ESTABLISHED_OPENING_OR_HALF_CLOSED: [&str; 3] = ["01", "03", "08"];
    let table = std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
    let port = |line: &str| {
        let [_, local, _, state, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        if !ESTABLISHED_OPENING_OR_HALF_CLOSED.contains(&state) {
            return None;
        }
        u16::from_str_radix(local.split_once(':')?.1, 16).ok()
    };
    table.lines().filter_map(port).collect()
}
