//! Logging the reason for what a task does.

use std::time::Duration;

use crate::decide::{Explanation, Reason};
use crate::settings::timing;

pub(super) struct Voice {
    pub reason: Reason,
    pub explanation: Explanation,
    logged_at: Duration,
}

impl Default for Voice {
    fn default() -> Self {
        Self {
            reason: Reason::Looking,
            explanation: Reason::Looking.explain(),
            logged_at: Duration::ZERO,
        }
    }
}

impl Voice {
    /// Logs a new reason, and a lasting wait again and again: green does not mean serving.
    pub fn tell(&mut self, reason: Reason, waits: bool, now: Duration) {
        if reason == self.reason && !(waits && now - self.logged_at >= timing::REMIND) {
            return;
        }
        self.explanation = reason.explain();
        (self.reason, self.logged_at) = (reason, now);
        if self.explanation.remedy.is_some() || matches!(self.reason, Reason::Failed { .. }) {
            tracing::warn!("{}", self.explanation);
        } else {
            tracing::info!("{}", self.explanation);
        }
    }
}
