//! Finds out whether the node serves, and whether it has caught up.

use std::cell::Cell;
use std::rc::Rc;

use async_trait::async_trait;

use super::listener::Listener;
use super::node::{Request, Socket, State};
use crate::core::timing;
use crate::engines::support::registered::{ProbeResult, Run};
use crate::engines::{Members, Observation, Observer, StartMode};
use crate::error::EngineError;

pub struct RabbitMqObserver {
    pub run: Run,
    /// Each request has a connection and an Erlang process of its own, so none waits for a step.
    pub socket: Socket,
    pub listener: Listener,
    /// The engine's steps clear this once they have written the marker.
    pub lacks_marker: Rc<Cell<bool>>,
}

#[async_trait(?Send)]
impl Observer for RabbitMqObserver {
    async fn observe(&mut self, members: &Members) -> Result<Observation, EngineError> {
        let state = self.socket.try_ask(Request::State, timing::PROBE).await?;
        let State { serves, is_clustered, synced } = state.unwrap_or_default();
        // A node that has lost its metadata boots as a cluster of its own.
        let mut entries = members.registry.entries.iter();
        let expects_others =
            entries.any(|(number, entry)| entry.counts && *number != self.run.number);
        let serves = serves
            && (is_clustered || !expects_others)
            && self.listener.answers(self.run.spec.address).await?;
        let awaits_finish =
            serves && self.run.spec.mode == StartMode::Join && self.lacks_marker.get();
        let probe = ProbeResult { serves: serves && !awaits_finish, synced, leads: None };
        Ok(Observation { awaits_finish, ..self.run.observation(probe, members) })
    }
}
