//! Logging the reason for what a task does.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use tokio::time::{Instant, sleep};

use super::front::StatusSource;
use crate::api::status::Status;
use crate::core::timing;
use crate::core::{Explanation, Reason, ReasonCode};
use crate::storage::Kind;

pub(super) struct ReasonLog {
    pub reason: Reason,
    pub explanation: Explanation,
    /// The reason's own remedy, and since when it has been the same.
    remedy: (Option<String>, Duration),
}

impl Default for ReasonLog {
    fn default() -> Self {
        let reason = Reason::Looking;
        Self { explanation: reason.explain(), reason, remedy: Default::default() }
    }
}

impl ReasonLog {
    pub fn tell(&mut self, reason: Reason, now: Duration) {
        let mut explanation = reason.explain();
        if explanation.remedy != self.remedy.0 {
            self.remedy = (explanation.remedy.clone(), now);
        }
        if let Some(remedy) = &mut explanation.remedy
            && reason.gives_up()
            && now - self.remedy.1 < timing::SLOW_TO_APPEAR
        {
            *remedy =
                "A task can be slow to appear. If this lasts, the way on is shown here".into();
        }
        if explanation != self.explanation {
            say(&explanation, "");
        }
        (self.reason, self.explanation) = (reason, explanation);
    }
}

/// Repeats a lasting wait or step, with its progress: green does not mean serving.
pub(super) async fn remind(desk: Arc<dyn StatusSource>) {
    let (mut code, mut since, mut logged) = (ReasonCode::default(), Instant::now(), Instant::now());
    let (mut at_rest, mut known) = (false, BTreeSet::new());
    loop {
        sleep(if at_rest { timing::REMIND / 3 } else { timing::STEADY }).await;
        let status = desk.status();
        at_rest = status.reason.is_at_rest();
        let troubles = troubles(&status);
        troubles.difference(&known).for_each(|trouble| tracing::warn!("{trouble}"));
        known = troubles;
        if status.reason.code != code {
            (code, since, logged) = (status.reason.code.clone(), Instant::now(), Instant::now());
        }
        // The wait for targets keeps its own log, as it also runs without an agent.
        if logged.elapsed() >= timing::REMIND && !at_rest && code != ReasonCode::AwaitTargets {
            let time = humantime::format_duration(Duration::from_secs(since.elapsed().as_secs()));
            say(
                &status.reason,
                &format!(" So far: {time}{}.", received(&status).unwrap_or_default()),
            );
            logged = Instant::now();
        }
    }
}

/// What this task's own reason does not say. Swarm shows no log of a task that is still starting,
/// so its peers speak for it.
fn troubles(status: &Status) -> BTreeSet<String> {
    let mut troubles: BTreeSet<String> = status.risks().iter().map(ToString::to_string).collect();
    for member in status.members.iter().filter(|member| !member.this) {
        let name = member.label();
        let is_news = |reason: &&Explanation| reason.code != status.reason.code;
        if let Some(reason) = member.reason.as_ref().filter(|it| it.needs_help()).filter(is_news) {
            troubles.insert(format!("{name} needs help: {reason}"));
        }
        for aside in member.stored.iter().filter(|stored| stored.kind == Kind::SetAside) {
            troubles.insert(format!("{name} has data set aside in {}", aside.path));
        }
    }
    troubles
}

/// A full copy has no known size, so the largest member's stands for it.
fn received(status: &Status) -> Option<String> {
    let sizes = status.members.iter().filter_map(|member| {
        let own = |stored: &&crate::storage::Stored| {
            stored.kind == Kind::Seat && Some(&stored.name) == member.name.as_ref()
        };
        Some((member.this, member.stored.iter().find(own)?.bytes))
    });
    let here = sizes
        .clone()
        .find(|(this, _)| *this)
        .filter(|_| status.reason.code == ReasonCode::CatchingUp)?
        .1;
    let there = sizes.filter(|(this, _)| !this).map(|(_, bytes)| bytes).max()?;
    Some(format!(", and this seat has {} of about {}", ByteSize(here), ByteSize(there)))
}

fn say(reason: &Explanation, more: &str) {
    if reason.needs_help() {
        tracing::warn!("{reason}{more}");
    } else {
        tracing::info!("{reason}{more}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_remedy_gives_up_on_a_member_that_may_only_be_slow() {
        let mut voice = ReasonLog::default();
        let mut advises_at = |seconds, absent: &[&str]| {
            let absent = absent.iter().map(|name| name.to_string()).collect();
            voice.tell(Reason::NoMajority { absent }, Duration::from_secs(seconds));
            voice.explanation.to_string().contains("recover")
        };
        assert!(!advises_at(100, &["a", "b"]) && !advises_at(130, &["a", "b"]));
        assert!(advises_at(150, &["a", "b"]));
        assert!(!advises_at(151, &["a", "c"]));
    }
}
