//! What a task knows of the repository, and what is due by that.

use super::{Full, Holdings, Time};
use crate::core::record::Version;
use crate::core::transfer::Transfer;
use crate::core::{Reason, timing};

/// A task's word on its cluster's backups. What it has not read from the repository is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BackupState {
    /// This task is the keeper.
    pub keeps: bool,
    pub last_backup: Option<Time>,
    /// The newest stretch of time that can be restored.
    pub restorable: Option<(Time, Time)>,
    /// When the last test restore ended, and whether it passed.
    pub last_test: Option<(Time, bool)>,
    pub backup_due: Option<Time>,
    pub test_due: Option<Time>,
    /// The offset up to which the repository has the log, if the engine has one.
    pub shipped: Option<u64>,
    /// The repository's log ends at this offset, and this member's does not reach back to it.
    pub lacks_log_after: Option<u64>,
    /// The job in hand, with its progress.
    pub work: Option<String>,
    /// The same progress in numbers.
    pub progress: Option<Transfer>,
    /// What has failed, and has not worked since.
    pub failures: Vec<String>,
}

impl BackupState {
    /// What the tasks know together. Any of them may have taken a backup on an operator's command.
    pub fn of_all<'a>(states: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut states: Vec<&Self> = states.into_iter().collect();
        states.sort_by_key(|state| !state.keeps);
        let mut all = Self::clone(states.first()?);
        for state in &states[1..] {
            all.last_backup = all.last_backup.max(state.last_backup);
            all.last_test = all.last_test.max(state.last_test);
            let ranges = all.restorable.into_iter().chain(state.restorable);
            all.restorable = ranges.max_by_key(|(_, until)| *until);
            if all.work.is_none() {
                (all.work, all.progress) = (state.work.clone(), state.progress);
            }
        }
        Some(all)
    }

    /// Whether a backup or its test should long have begun.
    pub fn is_overdue(&self, now: Time) -> bool {
        let mut dues = self.backup_due.iter().chain(&self.test_due);
        self.work.is_none() && dues.any(|due| due.plus(timing::TEST_AGAIN) < now)
    }

    /// What a person must look into.
    pub fn faults(&self) -> Vec<String> {
        let test = self.last_test.filter(|(_, has_passed)| !has_passed).map(|(time, _)| {
            format!("the test restore at {time} has failed, and `slotinit backup list` says why")
        });
        self.failures.iter().cloned().chain(test).collect()
    }
}

impl Holdings {
    /// `next_after` gives the schedule's first time after another.
    pub fn state(
        &self,
        epoch: &str,
        version: Version,
        next_after: impl Fn(Time) -> Time,
    ) -> BackupState {
        let chain = self.newest_chain(epoch);
        // A new epoch, a new version and a gap in the log each need a backup of their own.
        let is_current = |full: &&Full| {
            let is_cut_off = chain
                .as_ref()
                .zip(full.position)
                .is_some_and(|(chain, position)| position <= chain.end() && !chain.continues(full));
            full.epoch == epoch && full.version == version && !is_cut_off
        };
        let current = self.fulls.iter().rfind(is_current);
        let last_backup = self.fulls.last().map(|full| full.ended);
        let test = self.tests.last();
        let test_due = |last_backup| match test {
            Some(test) if test.failure.is_none() => test.time.plus(timing::TEST_RESTORE),
            Some(test) if test.time >= last_backup => test.time.plus(timing::TEST_AGAIN),
            _ => last_backup,
        };
        BackupState {
            last_backup,
            restorable: self.restorable().pop(),
            last_test: test.map(|test| (test.time, test.failure.is_none())),
            backup_due: Some(
                current.map_or(self.last_sign_of_life(), |full| next_after(full.began)),
            ),
            test_due: last_backup.map(test_due),
            shipped: chain.map(|chain| chain.end().offset).filter(|offset| *offset > 0),
            ..BackupState::default()
        }
    }
}

/// What the repository has to say to a first start on empty disks.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Finding {
    /// There is no repository, or it has nothing of this cluster.
    #[default]
    Nothing,
    NotAsked,
    Fails {
        why: String,
    },
    /// `offer` says what can be restored.
    Knows {
        offer: String,
    },
    /// The settings ask for a restore without a command.
    Restores {
        what: String,
    },
}

impl Finding {
    /// The old disks may only be out of reach, and an error is never an empty repository.
    pub fn objection(&self) -> Option<Reason> {
        Some(match self {
            Self::Nothing => return None,
            Self::NotAsked => Reason::AskingRepository,
            Self::Fails { why } => Reason::RepositoryFails { why: why.clone() },
            Self::Knows { offer } => Reason::BackupsExist { offer: offer.clone() },
            Self::Restores { what } => Reason::Restoring { what: what.clone() },
        })
    }
}
