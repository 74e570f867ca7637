//! Asking the repository before empty disks found a cluster, and restoring if the settings say so.

use std::convert::Infallible;

use tokio::time::{Instant, timeout};

use super::BackupService;
use super::commands::Orders;
use crate::backup::{self, job::Task};
use crate::config::backup::Location;
use crate::core::backup::{Finding, Time};
use crate::core::timing;

impl BackupService {
    pub(super) async fn guard_first_start(&self, orders: &Orders) -> Infallible {
        let mut last_sign = None;
        loop {
            self.until(|duty| duty.awaits_first_start).await;
            let over = async || drop(self.until(|duty| !duty.awaits_first_start).await);
            let (finding, source) = self.ask(&over, &mut last_sign).await;
            if source.is_none() || !matches!(*self.finding.borrow(), Finding::Fails { .. }) {
                self.finding.replace(finding);
            }
            let is_busy = self.scratch.try_lock().is_err();
            if let Some(source) = source.filter(|_| self.duty.borrow().is_first && !is_busy) {
                let unwanted = async || {
                    self.until(|duty| !duty.awaits_first_start && !duty.is_restoring).await;
                };
                if let Err(why) =
                    self.restore((source, None), true, orders, unwanted, &|_| {}).await
                    && self.duty.borrow().awaits_first_start
                {
                    self.finding
                        .replace(Finding::Fails { why: format!("the restore fails: {why}") });
                    let _ = timeout(timing::RECHECK, over()).await;
                }
            }
            // An answer must not outlive the wait that it was for.
            if timeout(timing::ASK_REPOSITORY, over()).await.is_ok() {
                self.finding.replace(Finding::NotAsked);
            }
        }
    }

    /// Also returns what is to be restored without a command. `last_sign` has the newest time in
    /// the repository, and since when that has been the same.
    async fn ask(
        &self,
        over: &impl AsyncFn(),
        last_sign: &mut Option<(Time, Instant)>,
    ) -> (Finding, Option<Location>) {
        let config = &self.setup.config;
        let restores = |from: &Location, why: &str| {
            (Finding::Restores { what: format!("{why} asks for {from}") }, Some(from.clone()))
        };
        if let Some(own) = &config.own {
            let found = match self.run(Task::Look(own.clone()), over(), &|_| {}).await {
                Ok(found) => found,
                Err(error) => return (Finding::Fails { why: error.to_string() }, None),
            };
            if let Some(time) = found.last_sign_of_life {
                last_sign.take_if(|(last, _)| *last != time);
                let silence = last_sign.get_or_insert((time, Instant::now())).1.elapsed();
                let is_gone = silence >= timing::NO_SIGN_OF_LIFE
                    || time.plus(timing::LONG_GONE) < backup::now();
                return match (config.restores_unasked, is_gone) {
                    (false, _) => (Finding::Knows { offer: found.text }, None),
                    (true, true) => restores(own, "SLOTINIT_RESTORE"),
                    (true, false) => {
                        let what = format!(
                            "That waits until the old cluster has shown no sign of life for {} s",
                            timing::NO_SIGN_OF_LIFE.as_secs()
                        );
                        (Finding::Restores { what }, None)
                    }
                };
            }
        }
        match &config.source {
            Some(source) => restores(source, "SLOTINIT_RESTORE_FROM"),
            None => (Finding::Nothing, None),
        }
    }
}
