//! Valkey or Redis, whose primary the agents elect. `docs/valkey.md` says what it sets, and why.
//!
//! The server listens only on a socket of slotinit's. Clients reach it through the [`gate`], which
//! holds each reply until a [`barrier`] has passed. Replicas reach it through a [`tunnel`].

mod accounts;
mod archive;
mod barrier;
pub(super) mod blueprint;
mod config;
mod data;
mod gate;
mod grammar;
mod image;
mod marker;
mod observer;
mod options;
mod resp;
mod sentinel;
mod server;
#[cfg(test)]
mod tests;
mod trial;
mod tunnel;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::support::private::Private;
use super::support::processes::Processes;
use super::support::{has, not_running, variables};
use super::{
    Context, ElectedEngine, Engine, EngineTraits, Inspection, Member, Profile, Running, StartSpec,
    Upkeep,
};
use crate::core::ballot::{LogPosition, TermEnds};
use crate::core::engine::Predecessor;
use crate::core::replication::{LogEnd, Quorum, Source};
use crate::core::report::Topology;
use crate::core::{Scheme, timing};
use crate::error::{EngineError, FatalError};
use crate::process::{Exit, Signal};
use crate::random;
use crate::storage::{SeatDir, Version};
use crate::tls::{Acceptor, Connector};
pub use archive::Archive;
use data::{LOG, LOG_FOLDER, MEMBERS_DATA, SNAPSHOT};
use gate::Gate;
use observer::ValkeyObserver;
use options::Options;
use resp::Login;
use server::Server;
use tunnel::Entrance;

pub const PROFILE: Profile = Profile {
    name: "valkey",
    volume: "/data",
    user: Some("valkey"),
    cannot_have_witness: None,
    scheme: Scheme::Election,
    forwarded: &[],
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

const LEAVING_SENTINEL: &str = "To leave Sentinel: take a backup, scale the service to zero, and \
    deploy this image on the same volumes";

struct Valkey {
    context: Context,
    driver: &'static str,
    version: Version,
    options: Options,
    private: Private,
    login: Login,
    gate: Gate,
    entrance: Entrance,
    /// The two ends of the tunnels' TLS.
    acceptor: Acceptor,
    connector: Connector,
    processes: Processes,
    server: Option<Server>,
}

pub async fn prepare(mut context: Context, profile: &Profile) -> Result<Member, FatalError> {
    // With this, the image of Redis runs the server as the container's own user.
    if variables::flag("SKIP_DROP_PRIVS")? == Some(true) {
        context.user = None;
    }
    let options = image::options(&context)?;
    let mut ask = context.program();
    ask.arg("--version");
    let (version @ [major, minor], _) = context.release(ask, " v=").await?;
    // Before that, a replica does not say whether its log is on its disk.
    if version < [7, 2] {
        return Err(FatalError::Settings(format!(
            "this image has version {major}.{minor} of the engine. Use Valkey, or Redis 7.2 or later"
        )));
    }
    trial::run(&context, &options).await?;
    options.notices.iter().for_each(|notice| log::info!("{notice}"));
    let private = Private::new(context.owner())?;
    let login = Login { socket: private.join("server.sock"), password: random::text() };
    let (acceptor, connector) = context.tls.between_members();
    Ok(Member::Election(Box::new(Valkey {
        gate: Gate::new(&login.socket, &options, context.tls.for_clients(), context.owner()),
        acceptor,
        connector,
        entrance: Entrance::default(),
        driver: profile.name,
        private,
        login,
        context,
        version,
        options,
        processes: Processes::default(),
        server: None,
    })))
}

impl Valkey {
    fn server(&mut self) -> Result<&mut Server, EngineError> {
        self.server.as_mut().ok_or_else(not_running)
    }

    /// Readies a server that is a replica of nobody, unless there is a source.
    fn command(&self, seat: &SeatDir, server: &Server) -> Result<Command, EngineError> {
        let config = config::server(&self.options, seat, &self.login, server);
        self.private.write("server.conf", config)?;
        let mut command = self.context.program();
        command.arg(self.private.join("server.conf")).arg("--dir").arg(seat.data());
        for variable in image::PASSWORDS {
            command.env_remove(variable);
        }
        Ok(command)
    }

    /// Loads the data in a server that nobody can reach. If that ends, its last words name the damage.
    async fn load(&self, seat: &SeatDir) -> Result<LogPosition, EngineError> {
        let mut server = Server::new(self, seat, None)?;
        let mut command = self.command(seat, &server)?;
        command.args(["--logfile", "", "--loglevel", "warning"]);
        let how = self.context.spawn(Some(seat));
        let found = tokio::select! {
            end = server.fence() => end.map(|end| end.position),
            ended = self.context.supervisor.capture(command, &how) => {
                let (_, output) = ended.map_err(EngineError::failed)?;
                Err(EngineError::BadData(format!("the server cannot load it: {}", trial::last_words(&output))))
            }
        };
        self.context.kill_all().await?;
        found
    }
}

#[async_trait(?Send)]
impl Engine for Valkey {
    fn traits(&self) -> EngineTraits {
        let predecessor =
            Predecessor { driver: self.driver, needs_order: false, steps: LEAVING_SENTINEL };
        EngineTraits {
            version: self.version,
            predecessor: Some(predecessor),
            ..EngineTraits::default()
        }
    }

    fn serve_clients(&mut self, topology: &watch::Sender<Topology>) -> Result<(), FatalError> {
        if !self.context.is_witness {
            self.gate.listen()?;
            self.entrance.listen(&self.login, self.acceptor.clone())?;
        }
        let credentials = self.options.accounts.of_sentinel.clone();
        sentinel::listen(credentials, self.context.tls.for_clients(), topology.subscribe())
    }

    fn client_ports(&self) -> Vec<u16> {
        [config::PORT].into_iter().chain(self.options.tls_port).collect()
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

    async fn is_log_whole(&mut self, seat: &SeatDir) -> Result<bool, EngineError> {
        marker::ends_with_a_command(seat).await
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, EngineError> {
        let (position, doubtful) = if has(seat, MEMBERS_DATA).await? {
            (self.load(seat).await?.rank(), false)
        } else if let Some(position) = data::position_under_sentinel(seat).await? {
            // Those positions order all copies, so none of them is a rival of the freshest.
            (position, true)
        } else {
            return Ok(Inspection::Unreplicated);
        };
        Ok(Inspection::At { origin: String::new(), position, doubtful })
    }

    async fn create(&mut self, seat: &SeatDir) -> Result<(), EngineError> {
        Ok(seat.replace(seat.data().join(LOG), String::new()).await?)
    }

    async fn start(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<Running, EngineError> {
        if !has(seat, MEMBERS_DATA).await? {
            self.options.names.take_over(seat).await?;
        }
        let server = Server::new(self, seat, Some(spec))?;
        self.processes.start(&self.context, seat, self.command(seat, &server)?)?;
        let observer = ValkeyObserver::new(&self.login, &server, !self.options.allows_unsafe);
        self.server = Some(server);
        Ok(self.processes.running(observer))
    }

    async fn open(&mut self) -> Result<Option<Upkeep>, EngineError> {
        let rules = self.options.accounts.once_loaded();
        self.server()?.open(rules).await?;
        Ok(None)
    }

    fn archive(&self) -> Result<super::Archive, EngineError> {
        let (login, server) = (self.login.clone(), self.context.argv[0].clone());
        Ok(super::Archive::Valkey(Archive {
            login,
            server,
            modules: self.options.module_arguments(),
            client: format!("{}-cli", self.driver),
        }))
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, EngineError> {
        let began = Instant::now();
        if let Some(mut server) = self.server.take() {
            let _ = timeout(limit.min(timing::HANDOVER_CALL), server.send_the_rest()).await;
        }
        // The server refuses to stop while it writes its first log after a copy, and forgets the signal.
        let insist = self.processes.repeat_signal(Signal::TERM, timing::STOP_AGAIN);
        tokio::select! {
            biased;
            exit = self.processes.stop(&self.context, limit.saturating_sub(began.elapsed())) => exit,
            never = insist => never,
        }
    }
}

#[async_trait(?Send)]
impl ElectedEngine for Valkey {
    async fn fence(&mut self) -> Result<LogEnd, EngineError> {
        self.server()?.fence().await
    }

    async fn follow(&mut self, source: &Source) -> Result<(), EngineError> {
        self.server()?.point_at(Some(source)).await
    }

    async fn promote(&mut self, quorum: &Quorum) -> Result<(), EngineError> {
        self.server()?.promote(quorum).await
    }

    async fn confirm(&mut self, quorum: &Quorum) -> Result<(), EngineError> {
        self.server()?.confirm(quorum).await
    }

    async fn keep_excess(
        &mut self,
        own: LogPosition,
        primary: &TermEnds,
    ) -> Result<(), EngineError> {
        let seat = &self.server()?.seat;
        let last = marker::log_files(seat).await?.pop();
        let note = crate::core::seat::note_of_excess(own, primary);
        Ok(seat.copy_aside(last.into_iter().map(|(path, _)| path).collect(), note).await?)
    }

    /// A replica replaces its data by itself.
    async fn rewind(&mut self, _: &SeatDir, _: &StartSpec) -> Result<(), EngineError> {
        Ok(())
    }

    async fn copy(&mut self, _: &SeatDir, _: &StartSpec) -> Result<(), EngineError> {
        Ok(())
    }
}
