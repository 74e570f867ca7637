//! Keeps the journal whole: it takes over the peers' events, and is saved in the task's seat.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::time::sleep;

use super::execute::Resources;
use super::servers::StatusSource;
use crate::api::routes::EVENTS_PATH;
use crate::core::timeline::{Attendance, Event};
use crate::core::timing;
use crate::net::{http, wire};
use crate::{journal, ticks};

const FILE: &str = "events.json";

/// The task's own seat.
#[derive(Clone, PartialEq)]
pub(super) struct Home {
    folder: String,
    /// Until then, a seat without the file gets none.
    has_served: bool,
}

/// It is called after each event of the node's. `accepted` is the folder of the task's own seat,
/// once that is known not to be another cluster's, whose events must not mix with these.
pub(super) fn set_home(resources: &Resources, accepted: Option<&str>, serves: bool) {
    resources.home.send_if_modified(|home| {
        let has_served = serves
            || home.as_ref().is_some_and(|it| it.has_served && Some(&*it.folder) == accepted);
        let new = accepted.map(|folder| Home { folder: folder.into(), has_served });
        std::mem::replace(home, new.clone()) != new
    });
}

pub(super) async fn follow_peers(
    source: Arc<dyn StatusSource>,
    client: reqwest::Client,
    port: u16,
) {
    let mut attendance = Attendance::default();
    let mut fetched: BTreeMap<IpAddr, String> = BTreeMap::new();
    loop {
        sleep(ticks::until_tick(timing::ROUND_STEADY)).await;
        let status = source.status();
        let answering = status.members.iter().filter(|it| !it.this && it.reason.is_some());
        // A task's own seat may come after those that it has borrowed, and has the lease's number.
        let mut peers: Vec<_> = answering.filter_map(|it| Some((it.address?, it))).collect();
        peers.sort_by_key(|(_, member)| member.lease_number.is_some());
        let peers = BTreeMap::from_iter(peers);

        let names =
            peers.iter().filter_map(|(address, member)| Some((*address, member.name.clone()?)));
        let absences = attendance.take(names.collect(), journal::now());
        if !absences.is_empty() {
            journal::merge(absences);
        }

        fetched.retain(|address, _| peers.contains_key(address));
        for (address, member) in peers {
            let Some(stamp) = member.about.as_ref().and_then(|it| it.timeline.as_ref()) else {
                continue;
            };
            let is_news = *stamp != journal::read().stamp && fetched.get(&address) != Some(stamp);
            if is_news && let Some(events) = fetch(&client, (address, port).into(), stamp).await {
                journal::merge(events);
                fetched.insert(address, stamp.clone());
            }
        }
    }
}

/// The answer is not signed. It counts only if it has the stamp from the peer's report.
async fn fetch(client: &reqwest::Client, peer: SocketAddr, stamp: &str) -> Option<Vec<Event>> {
    let response = client.get(format!("http://{peer}{EVENTS_PATH}")).send().await.ok()?;
    let json = http::body(response, wire::LARGEST_ANSWER).await.ok()??;
    (journal::stamp(&json) == stamp).then(|| serde_json::from_slice(&json).ok())?
}

pub(super) async fn keep_saved(resources: &Resources) -> Infallible {
    let mut homes = resources.home.subscribe();
    loop {
        let home = homes.borrow_and_update().clone();
        let work = async {
            let Some(home) = &home else { return pending().await };
            let Err(error) = keep_saved_in(home, resources).await;
            // The node reports a volume that takes no writes, through its record.
            log::debug!("cannot keep the timeline in the seat: {error}");
            sleep(timing::REMIND / 3).await;
        };
        tokio::select! {
            biased;
            _ = homes.changed() => {}
            () = work => {}
        }
    }
}

/// A release of the seat, and a save of its record, wait for a write that has begun.
async fn keep_saved_in(home: &Home, resources: &Resources) -> io::Result<Infallible> {
    let seat = || resources.seat(&home.folder).map_err(io::Error::other);
    let path = seat()?.path().join(FILE);
    let mut saved = seat()?.read(path.clone()).await?;
    match saved.as_ref().map(|json| serde_json::from_slice(json.as_bytes())) {
        Some(Ok(events)) => journal::merge(events),
        Some(Err(error)) => {
            log::warn!("{} is damaged, and is made anew: {error}", path.display())
        }
        None if home.has_served => {}
        None => return pending().await,
    }
    let mut journals = journal::subscribe();
    loop {
        let json = journals.borrow_and_update().json();
        if saved.as_ref() != Some(&json) {
            seat()?.replace(path.clone(), json.clone()).await?;
            saved = Some(json);
        }
        journals.changed().await.expect("the journal lasts as long as the process");
        // An event is often the start of an election, which must have the disk first.
        sleep(timing::ROUND_STEADY).await;
    }
}
