//! `slotinit backup`, `backup test` and `restore`, as the agent carries them out.

use std::convert::Infallible;

use tokio::sync::mpsc;
use tokio::time::timeout;

use super::BackupService;
use super::process::JobError;
use crate::api::local;
use crate::backup::job::Task;
use crate::config::backup::Location;
use crate::core::backup::Time;
use crate::core::commands::{Action, Command};
use crate::core::timing;
use crate::formats::local::{BackupRequest, Reply};
use crate::runtime::servers::CommandRequest;

pub(super) type Orders = mpsc::Sender<CommandRequest>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("this member does not serve. Run the command in one that does")]
    NotServing,
    #[error(transparent)]
    Job(#[from] JobError),
    #[error("{0}. Nothing has changed")]
    BeforeAnyChange(JobError),
    /// The text is the node's own.
    #[error("{0}")]
    Refused(String),
    #[error(
        "the restored data was not put in place. Look at `slotinit status`, and run this again"
    )]
    Lapsed,
}

impl BackupService {
    /// It takes one request at a time.
    pub(super) async fn obey(&self, orders: &Orders) -> Infallible {
        let mut requests = self.requests.1.lock().await;
        loop {
            let (request, replies) = requests.recv().await.expect("a sender is here");
            let progress = |text| drop(replies.send(Reply::Progress(text)));
            let work = async |task| {
                if !self.duty.borrow().is_ready {
                    return Err(Failure::NotServing);
                }
                if let Some(work) = self.state().and_then(|state| state.work) {
                    progress(format!("waiting, since this member is {work}"));
                }
                Ok(self.work(task, replies.closed(), &progress).await?)
            };
            let done = match request {
                BackupRequest::Take => work(Task::Take { if_due: false }).await,
                BackupRequest::Test => work(Task::Test { if_due: false }).await,
                BackupRequest::Restore { from, to, yes } => {
                    let from = from.unwrap_or(self.setup.config.usual().clone());
                    self.restore(
                        (from, to),
                        yes,
                        orders,
                        async || replies.closed().await,
                        &progress,
                    )
                    .await
                }
            };
            let _ =
                replies.send(done.map_or_else(|why| Reply::Refused(why.to_string()), Reply::Done));
        }
    }

    /// The cluster serves on until the backup has been fetched and checked, and only then stops.
    pub(super) async fn restore(
        &self,
        (from, to): (Location, Option<Time>),
        yes: bool,
        orders: &Orders,
        unwanted: impl AsyncFn(),
        progress: &dyn Fn(String),
    ) -> Result<String, Failure> {
        let order = async |what: &str, is_ready| {
            let action = Action::Restore { what: what.into(), is_ready };
            match local::relay(orders, Command { action, yes }).await {
                Reply::Refused(why) => Err(Failure::Refused(why)),
                Reply::Done(doing) | Reply::Progress(doing) => {
                    progress(doing);
                    Ok(())
                }
            }
        };
        let plan = self.run(Task::Plan(from.clone(), to), unwanted(), progress).await;
        order(&plan.map_err(Failure::BeforeAnyChange)?.text, false).await?;

        // A restore must not wait for hours behind a backup.
        self.restores.send_replace(());
        let what = self.work(Task::Restore(from, to), unwanted(), progress).await;
        let what = what.map_err(Failure::BeforeAnyChange)?;
        // No other job may empty the folder until the node has taken it.
        let scratch = self.scratch.lock().await;
        let ordered = order(&what, true).await;
        let has_restored = self.until(|duty| !duty.is_restoring).await.has_restored;
        self.tidy(true).await;
        drop(scratch);
        ordered?;
        if !has_restored {
            return Err(Failure::Lapsed);
        }

        let mut said = String::new();
        while timeout(timing::WATCH, self.until(|duty| duty.is_ready)).await.is_err() {
            let reason = self.reason.borrow().to_string();
            if std::mem::replace(&mut said, reason.clone()) != reason {
                progress(reason);
            }
            if timeout(timing::POLL, unwanted()).await.is_ok() {
                return Err(JobError::GivenUp.into());
            }
        }
        Ok(format!("restored {what}"))
    }
}
