//! Looks at a running server.

use std::cell::Cell;
use std::rc::Rc;

use async_trait::async_trait;
use tokio::time::Instant;

use super::access;
use super::programs::Tools;
use super::server::Server;
use super::settings::RELOADED;
use super::wal::Control;
use super::wire::Client;
use crate::core::replication::Link;
use crate::core::timing;
use crate::engines::{Members, Observation, Observer};
use crate::error::EngineError;

/// A standby that is further behind its primary is not current.
const MOST_LAG_BYTES: u64 = 16 << 20;

/// The receiver's `latest_end_lsn` is the end of the primary's log, as its last message gave it.
const STATE: &str = "SELECT pg_is_in_recovery(), \
    CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0', \
    (SELECT status = 'streaming' FROM pg_stat_wal_receiver), \
    (SELECT latest_end_lsn - '0/0' FROM pg_stat_wal_receiver), \
    CASE WHEN pg_is_in_recovery() THEN pg_is_wal_replay_paused() END, \
    CASE WHEN NOT pg_is_in_recovery() THEN pg_walfile_name(pg_current_wal_insert_lsn()) END, \
    (SELECT string_agg(application_name, ' ') FROM pg_stat_replication WHERE state = 'streaming')";

pub(super) struct PostgresObserver {
    client: Client,
    tools: Tools,
    control: Control,
    /// What the last look has found, and what does not change.
    link: Link,
    /// When the costlier questions were last asked.
    surveyed: Option<Instant>,
    end_in_files: Rc<Cell<Option<u64>>>,
}

impl PostgresObserver {
    pub fn new(server: &Server) -> Self {
        let link = Link {
            origin: server.control.system.clone(),
            newest_major: server.tools.setup.programs.newest(),
            wanted: server.wanted.clone(),
            limits: server.limits.clone(),
            ..Link::default()
        };
        let (tools, control) = (server.tools.clone(), server.control.clone());
        let (client, end_in_files) = (Client::new(server.socket()), server.end_in_files.clone());
        Self { client, tools, control, link, surveyed: None, end_in_files }
    }

    async fn survey(&mut self, is_paused: bool) -> Result<(), EngineError> {
        let sql = format!(
            "SELECT (SELECT min(substr(name, 9)) FROM pg_ls_dir('pg_wal') name WHERE name ~ '^[0-9A-F]{{24}}$'), \
             EXISTS (SELECT FROM pg_settings WHERE name IN ('{}') AND sourcefile LIKE '%.auto.conf')",
            RELOADED.join("', '")
        );
        let row = self.client.row(&sql).await?;
        let oldest = self.control.segment(&format!("00000000{}", row.value::<String>(0)?));
        self.link.oldest = oldest.map_or(0, |oldest| oldest.offset);
        self.link.needs_restart = row.is_true(1)?;
        // The server pauses when its primary has raised a limit above its own.
        if is_paused {
            let needed = Control::read(&self.tools).await?.limits;
            self.link.needs_restart |=
                needed.iter().any(|(name, value)| self.link.limits.get(name) < Some(value));
        }
        self.surveyed = Some(Instant::now());
        Ok(())
    }
}

#[async_trait(?Send)]
impl Observer for PostgresObserver {
    async fn observe(&mut self, members: &Members) -> Result<Observation, EngineError> {
        if self.surveyed.is_none() && self.tools.status().await? != "ready" {
            // A copy takes no connection until it has applied enough of its source's log.
            let link = members.is_copying.then(|| Link { streams: true, ..self.link.clone() });
            let shut = self.end_in_files.get().map(|offset| Link { offset, ..self.link.clone() });
            return Ok(Observation { link: link.or(shut), ..Observation::default() });
        }
        let row = self.client.row(STATE).await?;
        if self.surveyed.is_none_or(|last| last.elapsed() >= timing::ENGINE_POLL_STEADY / 2) {
            self.survey(row.is_true(4)?).await?;
        }
        let offset: u64 = row.value(1)?;
        let lag = row.get::<u64>(3)?.map_or(0, |end| end.saturating_sub(offset));
        let segment = row.get::<String>(5)?.and_then(|name| self.control.segment(&name));
        let names = row.get::<String>(6)?.unwrap_or_default();
        let link = Link {
            offset,
            streams: row.is_true(2)?,
            is_current: lag <= MOST_LAG_BYTES,
            followers: names
                .split(' ')
                .filter_map(|name| access::seat_of(name, segment?.term))
                .collect(),
            ..self.link.clone()
        };
        Ok(Observation { link: Some(link), ..Observation::default() })
    }
}
