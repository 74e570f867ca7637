//! MariaDB with Galera. `docs/galera.md` says what it sets, and why.

mod accounts;
mod arbitrator;
mod archive;
pub(super) mod blueprint;
mod config;
mod data;
mod first_data;
mod healthcheck;
mod log;
mod observer;
mod options;
mod passwords;
mod preview;
mod server;
mod settings;
mod sql;
mod tables;
mod upkeep;
mod wire;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::support::passwords::Passwords;
use super::support::processes::Processes;
use super::{
    Context, Engine, EngineTraits, GroupEngine, Inspection, Member, Profile, Running, StartSpec,
    Upkeep,
};
use crate::core::timing;
use crate::core::{EngineId, EngineView, Scheme};
use crate::error::{EngineError, FatalError};
use crate::process::{Child, Exit, Signal};
use crate::storage::{SeatDir, Version};
pub use archive::Archive;
use archive::trim::Trimmer;
use archive::unbroken;
use observer::GaleraObserver;
use passwords::GaleraAccounts;
use server::Server;
use sql::Session;

const PROGRAM: &str = "mariadbd";

pub const PROFILE: Profile = Profile {
    name: "galera",
    volume: "/var/lib/mysql",
    user: Some("mysql"),
    cannot_have_witness: None,
    scheme: Scheme::Group,
    // The official image keeps the data at the volume's root, and Bitnami's a level or two down.
    forwarded: &[],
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

pub async fn prepare(context: Context) -> Result<Member, FatalError> {
    let server = Server::prepare(context).await?;
    let may_upgrade = accounts::may_upgrade()?;
    let session = server.own_session();
    if server.context.is_witness {
        arbitrator::check(&server).await?;
    }
    let passwords = Passwords::new(passwords::read());
    let galera = Galera {
        server,
        session,
        may_upgrade,
        passwords,
        run: None,
        arbitrator: Processes::default(),
    };
    Ok(Member::Group(Box::new(galera)))
}

struct Galera {
    server: Server,
    /// Only the steps use this session.
    session: Session,
    may_upgrade: bool,
    passwords: Passwords,
    run: Option<Run>,
    /// A witness runs this in place of a server.
    arbitrator: Processes,
}

/// One run of the server.
struct Run {
    child: Child,
    seat: SeatDir,
    /// The data's origin, if Galera vouched for it before this run.
    origin: Option<String>,
    /// The oldest version among the members that it may have copied from.
    source: Option<Version>,
    log_ended: oneshot::Receiver<()>,
}

impl Galera {
    async fn session(&mut self) -> &mut Session {
        self.session.drop_if_dead().await;
        &mut self.session
    }

    /// Does what MariaDB would do at its start, if slotinit did not keep its clients out then.
    async fn after_opening(&self, run: &Run) -> Result<(), EngineError> {
        let upgraded = data::upgraded_to(&run.seat, run.source).await?;
        if upgraded.is_none_or(|old| old < self.server.settings.version) && self.may_upgrade {
            ::log::info!("upgrading the system tables");
            let mut upgrade = self.server.client("mariadb-upgrade");
            upgrade.args(["--skip-write-binlog", "--upgrade-system-tables", "--force"]);
            self.server.finish(upgrade, &run.seat).await?;
        }
        if let Some(path) = &self.server.settings.init_file {
            let ran = self.server.finish(self.server.client_on(path), &run.seat).await;
            ran.map_err(|error| error.within(format!("the init_file {path} fails")))?;
        }
        run.seat.release_kept().await?;
        Ok(healthcheck::link(&self.server, &run.seat).await?)
    }
}

#[async_trait(?Send)]
impl Engine for Galera {
    fn traits(&self) -> EngineTraits {
        EngineTraits {
            version: self.server.settings.version,
            passwords: self.passwords.stamp(&self.server.context.secrets),
            ..EngineTraits::default()
        }
    }

    fn client_ports(&self) -> Vec<u16> {
        vec![self.server.settings.port]
    }

    async fn can_open(
        &mut self,
        seat: &SeatDir,
        folder: &Path,
        _: Option<Version>,
    ) -> Result<(), EngineError> {
        data::check_version(seat, folder, self.server.settings.version).await
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, EngineError> {
        data::inspect(&self.server, seat).await
    }

    async fn create(&mut self, seat: &SeatDir) -> Result<(), EngineError> {
        first_data::make(&self.server, seat).await
    }

    async fn start(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<Running, EngineError> {
        if self.server.context.is_witness {
            let (command, observer) = arbitrator::command(&self.server, spec)?;
            self.arbitrator.start(&self.server.context, seat, command)?;
            return Ok(self.arbitrator.running(observer));
        }
        let mut source = None;
        if !spec.mode.begins_epoch() {
            tables::guard(seat).await?;
            source = spec.peers.iter().map(|peer| peer.version).min();
        }
        let origin = data::ready(seat, spec).await?;
        if !self.server.context.has_backups {
            unbroken::forget(seat).await?;
        }
        let mut command = self.server.member(seat, spec)?;
        let log_ended = log::redact(&mut command)?;
        let context = &self.server.context;
        let child = context.supervisor.spawn_main(command, &context.spawn(Some(seat)));
        let child = child.map_err(EngineError::failed)?;
        self.run =
            Some(Run { child: child.clone(), seat: seat.clone(), origin, source, log_ended });
        let observer = GaleraObserver::new(self.server.own_session(), spec.address);
        Ok(Running { processes: vec![child], observer: Box::new(observer) })
    }

    async fn open(&mut self) -> Result<Option<Upkeep>, EngineError> {
        self.session().await.run("SET GLOBAL wsrep_reject_queries=NONE").await?;
        if let Some(run) = self.run.as_ref().filter(|_| self.server.context.has_backups) {
            unbroken::note(&run.seat, &mut self.server.own_session()).await?;
        }
        if let Some(run) = &self.run
            && let Err(error) = self.after_opening(run).await
        {
            ::log::error!(
                "{error}. The member serves all the same, and tries again at its next start"
            );
        }
        let settings = &self.server.settings;
        let watcher =
            (!settings.allows_unsafe).then(|| tables::Watcher::new(self.server.own_session()));
        let trimmer = match &self.run {
            Some(run) if settings.owns_binlog => Some(Trimmer::new(run.seat.room().await?.total)),
            _ => None,
        };
        let upkeep = upkeep::start(self.server.own_session(), watcher, trimmer);
        Ok(Some(upkeep.with_passwords(self.passwords.clone(), GaleraAccounts::new(&self.server))))
    }

    fn archive(&self) -> Result<super::Archive, EngineError> {
        Archive::new(&self.server).map(super::Archive::Galera)
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, EngineError> {
        if self.server.context.is_witness {
            return self.arbitrator.stop(&self.server.context, limit.min(timing::STATEMENT)).await;
        }
        self.session.close();
        // Until it has made its socket, mariadbd puts off or ignores TERM, and applies no write.
        let listens = || self.server.socket.exists();
        let was_running = self.run.as_ref().is_some_and(|run| run.child.exit().is_none());
        let mut exit = None;
        if let Some(Run { child, .. }) = &self.run {
            child.signal(Signal::TERM);
            if listens() {
                exit = timeout(limit, child.wait()).await.ok().or_else(|| {
                    ::log::warn!("the engine did not stop in time, and is killed");
                    Some(Exit::KILLED)
                });
            } else {
                let _ = timeout(limit.min(timing::DEAF_ENGINE), child.wait()).await;
            }
        }
        self.server.context.kill_all().await?;
        let Some(Run { seat, origin, log_ended, .. }) = self.run.take() else { return Ok(exit) };
        // Its last lines say why it ended, and the task may end next.
        let _ = timeout(timing::LAST_LINES, log_ended).await;
        if let Some(origin) = origin
            && was_running
            && exit.is_none()
            && !listens()
            && let Err(error) = data::undo_request(&seat, &origin).await
        {
            ::log::warn!("{error}. The next start takes a full copy");
        }
        Ok(exit)
    }
}

#[async_trait(?Send)]
impl GroupEngine for Galera {
    async fn evict(&mut self, engines: &BTreeSet<EngineId>) -> Result<(), EngineError> {
        let session = self.session().await;
        for EngineId(uuid) in engines {
            let option = sql::text(&format!("evs.evict={uuid}"));
            session.run(&format!("SET GLOBAL wsrep_provider_options={option}")).await?;
        }
        Ok(())
    }

    async fn clear_evictions(&mut self) -> Result<(), EngineError> {
        self.session().await.run("SET GLOBAL wsrep_provider_options='evs.evict='").await
    }

    async fn view(&mut self) -> Result<EngineView, EngineError> {
        self.session().await.view().await
    }

    async fn flush_and_view(&mut self) -> Result<EngineView, EngineError> {
        let session = self.session().await;
        session.await_cluster().await?;
        let view = session.view().await?;
        // Applied writes are committed without a flush, since another member has them too.
        session.run("FLUSH LOCAL ENGINE LOGS").await?;
        Ok(view)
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
