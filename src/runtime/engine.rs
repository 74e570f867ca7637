//! Watching the engine: whether it runs, answers and serves, and how often it has failed.

use std::time::Duration;

use super::world::{Link, World};
use super::{Agent, Setback};
use crate::core::timing;
use crate::core::{EngineState, Reason};
use crate::counters;
use crate::engines::Driver;
use crate::error::FatalError;
use crate::process::Exit;
use crate::storage::Stage;

/// This many engine deaths without a stable run between them end the task.
const MOST_CRASHES: u32 = 5;
/// After this many failures in a row to work from a seat's data, that data counts as broken.
const MOST_FAILURES: u32 = 3;

#[derive(Default)]
pub(super) struct Condition {
    pub crashes: u32,
    /// The crashes and failed inspections that the data may have caused.
    failures: u32,
    pub serving_since: Option<Duration>,
    pub answered_at: Duration,
}

impl<W: World> Agent<W> {
    pub(super) async fn observe_engine(&mut self) -> Result<(), Setback> {
        if !self.engine_runs() {
            self.condition.serving_since = None;
            return Ok(());
        }
        if let Some(exit) = self.driver.exit() {
            self.stop_engine(Duration::ZERO).await?;
            return Err(self.count_crash(exit));
        }
        let seen = self.look().await;
        let now = self.link.now();
        if seen.is_some() {
            self.condition.answered_at = now;
        }
        self.note_view(seen);
        if self.condition.serving_since.is_some_and(|since| now - since >= timing::STABLE) {
            (self.condition.crashes, self.condition.failures) = (0, 0);
        }
        if self.driver.needs_full_copy() {
            self.condition.failures = MOST_FAILURES;
        }
        Ok(())
    }

    fn count_crash(&mut self, exit: Exit) -> Setback {
        self.condition.crashes += 1;
        // A kill, as for want of memory, says nothing about the data.
        if exit != Exit::KILLED && !exit.success() {
            self.count_failure();
        }
        counters::ENGINE_RESTARTS.add(1);
        if self.condition.crashes < MOST_CRASHES {
            return format!("the engine ended with {exit}; its own log says why").into();
        }
        let failure =
            format!("the engine has ended {MOST_CRASHES} times in a row, last with {exit}");
        if exit.success() {
            return Setback::Fatal(FatalError::Internal(failure));
        }
        tracing::error!("{failure}");
        Setback::GiveUp(exit)
    }

    /// A failure counts against the data only if that has served under the same settings. Otherwise
    /// the cause may be a deploy, which a rollback mends.
    pub(super) fn count_failure(&mut self) {
        let record = &self.held[0].record;
        let is_proven = record.served_with.as_ref() == Some(&self.config.fingerprint);
        self.condition.failures += u32::from(record.stage == Stage::Member && is_proven);
    }

    /// An engine that runs may yet succeed, unless it says itself that it cannot.
    pub(super) fn is_broken(&self) -> bool {
        let has_failed = if self.engine_runs() {
            self.driver.needs_full_copy()
        } else {
            self.condition.failures >= MOST_FAILURES
        };
        has_failed && self.held[0].record.stage == Stage::Member
    }

    /// Whether the engine runs, and has not answered for longer than a busy one would take.
    pub(super) fn is_engine_silent(&self) -> bool {
        self.has_no_view() && self.link.now() - self.condition.answered_at > timing::OBSERVATION
    }

    pub(super) fn has_no_view(&self) -> bool {
        self.held
            .first()
            .is_some_and(|own| matches!(own.engine, EngineState::Running { view: None, .. }))
    }

    /// Why a member that serves by its engine's account does not serve a client on the network.
    /// Only the primary must listen where connections are forwarded to.
    pub(super) fn client_fault(&self) -> Option<String> {
        self.held.first().filter(|own| own.facts().serves())?;
        self.driver.client_fault().or_else(|| self.link.closed_target().filter(|_| self.role.leads))
    }

    /// The decision's reason, unless the engine's condition says more.
    pub(super) fn refine(&self, reason: Reason) -> Reason {
        let crashes = self.condition.crashes;
        match (self.client_fault(), reason) {
            (Some(why), Reason::Serving { .. } | Reason::MembersAbsent { .. }) => {
                Reason::Unreachable { why }
            }
            (_, Reason::CatchingUp) if crashes > 1 && self.has_no_view() => {
                Reason::Restarting { crashes }
            }
            (_, reason) => reason,
        }
    }
}
