//! Cutting a standby off from its source, and finding the end of its log.

use tokio::time::{Instant, sleep};

use super::server::Server;
use super::wire::Client;
use super::{records, wal};
use crate::core::ballot::{LogPosition, TermEnds};
use crate::core::timing;
use crate::error::EngineError;
use crate::process::Signal;
use crate::storage::files;

const PROGRESS: &str = "SELECT \
    NOT EXISTS (SELECT FROM pg_stat_wal_receiver) AND EXISTS (SELECT FROM pg_stat_get_activity(NULL) \
        WHERE backend_type = 'startup' AND wait_event = 'RecoveryRetrieveRetryInterval'), \
    pg_is_wal_replay_paused(), pg_last_wal_replay_lsn() - '0/0', pg_last_wal_receive_lsn() - '0/0'";

impl Server {
    pub async fn fence(&mut self) -> Result<LogPosition, EngineError> {
        let position = match self.await_connections().await? {
            None => self.end_stream().await?,
            // Only a stop shows that the receiver of such a server has ended.
            Some(_) if self.source.is_some() => return Err(EngineError::NotYet),
            Some(end) => {
                self.end_in_files.set(Some(end.offset));
                end
            }
        };
        // The server has turned to a timeline that it never reached, and can leave it only by a restart.
        let histories = wal::histories(&self.tools).await?;
        let ahead = histories.range(position.term + 1..);
        let ahead: Vec<_> =
            ahead.map(|(timeline, _)| wal::history_file(&self.tools, *timeline)).collect();
        if ahead.is_empty() {
            return Ok(position);
        }
        self.tools.seat.remove(ahead).await?;
        Err(EngineError::NotYet)
    }

    async fn end_stream(&mut self) -> Result<LogPosition, EngineError> {
        self.end_in_files.set(None);
        if self.source.take().is_some() {
            self.reload().await?;
        }
        let began = Instant::now();
        loop {
            if let Some(position) = self.end_of_replay().await? {
                return Ok(position);
            }
            // A reader's query can hold the replay up for half a minute.
            let is_slow = began.elapsed() > timing::ROUND_FAST;
            if is_slow && self.is_open {
                self.end_sessions().await?;
            }
            sleep(if is_slow { timing::POLL } else { timing::POLL_URGENT }).await;
        }
    }

    /// A replay may take any time. Returns the end of the log if it may never lead to a connection.
    async fn await_connections(&mut self) -> Result<Option<LogPosition>, EngineError> {
        let mut asked = Instant::now();
        let (mut answered, mut is_checked) = (asked, false);
        while self.tools.status().await? != "ready" {
            sleep(timing::ROUND_URGENT).await;
            if asked.elapsed() < timing::PROBE {
                continue;
            }
            asked = Instant::now();
            match self.client.rows("").await {
                Err(EngineError::Unreachable(_)) if answered.elapsed() < timing::HANG => continue,
                Err(error @ EngineError::Unreachable(_)) => return Err(error),
                _ => answered = asked,
            }
            if std::mem::replace(&mut is_checked, true) {
                continue;
            }
            let last = records::last(&self.tools, &self.control).await?;
            let end = LogPosition { offset: last.end(&self.control), ..last.start };
            if end.offset < self.control.consistent_at {
                let why = "its WAL ends before the point that its tables have reached";
                return Err(EngineError::BadData(why.into()));
            }
            // The server then waits for a primary to say that this transaction has ended.
            if records::has_overflow(&self.tools, &self.control).await? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    /// `None` while the receiver runs, or some of the log has yet to be applied.
    async fn end_of_replay(&mut self) -> Result<Option<LogPosition>, EngineError> {
        let row = self.client.row(PROGRESS).await?;
        if row.is_true(1)? {
            self.client.rows("SELECT pg_wal_replay_resume()").await?;
        }
        if !row.is_true(0)? {
            return Ok(None);
        }
        // Only this command says on which timeline the last applied record was.
        let identity = Client::for_replication(self.socket()).row("IDENTIFY_SYSTEM").await?;
        let position = LogPosition { term: identity.value(1)?, offset: row.value(2)? };
        // When its receiver ends, the server may pause before it applies what that had written. What
        // is left may also be half a record, which it never will.
        let has_more = row.get::<u64>(3)?.is_some_and(|received| received > position.offset);
        if has_more && records::exists_from(&self.tools, &self.control, position).await? {
            self.signal(Signal::HUP);
            return Ok(None);
        }
        let again = self.client.row(PROGRESS).await?;
        Ok((again.is_true(0)? && again.value::<u64>(2)? == position.offset).then_some(position))
    }

    pub async fn keep_excess(
        &mut self,
        own: LogPosition,
        primary: &TermEnds,
    ) -> Result<(), EngineError> {
        // The stop then notes the true end of the log, which a rewind goes by.
        if self.end_in_files.get().is_none() {
            self.client.rows_within("CHECKPOINT", timing::ACTION).await?;
        }
        let size = self.control.segment_bytes;
        let own_ends = wal::timeline_ends(&self.tools, own).await?;
        let has_excess = |start: LogPosition| {
            own_ends.get(&start.term).is_some_and(|end| {
                let last = LogPosition { offset: (start.offset + size).min(*end), ..start };
                start.offset < *end && !primary.contains(last)
            })
        };
        let segments = wal::segments(&self.tools.seat).await?;
        let mut excess: Vec<_> = segments.into_iter().map(|(path, _)| path).collect();
        excess.retain(|path| self.control.segment(&files::name_of(path)).is_some_and(has_excess));
        Ok(self
            .tools
            .seat
            .copy_aside(excess, crate::core::seat::note_of_excess(own, primary))
            .await?)
    }
}
