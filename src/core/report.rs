//! What the tasks tell each other.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::primary::{Candidate, Role};
use super::record::Version;
use super::volume::Stored;
use super::{Explanation, TaskState};

/// What a task says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Report {
    pub task: TaskState,
    /// Where its engine listens, or would.
    pub address: Option<IpAddr>,
    pub engine_version: Version,
    pub reason: Explanation,
    pub healthy: bool,
    pub ready: bool,
    pub stored: Vec<Stored>,
    pub role: Role,
    /// The number of its own seat's lease.
    pub lease: Option<u64>,
    pub risks: Vec<Risk>,
}

/// What the peers say now.
#[derive(Clone, Default)]
pub struct PeerReports {
    /// One for each other task that answers, with the time since it was asked.
    pub reports: Vec<(Arc<Report>, Duration)>,
    /// Addresses from our own DNS name that answer, but cannot be verified or understood.
    pub unverified_peers: Vec<String>,
    pub unresolved: Vec<String>,
    /// DNS lists a task that has not answered.
    pub unanswered: bool,
}

impl PeerReports {
    pub fn candidates(&self) -> Vec<Candidate<'_>> {
        self.reports.iter().map(|(report, _)| report.candidate()).collect()
    }
}

impl Report {
    pub fn candidate(&self) -> Candidate<'_> {
        Candidate { task: &self.task, role: self.role }
    }

    /// It is leaving, or giving up the primary role.
    pub fn is_departing(&self) -> bool {
        self.task.leaving || self.role.successor.is_some()
    }

    /// Nothing is about to change, so the peers can ask less often.
    pub fn is_steady(&self) -> bool {
        !self.is_departing() && self.task.seats.first().is_some_and(|seat| seat.is_synced())
    }
}

/// Data that one lost disk would take with it, and that only a person can make safe.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Risk {
    /// A stable word for the kind, such as `unreplicated-table`.
    pub code: String,
    /// What is at risk, by its name.
    pub text: String,
    /// The command that makes it safe.
    pub remedy: String,
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}. {}", self.code, self.text, self.remedy)
    }
}
