//! The keeper's work: it ships the log, and takes and tests backups as they fall due.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::BackupService;
use super::process::JobError;
use crate::backup;
use crate::backup::job::{Outcome, Task};
use crate::core::backup::Time;
use crate::core::timeline::EventKind;
use crate::core::timing;
use crate::journal;

/// One stretch of time as the keeper. Once it is over, it stays over for both kinds of work, even if
/// the duty comes back at once.
#[derive(Default)]
struct Turn {
    is_over: watch::Sender<bool>,
    log_failure: RefCell<Option<String>>,
    job_failure: RefCell<Option<String>>,
}

impl Turn {
    fn is_over(&self) -> bool {
        *self.is_over.borrow()
    }

    async fn end(&self) {
        let _ = self.is_over.subscribe().wait_for(|is_over| *is_over).await;
    }

    async fn pause(&self, time: Duration) {
        let _ = timeout(time, self.end()).await;
    }
}

impl BackupService {
    pub(super) async fn keep(&self) -> Infallible {
        if self.setup.config.own.is_none() {
            return pending().await;
        }
        loop {
            let epoch = self.until(|duty| duty.is_keeper && duty.epoch.is_some()).await.epoch;
            log::info!("this member now keeps the backups");
            self.change_state(|state| {
                state.keeps = true;
                (state.backup_due, state.test_due) = (None, None);
            });
            let turn = Turn::default();
            let watch = async {
                self.until(|duty| !duty.is_keeper || duty.epoch != epoch).await;
                turn.is_over.send_replace(true);
            };
            tokio::join!(watch, self.ship(&turn), self.do_what_is_due(&turn));
            self.change_state(|state| {
                (state.keeps, state.shipped) = (false, None);
                state.failures.clear();
            });
        }
    }

    async fn ship(&self, turn: &Turn) {
        let count = Cell::new(0);
        while !turn.is_over() {
            // After any other job, a new process must read the repository.
            let outdated = async {
                let mut state = self.state.subscribe();
                for has_work in [true, false] {
                    let _ = state
                        .wait_for(|it| it.iter().any(|it| it.work.is_some() == has_work))
                        .await;
                }
            };
            let unwanted = async {
                tokio::select! {
                    () = turn.end() => {}
                    () = outdated => {}
                }
            };
            let has_worked = |_| {
                count.set(0);
                self.show(turn, &turn.log_failure, None);
            };
            let may_leave_gap = self.duty.borrow().may_leave_gap;
            match self.run(Task::Ship { may_leave_gap }, unwanted, &has_worked).await {
                Ok(Outcome { lacks_log_after: Some(offset), .. }) => {
                    self.offer_the_duty(turn, offset).await;
                }
                Ok(_) | Err(JobError::GivenUp) => sleep(timing::POLL).await,
                Err(error) => {
                    log::debug!("shipping the log has failed: {error}");
                    // The first failure is most often that of an engine that is being stopped.
                    if count.replace(count.get() + 1) > 0 {
                        self.show(
                            turn,
                            &turn.log_failure,
                            Some(format!("the keeper cannot ship the log or its marks: {error}")),
                        );
                    }
                    turn.pause(timing::back_off(count.get())).await;
                }
            }
        }
    }

    /// Waits until another member takes the duty, or it is clear that none has more of the log.
    async fn offer_the_duty(&self, turn: &Turn, offset: u64) {
        log::info!("this member's log begins too late for the repository, so another may ship");
        self.change_state(|state| state.lacks_log_after = Some(offset));
        tokio::select! {
            () = turn.end() => {}
            _ = self.until(|duty| duty.may_leave_gap || duty.is_shipped_beyond(offset)) => {}
        }
    }

    async fn do_what_is_due(&self, turn: &Turn) {
        let (since, mut count) = (Instant::now(), 0);
        // Members that open together each take the duty, until they have heard of one another.
        turn.pause(timing::PEERS_NOTICE).await;
        while !turn.is_over() {
            let state = self.state().unwrap_or_default();
            let is_due = |time: Option<Time>| time.is_some_and(|time| time <= backup::now());
            let defers = self.duty.borrow().defers && since.elapsed() < timing::OTHER_KEEPER;
            let (task, what) = match (is_due(state.backup_due), is_due(state.test_due)) {
                (true, _) if !defers => (Task::Take { if_due: true }, "backup"),
                (_, true) if !defers => (Task::Test { if_due: true }, "test restore"),
                _ => {
                    if state.backup_due.is_some() && !defers {
                        self.show(turn, &turn.job_failure, None);
                    }
                    turn.pause(crate::ticks::until_tick(timing::ROUND_STEADY)).await;
                    continue;
                }
            };
            match self.work(task, turn.end(), &|_| {}).await {
                Ok(_) => count = 0,
                Err(JobError::GivenUp) => {}
                Err(error) => {
                    count += 1;
                    // The first failure is most often that of an engine that is being stopped.
                    if count > 1 {
                        journal::note(EventKind::Trouble, &format!("failed at a {what}"));
                    }
                    self.show(
                        turn,
                        &turn.job_failure,
                        Some(format!("the {what} has failed, and is tried again: {error}")),
                    );
                }
            }
            turn.pause(if count > 0 { timing::backup_again(count) } else { timing::POLL }).await;
        }
    }

    /// Notes that one kind of work has failed, or has worked again.
    fn show(&self, turn: &Turn, kind: &RefCell<Option<String>>, failure: Option<String>) {
        if kind.replace(failure.clone()) != failure {
            failure.iter().for_each(|failure| log::warn!("{failure}"));
            let kinds = [&turn.log_failure, &turn.job_failure].into_iter();
            self.change_state(|state| {
                state.failures = kinds.filter_map(|it| it.borrow().clone()).collect()
            });
        }
    }
}
