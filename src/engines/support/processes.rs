//! The processes that make up one engine. It has ended as soon as one of them has.

use std::process::Command;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::Context;
use crate::engines::{Observer, Running};
use crate::error::EngineError;
use crate::process::{Child, Exit, Signal};
use crate::storage::SeatDir;

#[derive(Default)]
pub struct Processes(Vec<Child>);

impl Processes {
    /// The first gets the signals that slotinit passes on.
    pub fn start(
        &mut self,
        context: &Context,
        seat: &SeatDir,
        command: Command,
    ) -> Result<(), EngineError> {
        let supervisor = &context.supervisor;
        let how = context.spawn(Some(seat));
        let child = match self.0.is_empty() {
            true => supervisor.spawn_main(command, &how),
            false => supervisor.spawn(command, &how),
        };
        self.0.push(child.map_err(EngineError::failed)?);
        Ok(())
    }

    pub fn exit(&self) -> Option<Exit> {
        self.0.iter().find_map(Child::exit)
    }

    pub fn running(&self, observer: impl Observer + 'static) -> Running {
        Running { processes: self.0.clone(), observer: Box::new(observer) }
    }

    /// For a step that waits for the engine.
    pub fn check(&self) -> Result<(), EngineError> {
        self.exit().map_or(Ok(()), |exit| {
            Err(EngineError::Failed(format!("the engine ended with {exit}; its own log says why")))
        })
    }

    pub fn signal(&self, signal: Signal) {
        self.0.iter().for_each(|child| child.signal(signal));
    }

    /// Sends a signal after each pause, until the future is dropped.
    pub fn repeat_signal<T>(
        &self,
        signal: Signal,
        pause: Duration,
    ) -> impl Future<Output = T> + use<T> {
        let children = self.0.clone();
        async move {
            loop {
                sleep(pause).await;
                children.iter().for_each(|child| child.signal(signal));
            }
        }
    }

    /// Stops the last first, and kills what is left after `limit`. Returns the worst status.
    pub async fn stop(
        &mut self,
        context: &Context,
        limit: Duration,
    ) -> Result<Option<Exit>, EngineError> {
        self.stop_by(Signal::TERM, context, limit).await
    }

    pub async fn stop_by(
        &mut self,
        signal: Signal,
        context: &Context,
        limit: Duration,
    ) -> Result<Option<Exit>, EngineError> {
        let deadline = Instant::now() + limit;
        let mut worst = None;
        for child in self.0.iter().rev() {
            child.signal(signal);
            let exit = timeout_at(deadline, child.wait()).await.unwrap_or(Exit::KILLED);
            // Some end a clean stop by raising the signal again.
            worst = worst.max(Some(if i32::from(exit.0) == 128 + signal.0 { 0 } else { exit.0 }));
        }
        context.kill_all().await?;
        self.0.clear();
        Ok(worst.map(Exit))
    }
}
