//! A leader that refuses to change its members, since it takes a voter for disconnected.
//!
//! etcd marks a peer as inactive whenever a message to it fails, and as active when a connection is
//! made. A message from before the peer's return can time out after the new connection is there. The
//! mark then stays for as long as that connection does, and no lost disk is replaced. A restart of
//! either server ends it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::refusal;
use crate::error::EngineError;

/// The leader repeats a change much sooner than this, for as long as it wants it.
const STANDS: Duration = Duration::from_secs(5);

/// The steps note each answer here, and the observer reads it. All clones stand for the same run.
#[derive(Clone, Default)]
pub(super) struct Veto(Rc<Cell<Option<Instant>>>);

impl Veto {
    /// `error` is `None` if the change was made.
    pub fn note(&self, error: Option<&EngineError>) {
        self.0.set(error.is_some_and(refusal::is_unhealthy).then(Instant::now));
    }

    pub fn stands(&self) -> bool {
        self.0.get().is_some_and(|time| time.elapsed() < STANDS)
    }
}
