//! Watches Patroni.
//!
//! This observer breaks the rule that observing changes nothing. It decides when its member may race
//! for the leader's key, and on a new primary it makes the replicas' accounts and restores the count
//! of synchronous replicas. No model checks any of that. Do not copy it for another engine.

use std::cell::RefCell;
use std::process::Command;
use std::rc::Rc;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::api::Api;
use super::config::{self, Config};
use crate::core::engine::numbered_host;
use crate::core::timing;
use crate::engines::support::registered::{ProbeResult, Run};
use crate::engines::{Members, Observation, Observer};
use crate::error::EngineError;
use crate::net::hosts;

/// A replica whose replay is this far behind is catching up.
const MOST_LAG: u64 = 16 << 20;

/// The timeline, and how far the log reaches, if that is known.
type Position = Option<(u64, u64)>;

/// What the observer and a handover both know of the primary role.
#[derive(Default)]
pub struct PrimaryState {
    /// Whether a new primary's setup is done. A handover holds the lock, since that setup would
    /// undo the count that it has raised.
    pub is_set_up: Mutex<bool>,
    /// The replicas that a commit waits for.
    pub synchronous: RefCell<Vec<u32>>,
}

pub struct PatroniObserver {
    pub run: Run,
    pub config: Rc<Config>,
    pub api: Api,
    pub primary: Rc<PrimaryState>,
    /// This member does not race for the leader's key.
    pub holds_back: bool,
    /// The members' positions, this one's first, and since when they have been the same.
    pub positions: Option<(Vec<Position>, Instant)>,
}

#[async_trait(?Send)]
impl Observer for PatroniObserver {
    async fn observe(&mut self, members: &Members) -> Result<Observation, EngineError> {
        self.run.note_members(members);
        let probe = self.probe().await?;
        let synchronous = self.primary.synchronous.borrow();
        let successor = synchronous.first().and_then(|number| members.registry.entries.get(number));
        Ok(Observation {
            preferred_successor: successor.map(|entry| entry.seat),
            ..self.run.observation(probe, members)
        })
    }
}

impl PatroniObserver {
    async fn probe(&mut self) -> Result<ProbeResult, EngineError> {
        let Ok((leads, state)) = self.api.state(self.run.spec.address).await else {
            return Ok(ProbeResult { leads: Some(false), ..ProbeResult::default() });
        };
        if self.holds_back && self.may_race(&state).await? {
            self.config.write(&self.run, false)?;
            self.api.change(&self.run, Method::POST, "reload", json!({})).await?;
            self.holds_back = false;
        }
        if let Ok(mut is_set_up) = self.primary.is_set_up.try_lock() {
            if !leads {
                *is_set_up = false;
            } else if !*is_set_up {
                let made = self.make_accounts().await;
                made.inspect_err(|why| tracing::warn!("cannot make the replicas' account: {why}"))?;
                *is_set_up = self.api.restore_count(&self.run).await.is_ok();
            }
        }
        let replicas = state["replication"].as_array().into_iter().flatten();
        let waited_for =
            replicas.filter(|it| it["sync_state"] == "sync" || it["sync_state"] == "quorum");
        let number = |replica: &Value| {
            self.run.members().find(|number| replica["application_name"] == numbered_host(*number))
        };
        self.primary.synchronous.replace(waited_for.filter_map(number).collect());
        let location = |name: &str| state["xlog"][name].as_u64().unwrap_or(0);
        let lags = location("replayed_location") + MOST_LAG < location("received_location");
        let serves = leads || state["replication_state"] == "streaming";
        Ok(ProbeResult { serves, synced: !lags && !self.holds_back, leads: Some(leads) })
    }

    /// An etcd that has lost its keys would let the first member lead, however far behind.
    async fn may_race(&mut self, own: &Value) -> Result<bool, EngineError> {
        if self.api.has_settings(&self.run).await? {
            return Ok(true);
        }
        let mut positions = vec![position(own)];
        for number in self.run.members().filter(|number| *number != self.run.number) {
            let state = match hosts::address(&numbered_host(number)) {
                Some(address) => self.api.state(address).await.ok(),
                None => None,
            };
            positions.push(state.and_then(|(_, state)| position(&state)));
        }
        // A member that is still replaying its log does not know how far that reaches.
        self.positions.take_if(|(before, _)| *before != positions);
        let (positions, since) = self.positions.get_or_insert((positions, Instant::now()));
        Ok(since.elapsed() >= timing::REPLAY && is_freshest(positions[0], &positions[1..]))
    }

    async fn make_accounts(&self) -> Result<(), EngineError> {
        let Config { folder, superuser, .. } = &*self.config;
        folder.write("accounts.sql", config::accounts_script(&self.run))?;
        let mut psql = Command::new("psql");
        psql.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse"]);
        psql.arg("--file").arg(folder.join("accounts.sql"));
        psql.env("PGUSER", superuser).env("PGDATABASE", "postgres");
        self.run.tool(psql, timing::STATEMENT).await.map(drop)
    }
}

fn position(state: &Value) -> Position {
    if state["state"] != "running" {
        return None;
    }
    let ends = ["location", "received_location", "replayed_location"];
    let end = ends.iter().filter_map(|name| state["xlog"][name].as_u64()).max()?;
    Some((state["timeline"].as_u64()?, end))
}

/// A synchronous commit is on two members, so all but one must have been compared.
fn is_freshest(own: Position, others: &[Position]) -> bool {
    let unknown = others.iter().filter(|position| position.is_none()).count();
    own.is_some() && unknown <= 1 && others.iter().all(|position| *position <= own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_freshest_of_all_but_one_may_race() {
        let old = Some((2, 5));
        let new = Some((2, 9));
        let diverged = Some((1, 20));
        assert!(is_freshest(new, &[old, None]) && is_freshest(old, &[diverged, old]));
        assert!(!is_freshest(old, &[new, None]) && !is_freshest(diverged, &[old, None]));
        assert!(!is_freshest(new, &[None, None]) && !is_freshest(None, &[None]));
    }
}
