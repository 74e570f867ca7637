//! An init with no driver, and with a wait, sidecars or hooks around its command.

use std::ffi::OsString;

use super::Kit;
use crate::failure::Failure;
use crate::process::{Exit, Spawn, indirect};
use crate::settings::companions::Moment;

/// Without a command, it only waits.
pub async fn run(argv: &[OsString], kit: &Kit) -> Result<Exit, Failure> {
    let Kit { supervisor, crew, .. } = kit;
    supervisor.set_variables([("SLOTINIT_ROLE", "primary".into())]);
    let before = async {
        crew.begin(drop).await?;
        crew.hook(Moment::BeforeStart, Spawn::default()).await.map_err(Failure::Internal)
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
    let how = Spawn { user: kit.user.clone(), terminal: true, ..Spawn::default() };
    let child = supervisor.spawn_main(indirect::indirect(argv), &how)?;
    crew.engine_started(Spawn::default());
    crew.set_primary(true);
    tokio::select! {
        _ = child.wait() => {}
        () = supervisor.stop_requested() => {}
    }
    if child.exit().is_none() {
        crew.announce(Moment::BeforeStop).await;
        crew.resign().await;
        supervisor.stop_main();
    }
    let exit = supervisor.wind_down(&child, crew.deadline()).await;
    crew.engine_stopped().await;
    Ok(exit)
}
