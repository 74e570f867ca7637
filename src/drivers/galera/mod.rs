//! MariaDB with Galera. `docs/galera.md` says what it sets, and why.

mod accounts;
mod data;
mod first_data;
mod options;
mod server;
mod sql;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use tokio::time::timeout;

use super::{Context, Driver, Found, Launch, Profile};
use crate::decide::{EngineId, Scheme, SeatId, View};
use crate::failure::Failure;
use crate::process::{Child, Exit, Signal};
use crate::timing;
use crate::volume::{SeatDir, Version};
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
}

impl Galera {
    pub async fn prepare(context: Context) -> Result<Self, Failure> {
        let server = Server::prepare(context).await?;
        Ok(Self { session: server.own_session(), server, run: None })
    }

    /// What MariaDB would do at its start, had we not kept its clients out until now.
    async fn after_opening(&self, run: &Run) -> Result<(), String> {
        let upgraded =
            data::upgraded_to(&run.seat, run.source).await.map_err(|error| error.to_string())?;
        if upgraded.is_none_or(|old| old < self.server.version) && accounts::may_upgrade() {
            tracing::info!("upgrading the system tables");
            let mut upgrade = self.server.client("mariadb-upgrade");
            upgrade.args(["--skip-write-binlog", "--upgrade-system-tables", "--force"]);
            self.server.finish(upgrade, &run.seat).await?;
        }
        if let Some(path) = &self.server.user_init_file {
            let mut client = self.server.client("mariadb");
            client.stdin(File::open(path).map_err(|error| format!("init_file {path}: {error}"))?);
            self.server.finish(client, &run.seat).await?;
        }
        Ok(())
    }
}

impl Driver for Galera {
    type Seat = SeatDir;

    fn version(&self) -> Version {
        self.server.version
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Found, String> {
        data::inspect(&self.server, seat).await
    }

    async fn initialise(&mut self, seat: &SeatDir) -> Result<(), Failure> {
        first_data::make(&self.server, seat).await
    }

    async fn start(&mut self, seat: &SeatDir, launch: &Launch) -> Result<(), String> {
        let context = &self.server.context;
        let origin = data::ready(seat, launch).await.map_err(|error| error.to_string())?;
        let command = self.server.member(seat, launch).map_err(|error| error.to_string())?;
        let child = context.supervisor.spawn_main(command, &context.spawn(Some(seat)));
        self.run = Some(Run {
            child: child.map_err(|failure| failure.to_string())?,
            seat: seat.clone(),
            origin,
            source: launch.join.iter().flatten().map(|peer| peer.version).min(),
        });
        Ok(())
    }

    fn exit(&self) -> Option<Exit> {
        self.run.as_ref()?.child.exit()
    }

    async fn look(&mut self, _: &BTreeSet<SeatId>) -> Option<View> {
        let view = self.session.view().await;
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

    async fn settle(&mut self) -> Result<View, String> {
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
        Ok(())
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, String> {
        self.session.close();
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
        if let Some(Run { seat, origin: Some(origin), .. }) = self.run.take()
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
