//! What the tasks tell each other.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::about::About;
use super::backup::{BackupState, Finding};
use super::primary::{Candidate, Role, destination, standbys};
use super::record::Version;
use super::replication::{Replica, Standing};
use super::volume::{Kind, Stored};
use super::{Explanation, SeatState, TaskState};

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
    /// `None` if the task has no repository.
    pub backups: Option<BackupState>,
    /// It stands for the passwords that the task has been given, and shows nothing of them.
    pub passwords: Option<String>,
    pub encryption: Encryption,
    pub about: Option<About>,
}

/// Whether a task's engine encrypts its traffic with the other members, where all must do the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Encryption {
    /// The task has no choice: it is of a release without one, or its engine leaves none.
    #[default]
    Fixed,
    /// Its engine is stopped, and can start either way.
    Undecided,
    Off,
    On,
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
    /// The repository of backups has a say in a first start too.
    pub repository: Finding,
}

impl Report {
    pub fn candidate(&self) -> Candidate<'_> {
        Candidate { task: &self.task, role: self.role }
    }

    /// The size of its own seat, once that has been measured.
    pub fn seat_bytes(&self) -> Option<u64> {
        let name = &self.task.seats.first()?.name;
        Some(self.stored.iter().find(|it| it.kind == Kind::Seat && it.name == *name)?.bytes)
    }

    /// It has been a member, and does not serve. An empty seat never looks beyond DNS, so
    /// that new tasks cannot found a cluster before DNS has had time to show an old one.
    pub fn seeks_members(&self) -> bool {
        let knows_others = |SeatState { membership, .. }: &SeatState| {
            membership.cluster.is_some() && !membership.roster.is_empty()
        };
        !self.ready && self.task.seats.first().is_some_and(knows_others)
    }

    /// It is leaving, or giving up the primary role.
    pub fn is_departing(&self) -> bool {
        self.task.leaving || self.role.successor.is_some()
    }

    /// Clients wait for a primary: this one is handing over, or the agents have yet to elect one.
    pub fn is_urgent(&self) -> bool {
        let Replica { standing, link, heir, has_served } = &self.task.replica;
        match standing {
            _ if self.role.hands_over_parts => true,
            Standing::Unfenced if self.role.leads && self.role.successor.is_some() => true,
            Standing::Following { .. } if self.task.seats.iter().any(SeatState::is_witness) => {
                false
            }
            Standing::Unfenced => *has_served || heir.is_some(),
            Standing::Following { .. } => !link.as_ref().is_some_and(|link| link.streams),
            Standing::Primary { .. } => !self.role.leads || heir.is_some(),
            Standing::Fenced(_) | Standing::Promoting { .. } => true,
        }
    }

    /// Nothing is about to change, so the peers can ask less often.
    pub fn is_steady(&self) -> bool {
        let is_at_rest = |seat: &SeatState| seat.is_synced() || (seat.is_witness() && self.ready);
        !self.is_departing() && self.task.seats.first().is_some_and(is_at_rest)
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

/// Where the members are, for the forwarded ports and for a driver that tells clients of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    pub primary: Option<IpAddr>,
    /// The primary's term.
    pub term: u64,
    /// The members that have caught up with it. This task comes first, if it is one.
    pub standbys: Vec<IpAddr>,
    /// The tasks that answer. This one comes first.
    pub tasks: Vec<IpAddr>,
}

impl Topology {
    pub fn of(own: &Report, peers: &PeerReports) -> Self {
        let reports = || [own].into_iter().chain(peers.reports.iter().map(|(report, _)| &**report));
        let address =
            |it: Candidate| reports().find(|report| report.task.run == it.task.run)?.address;
        let candidates: Vec<Candidate> = reports().map(Report::candidate).collect();
        let primary = destination(&candidates);
        Self {
            primary: primary.and_then(address),
            term: primary.map_or(0, |primary| primary.role.term),
            standbys: standbys(&candidates).filter_map(address).collect(),
            tasks: reports().filter_map(|report| report.address).collect(),
        }
    }

    /// Where new connections go that only read.
    pub fn reader(&self) -> Option<IpAddr> {
        self.standbys.first().copied().or(self.primary)
    }
}
