//! The check for tasks on other volumes, which a lease cannot see.
//!
//! One volume has one holder at a time, so two holders at once are on different volumes. The cards
//! are unsigned, and so stop a program only from addresses that the service's own DNS name gives.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::callers::Callers;
use super::desk::Own;
use crate::config::Cluster;
pub(super) use crate::core::single::{SingleReport, SingleState as State};
use crate::core::timing;
use crate::core::{Reason, RunId};
use crate::error::FatalError;
use crate::net::dns::Dns;
use crate::net::{address, http};

/// The path carries the version. Fields may be added within one.
pub(super) const PATH: &str = "/single/v1";
const LARGEST_CARD: usize = 16 * 1024;

/// The outcome of the last round of questions.
#[derive(Clone)]
pub(super) struct Seen {
    /// When that round began.
    pub asked: Option<Instant>,
    pub others: Vec<(IpAddr, SingleReport)>,
    /// The tasks that have called, and that DNS does not list.
    pub unlisted: Vec<(IpAddr, SingleReport)>,
    /// Since when DNS has listed this task.
    pub listed_since: Option<Instant>,
    pub own_address: IpAddr,
}

impl SingleReport {
    pub fn new(run: RunId, settings: &Cluster) -> Self {
        Self {
            run,
            cluster: settings.name.clone(),
            name: settings.identity.name.clone(),
            slot: settings.identity.slot.clone(),
            state: State::Standby,
            lease: None,
            used: false,
            on_trial: false,
            knows_used_volume: false,
            reason: Reason::Looking.explain(),
        }
    }

    /// `None` unless it runs the program or is about to.
    fn rank(&self) -> Option<impl Ord + use<>> {
        let runs = matches!(self.state, State::Starting | State::Serving);
        let standing = (runs && !self.on_trial, self.used && !self.on_trial, runs);
        (runs || self.state == State::Checking)
            .then(|| (standing, Reverse(self.name.clone()), self.run))
    }
}

impl Seen {
    /// The holder of another volume that has the better right. `me` has held since `since`.
    pub fn winner_over(&self, me: &SingleReport, since: Instant) -> Option<SingleReport> {
        let mine = me.rank().filter(|_| self.asked >= Some(since))?;
        let mut cards = self.others.iter().map(|(_, card)| card);
        cards.find(|card| card.rank().is_some_and(|theirs| theirs > mine)).cloned()
    }

    /// Whether some task remembers the program on a volume other than its own.
    pub fn has_witness(&self) -> bool {
        let is_witness =
            |card: &SingleReport| card.state == State::Refused && card.knows_used_volume;
        self.others.iter().chain(&self.unlisted).any(|(_, card)| is_witness(card))
    }

    pub fn server(&self) -> Option<IpAddr> {
        self.others
            .iter()
            .find(|(_, card)| card.state == State::Serving)
            .map(|(address, _)| *address)
    }
}

/// Keeps asking the service's tasks for their cards.
pub(super) fn watch(
    settings: &Cluster,
    own: watch::Receiver<Own>,
    callers: Callers,
) -> Result<watch::Receiver<Seen>, FatalError> {
    let chosen = address::chosen(settings)?;
    let own_address = chosen.or_else(address::any).unwrap_or(Ipv4Addr::LOCALHOST.into());
    let (seen, receiver) = watch::channel(Seen {
        asked: None,
        others: Vec::new(),
        unlisted: Vec::new(),
        listed_since: None,
        own_address,
    });
    let client = http::client()?;
    let (names, port) = (settings.peers.clone(), settings.port);
    let me = own.borrow().card.clone();
    let mut own = own;
    tokio::spawn(async move {
        while !names.is_empty() {
            let (asked, mut asking, mut listed) = (Instant::now(), JoinSet::new(), Vec::new());
            for name in &names {
                listed.extend(Dns::addresses(name).await.unwrap_or_default());
            }
            let mut unlisted = callers.addresses();
            unlisted.retain(|address| !listed.contains(address));
            for &address in listed.iter().chain(&unlisted) {
                asking.spawn(ask(client.clone(), SocketAddr::new(address, port)));
            }
            let cards = asking.join_all().await.into_iter().flatten();
            let (cards, mut unlisted): (Vec<_>, Vec<_>) = cards
                .filter(|(_, card)| card.cluster == me.cluster)
                .partition(|(address, _)| listed.contains(address));
            unlisted.retain(|(_, card)| {
                card.run != me.run && cards.iter().all(|(_, known)| known.run != card.run)
            });
            let (mine, mut others): (Vec<_>, Vec<_>) =
                cards.into_iter().partition(|(_, card)| card.run == me.run);
            // On two networks, one task answers at two addresses.
            others.sort_by_key(|(address, card)| (card.run, *address));
            others.dedup_by_key(|(_, card)| card.run);
            let found = chosen.or(mine.iter().map(|(address, _)| *address).min());
            let found = found.or_else(|| listed.into_iter().min().and_then(address::towards));
            seen.send_modify(|seen| {
                (seen.asked, seen.others, seen.unlisted) = (Some(asked), others, unlisted);
                seen.listed_since = seen.listed_since.or((!mine.is_empty()).then_some(asked));
                seen.own_address = found.unwrap_or(seen.own_address);
            });
            let _ = timeout(timing::STEADY, own.wait_for(|own| own.card.state == State::Checking))
                .await;
            tokio::time::sleep_until(asked + timing::BUSY).await;
        }
    });
    Ok(receiver)
}

async fn ask(client: reqwest::Client, server: SocketAddr) -> Option<(IpAddr, SingleReport)> {
    let response = client.get(format!("http://{server}{PATH}")).send().await.ok()?;
    let card = serde_json::from_slice(&http::body(response, LARGEST_CARD).await.ok()??).ok()?;
    Some((server.ip(), card))
}
