//! Asks the other tasks of `single` for their reports.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::callers::Callers;
use super::status::Own;
use crate::background;
use crate::config::Cluster;
use crate::core::single::{OtherTasks, SingleReport, SingleState};
use crate::core::timing;
use crate::error::FatalError;
use crate::net::dns::Dns;
use crate::net::{address, http};

/// The path carries the version. Fields may be added within one.
pub(super) const PATH: &str = "/single/v1";
const LARGEST_REPORT: usize = 16 * 1024;

/// The outcome of the last round of questions, with its times as instants.
pub(super) struct Seen {
    pub tasks: OtherTasks,
    asked: Option<Instant>,
    listed_since: Option<Instant>,
}

impl Seen {
    pub fn now(&self) -> OtherTasks {
        let age = |time: Option<Instant>| time.map(|time| time.elapsed());
        OtherTasks {
            age: age(self.asked),
            listed_for: age(self.listed_since),
            ..self.tasks.clone()
        }
    }
}

/// Keeps asking the service's tasks for their reports.
pub(super) fn watch(
    settings: &Cluster,
    own: watch::Receiver<Own>,
    callers: Callers,
) -> Result<watch::Receiver<Seen>, FatalError> {
    let chosen = address::chosen(settings)?;
    let own_address = chosen.or_else(address::any).unwrap_or(Ipv4Addr::LOCALHOST.into());
    let tasks = OtherTasks {
        age: None,
        listed: Vec::new(),
        unlisted: Vec::new(),
        listed_for: None,
        own_address,
        repository: Default::default(),
    };
    let (seen, receiver) = watch::channel(Seen { tasks, asked: None, listed_since: None });
    let client = http::client()?;
    let names = settings.peers.clone();
    let port = settings.port;
    let me = own.borrow().report.clone();
    let mut own = own;
    background::spawn(async move {
        while !names.is_empty() {
            let asked = Instant::now();
            let mut asking = JoinSet::new();
            let mut listed = Vec::new();
            for name in &names {
                listed.extend(Dns::addresses(name).await.unwrap_or_default());
            }
            let mut unlisted = callers.addresses();
            unlisted.retain(|address| !listed.contains(address));
            for &address in listed.iter().chain(&unlisted) {
                background::spawn_in(
                    &mut asking,
                    ask(client.clone(), SocketAddr::new(address, port)),
                );
            }
            let reports = asking.join_all().await.into_iter().flatten();
            let (reports, mut unlisted): (Vec<_>, Vec<_>) = reports
                .filter(|(_, report)| report.cluster == me.cluster)
                .partition(|(address, _)| listed.contains(address));
            unlisted.retain(|(_, report)| {
                report.run != me.run && reports.iter().all(|(_, known)| known.run != report.run)
            });
            let (mine, mut others): (Vec<_>, Vec<_>) =
                reports.into_iter().partition(|(_, report)| report.run == me.run);
            // On two networks, one task answers at two addresses.
            others.sort_by_key(|(address, report)| (report.run, *address));
            others.dedup_by_key(|(_, report)| report.run);
            let found = chosen.or(mine.iter().map(|(address, _)| *address).min());
            let found = found.or_else(|| listed.into_iter().min().and_then(address::towards));
            seen.send_modify(|seen| {
                seen.asked = Some(asked);
                seen.tasks.listed = others;
                seen.tasks.unlisted = unlisted;
                seen.listed_since = seen.listed_since.or((!mine.is_empty()).then_some(asked));
                seen.tasks.own_address = found.unwrap_or(seen.tasks.own_address);
            });
            let _ = timeout(
                timing::PEER_POLL_STEADY,
                own.wait_for(|own| own.report.state == SingleState::Checking),
            )
            .await;
            tokio::time::sleep_until(asked + timing::PEER_POLL_FAST).await;
        }
    });
    Ok(receiver)
}

async fn ask(client: reqwest::Client, server: SocketAddr) -> Option<(IpAddr, SingleReport)> {
    let response = client.get(format!("http://{server}{PATH}")).send().await.ok()?;
    let report = serde_json::from_slice(&http::body(response, LARGEST_REPORT).await.ok()??).ok()?;
    Some((server.ip(), report))
}
