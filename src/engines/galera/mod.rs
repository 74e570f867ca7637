//! MariaDB with Galera. `docs/galera.md` says what it sets, and why.

mod accounts;
mod config;
mod data;
mod first_data;
mod healthcheck;
mod log;
mod options;
mod server;
mod sql;
mod tables;
mod wishes;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{Context, Driver, Inspection, Profile, StartSpec, Upkeep};
use crate::core::timing;
use crate::core::{EngineId, EngineView, Scheme, SeatId};
use crate::error::FatalError;
use crate::process::{Child, Exit, Signal};
use crate::storage::{SeatDir, Version};
use server::Server;
use sql::Session;

const PROGRAM: &str = "mariadbd";

pub const PROFILE: Profile = Profile {
    name: "galera",
    volume: "/var/lib/mysql",
    user: Some("mysql"),
    scheme: Scheme::Group,
    // The official image keeps the data at the volume's root, and Bitnami's a level or two down.
    stray_folders: &["", "data", "mariadb/data"],
    stray_names: &["mysql", "ibdata1", data::STATE],
    command,
    is_query,
};

fn command(argv: &[OsString]) -> Option<Vec<OsString>> {
    let (first, rest) = argv.split_first()?;
    let default = |args: &[OsString]| Some([&[PROGRAM.into()], args].concat());
    if first.as_encoded_bytes().starts_with(b"-") {
        return default(argv);
    }
    match Path::new(first).file_name()?.to_str()? {
        // Images of MariaDB 11 no longer have the old name.
        _ if first == "mysqld" => default(rest),
        "mariadbd" | "mysqld" => Some(argv.to_vec()),
        "docker-entrypoint.sh" => command(rest),
        _ => None,
    }
}

fn is_query(argv: &[OsString]) -> bool {
    let queries = ["-?", "--help", "-V", "--version", "--print-defaults"];
    argv.iter().any(|arg| queries.iter().any(|query| arg == query))
}

pub struct Galera {
    server: Server,
    session: Session,
    may_upgrade: bool,
    run: Option<Run>,
}

/// One run of the server.
struct Run {
    child: Child,
    seat: SeatDir,
    /// The data's origin, if Galera vouched for it before this run.
    origin: Option<String>,
    /// The oldest version among the members that it may have copied from.
    source: Option<Version>,
    address: IpAddr,
    log_ended: oneshot::Receiver<()>,
    /// Set once clients are let in.
    open: Option<Open>,
}

struct Open {
    upkeep: Option<Upkeep>,
    client_fault: Option<String>,
    check_at: Instant,
}

impl Galera {
    pub async fn prepare(context: Context) -> Result<Self, FatalError> {
        let server = Server::prepare(context).await?;
        let may_upgrade = accounts::may_upgrade().map_err(FatalError::Settings)?;
        Ok(Self { session: server.own_session(), server, may_upgrade, run: None })
    }

    async fn launch(&self, seat: &SeatDir, launch: &StartSpec) -> io::Result<Run> {
        let context = &self.server.context;
        if launch.join.is_some() {
            tables::guard(seat).await?;
        }
        let origin = data::ready(seat, launch).await?;
        let mut command = self.server.member(seat, launch)?;
        let log_ended = log::censor(&mut command)?;
        let child = context.supervisor.spawn_main(command, &context.spawn(Some(seat)));
        Ok(Run {
            child: child.map_err(io::Error::other)?,
            seat: seat.clone(),
            origin,
            source: launch.join.iter().flatten().map(|peer| peer.version).min(),
            address: launch.address,
            log_ended,
            open: None,
        })
    }

    async fn check_for_clients(&mut self) -> Result<(), String> {
        if let Some(Run { open: Some(open), address, .. }) = &mut self.run
            && Instant::now() >= open.check_at
        {
            open.client_fault = self.session.client_fault(*address).await?;
            open.check_at = Instant::now() + timing::PROBE;
        }
        Ok(())
    }

    /// What MariaDB would do at its start, had we not kept its clients out until now.
    async fn after_opening(&self, run: &Run) -> Result<(), String> {
        let upgraded =
            data::upgraded_to(&run.seat, run.source).await.map_err(|error| error.to_string())?;
        if upgraded.is_none_or(|old| old < self.version()) && self.may_upgrade {
            tracing::info!("upgrading the system tables");
            let mut upgrade = self.server.client("mariadb-upgrade");
            upgrade.args(["--skip-write-binlog", "--upgrade-system-tables", "--force"]);
            self.server.finish(upgrade, &run.seat).await?;
        }
        if let Some(path) = &self.server.wishes.init_file {
            let ran = self.server.finish(self.server.client_on(path), &run.seat).await;
            ran.map_err(|why| format!("the init_file {path} fails: {why}"))?;
        }
        run.seat.release_kept().await.map_err(|error| error.to_string())?;
        healthcheck::link(&self.server, &run.seat).await.map_err(|error| error.to_string())
    }
}

impl Driver for Galera {
    type Seat = SeatDir;

    fn version(&self) -> Version {
        self.server.wishes.version
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, String> {
        data::inspect(&self.server, seat).await
    }

    async fn initialise(&mut self, seat: &SeatDir) -> Result<(), FatalError> {
        first_data::make(&self.server, seat).await
    }

    async fn start(&mut self, seat: &SeatDir, launch: &StartSpec) -> Result<(), String> {
        self.run = Some(self.launch(seat, launch).await.map_err(|error| error.to_string())?);
        Ok(())
    }

    async fn can_open(
        &mut self,
        seat: &SeatDir,
        folder: &Path,
        _: Option<Version>,
    ) -> Result<(), String> {
        data::check_maker(seat, folder, self.version()).await
    }

    fn client_fault(&self) -> Option<String> {
        self.run.as_ref()?.open.as_ref()?.client_fault.clone()
    }

    fn upkeep(&self) -> Option<&Upkeep> {
        self.run.as_ref()?.open.as_ref()?.upkeep.as_ref()
    }

    fn exit(&self) -> Option<Exit> {
        self.run.as_ref()?.child.exit()
    }

    async fn look(&mut self, _: &BTreeSet<SeatId>) -> Option<EngineView> {
        let view = match self.check_for_clients().await {
            Ok(()) => self.session.view().await,
            Err(error) => Err(error),
        };
        view.inspect_err(|error| tracing::debug!("no view: {error}")).ok()
    }

    async fn evict(&mut self, engines: &BTreeSet<EngineId>) -> Result<(), String> {
        for EngineId(uuid) in engines {
            let option = sql::text(&format!("evs.evict={uuid}"));
            self.session.run(&format!("SET GLOBAL wsrep_provider_options={option}")).await?;
        }
        Ok(())
    }

    async fn pardon(&mut self) -> Result<(), String> {
        self.session.run("SET GLOBAL wsrep_provider_options='evs.evict='").await
    }

    async fn settle(&mut self) -> Result<EngineView, String> {
        self.session.await_cluster().await?;
        let view = self.session.view().await?;
        // Applied writes are committed without a flush, since another member has them too.
        self.session.run("FLUSH LOCAL ENGINE LOGS").await?;
        Ok(view)
    }

    async fn open(&mut self) -> Result<(), String> {
        self.session.run("SET GLOBAL wsrep_reject_queries=NONE").await?;
        if let Some(run) = &self.run
            && let Err(error) = self.after_opening(run).await
        {
            tracing::error!(
                "{error}. The member serves all the same, and tries again at its next start"
            );
        }
        if let Some(run) = &mut self.run {
            let watches = !self.server.wishes.allows_unsafe;
            let upkeep = watches.then(|| tables::watch(self.server.own_session()));
            run.open = Some(Open { upkeep, client_fault: None, check_at: Instant::now() });
        }
        Ok(())
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, String> {
        self.session.close();
        self.run.iter_mut().for_each(|run| run.open = None);
        // Until it has made its socket, mariadbd puts off or ignores TERM, and applies no write.
        let listens = || self.server.socket.exists();
        let was_running = self.exit().is_none();
        let mut exit = None;
        if let Some(Run { child, .. }) = &self.run {
            child.signal(Signal::TERM);
            if listens() {
                exit = timeout(limit, child.wait()).await.ok().or_else(|| {
                    tracing::warn!("the engine did not stop in time, and is killed");
                    Some(Exit::KILLED)
                });
            } else {
                let _ = timeout(limit.min(timing::DEAF_ENGINE), child.wait()).await;
            }
        }
        self.server.context.kill_all().await?;
        let Some(Run { seat, origin, log_ended, .. }) = self.run.take() else { return Ok(exit) };
        // Its last lines say why it ended, and the task may end next.
        let _ = timeout(timing::STEADY, log_ended).await;
        if let Some(origin) = origin
            && was_running
            && exit.is_none()
            && !listens()
            && let Err(error) = data::undo_request(&seat, &origin).await
        {
            tracing::warn!("{error}. The next start takes a full copy");
        }
        Ok(exit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engine_is_known_however_it_is_called() {
        let called = |line: &str| {
            let argv: Vec<OsString> = line.split(' ').map(Into::into).collect();
            command(&argv).map(|argv| argv.join(" ".as_ref()).into_string().unwrap())
        };
        for line in
            ["mariadbd --x=/a", "mysqld --x=/a", "--x=/a", "docker-entrypoint.sh mariadbd --x=/a"]
        {
            assert_eq!(called(line).as_deref(), Some("mariadbd --x=/a"), "{line}");
        }
        assert_eq!(called("/usr/sbin/mariadbd").as_deref(), Some("/usr/sbin/mariadbd"));
        for line in ["bash", "sh -c mariadbd", "docker-entrypoint.sh bash", "mariadbd-safe"] {
            assert_eq!(called(line), None, "{line}");
        }
    }
}
