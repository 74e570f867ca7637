//! The agent's side of the backups. It starts the backup process for each job, beside the node's loop.
//!
//! `keeper` does what is due, `commands` what an operator asks for, and `first_start` asks the
//! repository on behalf of empty disks. `process` talks to one backup process.

mod commands;
mod first_start;
mod keeper;
mod process;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use tokio::sync::{Mutex, mpsc, watch};

use super::TaskContext;
use super::execute::Resources;
use super::servers::CommandQueue;
use crate::backup::job::Task;
use crate::config::backup::BackupConfig;
use crate::core::Explanation;
use crate::core::backup::{BackupDuty, BackupState, Finding, can_hold_log_back};
use crate::core::record::Version;
use crate::core::timing;
use crate::formats::local::{BackupRequest, Reply};
use crate::storage::files::Owner;

/// An operator's request, and where its replies go.
pub type Asked = (BackupRequest, mpsc::UnboundedSender<Reply>);

/// What a task's backups are made of. It does not change while the task runs.
pub(super) struct BackupSetup {
    pub config: BackupConfig,
    pub driver: &'static str,
    pub version: Version,
    pub volume: PathBuf,
    pub owner: Owner,
}

/// What the servers need of the backups.
#[derive(Clone)]
pub struct BackupDesk {
    pub requests: mpsc::Sender<Asked>,
    pub duty: watch::Receiver<BackupDuty>,
    /// `None` if the task has no repository of its own.
    pub state: watch::Receiver<Option<BackupState>>,
}

pub(super) struct BackupService {
    setup: BackupSetup,
    task: TaskContext,
    resources: Rc<Resources>,
    duty: watch::Sender<BackupDuty>,
    /// Why the node does what it does, for an operator who waits for a restore.
    reason: RefCell<Explanation>,
    state: watch::Sender<Option<BackupState>>,
    finding: RefCell<Finding>,
    requests: (mpsc::Sender<Asked>, Mutex<mpsc::Receiver<Asked>>),
    /// One job at a time has the scratch folder.
    scratch: Mutex<()>,
    /// It changes as a restore begins.
    restores: watch::Sender<()>,
    has_room: Cell<bool>,
}

impl BackupService {
    pub fn new(setup: BackupSetup, task: &TaskContext, resources: &Rc<Resources>) -> Self {
        let (sender, requests) = mpsc::channel(8);
        Self {
            state: watch::Sender::new(setup.config.own.as_ref().map(|_| BackupState::default())),
            setup,
            task: task.clone(),
            resources: resources.clone(),
            duty: watch::Sender::default(),
            reason: RefCell::default(),
            finding: Finding::NotAsked.into(),
            requests: (sender, requests.into()),
            scratch: Mutex::default(),
            restores: watch::Sender::default(),
            has_room: true.into(),
        }
    }

    pub fn desk(&self) -> BackupDesk {
        BackupDesk {
            requests: self.requests.0.clone(),
            duty: self.duty.subscribe(),
            state: self.state.subscribe(),
        }
    }

    pub fn state(&self) -> Option<BackupState> {
        self.state.borrow().clone()
    }

    pub fn finding(&self) -> Finding {
        self.finding.borrow().clone()
    }

    /// Whether the volume can take the log that the repository lacks.
    pub fn has_room(&self) -> bool {
        self.has_room.get()
    }

    /// It measures only while the shipping stands still, since no log is held back otherwise. A
    /// volume that cannot be measured counts as it last did.
    async fn watch_room(&self) {
        while self.setup.config.own.is_some() && self.setup.driver != super::single::DRIVER {
            let before = self.until(|duty| duty.epoch.is_some()).await;
            tokio::time::sleep(timing::SIGN_OF_LIFE).await;
            let seat =
                self.resources.seats.borrow().get(&before.folder.unwrap_or_default()).cloned();
            if self.duty.borrow().log_needed_from != before.log_needed_from {
                self.has_room.set(true);
            } else if let Some(seat) = seat
                && let Ok(room) = seat.room().await
            {
                self.has_room.set(can_hold_log_back(room));
            }
        }
    }

    /// It is called after each event of the node's.
    pub fn assign(&self, duty: BackupDuty, reason: &Explanation) {
        self.reason.borrow_mut().clone_from(reason);
        let lacked = self.state.borrow().as_ref().and_then(|state| state.lacks_log_after);
        let is_new_epoch = self.duty.borrow().epoch != duty.epoch;
        if lacked.is_some_and(|offset| is_new_epoch || duty.is_shipped_beyond(offset)) {
            self.change_state(|state| state.lacks_log_after = None);
        }
        self.duty.send_if_modified(|old| std::mem::replace(old, duty.clone()) != duty);
    }

    /// Runs `node`, and beside it the task's backups if it has any.
    pub async fn beside<T>(
        service: Option<&Self>,
        commands: CommandQueue,
        node: impl AsyncFnOnce(CommandQueue) -> T,
    ) -> T {
        let Some(this) = service else { return node(commands).await };
        let orders = commands.sender();
        let work = async {
            this.until(|duty| duty.folder.is_some()).await;
            // An earlier task on this seat may have been killed in the middle of a job.
            this.tidy(true).await;
            tokio::join!(
                this.keep(),
                this.obey(&orders),
                this.guard_first_start(&orders),
                this.watch_room()
            )
            .0
        };
        tokio::select! {
            biased;
            ended = node(commands) => ended,
            never = Box::pin(work) => match never {},
        }
    }

    async fn until(&self, holds: impl FnMut(&BackupDuty) -> bool) -> BackupDuty {
        self.duty.subscribe().wait_for(holds).await.expect("the sender is here").clone()
    }

    fn change_state(&self, change: impl FnOnce(&mut BackupState)) {
        self.state.send_modify(|state| state.iter_mut().next().map_or((), change));
    }

    async fn tidy(&self, all: bool) {
        if let Err(error) = self.run(Task::Tidy { all }, std::future::pending(), &|_| {}).await {
            log::debug!("cannot clean up after a backup: {error}");
        }
    }
}
