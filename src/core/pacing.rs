//! What a node needs beside it where time passes: real timers, and its latest reason in words.

use std::collections::BTreeMap;
use std::time::Duration;

use super::notice::Notice;
use super::timer::{Timer, Timers};
use super::{Explanation, Reason, timing};

#[derive(Default)]
pub struct Stopwatches {
    /// The time on a monotonic clock. It must be set before each event.
    pub now: Duration,
    started: BTreeMap<Timer, Duration>,
}

impl Timers for Stopwatches {
    fn restart(&mut self, timer: Timer) {
        self.started.insert(timer, self.now);
    }

    fn cancel(&mut self, timer: &Timer) {
        self.started.remove(timer);
    }

    fn age(&self, timer: &Timer) -> Option<Duration> {
        self.started.get(timer).map(|start| self.now.saturating_sub(*start))
    }
}

/// Puts the node's reasons into words.
pub struct ReasonLog {
    pub explanation: Explanation,
    /// The explanations that have not been logged yet. Each differs from the one before.
    pub news: Vec<Explanation>,
    pub last: Reason,
    /// The last reason's own remedy, and since when that has been the same.
    remedy: Option<String>,
    remedy_since: Duration,
}

impl Default for ReasonLog {
    fn default() -> Self {
        Self {
            explanation: Reason::Looking.explain(),
            news: Vec::new(),
            last: Reason::Looking,
            remedy: None,
            remedy_since: Duration::ZERO,
        }
    }
}

impl ReasonLog {
    /// Takes the reasons out of a node's notices.
    pub fn take_from(&mut self, notices: &mut Vec<Notice>, now: Duration) {
        notices.retain(|notice| match notice {
            Notice::Reason(reason) => {
                self.set(reason, now);
                false
            }
            _ => true,
        });
    }

    fn set(&mut self, reason: &Reason, now: Duration) {
        if *reason == self.last && !reason.gives_up() {
            return;
        }
        let mut explanation = reason.explain();
        if explanation.remedy != self.remedy {
            self.remedy.clone_from(&explanation.remedy);
            self.remedy_since = now;
        }
        if let Some(remedy) = &mut explanation.remedy
            && reason.gives_up()
            && now - self.remedy_since < timing::SLOW_TO_APPEAR
        {
            *remedy = super::reason::NOT_YET.into();
        }
        if explanation != self.explanation {
            self.news.push(explanation.clone());
        }
        self.last = reason.clone();
        self.explanation = explanation;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_remedy_gives_up_on_a_member_that_may_only_be_slow() {
        let mut log = ReasonLog::default();
        let mut advises_at = |seconds, absent: &[&str]| {
            let absent = absent.iter().map(|name| name.to_string()).collect();
            log.set(&Reason::NoMajority { absent }, Duration::from_secs(seconds));
            log.explanation.to_string().contains("recover")
        };
        assert!(!advises_at(100, &["a", "b"]) && !advises_at(130, &["a", "b"]));
        assert!(advises_at(150, &["a", "b"]));
        assert!(!advises_at(151, &["a", "c"]));
    }
}
