//! Promoting a standby, and what the primary then does for its standbys.

use super::server::Server;
use super::wire::CANNOT_CONNECT_NOW;
use super::{access, wal};
use crate::core::replication::Quorum;
use crate::core::{SeatId, timing};
use crate::engines::support::{await_at_pace, await_engine};
use crate::error::EngineError;
use crate::process::Signal;

const TIMELINE: &str = "SELECT CASE WHEN NOT pg_is_in_recovery() \
    THEN ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::bigint END";

impl Server {
    pub async fn promote(&mut self, quorum: &Quorum) -> Result<(), EngineError> {
        self.is_open = false;
        self.quorum = Some(quorum.clone());
        let is_shut = self.is_heir || self.end_in_files.take().is_some();
        if self.is_heir {
            self.await_standby().await?;
        }
        if is_shut {
            self.signal_reload().await?;
        } else {
            self.reload().await?;
            self.end_sessions().await?;
        }
        self.reserve_timelines(quorum.term).await?;
        self.tools.seat.replace(self.tools.data.join("promote"), String::new()).await?;
        self.signal(Signal::USR1);
        let mut timeline = None;
        let (limit, pause) = if is_shut {
            (timing::LONG_REPLAY, timing::POLL)
        } else {
            (timing::ACTION, timing::POLL_URGENT)
        };
        await_at_pace("the server is promoted", limit, pause, async || {
            timeline = match self.client.row(TIMELINE).await {
                Err(EngineError::Refused { code, .. }) if code == CANNOT_CONNECT_NOW => None,
                row => row?.get::<u64>(0)?,
            };
            Ok(timeline.is_some())
        })
        .await?;
        if timeline != Some(quorum.term) {
            return Err(EngineError::failed("the server has taken another timeline than its term"));
        }
        self.make_logins().await
    }

    /// A signal would end a server that has only just started.
    async fn await_standby(&self) -> Result<(), EngineError> {
        await_engine("the server has started", timing::ACTION, async || {
            Ok(self.tools.status().await? == "standby")
        })
        .await
    }

    /// The server takes the first number that has no history file. Two primaries with one number
    /// would pass for each other, so each number below the term gets an empty file.
    async fn reserve_timelines(&self, term: u64) -> Result<(), EngineError> {
        let newest = wal::histories(&self.tools).await?.into_keys().max().unwrap_or(1);
        for timeline in newest.max(self.control.redo.term) + 1..term {
            self.tools
                .seat
                .replace(wal::history_file(&self.tools, timeline), String::new())
                .await?;
        }
        Ok(())
    }

    /// The members can log in with each of this task's secrets, and with no other.
    async fn make_logins(&mut self) -> Result<(), EngineError> {
        let logins = access::logins(&self.tools.setup.context, self.epoch);
        let rows = self.client.rows(access::LIST_LOGINS).await?;
        let existing = rows.iter().map(|row| row.value(0)).collect::<Result<Vec<String>, _>>()?;
        for login in logins.iter().filter(|login| !existing.contains(&login.name)) {
            self.client.rows_within(&login.creation(), timing::STATEMENT).await?;
        }
        for name in existing.iter().filter(|name| logins.iter().all(|it| it.name != **name)) {
            self.client
                .rows(&format!("ALTER ROLE {name} NOLOGIN NOSUPERUSER PASSWORD NULL"))
                .await?;
            // It stays, and is harmless, if it owns something or has been granted rights.
            let _ = self.client.rows(&format!("DROP ROLE {name}")).await;
        }
        Ok(())
    }

    pub async fn confirm(&mut self, quorum: &Quorum) -> Result<(), EngineError> {
        if self.quorum.as_ref() != Some(quorum) || self.is_quorum_in_doubt {
            let last = self.quorum.replace(quorum.clone());
            let was_in_doubt = std::mem::replace(&mut self.is_quorum_in_doubt, true);
            self.apply_quorum(was_in_doubt || last.is_some_and(|it| it.standbys.is_empty()))
                .await?;
            self.is_quorum_in_doubt = false;
        }
        // A transaction that only takes an id would leave nothing to wait for.
        let barrier = "SELECT pg_logical_emit_message(true, 'slotinit', '')";
        self.client.rows_within(barrier, timing::STATEMENT).await?;
        let end: String = self.client.row("SELECT pg_current_wal_flush_lsn()").await?.value(0)?;
        let count = format!(
            "SELECT count(DISTINCT application_name) FROM pg_stat_replication \
             WHERE sync_state = 'quorum' AND flush_lsn >= '{end}'"
        );
        let passed = await_at_pace("it passes", timing::PROBE, timing::POLL_URGENT, async || {
            Ok(self.client.row(&count).await?.value::<usize>(0)? >= quorum.needed())
        });
        passed.await.map_err(|error| match error {
            EngineError::Unreachable(_) => EngineError::NotYet,
            error => error,
        })
    }

    async fn apply_quorum(&mut self, may_have_had_no_list: bool) -> Result<(), EngineError> {
        self.reload().await?;
        // Commits begin to wait only once the checkpointer has read that there is a list.
        if may_have_had_no_list {
            self.client.rows_within("CHECKPOINT", timing::ACTION).await?;
        }
        // Each sender releases commits by the list that it has read last.
        let sql = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_replication \
                   WHERE application_name ~ '^slotinit_[0-9a-f]+_[0-9]+$'";
        self.client.rows_within(sql, timing::STATEMENT).await.map(drop)
    }

    /// The stop's own checkpoint, and the heir's replay, then have little left to do.
    pub async fn prepare_handover(&mut self, heir: SeatId) -> Result<(), EngineError> {
        self.client.rows_within("CHECKPOINT", timing::HANDOVER).await?;
        let end: String = self.client.row("SELECT pg_current_wal_flush_lsn()").await?.value(0)?;
        let name = access::standby_name(heir, self.quorum.as_ref().map_or(0, |it| it.term));
        let sql = format!(
            "SELECT EXISTS (SELECT FROM pg_stat_replication \
             WHERE application_name = '{name}' AND replay_lsn >= '{end}')"
        );
        await_engine("the heir has caught up", timing::STATEMENT, async || {
            self.client.row(&sql).await?.is_true(0)
        })
        .await
    }
}
