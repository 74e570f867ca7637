//! Waiting for other services.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::probe::Prober;
use crate::background;
use crate::config::target::Target;
use crate::core::Reason;
use crate::core::timing;
use crate::error::FatalError;

/// Returns once each target has passed one probe. `show` gets what is still awaited.
pub(super) async fn wait(
    prober: &Prober,
    targets: &[Target],
    limit: Option<Duration>,
    show: impl Fn(Reason),
) -> Result<(), FatalError> {
    let mut pending: Vec<Option<String>> =
        targets.iter().map(|target| Some(target.to_string())).collect();
    let mut probes = JoinSet::new();
    let probe = |index: usize, pause| {
        let prober = prober.clone();
        let target = targets[index].clone();
        async move {
            sleep(pause).await;
            (index, prober.check(&target).await)
        }
    };
    for index in 0..targets.len() {
        background::spawn_in(&mut probes, probe(index, Duration::ZERO));
    }
    let start = Instant::now();
    let mut logged: Option<(Instant, Reason)> = None;
    loop {
        let reason = Reason::AwaitTargets { targets: pending.iter().flatten().cloned().collect() };
        show(reason.clone());
        let rest = limit.map_or(Duration::MAX, |limit| limit.saturating_sub(start.elapsed()));
        let Ok(next) = tokio::time::timeout(rest, probes.join_next()).await else {
            return Err(FatalError::TimedOut(format!(
                "the wait has timed out. {}. Check those services, or raise SLOTINIT_WAIT_TIMEOUT",
                reason.explain().text
            )));
        };
        let Some(Ok((index, found))) = next else { return Ok(()) };
        pending[index] = found.err().map(|why| format!("{} ({why})", targets[index]));
        if pending[index].is_none() {
            log::info!("{} is ready", targets[index]);
            continue;
        }
        let pause = (start.elapsed() / 10).clamp(timing::WAIT_PROBE_MIN, timing::WAIT_PROBE_MAX);
        background::spawn_in(&mut probes, probe(index, pause));
        let reason = Reason::AwaitTargets { targets: pending.iter().flatten().cloned().collect() };
        let is_due = |(time, old): &(Instant, Reason)| {
            time.elapsed() > if *old == reason { timing::REMIND } else { timing::WAIT_LOG }
        };
        if logged.as_ref().is_none_or(is_due) {
            log::info!("{}", reason.explain());
            logged = Some((Instant::now(), reason));
        }
    }
}
