//! RabbitMQ 4 on Khepri. `docs/rabbitmq.md` says what it sets, and why.
//!
//! The work on queues and members is done inside the node, by the Erlang modules in `node/`.

mod archive;
pub(super) mod blueprint;
mod config;
mod distribution;
mod feature_flags;
mod listener;
mod log;
mod node;
mod observer;
mod passwords;

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;

pub use self::archive::Archive;
use self::config::Config;
use self::feature_flags::FeatureFlags;
use self::node::{Request, Socket};
use self::observer::RabbitMqObserver;
use super::support::passwords::Passwords;
use super::support::private::Private;
use super::support::processes::Processes;
use super::support::registered::{self, Run};
use super::support::upkeep::Round;
use super::support::{KEEPS_THE_LOG, argv, has, import, not_running, variables};
use super::{
    Context, Engine, EngineTraits, HostNames, Inspection, Member, Members, Profile, RegistryEngine,
    Running, StartMode, StartSpec, Upkeep,
};
use crate::core::engine::numbered_host;
use crate::core::protocol::registry::RegistryOptions;
use crate::core::registry::RegistryChange;
use crate::core::{Scheme, SeatId, timing};
use crate::error::{EngineError, FatalError};
use crate::process::Exit;
use crate::storage::{SeatDir, Version};

pub const PROFILE: Profile = Profile {
    name: "rabbitmq",
    volume: "/var/lib/rabbitmq",
    user: Some("rabbitmq"),
    cannot_have_witness: Some(KEEPS_THE_LOG),
    scheme: Scheme::Registry(RegistryOptions {
        in_turn: false,
        majority: true,
        together: false,
        only_copies: true,
        elects: false,
    }),
    forwarded: &[],
    stray_folders: &[""],
    stray_names: &["mnesia"],
    command: |line| argv::command(line, &["rabbitmq-server"]),
    is_query: argv::is_query,
};

const USER: &str = "RABBITMQ_DEFAULT_USER";
const PASSWORD: &str = "RABBITMQ_DEFAULT_PASS";
const VHOST: &str = "RABBITMQ_DEFAULT_VHOST";
/// Until this file is there, the node has neither founded its cluster nor joined one.
const JOINED: &str = "slotinit-joined";
/// Between rounds of upkeep. Each lists the queues, and starts no process.
const ROUND: Duration = Duration::from_secs(10);

struct RabbitMq {
    context: Context,
    private: Private,
    socket: Socket,
    config: Config,
    passwords: Passwords,
    processes: Processes,
    run: Option<Run>,
    is_open: bool,
    /// This run has yet to write [`JOINED`]. The observer reads it.
    lacks_marker: Rc<Cell<bool>>,
}

pub async fn prepare(context: Context) -> Result<Member, FatalError> {
    let private = Private::shown(context.owner())?;
    node::compile(&context, &private).await?;
    let config = Config::read(&context, &private).await?;
    Ok(Member::Registry(Box::new(RabbitMq {
        context,
        socket: Socket::new(&private),
        private,
        passwords: Passwords::new(passwords::read(&config.default_user)),
        config,
        processes: Processes::default(),
        run: None,
        is_open: false,
        lacks_marker: Rc::default(),
    })))
}

fn node_name(number: u32) -> String {
    format!("rabbit@{}", numbered_host(number))
}

fn feature_flags(run: &Run) -> FeatureFlags {
    FeatureFlags::of(&run.seat, &node_name(run.number))
}

impl RabbitMq {
    fn run(&self) -> Result<&Run, EngineError> {
        self.run.as_ref().ok_or_else(not_running)
    }

    /// What `node/slotinit.erl` needs to know of this start.
    fn settings(&self, run: &Run) -> Result<String, EngineError> {
        let live: Vec<String> = run.live().map(node_name).collect();
        let start = match run.spec.mode {
            StartMode::Bootstrap => "bootstrap",
            StartMode::Join if live.is_empty() => {
                return Err(EngineError::Unreachable("no member is live to join".into()));
            }
            StartMode::Join => "join",
            StartMode::Resume => "resume",
            StartMode::Recover => "recover",
        };
        let on_bootstrap = |name| match run.spec.mode {
            StartMode::Bootstrap => variables::get(name),
            _ => Ok(None),
        };
        let settings = json!({
            "start": start,
            "live": live,
            "certificate": self.private.join(crate::tls::SERVER),
            "allows_classic": self.config.allows_classic,
            "default_user": on_bootstrap(USER)?,
            "default_pass": on_bootstrap(PASSWORD)?,
            "default_vhost": on_bootstrap(VHOST)?,
        });
        Ok(settings.to_string())
    }

    /// The server and its tools all read this file. It takes in the user's own.
    fn env_file(&self, run: &Run) -> Result<String, EngineError> {
        let users_file = self.config.env_file.to_string_lossy();
        let users_file = shlex::try_quote(&users_file).map_err(EngineError::config)?;
        let tls =
            if run.spec.encrypts { distribution::variables(&self.private) } else { String::new() };
        Ok(format!(
            "if [ -f {users_file} ]; then . {users_file}; fi\nNODENAME={}\n{tls}",
            node_name(run.number)
        ))
    }

    async fn write_marker(&self) -> Result<(), EngineError> {
        if self.lacks_marker.get() {
            feature_flags(self.run()?).back_up().await.map_err(EngineError::failed)?;
            self.run()?.write_marker(JOINED).await?;
            self.lacks_marker.set(false);
        }
        Ok(())
    }

    fn start_upkeep(&self, run: &Run) -> Upkeep {
        let (socket, flags) = (self.socket.clone(), feature_flags(run));
        Upkeep::start(move |duty| {
            let (socket, flags) = (socket.clone(), flags.clone());
            let is_settled = duty.all_synced && duty.one_version;
            let request = Request::Upkeep { is_coordinator: duty.is_coordinator, is_settled };
            async move {
                let risks = socket.ask(request, timing::ACTION).await?;
                flags.back_up().await.map_err(EngineError::failed)?;
                Ok(Round { risks, pause: ROUND })
            }
        })
    }
}

#[async_trait(?Send)]
impl Engine for RabbitMq {
    fn traits(&self) -> EngineTraits {
        EngineTraits {
            version: self.config.version,
            host_names: HostNames::ByNumber,
            agrees_on_encryption: true,
            passwords: self.passwords.stamp(&self.context.secrets),
            cannot_adopt: Some(
                "a node's data is tied to its name. Start on empty volumes, import the old node's \
                 definitions, and move its messages with a shovel",
            ),
            ..EngineTraits::default()
        }
    }

    async fn can_open(
        &mut self,
        _: &SeatDir,
        _: &Path,
        last: Option<Version>,
    ) -> Result<(), EngineError> {
        match last {
            Some(last) => config::check_upgrade(last, self.config.version),
            None => Ok(()),
        }
    }

    async fn is_log_whole(&mut self, seat: &SeatDir) -> Result<bool, EngineError> {
        let damage = log::find_damage(seat).await.map_err(EngineError::failed);
        let damage = damage.map_err(|error| error.within("cannot read the engine's logs"))?;
        if let Some(path) = &damage {
            ::log::warn!("the log at {} is cut short or garbled", path.display());
        }
        Ok(damage.is_none())
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, EngineError> {
        registered::inspection(seat, has(seat, JOINED).await?).await
    }

    /// The node makes its first data as it starts, so this only checks that it will have an account.
    async fn create(&mut self, seat: &SeatDir) -> Result<(), EngineError> {
        if variables::get(PASSWORD)?.is_none() && !self.config.has_account {
            let why = format!("the first start needs an account. Set {PASSWORD}_FILE");
            return Err(EngineError::Config(why));
        }
        Ok(import::forget(seat).await?)
    }

    async fn start(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<Running, EngineError> {
        import::make_way(seat, spec).await?;
        let run = Run::begin(&self.context, seat, spec)?;
        feature_flags(&run).mend().await.map_err(EngineError::failed)?;
        let cookie = &self.context.passwords("slotinit rabbitmq cookie", spec.epoch)[0];
        self.context.write_certificates(&self.private, &[run.host(), spec.name.clone()])?;
        for (name, text) in [
            (".erlang.cookie", cookie),
            (distribution::FILE, &distribution::options(&self.private)),
            ("rabbitmq-env.conf", &self.env_file(&run)?),
            (node::SETTINGS, &self.settings(&run)?),
        ] {
            let written = self.private.write(name, text);
            written
                .map_err(|error| EngineError::Failed(format!("cannot write {name}: {error}")))?;
        }
        let mut command = node::server(&self.context, &self.private, "slotinit");
        command.env(config::ENV_FILE, self.private.join("rabbitmq-env.conf"));
        command.env("RABBITMQ_MNESIA_BASE", seat.data());
        command.env_remove(USER).env_remove(PASSWORD).env_remove(VHOST);
        self.processes.start(&self.context, seat, command)?;
        self.run = Some(run.clone());
        self.is_open = false;
        self.lacks_marker.set(matches!(spec.mode, StartMode::Bootstrap | StartMode::Join));
        Ok(self.processes.running(RabbitMqObserver {
            run,
            socket: self.socket.clone(),
            listener: self.config.listener,
            lacks_marker: self.lacks_marker.clone(),
        }))
    }

    /// A node votes as soon as it has joined. So its data must outlast a restart from then on,
    /// however long the queues take to copy.
    async fn finish_start(&mut self) -> Result<(), EngineError> {
        self.write_marker().await
    }

    async fn open(&mut self) -> Result<Option<Upkeep>, EngineError> {
        let seat = &self.run()?.seat;
        let restored = import::waiting(seat).await?;
        if let Some(path) = restored.clone() {
            self.socket.tell(Request::Import { path }, timing::LONG_REPLAY).await?;
        }
        // Until the marker is there, a crash leads to another first start, which needs the backup.
        self.write_marker().await?;
        if restored.is_some() {
            import::forget(seat).await?;
        }
        self.socket.tell(Request::Open, timing::STATEMENT).await?;
        self.is_open = true;
        let upkeep = self.start_upkeep(self.run()?);
        Ok(Some(upkeep.with_passwords(self.passwords.clone(), self.socket.clone())))
    }

    async fn stop(&mut self, mut limit: Duration) -> Result<Option<Exit>, EngineError> {
        self.run = None;
        let was_open = std::mem::take(&mut self.is_open);
        if was_open && self.processes.exit().is_none() {
            let drain = self.socket.tell(Request::Drain, timing::HANDOVER);
            limit = registered::step_before_stop(drain, limit).await;
        }
        self.processes.stop(&self.context, limit).await
    }

    fn archive(&self) -> Result<super::Archive, EngineError> {
        Ok(super::Archive::RabbitMq(Archive(self.socket.clone())))
    }

    async fn can_spare(&mut self, member: SeatId) -> Result<(), EngineError> {
        let Some(number) = self.run()?.spec.registry.number_of(member) else { return Ok(()) };
        let request = Request::Spare { node: node_name(number) };
        match self.socket.tell(request, timing::STATEMENT).await {
            Err(EngineError::Refused { text, .. }) => Err(EngineError::WouldLose(text)),
            other => other,
        }
    }

    fn note_members(&mut self, members: &Members) {
        if let Some(run) = &mut self.run {
            run.note_members(members);
        }
    }
}

#[async_trait(?Send)]
impl RegistryEngine for RabbitMq {
    async fn apply(&mut self, change: RegistryChange) -> Result<(), EngineError> {
        match change {
            RegistryChange::Add(_) => Ok(()),
            RegistryChange::Unknown => {
                Err(EngineError::failed("the change needs a newer slotinit"))
            }
            RegistryChange::Remove(number) | RegistryChange::Replace(number) => {
                self.socket.tell(Request::Forget { node: node_name(number) }, timing::ACTION).await
            }
        }
    }
}
