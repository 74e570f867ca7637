//! PostgreSQL, whose primary the agents elect. `docs/postgresql.md` says what it sets, and why.

mod access;
mod adoption;
mod archive;
pub(super) mod blueprint;
mod copy;
mod fence;
mod observer;
mod passwords;
mod primary;
mod programs;
mod records;
mod retention;
mod server;
mod settings;
mod upgrade;
mod volume;
mod wal;
mod wire;

use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use async_trait::async_trait;

use super::support::passwords::Passwords;
use super::support::private::Private;
use super::support::processes::Processes;
use super::support::{argv, has, init_scripts, not_running, variables};
use super::{
    Context, ElectedEngine, Engine, EngineTraits, Inspection, Member, Peer, Profile, Running,
    StartSpec, Upkeep,
};
use crate::config::forward::Pair;
use crate::core::ballot::{LogPosition, TermEnds};
use crate::core::engine::Predecessor;
use crate::core::replication::{LogEnd, Quorum, Source};
use crate::core::{Scheme, timing};
use crate::error::{EngineError, FatalError};
use crate::process::{Exit, Signal};
use crate::storage::{SeatDir, Version};
pub use archive::Archive;
use observer::PostgresObserver;
use passwords::PostgresAccounts;
use programs::Programs;
use server::Server;
use settings::Options;

const PORT: u16 = 5432;
/// A base backup writes this file last.
const CONTROL_FILE: &str = "global/pg_control";
const FIRST_DATA: &str = include_str!("first_data.sh");

macro_rules! steps {
    () => {
        "To leave Patroni: take a backup, scale the service to zero, deploy the image of \
         `postgres` on the same volumes, and run `slotinit adopt`"
    };
}

pub const PREDECESSOR: Predecessor =
    Predecessor { driver: "patroni", needs_order: true, steps: steps!() };
pub const RETIRED: &str =
    concat!("the driver `postgres` has replaced `patroni`, so nothing is changed. ", steps!());

pub fn profile() -> &'static Profile {
    static PROFILE: LazyLock<Profile> = LazyLock::new(|| {
        let (volume, stray_folders) = volume::find();
        Profile {
            name: "postgres",
            volume,
            user: Some("postgres"),
            cannot_have_witness: None,
            scheme: Scheme::Election,
            forwarded: &[
                Pair { listen: 5433, target: PORT, proxy: None, reads: false },
                Pair { listen: 5434, target: PORT, proxy: None, reads: true },
            ],
            stray_folders,
            stray_names: &["PG_VERSION"],
            command: |line| argv::command(line, &["postgres"]),
            is_query: |line| {
                let queries = ["-?", "--help", "--describe-config", "-V", "--version"];
                line.iter().any(|word| queries.iter().any(|query| word == query))
            },
        }
    });
    &PROFILE
}

/// What does not change while the task runs.
struct Setup {
    context: Context,
    programs: Programs,
    options: Options,
    /// It has the config files, the keys and slotinit's own socket.
    private: Private,
}

struct Postgres {
    setup: Rc<Setup>,
    never_rewinds: bool,
    passwords: Passwords,
    /// The server that was last told to keep its excess has noted where its log ends.
    can_rewind: bool,
    processes: Processes,
    server: Option<Server>,
}

pub async fn prepare(context: Context) -> Result<Member, FatalError> {
    let options = Options::read(&context)?;
    let programs = Programs::find(&context).await?;
    let private = Private::new(context.owner())?;
    volume::make_socket_folder(&context);
    Ok(Member::Election(Box::new(Postgres {
        setup: Rc::new(Setup { context, programs, options, private }),
        never_rewinds: variables::flag("POSTGRES_REWIND")? == Some(false),
        passwords: Passwords::new(passwords::read()),
        can_rewind: false,
        processes: Processes::default(),
        server: None,
    })))
}

impl Postgres {
    fn server(&mut self) -> Result<&mut Server, EngineError> {
        self.server.as_mut().ok_or_else(not_running)
    }
}

#[async_trait(?Send)]
impl Engine for Postgres {
    fn traits(&self) -> EngineTraits {
        EngineTraits {
            // The second number of a version counts only fixes.
            version: [self.setup.programs.oldest(), 0],
            never_rewinds: self.never_rewinds,
            predecessor: Some(PREDECESSOR),
            passwords: self.passwords.stamp(&self.setup.context.secrets),
            ..EngineTraits::default()
        }
    }

    fn client_ports(&self) -> Vec<u16> {
        vec![PORT]
    }

    async fn can_open(
        &mut self,
        seat: &SeatDir,
        folder: &Path,
        _: Option<Version>,
    ) -> Result<(), EngineError> {
        adoption::check(&self.setup, seat, folder).await
    }

    async fn is_log_whole(&mut self, seat: &SeatDir) -> Result<bool, EngineError> {
        wal::has_whole_segments(seat).await
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, EngineError> {
        if !has(seat, CONTROL_FILE).await? {
            return Ok(Inspection::Incomplete);
        }
        let tools = self.setup.tools_for(seat).await?;
        let control = wal::Control::read(&tools).await?;
        let end = records::last(&tools, &control).await?;
        // Records begin at multiples of 8.
        let position = LogPosition { offset: end.start.offset / 8, ..end.start }.rank();
        let doubtful = has(seat, "standby.signal").await?;
        Ok(Inspection::At { origin: control.system, position, doubtful })
    }

    async fn create(&mut self, seat: &SeatDir) -> Result<(), EngineError> {
        let Setup { context, programs, options, private } = &*self.setup;
        let method = variables::from_environment("POSTGRES_HOST_AUTH_METHOD")?.unwrap_or_default();
        let password = variables::get("POSTGRES_PASSWORD")?;
        if password.is_none() && method != "trust" {
            return Err(EngineError::config(
                "the superuser needs a password. Set POSTGRES_PASSWORD_FILE",
            ));
        }
        let user = variables::get("POSTGRES_USER")?.unwrap_or("postgres".into());
        let mut script = init_scripts::command(FIRST_DATA);
        script.args(options.arguments_for(&seat.data()));
        script.env("PATH", programs.path_with_newest()?).env("PGDATA", seat.data());
        script.env("SLOTINIT_SOCKETS", settings::socket_folders(private, volume::SOCKETS));
        let values = [
            ("POSTGRES_DB", variables::get("POSTGRES_DB")?.unwrap_or(user.clone())),
            ("POSTGRES_USER", user),
            ("POSTGRES_PASSWORD", password.unwrap_or_default()),
            ("POSTGRES_INITDB_ARGS", variables::get("POSTGRES_INITDB_ARGS")?.unwrap_or_default()),
        ];
        for (name, value) in values {
            script.env(name, value).env_remove(format!("{name}_FILE"));
        }
        access::name_the_user(private, &mut script)?;
        context.finish("initdb or an init script", script, seat).await
    }

    async fn start(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<Running, EngineError> {
        let tools = self.setup.tools_for(seat).await?;
        if spec.mode.begins_epoch() {
            adoption::take_over(&tools).await?;
        }
        let (mut server, command) = Server::prepare(tools, spec).await?;
        self.processes.start(&self.setup.context, seat, command)?;
        let running = self.processes.running(PostgresObserver::new(&server));
        server.postmaster = running.processes.first().cloned();
        self.server = Some(server);
        Ok(running)
    }

    async fn open(&mut self) -> Result<Option<Upkeep>, EngineError> {
        let server = self.server()?;
        server.open().await?;
        let (upkeep, accounts) =
            (retention::start(server.socket()), PostgresAccounts(server.socket()));
        Ok(Some(upkeep.with_passwords(self.passwords.clone(), accounts)))
    }

    /// INT ends the sessions, and sends the standbys the rest of the log. QUIT ends all at once.
    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, EngineError> {
        self.server = None;
        let (signal, limit) =
            if limit.is_zero() { (Signal::QUIT, timing::LAST_LINES) } else { (Signal::INT, limit) };
        self.processes.stop_by(signal, &self.setup.context, limit).await
    }

    fn archive(&self) -> Result<super::Archive, EngineError> {
        Archive::new(&self.setup).map(super::Archive::Postgres)
    }

    async fn prefer(&mut self, successor: &Peer) -> Result<(), EngineError> {
        self.server()?.prepare_handover(successor.seat).await
    }
}

#[async_trait(?Send)]
impl ElectedEngine for Postgres {
    async fn fence(&mut self) -> Result<LogEnd, EngineError> {
        Ok(LogEnd { position: self.server()?.fence().await?, surplus: 0 })
    }

    async fn follow(&mut self, source: &Source) -> Result<(), EngineError> {
        let server = self.server()?;
        server.source = Some(source.clone());
        server.signal_reload().await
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
        self.can_rewind = self.server()?.end_in_files.get().is_none();
        self.server()?.keep_excess(own, primary).await
    }

    async fn rewind(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<(), EngineError> {
        if !self.can_rewind {
            return Err(EngineError::failed("the data cannot be rewound, so a full copy follows"));
        }
        copy::rewind(&self.setup.tools_for(seat).await?, spec).await
    }

    async fn copy(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<(), EngineError> {
        copy::base_backup(&self.setup, seat, spec).await
    }

    async fn plan_upgrade(
        &mut self,
        seat: &SeatDir,
        undo: bool,
    ) -> Result<(u32, u32), EngineError> {
        let tools = self.setup.tools_for(seat).await?;
        Ok((tools.major, upgrade::target(&tools, undo).await?.major))
    }

    async fn prepare_upgrade(&mut self, seat: &SeatDir, undo: bool) -> Result<(), EngineError> {
        upgrade::prepare(&self.setup.tools_for(seat).await?, undo).await
    }
}
