//! Logging the reason for what a task does.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use tokio::time::{Instant, sleep};

use super::front::Desk;
use super::status::Status;
use crate::decide::{Explanation, Reason};
use crate::timing;
use crate::volume::Kind;

pub(super) struct Voice {
    pub reason: Reason,
    pub explanation: Explanation,
}

impl Default for Voice {
    fn default() -> Self {
        Self { reason: Reason::Looking, explanation: Reason::Looking.explain() }
    }
}

impl Voice {
    pub fn tell(&mut self, reason: Reason) {
        if reason != self.reason {
            (self.explanation, self.reason) = (reason.explain(), reason);
            say(&self.explanation, "");
        }
    }
}

/// Repeats a lasting wait or step, with its progress: green does not mean serving.
pub(super) async fn remind(desk: Arc<dyn Desk>) {
    let (mut code, mut since, mut logged) = (String::new(), Instant::now(), Instant::now());
    let mut at_rest = false;
    loop {
        sleep(if at_rest { timing::REMIND / 3 } else { timing::STEADY }).await;
        let status = desk.status();
        at_rest = status.reason.is_at_rest();
        if status.reason.code != code {
            (code, since, logged) = (status.reason.code.clone(), Instant::now(), Instant::now());
        }
        // The wait for targets keeps its own log, as it also runs without an agent.
        if logged.elapsed() >= timing::REMIND && !at_rest && code != "await-targets" {
            let time = humantime::format_duration(Duration::from_secs(since.elapsed().as_secs()));
            say(
                &status.reason,
                &format!(" So far: {time}{}.", received(&status).unwrap_or_default()),
            );
            logged = Instant::now();
        }
    }
}

/// A full copy has no known size, so the largest member's stands for it.
fn received(status: &Status) -> Option<String> {
    let sizes = status.members.iter().filter_map(|member| {
        let own = |stored: &&crate::volume::Stored| {
            stored.kind == Kind::Seat && Some(&stored.name) == member.name.as_ref()
        };
        Some((member.this, member.stored.iter().find(own)?.bytes))
    });
    let here =
        sizes.clone().find(|(this, _)| *this).filter(|_| status.reason.code == "catching-up")?.1;
    let there = sizes.filter(|(this, _)| !this).map(|(_, bytes)| bytes).max()?;
    Some(format!(", and this seat has {} of about {}", ByteSize(here), ByteSize(there)))
}

fn say(reason: &Explanation, more: &str) {
    if reason.remedy.is_some() || reason.code == "failed" {
        tracing::warn!("{reason}{more}");
    } else {
        tracing::info!("{reason}{more}");
    }
}
