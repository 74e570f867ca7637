//! Valkey or Redis, with a Sentinel beside each server. `docs/valkey.md` says what it sets, and why.

mod accounts;
mod config;
mod data;
mod grammar;
mod image;
mod mark;
mod member;
mod options;
mod resp;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::private::Private;
use super::processes::Processes;
use super::{Context, Driver, Inspection, Peer, Profile, StartSpec, has, variables};
use crate::core::{EngineView, Scheme, SeatId};
use crate::error::FatalError;
use crate::process::Exit;
use crate::storage::{SeatDir, Version};
use data::{LOG, LOG_FOLDER, SNAPSHOT};
use mark::Mark;
use member::Member;
use options::Options;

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

pub struct Valkey {
    context: Context,
    version: Version,
    options: Options,
    private: Private,
    processes: Processes,
    member: Option<Member>,
}

impl Valkey {
    pub async fn prepare(mut context: Context) -> Result<Self, FatalError> {
        // With this, the image of Redis runs the server as the container's own user.
        if variables::flag("SKIP_DROP_PRIVS").map_err(FatalError::Settings)? == Some(true) {
            context.user = None;
        }
        let options = image::options(&context).map_err(FatalError::Settings)?;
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
        Ok(Self {
            private: Private::new(context.owner())?,
            context,
            version,
            options,
            processes: Processes::default(),
            member: None,
        })
    }

    /// Both programs rewrite their file, which so cannot be the user's own.
    fn command(&self, name: &str, config: &str) -> Result<Command, String> {
        self.private.write(name, config).map_err(|error| error.to_string())?;
        let mut command = self.context.program();
        command.arg(self.private.join(name));
        for variable in image::PASSWORDS {
            command.env_remove(variable);
        }
        Ok(command)
    }
}

impl Driver for Valkey {
    type Seat = SeatDir;

    fn version(&self) -> Version {
        self.version
    }

    async fn can_open(
        &mut self,
        seat: &SeatDir,
        folder: &Path,
        _: Option<Version>,
    ) -> Result<(), String> {
        let is_valkey = Path::new(&self.context.argv[0]).ends_with("valkey-server");
        if folder != seat.data() {
            self.options.refuse_inputs_in(folder)?;
        }
        self.options.names.check(seat, folder, is_valkey).await
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, String> {
        let Some(mark) = Mark::load(seat).await? else { return Ok(Inspection::Unreplicated) };
        // The server would start empty, and its replicas would copy that.
        if !has(seat, LOG_FOLDER).await? && !has(seat, LOG).await? {
            return Ok(Inspection::Incomplete);
        }
        let doubtful = mark.primary && !mark.flushed;
        Ok(Inspection::At { origin: String::new(), position: mark.position(), doubtful })
    }

    async fn initialise(&mut self, seat: &SeatDir) -> Result<(), FatalError> {
        let log = seat.replace(seat.data().join(LOG), String::new()).await;
        log.map_err(|error| FatalError::Volume(error.to_string()))
    }

    async fn start(&mut self, seat: &SeatDir, launch: &StartSpec) -> Result<(), String> {
        let old = Mark::load(seat).await?;
        if old.is_none() && launch.join.is_none() {
            self.options.names.take_over(seat).await?;
        }
        let old = old.unwrap_or_default();
        let (primary, mark, term) = match &launch.join {
            None => {
                let mark = Mark { term: old.term + 1, primary: true, ..Mark::default() };
                (launch.address, mark, mark.term)
            }
            Some(peers) => {
                let leader = peers.iter().find(|peer| Some(peer.seat) == launch.leader);
                let mark = Mark { term: old.term, offset: old.offset, ..Mark::default() };
                (leader.ok_or("the primary has not given its address")?.address, mark, 0)
            }
        };
        if mark != old {
            mark.save(seat).await?;
        }
        let passwords = self.context.passwords("slotinit valkey account", launch.epoch);
        let server = config::server(&self.options, seat, launch, &passwords, primary);
        let mut server = self.command("server.conf", &server)?;
        server.arg("--dir").arg(seat.data());
        let sentinel = config::sentinel(&self.options, launch, &passwords, primary, term);
        let mut sentinel = self.command("sentinel.conf", &sentinel)?;
        sentinel.args(["--sentinel", "--dir"]).arg(&*self.private);
        self.member = Some(Member::new(seat, launch, &passwords[0], mark));
        [server, sentinel]
            .into_iter()
            .try_for_each(|it| self.processes.start(&self.context, seat, it))
    }

    fn exit(&self) -> Option<Exit> {
        self.processes.exit()
    }

    async fn look(&mut self, members: &BTreeSet<SeatId>) -> Option<EngineView> {
        let view = self.member.as_mut()?.view(members).await;
        view.inspect_err(|error| tracing::debug!("no view: {error}")).ok()
    }

    async fn open(&mut self) -> Result<(), String> {
        let member = self.member.as_mut().ok_or("it does not run")?;
        if let Some(command) = self.options.accounts.once_loaded() {
            member.send(&command).await?;
        }
        member.open().await
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, String> {
        let start = Instant::now();
        if let Some(mut member) = self.member.take()
            && let Ok(Err(error)) = timeout(limit / 2, member.flush(None)).await
        {
            tracing::debug!("the last writes may be only here: {error}");
        }
        self.processes.stop(&self.context, limit.saturating_sub(start.elapsed())).await
    }

    async fn prefer(&mut self, successor: &Peer) -> Result<(), String> {
        self.member.as_mut().ok_or("it does not run")?.prefer(successor).await
    }

    async fn hand_over(&mut self, successor: &Peer, _: &[Peer]) -> Result<(), String> {
        self.member.as_mut().ok_or("it does not run")?.hand_over(successor).await
    }
}
