//! The addresses that this task knows, and the last outcome at each.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{PeerReports, Report};
use crate::core::RunId;
use crate::core::timing;

const MOST_CONTACTS: usize = 512;
/// The most tasks that answer in a cluster that is not called large.
const FEW: usize = 9;

#[derive(Clone, PartialEq)]
pub(super) enum Outcome {
    Silent,
    /// Something answered, but not with a report that we can verify and understand.
    Stranger,
    Report(Arc<Report>),
}

impl Outcome {
    fn report(&self) -> Option<&Report> {
        match self {
            Self::Report(report) => Some(report),
            Self::Silent | Self::Stranger => None,
        }
    }
}

struct Contact {
    outcome: Outcome,
    asked: Instant,
    /// When it last answered, or was last named to us.
    vouched: Instant,
}

#[derive(Default)]
pub(super) struct Directory {
    contacts: BTreeMap<IpAddr, Contact>,
    /// The last DNS answer for each peer name.
    pub listed: BTreeMap<String, BTreeSet<IpAddr>>,
}

impl Directory {
    /// Returns true if the address is new.
    pub fn add(&mut self, address: IpAddr) -> bool {
        let now = Instant::now();
        if let Some(contact) = self.contacts.get_mut(&address) {
            contact.vouched = now;
            return false;
        }
        let room = self.contacts.len() < MOST_CONTACTS || self.is_listed(address);
        if room {
            self.contacts
                .insert(address, Contact { outcome: Outcome::Silent, asked: now, vouched: now });
        }
        room
    }

    /// Returns true if that is news.
    pub fn record(&mut self, address: IpAddr, asked: Instant, outcome: Outcome) -> bool {
        let Some(contact) = self.contacts.get_mut(&address) else { return false };
        contact.asked = asked;
        if outcome.report().is_some() {
            contact.vouched = asked;
        }
        let news = contact.outcome != outcome;
        contact.outcome = outcome;
        news
    }

    /// Forgets the address if it has been gone for long. Returns true if it is still known.
    pub fn keep(&mut self, address: IpAddr) -> bool {
        let stale = |contact: &Contact| contact.vouched.elapsed() > timing::CONTACT;
        self.contacts.retain(|known, contact| *known != address || !stale(contact));
        self.contacts.contains_key(&address)
    }

    pub fn answering(&self) -> impl Iterator<Item = IpAddr> {
        self.contacts.keys().copied().filter(|address| self.report_at(*address).is_some())
    }

    pub fn report_at(&self, address: IpAddr) -> Option<&Report> {
        self.contacts.get(&address)?.outcome.report()
    }

    /// How often a task at rest asks this address. `None` while there is something to follow.
    pub fn pace_at_rest(&self, address: IpAddr, me: RunId) -> Option<Duration> {
        let reports = || self.contacts.values().filter_map(|contact| contact.outcome.report());
        match self.report_at(address) {
            // Forwarded connections wait until this task has heard who has the role.
            _ if reports().any(Report::is_departing) => None,
            Some(report) if !report.is_steady() => None,
            Some(report) if report.task.run == me => Some(timing::PEER_POLL_SELF),
            _ if reports().count() > FEW => Some(timing::PEER_POLL_LARGE),
            _ => Some(timing::PEER_POLL_STEADY),
        }
    }

    pub fn heard(&self, me: RunId) -> PeerReports {
        let mut heard = PeerReports::default();
        let mut newest: BTreeMap<RunId, (&Arc<Report>, Instant)> = BTreeMap::new();
        for (address, Contact { outcome, asked, .. }) in &self.contacts {
            match outcome {
                Outcome::Report(report) if report.task.run == me => {}
                // On two networks, one task answers at two addresses.
                Outcome::Report(report) if asked.elapsed() <= timing::REPORT_AGE => {
                    if newest.get(&report.task.run).is_none_or(|(_, other)| other < asked) {
                        newest.insert(report.task.run, (report, *asked));
                    }
                }
                _ if !self.is_listed(*address) => {}
                Outcome::Stranger => heard.unverified_peers.push(address.to_string()),
                _ => heard.unanswered = true,
            }
        }
        heard.reports =
            newest.into_values().map(|(report, asked)| (report.clone(), asked.elapsed())).collect();
        let unresolved = self.listed.iter().filter(|(_, addresses)| addresses.is_empty());
        heard.unresolved = unresolved.map(|(name, _)| name.clone()).collect();
        heard
    }

    pub fn lists_nobody(&self) -> bool {
        self.listed.values().all(BTreeSet::is_empty)
    }

    fn is_listed(&self, address: IpAddr) -> bool {
        self.listed.values().any(|addresses| addresses.contains(&address))
    }
}
