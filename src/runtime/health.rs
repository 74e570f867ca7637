//! Docker's health result, which is also Swarm's switch for DNS, traffic and updates.
//!
//! Beside a live cluster a task turns healthy only once it serves, which paces an update. With
//! none in sight it turns healthy while it waits, or the tasks could never find each other. It
//! never turns back, as Swarm kills an unhealthy task.

use std::time::Duration;

use crate::core::SeatState;
use crate::core::timing;
use crate::net::PeerReports;

#[derive(Default)]
pub(super) struct Health {
    healthy: bool,
    /// The last time that there was a sign of a live cluster, or the task's start.
    last_sign: Duration,
}

impl Health {
    pub fn is_healthy(&self) -> bool {
        self.healthy
    }

    pub fn update(&mut self, now: Duration, own: Option<&SeatState>, heard: &PeerReports) {
        let mut seats = heard.reports.iter().flat_map(|(report, _)| &report.task.seats);
        if !heard.unverified_peers.is_empty() || seats.any(SeatState::may_be_live) {
            self.last_sign = now;
        }
        let unanswered = heard.unanswered && heard.reports.is_empty();
        let settle = if unanswered { timing::SETTLE_UNANSWERED } else { timing::SETTLE };
        self.healthy |= own.is_some_and(SeatState::serves) || now - self.last_sign >= settle;
    }
}
