//! What several engines need.

pub mod argv;
pub mod import;
pub mod init_scripts;
pub mod passwords;
pub mod private;
pub mod processes;
pub mod registered;
pub mod tls;
pub mod upkeep;
pub mod variables;

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use self::private::Private;
use crate::config::secret::Secrets;
use crate::core::{EpochId, timing};
use crate::error::{EngineError, FatalError};
use crate::process::{RunError, Spawn, Supervisor, User};
use crate::storage::{SeatDir, Version};
use crate::tls::Tls;

/// Why most engines can have no witness.
pub const KEEPS_THE_LOG: &str = "each voter of this engine keeps the whole log, so none can be a \
    witness. Remove it, and run a small third member";

/// What every driver is given.
#[derive(Clone)]
pub struct Context {
    pub argv: Vec<OsString>,
    /// The cluster's name.
    pub cluster: String,
    pub volume: PathBuf,
    pub supervisor: Supervisor,
    pub user: Option<User>,
    pub secrets: Secrets,
    /// The cluster has a repository, to which it sends backups.
    pub has_backups: bool,
    /// This task is the service's witness. It votes, and runs no engine on data.
    pub is_witness: bool,
    pub tls: Tls,
}

impl Context {
    /// Runs a program to its end, with its output in the container's log.
    pub async fn finish(
        &self,
        what: &str,
        command: Command,
        seat: &SeatDir,
    ) -> Result<(), EngineError> {
        let child = self.supervisor.spawn(command, &self.spawn(Some(seat)));
        let exit = child.map_err(EngineError::failed)?.wait().await;
        if exit.success() {
            return Ok(());
        }
        Err(EngineError::Failed(format!("{what} ended with {exit}; its output above says why")))
    }

    /// How to run a program as the engine's user. One that opens a seat holds its lease too.
    pub fn spawn(&self, seat: Option<&SeatDir>) -> Spawn {
        Spawn { user: self.user.clone(), ..seat.map(SeatDir::spawn).unwrap_or_default() }
    }

    /// The engine, with no argument yet. Docker gives a site's proxy to every container, and an engine
    /// would send its cluster's traffic there.
    pub fn program(&self) -> Command {
        let mut command = Command::new(&self.argv[0]);
        command.stdin(Stdio::null()).env("NO_PROXY", "*").env("no_proxy", "*");
        command
    }

    /// The engine's release follows `label` in what `ask` prints. Returns its series and its word.
    pub async fn release(
        &self,
        ask: Command,
        label: &str,
    ) -> Result<(Version, String), FatalError> {
        let (exit, output) = self.supervisor.capture(ask, &self.spawn(None)).await?;
        let word = output.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
        match word.and_then(series).zip(word) {
            Some((series, word)) if exit.success() => Ok((series, word.into())),
            _ => {
                let first = output.lines().next().unwrap_or_default();
                Err(FatalError::Settings(format!(
                    "the engine ended with {exit}: {first}. Mend the command"
                )))
            }
        }
    }

    /// Secrets for one epoch's engines, so that those of another get no answer.
    pub fn passwords(&self, purpose: &str, epoch: EpochId) -> Vec<String> {
        self.secrets.keys(&format!("{purpose} {epoch}")).iter().map(hex::encode).collect()
    }

    /// Gives this task a new certificate, which is also good for `names`. The three files are those
    /// that [`crate::tls`] names.
    pub fn write_certificates(
        &self,
        private: &Private,
        names: &[String],
    ) -> Result<(), EngineError> {
        for (name, text) in self.tls.files(names) {
            private.write(name, text).map_err(|error| EngineError::failed(error).within(name))?;
        }
        Ok(())
    }

    pub async fn kill_all(&self) -> Result<(), EngineError> {
        if self.supervisor.kill_all().await {
            return Ok(());
        }
        Err(EngineError::failed(
            "a process of the engine cannot be killed. Check the volume's disk",
        ))
    }

    pub fn owner(&self) -> crate::storage::files::Owner {
        self.user.as_ref().map(User::owner)
    }
}

/// The error of a step that needs a running engine.
pub fn not_running() -> EngineError {
    EngineError::Unreachable("the engine does not run".into())
}

/// From text that begins like `11.8.2` or `17.6 `.
pub fn series(text: &str) -> Option<Version> {
    let mut numbers = text.trim().split(['.', ' ']).map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
}

/// From text like `3.5.16` or `2.12.0-RC.1`.
pub fn release_numbers(text: &str) -> Option<[u32; 3]> {
    let mut numbers = text.split(['.', '-']).map_while(|it| it.parse().ok());
    Some([numbers.next()?, numbers.next()?, numbers.next()?])
}

/// Whether there is such a path in the seat's data.
pub async fn has(seat: &SeatDir, path: &str) -> Result<bool, EngineError> {
    Ok(seat.exists(seat.data().join(path)).await?)
}

/// The address that an engine listens on, to be reached at `own`.
pub fn any_address(own: IpAddr) -> IpAddr {
    if own.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
}

/// Looks again and again until `holds`, which may take `limit`.
pub async fn await_engine(
    what: &str,
    limit: Duration,
    holds: impl AsyncFnMut() -> Result<bool, EngineError>,
) -> Result<(), EngineError> {
    await_at_pace(what, limit, timing::POLL, holds).await
}

/// The same with this pause between the looks.
pub async fn await_at_pace(
    what: &str,
    limit: Duration,
    pause: Duration,
    mut holds: impl AsyncFnMut() -> Result<bool, EngineError>,
) -> Result<(), EngineError> {
    let looks = async {
        while !holds().await? {
            tokio::time::sleep(pause).await;
        }
        Ok(())
    };
    let found = tokio::time::timeout(limit, looks).await;
    found.unwrap_or_else(|_| Err(EngineError::Unreachable(format!("gave up waiting until {what}"))))
}

impl From<RunError> for EngineError {
    fn from(error: RunError) -> Self {
        match error {
            RunError::TimedOut { .. } => Self::Unreachable(error.to_string()),
            _ => Self::failed(error),
        }
    }
}
