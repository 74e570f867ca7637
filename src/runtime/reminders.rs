//! Logs the reason for what a task does, repeats it while it lasts, and logs the peers' troubles.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::servers::StatusSource;
use crate::api::status::Status;
use crate::core::timing;
use crate::core::{Explanation, ReasonCode};
use crate::storage::Kind;

/// Repeats a lasting wait or step in the log, with its progress, since a task that Docker shows as
/// healthy may not be serving.
pub(super) async fn remind(source: Arc<dyn StatusSource>) {
    let mut code = ReasonCode::default();
    let mut since = Instant::now();
    let mut logged = Instant::now();
    let mut at_rest = false;
    let mut known = BTreeSet::new();
    loop {
        sleep(if at_rest { timing::REMIND / 3 } else { timing::REMIND_POLL }).await;
        let status = source.status();
        at_rest = status.reason.is_at_rest();
        let troubles = troubles(&status);
        troubles.difference(&known).for_each(|trouble| log::warn!("{trouble}"));
        known = troubles;
        if status.reason.code != code {
            code = status.reason.code.clone();
            since = Instant::now();
            logged = Instant::now();
        }
        // The wait for targets keeps its own log, as it also runs without an agent.
        if logged.elapsed() >= timing::REMIND && !at_rest && code != ReasonCode::AwaitTargets {
            let time = humantime::format_duration(Duration::from_secs(since.elapsed().as_secs()));
            say(&status.reason, &format!(" So far: {time}."));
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

pub(super) fn say(reason: &Explanation, more: &str) {
    if reason.needs_help() {
        log::warn!("{reason}{more}");
    } else {
        log::info!("{reason}{more}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::metrics;
    use crate::net::tests::at_rest;
    use crate::net::{PeerReports, Report};
    use crate::storage::Stored;

    #[test]
    fn data_that_a_peer_has_set_aside_shows_in_this_tasks_log_and_metrics() {
        let report = |run, name: &str, kind, bytes| {
            let path = format!("/data/{name}/old");
            let stored =
                vec![Stored { kind, name: name.into(), path, bytes, changed: 0, why: None }];
            let mut report = Report { stored, ..at_rest(run) };
            report.task.seats.truncate(1);
            report.task.seats[0].name = name.into();
            (Arc::new(report), Duration::ZERO)
        };
        let reports = vec![report(2, "db-2", Kind::SetAside, 5000)];
        let heard = PeerReports { reports, ..PeerReports::default() };
        let status = Status::new("db", None, report(1, "db-1", Kind::Seat, 9000), heard);

        let troubles = troubles(&status);
        assert!(troubles.contains("db-2 has data set aside in /data/db-2/old"), "{troubles:?}");
        let metrics = metrics::render(&status, None);
        for line in ["slotinit_set_aside_bytes 0", "slotinit_most_set_aside_bytes 5000"] {
            assert!(metrics.lines().any(|it| it == line), "{metrics}");
        }
    }
}
