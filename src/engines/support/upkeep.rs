//! An open member's regular work on its engine, which runs beside the agent's loop.
//!
//! Work such as giving a queue its missing replicas can take minutes, and the agent must go on
//! watching the engine meanwhile.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::passwords::{Accounts, Passwords};
use crate::background;
use crate::core::Duty;
use crate::core::report::Risk;
use crate::core::timing;
use crate::error::EngineError;

/// What one round has found.
pub struct Round {
    pub risks: Vec<Risk>,
    /// The time until the next round. A change of the duty cuts it short.
    pub pause: Duration,
}

/// Dropping it ends the work.
pub struct Upkeep {
    duty: watch::Sender<Option<Duty>>,
    risks: watch::Receiver<Option<Vec<Risk>>>,
    tasks: JoinSet<()>,
}

impl Upkeep {
    /// Runs `round` again and again while the member serves. One that fails is logged and repeated,
    /// and the risks of the last good one stand meanwhile.
    pub fn start<F>(mut round: impl FnMut(Duty) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Round, EngineError>> + Send,
    {
        let (duty, mut duties) = watch::channel(None);
        let (found, risks) = watch::channel(None);
        let mut task = JoinSet::new();
        background::spawn_in(&mut task, async move {
            loop {
                let Ok(Some(duty)) = duties.wait_for(Option::is_some).await.map(|it| it.clone())
                else {
                    return;
                };
                match round(duty).await {
                    Ok(Round { risks, pause }) => {
                        found.send_replace(Some(risks));
                        let _ = timeout(pause, duties.changed()).await;
                    }
                    Err(why) => {
                        log::warn!("the engine's upkeep is tried again: {why}");
                        sleep(timing::UPKEEP_AGAIN).await;
                    }
                }
            }
        });
        Self { duty, risks, tasks: task }
    }

    /// Also has the accounts follow `passwords`, each time that this becomes the member's duty.
    pub fn with_passwords(mut self, passwords: Passwords, mut accounts: impl Accounts) -> Self {
        let mut duties = self.duty.subscribe();
        let is_due = |duty: &Option<Duty>| duty.as_ref().is_some_and(|duty| duty.sets_passwords);
        background::spawn_in(&mut self.tasks, async move {
            while duties.wait_for(is_due).await.is_ok() {
                if let Err(why) = passwords.follow(&mut accounts).await {
                    log::warn!("the passwords do not follow their secrets yet: {why}");
                    sleep(timing::UPKEEP_AGAIN).await;
                } else {
                    let _ = duties.wait_for(|duty| !is_due(duty)).await;
                }
            }
        });
        self
    }

    /// `None` holds back further rounds, for as long as the member does not serve.
    pub fn assign(&self, duty: Option<Duty>) {
        // The backups move on every few seconds, which is no ground for another round.
        let rest = |duty: Option<Duty>| duty.map(|duty| Duty { log_needed_from: None, ..duty });
        self.duty.send_if_modified(|old| rest(std::mem::replace(old, duty.clone())) != rest(duty));
    }

    /// `None` until a round has succeeded.
    pub fn risks(&self) -> Option<Vec<Risk>> {
        self.risks.borrow().clone()
    }
}
