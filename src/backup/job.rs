//! The backup process: it reads one job from the agent, does it, and says how it goes.
//!
//! Each message is a line of JSON. Both ends are the same binary, so they have no version. A job has
//! the engine's passwords, which is why it is on no command line.

use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{BackupError, Backups, Repository, Result, Site, now, restore, ship, take};
use crate::config::backup::{BackupConfig, Location};
use crate::core::backup::{BackupState, Holdings, Time};
use crate::core::record::Version;
use crate::engines::Archive;
use crate::process;
use crate::storage::files;

/// The name under which this binary is the backup process.
pub const ROLE: &str = "slotinit-backup";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub task: Task,
    pub config: BackupConfig,
    pub driver: String,
    pub version: Version,
    pub archive: Archive,
    pub site: Site,
    /// The folder that a restore fills.
    pub restoring: PathBuf,
    /// The repository's folder for the member's epoch, if its engine is open.
    pub epoch: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    /// Say what the repository has of the cluster.
    Look(Location),
    /// Ship the log, for as long as the process lives.
    Ship {
        may_leave_gap: bool,
    },
    /// With `if_due`, only if no other member has done so meanwhile.
    Take {
        if_due: bool,
    },
    Test {
        if_due: bool,
    },
    /// Say what a restore would give.
    Plan(Location, Option<Time>),
    Restore(Location, Option<Time>),
    /// Clean up after a job that was killed. With `all`, that may have been a restore.
    Tidy {
        all: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    State(BackupState),
    Progress(String),
    /// The bytes that are done, and about how many there will be.
    Moved(u64, u64),
    /// Each of these two gets a line in reply, which says whether the program stands still.
    Pause,
    Resume,
    Done(Outcome),
    Failed(String),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    /// In words for the operator.
    pub text: String,
    /// For a look: the time of the newest object, unless there is none.
    pub last_sign_of_life: Option<Time>,
    /// For shipping: where the repository's log ends, if the member's does not reach back to that.
    pub lacks_log_after: Option<u64>,
}

/// Returns the exit status.
pub fn serve() -> u8 {
    process::release_signals();
    let mut line = String::new();
    let job = io::stdin()
        .read_line(&mut line)
        .and_then(|_| Ok(serde_json::from_slice::<Job>(line.as_bytes())?));
    match job.map_err(BackupError::from).and_then(|job| job.run()) {
        Ok(outcome) => tell(&Event::Done(outcome)),
        Err(error) => tell(&Event::Failed(error.to_string())),
    }
    0
}

/// An agent that has hung up is about to end this process.
pub(super) fn tell(event: &Event) {
    let line = serde_json::to_string(event).expect("an event is plain data");
    let _ = writeln!(io::stdout(), "{line}");
}

pub(super) fn await_consent() -> io::Result<bool> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(serde_json::from_slice(line.as_bytes())?)
}

impl Job {
    fn run(&self) -> Result<Outcome> {
        let text = match &self.task {
            Task::Look(location) => return self.look(location),
            Task::Ship { may_leave_gap } => return ship::for_ever(self, *may_leave_gap),
            Task::Plan(location, to) => restore::plan(self, location, *to)?,
            Task::Take { if_due } => self.with_scratch(true, || take::full(self, *if_due))?,
            Task::Test { if_due } => self.with_scratch(true, || restore::test(self, *if_due))?,
            Task::Restore(location, to) => {
                self.with_scratch(false, || restore::beside_the_data(self, location, *to))?
            }
            Task::Tidy { all } => self.tidy(*all).map(|()| String::new())?,
        };
        Ok(Outcome { text, ..Outcome::default() })
    }

    fn with_scratch(
        &self,
        can_wait: bool,
        work: impl FnOnce() -> Result<String>,
    ) -> Result<String> {
        if can_wait {
            process::lower_priority();
        }
        files::let_pass(&self.site.volume, self.site.owner)?;
        self.site.make_empty(&self.site.scratch)?;
        let done = work();
        files::remove(&self.site.scratch)?;
        done
    }

    fn tidy(&self, all: bool) -> Result<()> {
        let tidied = self.engine().tidy(&self.site);
        files::remove(&self.site.scratch)?;
        if all {
            files::remove(&self.restoring)?;
        }
        tidied
    }

    fn look(&self, location: &Location) -> Result<Outcome> {
        let holdings = Repository::open(&self.config, location)?.holdings()?;
        let text = match holdings.restore_point(None) {
            Ok(point) => format!("Its backups go up to {}", point.time),
            Err(why) => format!("A plain restore would fail: {why}"),
        };
        Ok(Outcome {
            text,
            last_sign_of_life: (!holdings.is_empty()).then(|| holdings.last_sign_of_life()),
            ..Outcome::default()
        })
    }

    pub(super) fn engine(&self) -> &dyn Backups {
        self.archive.backups()
    }

    /// The cluster's own repository, and this member's epoch in it.
    pub(super) fn own(&self) -> Result<(Repository, &str)> {
        let location = self.config.own.as_ref().ok_or_else(|| {
            BackupError::failed("this service has no repository of its own. Set SLOTINIT_BACKUP")
        })?;
        let epoch =
            self.epoch.as_ref().ok_or_else(|| BackupError::failed("this member does not serve"))?;
        Ok((Repository::open(&self.config, location)?, epoch))
    }

    /// Tells the agent what these holdings come to.
    pub(super) fn report(&self, holdings: &Holdings, epoch: &str) -> BackupState {
        let state =
            holdings.state(epoch, self.version, |time| self.config.schedule.next_after(time));
        tell(&Event::State(state.clone()));
        state
    }
}

pub(super) fn is_due(time: Option<Time>) -> bool {
    time.is_some_and(|time| time <= now())
}
