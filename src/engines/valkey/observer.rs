//! Looks at a running server, and at its tunnels.

use std::sync::Arc;

use async_trait::async_trait;

use super::marker;
use super::resp::{Client, Login};
use super::server::Server;
use super::tunnel::{Entrance, Pulse};
use crate::core::replication::Link;
use crate::core::timing;
use crate::engines::{Members, Observation, Observer};
use crate::error::EngineError;

pub(super) struct ValkeyObserver {
    client: Client,
    entrance: Entrance,
    pulse: Arc<Pulse>,
    must_flush: bool,
    /// The count in the last marker that it has seen.
    count: u64,
}

impl ValkeyObserver {
    pub fn new(login: &Login, server: &Server, must_flush: bool) -> Self {
        let (entrance, pulse) = (server.entrance.clone(), server.pulse.clone());
        Self { client: Client::new(login), entrance, pulse, must_flush, count: 0 }
    }

    /// A client can change what the barriers rely on.
    async fn is_changed(&mut self, is_master: bool) -> Result<bool, EngineError> {
        let ask = ["CONFIG", "GET", "appendfsync", "no-appendfsync-on-rewrite", "port", "bind"];
        let values = self.client.call(&ask).await?;
        let has = |pair: [&str; 2]| values.chunks(2).any(|it| it == pair);
        let flushes = has(["appendfsync", "always"]) && has(["no-appendfsync-on-rewrite", "no"]);
        let is_private = has(["port", "0"]) && has(["bind", "127.0.0.1"]);
        let logs = !is_master
            || self.client.call(&["CONFIG", "GET", "appendonly"]).await?.concat().ends_with("yes");
        let is_kept = logs && is_private && (flushes || !self.must_flush);
        Ok(is_master != self.entrance.is_primary() || !is_kept)
    }
}

#[async_trait(?Send)]
impl Observer for ValkeyObserver {
    async fn observe(&mut self, _: &Members) -> Result<Observation, EngineError> {
        let info = self.client.info().await?;
        let is_loading = info.number("loading")? > 0;
        let is_linked = info.text("master_link_status") == "up";
        let is_copying = info.text("master_sync_in_progress") == "1";
        let rewrites = info.number("aof_rewrite_in_progress")? > 0;
        let has_log = info.is_durable()? && !(rewrites && self.pulse.may_lack_log());
        if !is_loading && let Some(position) = marker::read(&mut self.client).await? {
            self.count = position.offset;
        }
        let needs_restart = self.is_changed(info.text("role") == "master").await?;
        let mut followers = self.entrance.followers().borrow().clone();
        followers.retain(|_, last| last.time.elapsed() < timing::STREAM_SILENCE);
        let link = Link {
            offset: self.count,
            streams: is_loading || ((is_linked || is_copying) && self.pulse.is_alive()),
            is_current: is_linked && has_log,
            followers: followers.into_keys().collect(),
            needs_restart,
            ..Link::default()
        };
        Ok(Observation { link: Some(link), ..Observation::default() })
    }
}
