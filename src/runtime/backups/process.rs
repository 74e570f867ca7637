//! Running one job in a backup process, and taking note of what it says.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::pin;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::{Instant, sleep_until, timeout};

use super::BackupService;
use crate::backup::Site;
use crate::backup::job::{self, Event, Job, Outcome, Task};
use crate::core::backup::BackupState;
use crate::core::timing;
use crate::core::transfer::Estimator;
use crate::process::{Child, KillScope, Pause, Signal, Spawn, reexec};

#[derive(Debug, thiserror::Error)]
pub(super) enum JobError {
    /// The text is the backup process's own.
    #[error("{0}")]
    Failed(String),
    #[error("it was given up, since the member has stopped or has other work")]
    GivenUp,
    #[error("the backup process has ended early. If it was killed, the task may lack memory")]
    Ended,
    #[error("cannot run the backup process: {0}")]
    Io(#[from] io::Error),
}

fn doing(task: &Task) -> &'static str {
    match task {
        Task::Restore(..) => "restoring",
        Task::Test { .. } => "testing a restore",
        _ => "taking a backup",
    }
}

impl BackupService {
    /// Runs a job until it ends, `unwanted` resolves, or the task lets go of its seat.
    pub(super) async fn run(
        &self,
        task: Task,
        unwanted: impl Future<Output = ()>,
        progress: &dyn Fn(String),
    ) -> Result<Outcome, JobError> {
        let folder = self.duty.borrow().folder.clone();
        let (job, how) = self.job(task, folder.as_deref()).ok_or(JobError::GivenUp)?;
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = reexec::myself(job::ROLE);
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let supervisor = &self.task.supervisor;
        let child = supervisor.spawn(command, &how).map_err(io::Error::other)?;
        ours.set_nonblocking(true)?;
        let talk =
            Box::pin(self.talk(&job, &child, tokio::net::UnixStream::from_std(ours)?, progress));
        let ended = tokio::select! {
            biased;
            () = unwanted => Err(JobError::GivenUp),
            _ = self.until(|duty| duty.folder != folder) => Err(JobError::GivenUp),
            ended = talk => ended,
        };
        supervisor.signal_group(&child, Signal::KILL);
        // A process can hang on a dead mount, and must not hold up the next job then.
        let _ = timeout(timing::KILL, child.wait()).await;
        ended
    }

    /// The same for a long job that has the scratch folder, and gives way to a restore. Its progress
    /// shows in the status and the log.
    pub(super) async fn work(
        &self,
        task: Task,
        unwanted: impl Future<Output = ()>,
        progress: &dyn Fn(String),
    ) -> Result<String, JobError> {
        let mut restores = self.restores.subscribe();
        let mut unwanted = pin!(async {
            tokio::select! {
                () = unwanted => {}
                _ = restores.changed() => {}
            }
        });
        let _scratch = tokio::select! {
            turn = self.scratch.lock() => turn,
            () = &mut unwanted => return Err(JobError::GivenUp),
        };
        let is_restore = matches!(task, Task::Restore(..));
        let (shown, logged) = (Cell::new(None::<Instant>), Cell::new(Instant::now()));
        let show = |text: String| {
            if logged.get().elapsed() >= timing::REMIND {
                logged.set(Instant::now());
                log::info!("{text}");
            }
            if shown.get().is_none_or(|last| last.elapsed() >= timing::COPY_PROGRESS) {
                shown.set(Some(Instant::now()));
                self.change_state(|state| state.work = Some(text.clone()));
                progress(text);
            }
        };
        self.change_state(|state| state.work = Some(doing(&task).into()));
        let ended = self.run(task, unwanted, &show).await;
        if ended.as_ref().is_err_and(|error| !matches!(error, JobError::Failed(_))) {
            self.tidy(is_restore).await;
        }
        self.change_state(|state| (state.work, state.progress) = (None, None));
        let Outcome { text, .. } = ended?;
        if !is_restore && !text.is_empty() {
            log::info!("{text}");
        }
        Ok(text)
    }

    fn job(&self, task: Task, folder: Option<&str>) -> Option<(Job, Spawn)> {
        let seats = self.resources.seats.borrow();
        let (seat, setup) = (seats.get(folder?)?, &self.setup);
        let epoch = self.duty.borrow().epoch.clone();
        let site = Site {
            volume: setup.volume.clone(),
            data: seat.data(),
            scratch: seat.path().join("backup"),
            owner: setup.owner,
            is_in_use: epoch.is_some(),
            has_terminal: false,
        };
        let job = Job {
            task,
            config: setup.config.clone(),
            driver: setup.driver.into(),
            version: setup.version,
            archive: self.resources.archive.borrow().clone(),
            site,
            restoring: seat.restoring(),
            epoch,
        };
        // An inspection of the data ends all that is the engine's, and must leave a restore alone.
        Some((job, Spawn { scope: KillScope::Lease, ..seat.spawn() }))
    }

    async fn talk(
        &self,
        job: &Job,
        child: &Child,
        mut stream: tokio::net::UnixStream,
        progress: &dyn Fn(String),
    ) -> Result<Outcome, JobError> {
        let (reader, mut writer) = stream.split();
        let mut lines = BufReader::new(reader).lines();
        let mut reply = serde_json::to_string(job).map_err(io::Error::from)?;
        let mut pause: Option<Pause> = None;
        let mut end_of_pause = Instant::now();
        let (began, mut estimator) = (Instant::now(), Estimator::default());
        loop {
            if !reply.is_empty() {
                writer.write_all((std::mem::take(&mut reply) + "\n").as_bytes()).await?;
            }
            let line = tokio::select! {
                line = lines.next_line() => line.ok().flatten().ok_or(JobError::Ended)?,
                () = sleep_until(end_of_pause), if pause.is_some() => {
                    pause = None;
                    continue;
                }
            };
            match serde_json::from_slice(line.as_bytes()).map_err(io::Error::from)? {
                Event::State(found) => self.note(found, matches!(job.task, Task::Ship { .. })),
                Event::Progress(text) => progress(text),
                Event::Moved(done, total) => {
                    let transfer = estimator.note(began.elapsed(), done, total);
                    self.change_state(|state| state.progress = Some(transfer));
                    progress(format!("{}: {transfer}", doing(&job.task)));
                }
                Event::Pause => {
                    end_of_pause = Instant::now() + job.config.longest_pause;
                    pause = self.task.supervisor.pause(child).ok();
                    reply = pause.is_some().to_string();
                }
                Event::Resume => reply = pause.take().is_some_and(|it| it.has_held()).to_string(),
                Event::Done(outcome) => return Ok(outcome),
                Event::Failed(why) => return Err(JobError::Failed(why)),
            }
        }
    }

    /// The process that ships the log reads the repository only at its start. While another job adds
    /// to that, only its word on the log is news.
    fn note(&self, found: BackupState, is_of_shipper: bool) {
        self.change_state(|state| {
            let shipped = if is_of_shipper { found.shipped } else { state.shipped };
            if !is_of_shipper || state.work.is_none() {
                let (keeps, work) = (state.keeps, state.work.take());
                let failures = std::mem::take(&mut state.failures);
                *state = BackupState { keeps, work, progress: state.progress, failures, ..found };
            } else {
                state.restorable = state.restorable.max(found.restorable);
            }
            state.shipped = shipped;
        });
    }
}
