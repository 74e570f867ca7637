//! The stop sequence: wait for the others, hand over, drain, stop the engine, flush, release.

use super::Agent;
use super::world::{Hands, Link, World};
use crate::config::companions::HookPoint;
use crate::core::timing;
use crate::core::{Decision, Reason, decide, leave_guard};
use crate::process::Exit;
use crate::storage::{Change, Volume};

impl<W: World> Agent<W> {
    /// Ends within `STOP_TIMEOUT`. If the engine cannot be killed, the seat is not released.
    pub(super) async fn leave(&mut self) -> Result<Exit, String> {
        let start = self.link.now();
        (self.leaving, self.proposal) = (true, None);
        self.tell(Reason::Stopping);
        let led = self.role.leads;
        if let Some(own) = self.held.first() {
            pass_over(self.volume.announce_leaving(&own.seat).await);
        }
        while let Some(reason) = self.guard(start).await {
            if self.link.now() - start >= timing::stop_guard(self.config.stop_timeout) {
                tracing::warn!("out of time to wait for the others, and stopping all the same");
                break;
            }
            self.tell(reason);
            self.link.idle(timing::BUSY).await;
        }
        self.tell(Reason::Stopping);
        if self.engine_runs() {
            self.hands.announce(HookPoint::BeforeStop).await;
        }
        if led && self.engine_runs() {
            // Each peer asks a steady member for its report only this often.
            self.link
                .drain((timing::STEADY + timing::BUSY).saturating_sub(self.link.now() - start))
                .await;
        }
        self.hands.resign().await;
        let rest = |this: &Self| this.config.stop_timeout.saturating_sub(this.link.now() - start);
        let engine = self.own_engine();
        let exit = self.stop_engine(rest(self)).await?;
        self.publish();
        if let Some(own) = self.held.first() {
            pass_over(self.volume.change(&own.seat, Change::Flush).await);
        }
        self.held.clear();
        self.publish();
        if let Some(engine) = engine {
            self.announce_end(&engine, rest(self)).await;
        }
        Ok(exit.unwrap_or(Exit(0)))
    }

    async fn guard(&mut self, start: std::time::Duration) -> Option<Reason> {
        // An engine that has died has nothing to wait for.
        self.observe_engine().await.ok()?;
        let heard = self.hear();
        self.note_gone(&heard);
        self.tend_role(&heard);
        self.follow_heir(&heard).await;
        // The joiners that this member waits for open only once its roster is right.
        if self.engine_runs()
            && let Decision { plan, delay, .. } = self.with_facts(&heard, decide)
            && self.delayed.is_due(&plan, delay, self.link.now())
            && plan.is_upkeep()
            && let Err(setback) = self.act(plan, &heard).await
        {
            tracing::warn!("{}", String::from(setback));
        }
        let reason = self.with_facts(&heard, leave_guard);
        // Two leavers see each other only in reports from after they began to leave.
        let stale = heard.reports.iter().any(|(_, age)| *age > self.link.now() - start);
        let hands_over = self.role.leads && self.role.successor.is_some();
        reason.or(((stale || hands_over) && self.engine_runs()).then_some(Reason::Stopping))
    }
}

/// A failure must not hold up the stop.
fn pass_over(outcome: std::io::Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!("the volume fails during the stop: {error}");
    }
}
