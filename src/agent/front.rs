//! What a task shows to the outside: its HTTP port, its local socket and its forwarded ports.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use tokio::sync::{mpsc, oneshot, watch};

use super::commands::{Command, Reply};
use super::status::Status;
use super::{local, routes};
use crate::failure::Failure;
use crate::forward::Forwarder;
use crate::process::Supervisor;
use crate::settings::{Cluster, timing};

pub(super) type Letter = (Command, oneshot::Sender<Reply>);

/// What the servers answer from. It never waits for the agent's step, nor for the volume.
pub(super) trait Desk: Send + Sync + 'static {
    fn status(&self) -> Status;
    /// Where forwarded connections go now.
    fn route(&self) -> Option<IpAddr>;
}

/// The operator's commands, each of which must get its reply before another is taken.
pub(super) struct Mailbox {
    letters: mpsc::Receiver<Letter>,
    arrived: Option<Letter>,
    replying: Option<oneshot::Sender<Reply>>,
}

/// Starts the servers. The forwarded ports close at the stop signal.
pub(super) fn open(
    desk: Arc<dyn Desk>,
    peer_routes: Router,
    settings: &Cluster,
    supervisor: &Supervisor,
) -> Result<(Mailbox, Forwarder), Failure> {
    routes::serve(desk.clone(), peer_routes, settings.port).map_err(|error| {
        Failure::Settings(format!(
            "SLOTINIT_PORT: cannot listen on {}: {error}. Choose a free port",
            settings.port
        ))
    })?;
    let (sender, letters) = mpsc::channel(8);
    local::serve(desk.clone(), sender).map_err(Failure::internal(
        "open the local socket, which one agent in a container can have",
    ))?;
    let (route, routed) = watch::channel(None);
    let forwarder = Forwarder::start(&settings.forwarding, routed)?;
    if !settings.forwarding.pairs.is_empty() {
        tokio::spawn(keep_routing(desk, route));
    }
    let (closer, supervisor) = (forwarder.clone(), supervisor.clone());
    tokio::spawn(async move {
        supervisor.stop_requested().await;
        closer.close();
    });
    Ok((Mailbox { letters, arrived: None, replying: None }, forwarder))
}

async fn keep_routing(desk: Arc<dyn Desk>, route: watch::Sender<Option<IpAddr>>) {
    loop {
        let now = desk.route();
        route.send_if_modified(|old| std::mem::replace(old, now) != now);
        tokio::time::sleep(timing::ROUTE).await;
    }
}

impl Mailbox {
    pub async fn arrival(&mut self) {
        if self.arrived.is_none() {
            self.arrived = self.letters.recv().await;
        }
    }

    pub fn command(&mut self) -> Option<Command> {
        let rest = std::iter::from_fn(|| self.letters.try_recv().ok());
        let (command, sender) =
            self.arrived.take().into_iter().chain(rest).find(|(_, sender)| !sender.is_closed())?;
        self.replying = Some(sender);
        Some(command)
    }

    pub fn reply(&mut self, reply: Reply) {
        if let Some(sender) = self.replying.take() {
            let _ = sender.send(reply);
        }
    }
}
