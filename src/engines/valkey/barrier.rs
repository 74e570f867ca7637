//! Finding out that a majority has every write which the primary has made so far.
//!
//! A barrier writes the marker, and passes once enough voters have the log up to there on their
//! disks. One barrier serves every reply that was read before it began.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::marker;
use super::resp::{Client, encode};
use super::tunnel::{Confirmation, Followers};
use crate::background;
use crate::core::ballot::LogPosition;
use crate::core::replication::Quorum;
use crate::core::timing;
use crate::error::EngineError;

const SCRIPT: &str = include_str!("barrier.lua");

/// Dropping it ends the barriers, and no waiting reply is then released.
pub(super) struct Barrier {
    tickets: Tickets,
    quorum: watch::Sender<Quorum>,
    /// The next barrier writes the marker even if nothing has changed.
    is_forced: Arc<AtomicBool>,
    /// The server's offset after the last marker.
    marked: watch::Receiver<Option<u64>>,
    followers: watch::Receiver<Followers>,
    _task: JoinSet<()>,
}

/// Each reply takes a number, and may go once a barrier has passed that began after that.
#[derive(Clone)]
pub(super) struct Tickets {
    taken: watch::Sender<u64>,
    passed: watch::Receiver<u64>,
    holds_replies: bool,
}

impl Tickets {
    pub fn take(&self) -> u64 {
        self.taken.send_modify(|last| *last += 1);
        *self.taken.borrow()
    }

    /// Returns false if the barriers have ended.
    pub async fn may_go(&mut self, ticket: u64) -> bool {
        !self.holds_replies || self.has_passed(ticket).await
    }

    async fn has_passed(&mut self, ticket: u64) -> bool {
        self.passed.wait_for(|passed| *passed >= ticket).await.is_ok()
    }
}

impl Barrier {
    /// `count` is the one in the data's marker.
    pub fn start(
        client: Client,
        quorum: &Quorum,
        count: u64,
        followers: watch::Receiver<Followers>,
        holds_replies: bool,
    ) -> Self {
        let (taken, asked) = watch::channel(1);
        let (passing, passed) = watch::channel(0);
        let (marking, marked) = watch::channel(None);
        let last = LogPosition { term: quorum.term, offset: count };
        let quorum = watch::Sender::new(quorum.clone());
        let is_forced = Arc::new(AtomicBool::new(true));
        let worker = Worker {
            client,
            last,
            unchanged: String::new(),
            quorum: quorum.subscribe(),
            followers: followers.clone(),
            is_forced: is_forced.clone(),
            marked: marking,
        };
        let mut task = JoinSet::new();
        background::spawn_in(&mut task, worker.run(asked, passing, holds_replies));
        Self {
            tickets: Tickets { taken, passed, holds_replies },
            quorum,
            is_forced,
            marked,
            followers,
            _task: task,
        }
    }

    pub fn tickets(&self) -> Tickets {
        self.tickets.clone()
    }

    pub async fn first_marker(&self) {
        let _ = self.marked.clone().wait_for(Option::is_some).await;
    }

    pub async fn pass_under(&self, quorum: &Quorum) {
        self.quorum.send_replace(quorum.clone());
        self.pass().await;
    }

    async fn pass(&self) {
        self.is_forced.store(true, Relaxed);
        self.tickets().has_passed(self.tickets.take()).await;
    }

    /// Waits for every replica that is connected, and not only for a majority.
    pub async fn pass_on_all(&self) {
        self.pass().await;
        let end = self.marked.borrow().unwrap_or_default();
        let _ =
            self.followers.clone().wait_for(|all| all.values().all(|it| it.offset >= end)).await;
    }
}

struct Worker {
    client: Client,
    /// What the marker was last set to, or may have been.
    last: LogPosition,
    /// What the script returns for as long as nothing is written after that marker.
    unchanged: String,
    quorum: watch::Receiver<Quorum>,
    followers: watch::Receiver<Followers>,
    is_forced: Arc<AtomicBool>,
    marked: watch::Sender<Option<u64>>,
}

impl Worker {
    async fn run(
        mut self,
        mut asked: watch::Receiver<u64>,
        passed: watch::Sender<u64>,
        holds_replies: bool,
    ) {
        loop {
            let done = *passed.borrow();
            let Ok(ticket) = asked.wait_for(|last| *last > done).await.map(|last| *last) else {
                return;
            };
            match self.mark().await {
                Ok(()) => self.await_majority().await,
                Err(error) => {
                    log::debug!("a barrier is tried again: {error}");
                    sleep(timing::POLL).await;
                    continue;
                }
            }
            passed.send_replace(ticket);
            if !holds_replies {
                sleep(timing::MARK).await;
            }
        }
    }

    /// Writes the marker, unless the last one covers all.
    async fn mark(&mut self) -> Result<(), EngineError> {
        // After an error it is unknown whether the marker was written, so the next try writes it.
        let mut unchanged = std::mem::take(&mut self.unchanged);
        if self.is_forced.swap(false, Relaxed) {
            unchanged.clear();
        }
        let before = self.last;
        self.last.offset += 1;
        let script =
            encode(&["EVAL", SCRIPT, "1", marker::KEY, &marker::value(self.last), &unchanged]);
        // Replicas report only once a second, unless some client waits for them.
        let is_alone =
            self.quorum.borrow().standbys.is_empty() || self.followers.borrow().is_empty();
        let prompt = if is_alone { Vec::new() } else { encode(&["WAIT", "1", "200"]) };
        let commands = [script, encode(&["ROLE"]), prompt].concat();
        let answers = self.client.pipeline(&commands, 2, usize::from(!is_alone)).await?;
        let (state, role) = (answers[0].concat(), &answers[1]);
        let offset =
            role.get(1).filter(|_| role[0] == "master").and_then(|offset| offset.parse().ok());
        let offset: u64 = offset.ok_or_else(|| EngineError::failed("the server is no primary"))?;
        let is_unchanged = state == unchanged;
        self.unchanged = state;
        if is_unchanged {
            self.last = before;
        } else {
            self.marked.send_replace(Some(offset));
        }
        Ok(())
    }

    /// The server's own WAIT would also count replicas that have no vote. An old confirmation does not
    /// count, or a primary that is cut off would still answer a `DEL` of a key that it lacks.
    async fn await_majority(&mut self) {
        let offset = self.marked.borrow().unwrap_or(u64::MAX);
        let counts =
            |it: &Confirmation| it.offset >= offset && it.time.elapsed() < timing::LAST_HEARD;
        let mut pause = timing::POLL_URGENT;
        loop {
            let (has_passed, is_short_of_replicas) = {
                let (quorum, followers) =
                    (self.quorum.borrow_and_update(), self.followers.borrow_and_update());
                let has_it = |seat: &&_| followers.get(seat).is_some_and(counts);
                let has_passed = quorum.standbys.iter().filter(has_it).count() >= quorum.needed();
                (has_passed, followers.len() < quorum.needed())
            };
            if has_passed {
                return;
            }
            tokio::select! {
                Ok(()) = self.followers.changed() => {}
                Ok(()) = self.quorum.changed() => {}
                () = sleep(pause), if is_short_of_replicas => {
                    // A replica that has just connected would first report after up to a second.
                    let _ = self.client.call(&["WAIT", &u16::MAX.to_string(), "1"]).await;
                    pause = (pause + pause / 4).min(timing::ROUND_STEADY);
                }
                else => std::future::pending().await,
            }
        }
    }
}
