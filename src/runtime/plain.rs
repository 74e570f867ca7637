//! An init with no driver, and with a wait, sidecars or hooks around its command.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use tokio::sync::{mpsc, watch};

use super::TaskContext;
use super::servers::{CommandRequest, StatusSource};
use crate::api::status::Status;
use crate::api::{local, routes};
use crate::background;
use crate::config::companions::HookPoint;
use crate::core::Reason;
use crate::core::report::Topology;
use crate::error::FatalError;
use crate::process::{Exit, Spawn, reexec};
use crate::storage::Freezer;

struct PlainStatus(watch::Receiver<Reason>);

impl StatusSource for PlainStatus {
    fn status(&self) -> Status {
        let reason = self.0.borrow();
        let runs = *reason == Reason::Supervising;
        let healthy = runs || *reason == Reason::Stopping;
        Status {
            healthy,
            ready: runs,
            primary: runs,
            reason: reason.explain(),
            ..Status::default()
        }
    }

    fn route(&self) -> Topology {
        Topology::default()
    }
}

/// The command does not depend on these servers, so it runs without them if it must.
fn serve(source: Arc<PlainStatus>, port: u16, task: &TaskContext) {
    let (sender, mut requests) = mpsc::channel::<CommandRequest>(8);
    if let Err(error) = local::serve(source.clone(), sender) {
        return log::debug!("another slotinit answers in this container: {error}");
    }
    background::spawn(async move {
        while let Some((_, reply)) = requests.recv().await {
            let _ = reply.send(local::Reply::Refused(
                "this command needs a driver, and this task has none".into(),
            ));
        }
    });
    let freezer = Freezer::new(task.supervisor.clone());
    if let Err(error) = routes::serve(source, freezer, Router::new(), port) {
        log::warn!("there are no metrics on port {port}: {error}. Set SLOTINIT_PORT to a free one");
    }
}

/// Without a command, it only waits.
pub async fn run(argv: &[OsString], port: u16, task: &TaskContext) -> Result<Exit, FatalError> {
    let TaskContext { supervisor, hooks, .. } = task;
    let (reason, shown) = watch::channel(Reason::Looking);
    // A slotinit that runs as the command answers for itself.
    if !argv.is_empty() && !argv.iter().any(|word| Path::new(word).ends_with("slotinit")) {
        serve(Arc::new(PlainStatus(shown)), port, task);
    }
    supervisor.set_variables([("SLOTINIT_ROLE", "primary".into())]);
    let before = async {
        hooks.begin(|wait| drop(reason.send_replace(wait))).await?;
        hooks
            .hook(HookPoint::BeforeStart, Spawn::default())
            .await
            .map_err(|error| FatalError::Internal(error.to_string()))
    };
    tokio::select! {
        biased;
        // Whatever follows an init container must not take this for success.
        () = supervisor.stop_requested() => return Ok(Exit::TERMINATED),
        ready = before => ready?,
    }
    if argv.is_empty() {
        return Ok(Exit(0));
    }
    let how = Spawn { user: task.user.clone(), terminal: true, ..Spawn::default() };
    let child = supervisor.spawn_main(reexec::reexec(argv), &how)?;
    hooks.engine_started(Spawn::default());
    hooks.set_primary(true);
    reason.send_replace(Reason::Supervising);
    tokio::select! {
        _ = child.wait() => {}
        () = supervisor.stop_requested() => {}
    }
    reason.send_replace(Reason::Stopping);
    if child.exit().is_none() {
        hooks.announce(HookPoint::BeforeStop).await;
        hooks.resign().await;
        supervisor.stop_main();
    }
    let exit = supervisor.wind_down(&child, hooks.deadline()).await;
    hooks.engine_stopped().await;
    Ok(exit)
}
