//! Makes every server write a snapshot of JetStream's metadata, after a stream has gained a replica.
//!
//! From 2.12 on, a server writes that snapshot only once a minute. After a crash it acts on the last
//! one before it reads the log behind it, and so deletes each copy that it has gained since. No
//! request asks for a snapshot, but a server takes one as it becomes the leader. So each leads once.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::extra_voter::ExtraVoter;
use super::survey::{Clients, Logins};
use crate::core::timing;
use crate::storage::Version;

/// An earlier server takes a snapshot after each update of a stream by itself.
const NEEDED_FROM: Version = [2, 12];

#[derive(Clone)]
pub struct MetaSnapshots {
    logins: Logins,
    version: Version,
    /// The relay and the upkeep share it, so that the upkeep makes up for a failure of either.
    are_owed: Arc<AtomicBool>,
}

impl MetaSnapshots {
    pub fn new(logins: Logins, version: Version) -> Self {
        Self { logins, version, are_owed: Arc::default() }
    }

    /// Notes that a stream may have a replica which a crash would delete.
    pub fn owe(&self) {
        self.are_owed.store(true, Ordering::Relaxed);
    }

    pub fn are_owed(&self) -> bool {
        self.are_owed.load(Ordering::Relaxed)
    }

    /// After a failure, the snapshots are owed.
    pub async fn take(&self) -> io::Result<()> {
        self.are_owed.store(false, Ordering::Relaxed);
        if self.version < NEEDED_FROM {
            return Ok(());
        }
        self.have_each_lead().await.inspect_err(|_| self.owe())
    }

    /// One server's failure does not keep the others from their turns.
    async fn have_each_lead(&self) -> io::Result<()> {
        let mut clients = Clients::new(&self.logins);
        let mut hosts = Vec::from_iter(members_in_reach(&mut clients).await?);
        // The present leader must lose the lead before it can gain it.
        let first_leader = leader(&mut clients).await?;
        hosts.sort_by_key(|host| *host == first_leader);
        let mut outcome = Ok(());
        for host in hosts {
            let handed = timeout(timing::PROBE, hand_lead_to(&mut clients, &host)).await;
            if let Err(why) = handed.unwrap_or_else(|late| Err(late.into())) {
                let why = format!("{host} has not saved JetStream's metadata yet: {why}");
                outcome = Err(io::Error::other(why));
            }
        }
        outcome.inspect(|()| log::info!("each server has saved JetStream's metadata"))
    }
}

async fn members_in_reach(clients: &mut Clients) -> io::Result<BTreeSet<String>> {
    let own = clients.monitor("ROUTEZ").await?;
    let others = own["routes"].as_array().into_iter().flatten().map(|route| &route["remote_name"]);
    let names = others.chain([&own["server_name"]]).filter_map(Value::as_str);
    Ok(names.filter(|name| !ExtraVoter::is_named(name)).map(Into::into).collect())
}

/// It is empty during an election.
async fn leader(clients: &mut Clients) -> io::Result<String> {
    let state = clients.monitor("JSZ").await?;
    Ok(state["meta_cluster"]["leader"].as_str().unwrap_or_default().into())
}

async fn hand_lead_to(clients: &mut Clients, host: &str) -> io::Result<()> {
    let request = json!({"placement": {"preferred": host}});
    while leader(clients).await? != host {
        // Nobody answers between two leaders.
        let subject = "$JS.API.META.LEADER.STEPDOWN";
        let asked = clients.system.ask::<Value>(subject, &request, timing::HANDOVER_CALL).await;
        log::debug!("handing JetStream's lead to {host}: {asked:?}");
        sleep(timing::ENGINE_POLL_FAST).await;
    }
    Ok(())
}
