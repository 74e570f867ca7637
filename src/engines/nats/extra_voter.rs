//! The second server in the task of a cluster's only member.
//!
//! JetStream elects no leader with fewer than two servers, and a cluster deletes the streams of a
//! standalone server that joins it. So a lone member runs an extra server, which votes and holds no
//! stream. It is removed once a second member serves.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;

use super::config::{Config, ServerSpec};
use super::grammar::Written;
use crate::core::timing;
use crate::engines::support::has;
use crate::engines::support::private::Private;
use crate::engines::support::registered::Run;
use crate::error::EngineError;
use crate::process::{Child, Signal};

/// This names its store, which is there for as long as the cluster may count it, and ends its
/// server's name. Existing clusters have both on disk, so the word cannot change.
const STORED_NAME: &str = "witness";

/// All clones stand for the same server.
#[derive(Clone)]
pub struct ExtraVoter {
    pub name: String,
    run: Run,
    config: PathBuf,
    /// `None` once it is being retired, so that nothing starts it again.
    process: Arc<Mutex<Option<Process>>>,
}

struct Process {
    child: Child,
    started: Instant,
}

impl ExtraVoter {
    /// Returns `None` if the member needs none. The engine's stop ends it for good.
    pub async fn start(
        run: &Run,
        private: &Private,
        config: &Config,
        member: &ServerSpec<'_>,
    ) -> Result<Option<Self>, EngineError> {
        if member.hosts.len() > 1 && !has(&run.seat, STORED_NAME).await? {
            return Ok(None);
        }
        let name = format!("{}-{STORED_NAME}", member.host);
        let store = run.seat.data().join(STORED_NAME);
        let spec = ServerSpec { store: &store, ..member.clone() };
        let file = format!("{STORED_NAME}.conf");
        private.write(&file, Written::of(&config.of_extra_voter(&spec, &name)).text)?;
        let config = private.join(file);
        let process = Arc::new(Mutex::new(Some(Process::start(run, &config)?)));
        Ok(Some(Self { name, run: run.clone(), config, process }))
    }

    /// Whether a server of that name is some member's extra voter.
    pub fn is_named(server: &str) -> bool {
        server.ends_with(STORED_NAME)
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One that ends at once is left for a while, so that it is not started in a tight loop.
    pub fn needs_restart(&self) -> bool {
        self.process().as_ref().is_some_and(|process| {
            process.child.exit().is_some() && process.started.elapsed() > timing::PROBE
        })
    }

    pub fn restart_if_ended(&self) -> Result<(), EngineError> {
        if let Some(process) = &mut *self.process()
            && let Some(exit) = process.child.exit()
        {
            log::warn!("the witness ended with {exit}, and is started again");
            *process = Process::start(&self.run, &self.config)?;
        }
        Ok(())
    }

    /// Ends a server that the cluster no longer counts, and deletes its store.
    pub async fn retire(&self) -> Result<(), EngineError> {
        let process = self.process().take();
        if let Some(Process { child, .. }) = process {
            child.signal(Signal::KILL);
            child.wait().await;
        }
        let seat = &self.run.seat;
        seat.remove(vec![seat.data().join(STORED_NAME)]).await.map_err(EngineError::failed)?;
        log::info!("the cluster needs its witness no more");
        Ok(())
    }
}

impl Process {
    fn start(run: &Run, config: &Path) -> Result<Self, EngineError> {
        let mut command = run.context.program();
        command.arg("--config").arg(config);
        let child = run.context.supervisor.spawn(command, &run.context.spawn(Some(&run.seat)));
        Ok(Self { child: child.map_err(EngineError::failed)?, started: Instant::now() })
    }
}
