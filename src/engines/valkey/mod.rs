//! Valkey or Redis, with a Sentinel beside each server. `docs/valkey.md` says what it sets, and why.

mod accounts;
mod config;
mod data;
mod grammar;
mod image;
mod instance;
mod observer;
mod options;
mod resp;
mod term_file;
#[cfg(test)]
mod tests;
mod trial;

use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::{Instant, timeout};

use super::support::private::Private;
use super::support::processes::Processes;
use super::support::{has, variables};
use super::{
    Context, Engine, EngineTraits, Handover, Inspection, Member, Peer, Profile, Running, StartSpec,
    Upkeep,
};
use crate::core::{Scheme, timing};
use crate::error::{EngineError, FatalError};
use crate::process::Exit;
use crate::storage::{SeatDir, Version};
use data::{LOG, LOG_FOLDER, SNAPSHOT};
use instance::Instance;
use observer::{SharedInstance, ValkeyObserver};
use options::Options;
use term_file::TermFile;

pub const PROFILE: Profile = Profile {
    name: "valkey",
    volume: "/data",
    user: Some("valkey"),
    scheme: Scheme::Sentinel,
    stray_folders: &["", "data"],
    stray_names: &[SNAPSHOT, LOG_FOLDER, LOG],
    command: |line| image::command(line, &["valkey-server", "redis-server"]),
    is_query: image::is_query,
};

pub const REDIS: Profile = Profile {
    name: "redis",
    user: Some("redis"),
    command: |line| image::command(line, &["redis-server"]),
    ..PROFILE
};

struct Valkey {
    context: Context,
    version: Version,
    options: Options,
    private: Private,
    processes: Processes,
    instance: SharedInstance,
}

pub async fn prepare(mut context: Context) -> Result<Member, FatalError> {
    // With this, the image of Redis runs the server as the container's own user.
    if variables::flag("SKIP_DROP_PRIVS")? == Some(true) {
        context.user = None;
    }
    let options = image::options(&context)?;
    let mut ask = context.program();
    ask.arg("--version");
    let version = context.version(ask, " v=").await?;
    if let [major @ ..7, minor] = version {
        return Err(FatalError::Settings(format!(
            "this image has version {major}.{minor} of the engine. Use Valkey, or Redis 7 or later"
        )));
    }
    trial::run(&context, &options).await?;
    options.notices.iter().for_each(|notice| tracing::info!("{notice}"));
    Ok(Member::Sentinel(Box::new(Valkey {
        private: Private::new(context.owner())?,
        context,
        version,
        options,
        processes: Processes::default(),
        instance: SharedInstance::default(),
    })))
}

impl Valkey {
    /// Waits for an observation that is under way, and keeps the next one from acting.
    async fn lock(&self) -> Result<MappedMutexGuard<'_, Instance>, EngineError> {
        MutexGuard::try_map(self.instance.lock().await, Option::as_mut)
            .map_err(|_| EngineError::Unreachable("it does not run".into()))
    }

    /// Both programs rewrite their file, which so cannot be the user's own.
    fn command(&self, name: &str, config: &str) -> Result<Command, EngineError> {
        self.private.write(name, config)?;
        let mut command = self.context.program();
        command.arg(self.private.join(name));
        for variable in image::PASSWORDS {
            command.env_remove(variable);
        }
        Ok(command)
    }
}

#[async_trait(?Send)]
impl Engine for Valkey {
    fn traits(&self) -> EngineTraits {
        EngineTraits { version: self.version, ..EngineTraits::default() }
    }

    async fn can_open(
        &mut self,
        seat: &SeatDir,
        folder: &Path,
        _: Option<Version>,
    ) -> Result<(), EngineError> {
        let is_valkey = Path::new(&self.context.argv[0]).ends_with("valkey-server");
        if folder != seat.data() {
            self.options.refuse_inputs_in(folder)?;
        }
        self.options.names.check(seat, folder, is_valkey).await
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, EngineError> {
        let Some(term_file) = TermFile::load(seat).await? else {
            return Ok(Inspection::Unreplicated);
        };
        // The server would start empty, and its replicas would copy that.
        if !has(seat, LOG_FOLDER).await? && !has(seat, LOG).await? {
            return Ok(Inspection::Incomplete);
        }
        let doubtful = term_file.primary && !term_file.flushed;
        Ok(Inspection::At { origin: String::new(), position: term_file.position(), doubtful })
    }

    async fn create(&mut self, seat: &SeatDir) -> Result<(), EngineError> {
        Ok(seat.replace(seat.data().join(LOG), String::new()).await?)
    }

    async fn start(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<Running, EngineError> {
        let old = TermFile::load(seat).await?;
        if old.is_none() && spec.mode.begins_epoch() {
            self.options.names.take_over(seat).await?;
        }
        let old = old.unwrap_or_default();
        let (primary, term_file, term) = if spec.mode.begins_epoch() {
            let term_file = TermFile { term: old.term + 1, primary: true, ..TermFile::default() };
            (spec.address, term_file, term_file.term)
        } else {
            let Some(leader) = spec.peers.iter().find(|peer| Some(peer.seat) == spec.leader) else {
                return Err(EngineError::failed("the primary has not given its address"));
            };
            let term_file = TermFile { term: old.term, offset: old.offset, ..TermFile::default() };
            (leader.address, term_file, 0)
        };
        if term_file != old {
            term_file.save(seat).await?;
        }
        let passwords = self.context.passwords("slotinit valkey account", spec.epoch);
        let server = config::server(&self.options, seat, spec, &passwords, primary);
        let mut server = self.command("server.conf", &server)?;
        server.arg("--dir").arg(seat.data());
        let sentinel = config::sentinel(&self.options, spec, &passwords, primary, term);
        let mut sentinel = self.command("sentinel.conf", &sentinel)?;
        sentinel.args(["--sentinel", "--dir"]).arg(&*self.private);
        let instance = Instance::new(seat, spec, &passwords[0], term_file);
        self.instance = Rc::new(Mutex::new(Some(instance)));
        self.processes.start(&self.context, seat, server)?;
        self.processes.start(&self.context, seat, sentinel)?;
        Ok(self.processes.running(ValkeyObserver::new(self.instance.clone())))
    }

    async fn open(&mut self) -> Result<Option<Upkeep>, EngineError> {
        let mut instance = self.lock().await?;
        if let Some(command) = self.options.accounts.once_loaded() {
            instance.send(&command).await?;
        }
        instance.open().await?;
        Ok(None)
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, EngineError> {
        let start = Instant::now();
        let flush = async {
            let instance = self.instance.lock().await.take();
            match instance {
                Some(mut instance) => instance.flush(None).await,
                None => Ok(()),
            }
        };
        if let Ok(Err(error)) = timeout(limit / 2, flush).await {
            tracing::debug!("the last writes may be only here: {error}");
        }
        self.processes.stop(&self.context, limit.saturating_sub(start.elapsed())).await
    }

    fn handover(&mut self) -> Option<&mut dyn Handover> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl Handover for Valkey {
    async fn prefer(&mut self, successor: &Peer) -> Result<(), EngineError> {
        self.lock().await?.prefer(successor).await
    }

    async fn hand_over(&mut self, successor: &Peer, _: &[Peer]) -> Result<(), EngineError> {
        // The wait for a slow observation must not use up the time of the handover.
        let Ok(instance) = timeout(timing::PROBE, self.lock()).await else {
            return Err(EngineError::Unreachable("the engine does not answer in time".into()));
        };
        instance?.hand_over(successor).await
    }
}
