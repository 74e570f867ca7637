//! RabbitMQ 4 on Khepri. `docs/rabbitmq.md` says what it sets, and why.
//!
//! The work on queues and members is done inside the node, by the Erlang modules in `node/`.

mod config;
mod listener;
mod log;
mod node;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use self::config::Config;
use self::node::{Request, Socket, State};
use super::numbered::{Numbered, ProbeResult, Run, Start, Steps};
use super::private::Private;
use super::upkeep::Round;
use super::{Capability, Context, Profile, Upkeep, argv, has, host_name, variables};
use crate::core::Scheme;
use crate::core::numbered::RegistryOptions;
use crate::core::registry::RegistryChange;
use crate::core::timing;
use crate::error::FatalError;
use crate::storage::{SeatDir, Version};

pub const PROFILE: Profile = Profile {
    name: "rabbitmq",
    volume: "/var/lib/rabbitmq",
    user: Some("rabbitmq"),
    scheme: Scheme::Registry(RegistryOptions {
        in_turn: false,
        majority: true,
        together: false,
        only_copies: true,
        elects: false,
    }),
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

pub struct RabbitMq {
    private: Private,
    socket: Socket,
    config: Config,
    /// This run has yet to make [`JOINED`].
    is_unmarked: bool,
}

fn node_name(number: u32) -> String {
    format!("rabbit@{}", host_name(number))
}

impl RabbitMq {
    pub async fn prepare(context: Context) -> Result<Numbered<Self>, FatalError> {
        let private = Private::shown(context.owner())?;
        node::compile(&context, &private).await?;
        let config = Config::read(&context, &private).await?;
        let (version, socket) = (config.version, Socket::new(&private));
        Ok(Numbered::new(context, version, Self { private, socket, config, is_unmarked: false }))
    }

    /// What `node/slotinit.erl` needs to know of this start.
    fn settings(&self, run: &Run) -> Result<String, String> {
        let live: Vec<String> = run.live().map(node_name).collect();
        let start = match run.start {
            Start::Bootstrap => "bootstrap",
            Start::Join if live.is_empty() => return Err("no member is live to join".into()),
            Start::Join => "join",
            Start::Resume => "resume",
            Start::Recover => "recover",
        };
        let founders = |name| match run.start {
            Start::Bootstrap => variables::get(name),
            _ => Ok(None),
        };
        let settings = json!({
            "start": start,
            "live": live,
            "allows_classic": self.config.allows_classic,
            "default_user": founders(USER)?,
            "default_pass": founders(PASSWORD)?,
            "default_vhost": founders(VHOST)?,
        });
        Ok(settings.to_string())
    }

    /// The server and its tools all read this file. It takes in the user's own.
    fn env_file(&self, run: &Run) -> Result<String, String> {
        let theirs = self.config.env_file.to_string_lossy();
        let theirs = shlex::try_quote(&theirs).map_err(|error| error.to_string())?;
        Ok(format!("if [ -f {theirs} ]; then . {theirs}; fi\nNODENAME={}\n", node_name(run.number)))
    }

    async fn mark(&mut self, run: &Run) -> Result<(), String> {
        if self.is_unmarked {
            run.mark(JOINED).await?;
            self.is_unmarked = false;
        }
        Ok(())
    }
}

impl Steps for RabbitMq {
    async fn is_whole(&self, seat: &SeatDir) -> Result<bool, String> {
        has(seat, JOINED).await
    }

    async fn initialise(&mut self, _: &Context, _: &SeatDir) -> Result<(), String> {
        if variables::get(PASSWORD)?.is_none() && !self.config.has_account {
            return Err(format!("the first start needs an account. Set {PASSWORD}_FILE"));
        }
        Ok(())
    }

    async fn can_open(
        &mut self,
        _: &SeatDir,
        _: &Path,
        last: Option<Version>,
    ) -> Result<(), String> {
        last.map_or(Ok(()), |last| config::check_upgrade(last, self.config.version))
    }

    async fn is_log_whole(&mut self, seat: &SeatDir) -> Result<bool, String> {
        let damage = log::find_damage(seat).await;
        let damage = damage.map_err(|error| format!("cannot read the engine's logs: {error}"))?;
        if let Some(path) = &damage {
            tracing::warn!("the log at {} is cut short or garbled", path.display());
        }
        Ok(damage.is_none())
    }

    async fn command(&mut self, run: &Run) -> Result<Command, String> {
        let cookie = &run.context.passwords("slotinit rabbitmq cookie", run.launch.epoch)[0];
        for (name, text) in [
            (".erlang.cookie", cookie),
            ("rabbitmq-env.conf", &self.env_file(run)?),
            (node::SETTINGS, &self.settings(run)?),
        ] {
            self.private
                .write(name, text)
                .map_err(|error| format!("cannot write {name}: {error}"))?;
        }
        self.is_unmarked = matches!(run.start, Start::Bootstrap | Start::Join);
        let mut command = node::server(&run.context, &self.private, "slotinit");
        command.env(config::ENV_FILE, self.private.join("rabbitmq-env.conf"));
        command.env("RABBITMQ_MNESIA_BASE", run.seat.data());
        command.env_remove(USER).env_remove(PASSWORD).env_remove(VHOST);
        Ok(command)
    }

    async fn probe(&mut self, run: &Run) -> Result<ProbeResult, String> {
        let state = self.socket.try_ask(Request::State, timing::PROBE).await?;
        let State { serves, is_clustered, synced } = state.unwrap_or_default();
        // A node that has lost its metadata boots as a cluster of its own.
        let entries = run.launch.registry.entries.iter();
        let has_fellows =
            entries.filter(|(_, place)| place.counts).any(|(it, _)| *it != run.number);
        let serves = serves
            && (is_clustered || !has_fellows)
            && self.config.listener.answers(run.launch.address).await?;
        // From here on it votes, so its data must outlast a restart, however long the queues take.
        if serves && run.start == Start::Join {
            self.mark(run).await?;
        }
        Ok(ProbeResult { serves, synced, leads: None })
    }

    async fn open(&mut self, run: &Run) -> Result<(), String> {
        self.mark(run).await?;
        self.socket.tell(Request::Open, timing::STATEMENT).await
    }

    fn start_upkeep(&mut self, _: &Run) -> Option<Upkeep> {
        let socket = self.socket.clone();
        Some(Upkeep::start(move |duty| {
            let socket = socket.clone();
            let is_settled = duty.all_synced && duty.one_version;
            let request = Request::Tend { is_steward: duty.is_steward, is_settled };
            async move { Ok(Round { risks: socket.ask(request, timing::ACTION).await?, pause: ROUND }) }
        }))
    }

    async fn can_spare(&mut self, _: &Run, member: u32) -> Result<(), String> {
        self.socket.tell(Request::Spare { node: node_name(member) }, timing::STATEMENT).await
    }

    async fn announce(&mut self, _: &Run, change: RegistryChange) -> Result<(), String> {
        match change {
            RegistryChange::Add(_) => Ok(()),
            RegistryChange::Unknown => Err("the change needs a newer slotinit".into()),
            RegistryChange::Remove(number) | RegistryChange::Replace(number) => {
                self.socket.tell(Request::Forget { node: node_name(number) }, timing::ACTION).await
            }
        }
    }

    async fn before_stop(&mut self, _: &Run) -> Result<(), String> {
        self.socket.tell(Request::Drain, timing::HANDOVER).await
    }

    fn cannot(&self, feat: Capability) -> Option<&'static str> {
        (feat == Capability::Adopt).then_some(
            "a node's data is tied to its name. Start on empty volumes, import the old node's \
             definitions, and move its messages with a shovel",
        )
    }
}
