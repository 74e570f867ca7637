//! What a task shows to the outside: its HTTP port, its page, its local socket and its forwarded ports.

use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::extract;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::{Mutex, Notify, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::backups::BackupDesk;
use super::{TaskContext, events, reminders};
use crate::api::page::Page;
use crate::api::status::Status;
use crate::api::{local, routes};
use crate::background;
use crate::backup::ReadingSetup;
use crate::config::Cluster;
use crate::core::RunId;
use crate::core::commands::Command;
use crate::core::report::Topology;
use crate::core::timing;
use crate::error::FatalError;
use crate::formats::local::Reply;
use crate::net::forward::Forwarder;
use crate::net::http;
use crate::process::Exit;
use crate::storage::files::Owner;
use crate::storage::{Freezer, Layout, Volume};

/// This path, followed by a lock probe's id, asks what this task finds of that probe on its volume.
pub const LOCK_PROBE_PATH: &str = "/witness/v1";

pub type CommandRequest = (Command, oneshot::Sender<Reply>);

/// What the servers answer from. It never waits for the agent's step, nor for the volume.
pub trait StatusSource: Send + Sync + 'static {
    fn status(&self) -> Status;
    /// Where forwarded connections go now.
    fn route(&self) -> Topology;
    /// This is notified when the route may have changed. Without it, the route is looked at often.
    fn rerouted(&self) -> Option<&Notify> {
        None
    }
    /// `None` unless the task is a cluster's member.
    fn reading_setup(&self) -> Option<&ReadingSetup> {
        None
    }
    /// `None` if the task names no repository.
    fn backups(&self) -> Option<&BackupDesk> {
        None
    }
}

/// The operator's commands, each of which must get its reply before another is taken.
pub struct CommandQueue {
    sender: mpsc::Sender<CommandRequest>,
    requests: mpsc::Receiver<CommandRequest>,
    replying: Option<oneshot::Sender<Reply>>,
}

/// A task's servers, from before it has a volume until its end.
pub struct Servers<'a> {
    pub task: &'a TaskContext,
    pub settings: &'a Cluster,
    pub freezer: Freezer,
    pub source: Arc<dyn StatusSource>,
    pub peer_routes: Router,
    /// It is kept up to date if a port is forwarded, or if it has a receiver already.
    pub route: watch::Sender<Topology>,
    pub page: Option<Page>,
}

impl Servers<'_> {
    /// Starts the servers, waits for other services, opens the volume and runs `agent` on it.
    pub async fn run(
        self,
        (root, layout, owner): (&Path, Layout, Owner),
        agent: impl AsyncFnOnce(Volume, CommandQueue) -> Result<Exit, FatalError>,
    ) -> Result<Exit, FatalError> {
        let TaskContext { supervisor, hooks, .. } = self.task;
        let settings = self.settings;
        let freezer = self.freezer.clone();
        let probed = Arc::new(Mutex::new(None));
        let (commands, forwarder) = self.serve(probed.clone())?;
        let open = async {
            hooks.begin(|reason| freezer.show(Some(reason))).await?;
            freezer.show(None);
            Volume::open(root, layout, owner, settings, freezer.clone()).await
        };
        let volume = tokio::select! {
            biased;
            () = supervisor.stop_requested() => return Ok(Exit(0)),
            volume = open => volume?,
        };
        *probed.lock().await = Some(volume.clone());
        let ended = freezer.guard(agent(volume.clone(), commands)).await;
        tokio::join!(volume.close(), forwarder.finish());
        ended
    }

    /// The forwarded ports close at the stop signal.
    fn serve(
        self,
        volume: Arc<Mutex<Option<Volume>>>,
    ) -> Result<(CommandQueue, Forwarder), FatalError> {
        let Self { task, settings, freezer, source, peer_routes, route, page } = self;
        let probe = get(move |extract::Path(id)| check_lock(volume, id));
        let peer_routes = peer_routes.route(&format!("{LOCK_PROBE_PATH}/{{id}}"), probe);
        routes::serve(source.clone(), freezer, peer_routes, settings.port).map_err(|error| {
            FatalError::Settings(format!(
                "SLOTINIT_PORT: cannot listen on {}: {error}. Choose a free port",
                settings.port
            ))
        })?;
        page.map_or(Ok(()), |page| page.serve(source.clone()))?;
        let (sender, requests) = mpsc::channel(8);
        local::serve(source.clone(), sender.clone()).map_err(FatalError::internal(
            "open the local socket, which one agent in a container can have",
        ))?;
        let is_watched = !route.is_closed();
        let grace = settings.policy.scheme.protocol().traits().drain_grace();
        let forwarder = Forwarder::start(&settings.forwarding, route.subscribe(), grace)?;
        if is_watched || !settings.forwarding.pairs.is_empty() {
            background::spawn(keep_routing(source.clone(), route));
        }
        background::spawn(events::follow_peers(source.clone(), http::client()?, settings.port));
        background::spawn(reminders::remind(source));
        let closer = forwarder.clone();
        let supervisor = task.supervisor.clone();
        background::spawn(async move {
            supervisor.stop_requested().await;
            closer.close();
        });
        Ok((CommandQueue { sender, requests, replying: None }, forwarder))
    }
}

/// Only one check runs at a time, even if its client hangs up, so that checks do not pile up on a
/// hung volume.
async fn check_lock(volume: Arc<Mutex<Option<Volume>>>, id: RunId) -> Response {
    let look = async move { volume.try_lock().ok()?.as_ref()?.check_lock(id).await.ok() };
    match background::spawn(look).await {
        Ok(Some(answer)) => routes::json(&answer),
        _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}

async fn keep_routing(source: Arc<dyn StatusSource>, route: watch::Sender<Topology>) {
    loop {
        let now = source.route();
        route.send_if_modified(|old| std::mem::replace(old, now.clone()) != now);
        match source.rerouted() {
            // The wait has a limit, since a report can lapse and a lease can freeze without any
            // news.
            Some(news) => {
                drop(timeout(crate::ticks::until_tick(timing::ROUTE_STEADY), news.notified()).await)
            }
            None => sleep(timing::ROUTE).await,
        }
    }
}

impl CommandQueue {
    /// For the commands that the agent gives itself.
    pub fn sender(&self) -> mpsc::Sender<CommandRequest> {
        self.sender.clone()
    }

    /// Passes over a command whose caller has gone.
    pub async fn next(&mut self) -> Command {
        loop {
            match self.requests.recv().await {
                Some((_, sender)) if sender.is_closed() => {}
                Some((command, sender)) => {
                    self.replying = Some(sender);
                    return command;
                }
                None => std::future::pending().await,
            }
        }
    }

    pub fn reply(&mut self, reply: Reply) {
        if let Some(sender) = self.replying.take() {
            let _ = sender.send(reply);
        }
    }
}
