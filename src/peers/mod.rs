//! Finding the other tasks, and hearing what they say of themselves.

pub mod address;
mod directory;
pub mod dns;
mod exchange;
pub mod hosts;
pub mod http;
#[cfg(test)]
pub mod tests;
pub mod wire;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::decide::primary::{Role, Runner};
use crate::decide::{Explanation, Task};
use crate::drivers::Risk;
use crate::volume::{Stored, Version};
pub use exchange::Exchange;

/// What a task says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub task: Task,
    /// Where its engine listens, or would.
    pub address: Option<IpAddr>,
    pub engine_version: Version,
    pub reason: Explanation,
    pub healthy: bool,
    pub ready: bool,
    pub stored: Vec<Stored>,
    /// A version without forwarding sends none.
    pub role: Option<Role>,
    /// The number of its own seat's lease.
    pub lease: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub risks: Vec<Risk>,
}

/// What the peers say now.
#[derive(Clone, Default)]
pub struct Heard {
    /// One for each other task that answers, with the time since it was asked.
    pub reports: Vec<(Arc<Report>, Duration)>,
    /// Addresses from our own DNS name that answer, but cannot be verified or understood.
    pub strangers: Vec<String>,
    pub unresolved: Vec<String>,
    /// DNS lists a task that has not answered.
    pub unanswered: bool,
}

impl Heard {
    pub fn runners(&self) -> Vec<Runner<'_>> {
        self.reports.iter().filter_map(|(report, _)| report.runner()).collect()
    }

    pub fn tasks(&self) -> Vec<&Task> {
        self.reports.iter().map(|(report, _)| &report.task).collect()
    }
}

impl Report {
    pub fn runner(&self) -> Option<Runner<'_>> {
        Some(Runner { task: &self.task, role: self.role? })
    }

    /// It is leaving, or giving up the primary role.
    fn is_departing(&self) -> bool {
        self.task.leaving || self.role.is_some_and(|role| role.heir.is_some())
    }

    /// Nothing is about to change, so the peers can ask less often.
    pub fn is_steady(&self) -> bool {
        !self.is_departing() && self.task.seats.first().is_some_and(|seat| seat.is_synced())
    }
}
