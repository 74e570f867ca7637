//! Compares the streams' copies again and again, for as long as the server runs.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::compare::{Comparison, Stream};
use super::replicas;
use super::survey::{Clients, Logins};
use super::wire::request_error;
use crate::core::timing;
use crate::error::EngineError;

/// Between surveys while every stream is settled. Each asks all servers for all their streams.
const AT_REST: Duration = Duration::from_secs(10);
/// Copies that have differed for this long are not just slow to apply a deletion.
const LASTING: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Findings {
    pub comparison: Comparison,
    pub lasting: Vec<Difference>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    pub stream: String,
    pub host: String,
    /// Otherwise it has a surplus.
    pub is_damage: bool,
}

/// `None` while the server does not answer.
pub type Latest = watch::Receiver<Option<Arc<Findings>>>;

/// Makes a comparison from two new surveys.
pub async fn compare(clients: &mut Clients) -> Result<Comparison, EngineError> {
    let surveys = async {
        let earlier = clients.survey().await?;
        sleep(timing::ENGINE_POLL_STEADY).await;
        io::Result::Ok(Comparison { earlier, later: clients.survey().await? })
    };
    surveys
        .await
        .map_err(|error| request_error(error).within("cannot ask the server for its streams"))
}

/// Runs until it is dropped. A change of `members` cuts a pause short.
pub async fn inspect(
    logins: Logins,
    host: String,
    mut members: watch::Receiver<usize>,
    is_open: watch::Receiver<bool>,
    found: watch::Sender<Option<Arc<Findings>>>,
) {
    let mut clients = Clients::new(&logins);
    let mut last = None;
    let mut since = BTreeMap::new();
    loop {
        let Ok(later) = clients.survey().await else {
            last = None;
            since.clear();
            found.send_replace(None);
            sleep(timing::ENGINE_POLL_FAST).await;
            continue;
        };
        let mut pause =
            if *is_open.borrow() { timing::ENGINE_POLL_STEADY } else { timing::ENGINE_POLL_FAST };
        if let Some(earlier) = last.replace(later.clone()) {
            let comparison = Comparison { earlier, later };
            step_down(&mut clients, &comparison, &host).await;
            since = differences(&comparison)
                .map(|it| (it.clone(), since.get(&it).copied().unwrap_or_else(Instant::now)))
                .collect();
            let lasting = since.iter().filter(|(_, since)| since.elapsed() >= LASTING);
            let lasting = lasting.map(|(difference, _)| difference.clone()).collect();
            if *is_open.borrow() && is_at_rest(&comparison, *members.borrow_and_update()) {
                pause = AT_REST;
            }
            found.send_replace(Some(Findings { comparison, lasting }.into()));
        }
        tokio::select! {
            () = sleep(pause) => {}
            Ok(()) = members.changed() => {}
        }
    }
}

fn is_at_rest(comparison: &Comparison, members: usize) -> bool {
    let has_its_count = |stream: &Stream| {
        replicas::asked(stream.config()).is_none_or(|count| count == replicas::wanted(members))
    };
    differences(comparison).next().is_none()
        && comparison.streams().all(|stream| stream.is_settled() && has_its_count(&stream))
}

fn differences(comparison: &Comparison) -> impl Iterator<Item = Difference> {
    comparison.streams().flat_map(|stream| {
        stream.hosts().filter_map(move |host| {
            let is_damage = stream.is_damaged(host);
            let difference =
                Difference { stream: stream.name.into(), host: host.into(), is_damage };
            if is_damage || stream.has_surplus(host) { Some(difference) } else { None }
        })
    })
}

/// A leader's copy is what consumers read, and what a new replica gets. This cannot wait for the
/// upkeep, which runs only while the member serves, since a member with a damaged copy does not.
async fn step_down(clients: &mut Clients, comparison: &Comparison, host: &str) {
    for stream in comparison.streams().filter(|stream| stream.is_damaged(host)) {
        if stream.leader().is_some_and(|(leader, _)| leader == host) {
            let subject = format!("$JS.API.STREAM.LEADER.STEPDOWN.{}", stream.name);
            let asked = clients.streams.ask::<Value>(&subject, &Value::Null, timing::PROBE).await;
            log::debug!("stepping down in the stream {}: {asked:?}", stream.name);
        }
    }
}
