//! The second server in the task of a cluster's only member.
//!
//! JetStream elects no leader with fewer than two servers, and a cluster deletes the streams of a
//! standalone server that joins it. So a lone member runs a witness, which votes and holds no
//! stream. It is removed once a second member serves.

use std::path::{Path, PathBuf};

use tokio::time::Instant;

use super::config::{Config, Member};
use super::grammar::Written;
use crate::core::timing;
use crate::engines::has;
use crate::engines::numbered::Run;
use crate::engines::private::Private;
use crate::process::{Child, Signal};

/// Its store, which is there for as long as the cluster may count it.
const FOLDER: &str = "witness";
const FILE: &str = "witness.conf";

pub struct Witness {
    pub name: String,
    config: PathBuf,
    child: Child,
    started: Instant,
}

impl Witness {
    /// `None` if the member needs none.
    pub async fn start(
        run: &Run,
        private: &Private,
        config: &Config,
        member: &Member<'_>,
    ) -> Result<Option<Self>, String> {
        if member.hosts.len() > 1 && !has(&run.seat, FOLDER).await? {
            return Ok(None);
        }
        let (name, store) = (format!("{}-witness", member.host), run.seat.data().join(FOLDER));
        let member = Member { store: &store, ..member.clone() };
        let text = Written::of(&config.of_witness(&member, &name)).text;
        private.write(FILE, &text).map_err(|error| error.to_string())?;
        let config = private.join(FILE);
        Ok(Some(Self { name, child: spawn(run, &config)?, config, started: Instant::now() }))
    }

    /// Starts it again if it has ended. The engine's stop ends it for good.
    pub fn tend(&mut self, run: &Run) -> Result<(), String> {
        if let Some(exit) = self.child.exit().filter(|_| self.started.elapsed() > timing::PROBE) {
            tracing::warn!("the witness ended with {exit}, and is started again");
            (self.child, self.started) = (spawn(run, &self.config)?, Instant::now());
        }
        Ok(())
    }

    /// For a witness that the cluster no longer counts.
    pub async fn retire(&self, run: &Run) -> Result<(), String> {
        self.child.signal(Signal::KILL);
        self.child.wait().await;
        let removed = run.seat.remove(vec![run.seat.data().join(FOLDER)]).await;
        removed.map_err(|error| error.to_string())
    }
}

fn spawn(run: &Run, config: &Path) -> Result<Child, String> {
    let mut command = run.context.program();
    command.arg("--config").arg(config);
    let child = run.context.supervisor.spawn(command, &run.context.spawn(Some(&run.seat)));
    child.map_err(|failure| failure.to_string())
}
