//! What the tasks of `single` tell each other, and the check for tasks on other volumes.
//!
//! A lease cannot see another volume. But one volume has one holder at a time, so two holders at
//! once are on different volumes. The reports are unsigned, and so stop a program only if they come
//! from addresses that the service's own DNS name gives.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::time::Duration;

use crate::core::about::About;
use crate::core::backup::Finding;
use crate::core::rules::Rule;
use crate::core::{Explanation, RunId, Slot};

/// What a task says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SingleReport {
    pub run: RunId,
    pub cluster: String,
    pub name: String,
    pub slot: Option<Slot>,
    pub state: SingleState,
    /// The number of the lease that it holds.
    pub lease: Option<u64>,
    /// The program has run on its volume before.
    pub used: bool,
    /// It has only just begun on a volume that was unused, perhaps before DNS showed a rival.
    pub on_trial: bool,
    /// It is refused, and has seen the program run on another volume.
    pub knows_used_volume: bool,
    pub reason: Explanation,
    pub about: Option<About>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SingleState {
    Standby,
    /// It holds the lease, and looks for tasks on other volumes.
    Checking,
    Refused,
    /// It holds the lease of an unused volume, and may not start the program there.
    Halted,
    Starting,
    Serving,
    Stopping,
    Frozen,
    /// It is in a state of a newer slotinit, and holds no lease.
    Unknown,
}

impl SingleReport {
    /// Its right to run the program. `None` unless it does so, or is about to.
    fn rank(&self) -> Option<impl Ord> {
        let runs = matches!(self.state, SingleState::Starting | SingleState::Serving);
        if !runs && self.state != SingleState::Checking {
            return None;
        }
        let is_proven = !self.on_trial || !Rule::TrialYields.holds();
        Some((runs && is_proven, self.used && is_proven, runs, Reverse(&self.name), self.run))
    }
}

/// The outcome of the last round of questions to the service's tasks.
#[derive(Clone)]
pub struct OtherTasks {
    /// The time since that round began. `None` before the first.
    pub age: Option<Duration>,
    /// The other tasks that DNS lists.
    pub listed: Vec<(IpAddr, SingleReport)>,
    /// The tasks that have called, and that DNS does not list.
    pub unlisted: Vec<(IpAddr, SingleReport)>,
    /// The time since DNS first listed this task.
    pub listed_for: Option<Duration>,
    pub own_address: IpAddr,
    /// The repository of backups has a say in a first start too.
    pub repository: Finding,
}

impl OtherTasks {
    /// The holder of another volume that has a better right than `me`, which has `held_for` so long.
    /// An older report could be from the last holder of this very volume.
    pub(super) fn winner_over(
        &self,
        me: &SingleReport,
        held_for: Duration,
    ) -> Option<&SingleReport> {
        if self.age? > held_for || !Rule::RivalStops.holds() {
            return None;
        }
        let mine = Some(me.rank()?);
        self.listed.iter().map(|(_, report)| report).find(|report| report.rank() > mine)
    }

    /// Whether some task remembers the program on a volume other than its own.
    pub(super) fn remember_used_volume(&self) -> bool {
        let remembers =
            |it: &SingleReport| it.state == SingleState::Refused && it.knows_used_volume;
        self.listed.iter().chain(&self.unlisted).any(|(_, report)| remembers(report))
    }

    /// Where another task serves the program.
    pub fn server(&self) -> Option<IpAddr> {
        let serving = self.listed.iter().find(|(_, report)| report.state == SingleState::Serving);
        serving.map(|(address, _)| *address)
    }
}
