//! NATS with JetStream.

mod access;
mod compare;
mod config;
mod grammar;
mod inspector;
mod options;
mod relay;
mod replicas;
mod server;
mod survey;
#[cfg(test)]
mod tests;
mod trial;
mod upkeep;
mod wire;
mod witness;

use std::ffi::OsString;
use std::process::Command;

use super::numbered::{Numbered, ProbeResult, Run, Steps};
use super::private::Private;
use super::{Capability, Context, Profile, Upkeep, argv, has, host_name, variables};
use crate::core::Scheme;
use crate::core::numbered::RegistryOptions;
use crate::core::registry::RegistryChange;
use crate::error::FatalError;
use crate::process::Signal;
use crate::storage::{SeatDir, Version};
use config::{Config, Keys, Member};
use grammar::Written;
use server::Server;
use witness::Witness;

pub const PROFILE: Profile = Profile {
    name: "nats",
    volume: "/data",
    user: Some("65532"),
    scheme: Scheme::Registry(RegistryOptions {
        in_turn: false,
        majority: true,
        together: true,
        // A stream may have a fixed count of one.
        only_copies: true,
        elects: false,
    }),
    stray_folders: &[""],
    stray_names: &[STORE],
    command: |line| argv::command(line, &["nats-server"]),
    is_query: |line| {
        let signals =
            argv::options(line).any(|name| ["t", "sl", "signal"].contains(&name.as_str()));
        signals || argv::is_query(line) || line.iter().any(|word| word == "-v")
    },
};

/// The server makes this folder in the one that it is given.
const STORE: &str = "jetstream";
const FILE: &str = "nats.conf";
/// An older server has no metadata on its streams.
const OLDEST: Version = [2, 10];

pub struct Nats {
    version: Version,
    config: Config,
    options: Vec<OsString>,
    private: Private,
    server: Option<Server>,
}

impl Nats {
    pub async fn prepare(context: Context) -> Result<Numbered<Self>, FatalError> {
        let (config, options) = settings(&context).map_err(FatalError::Settings)?;
        let mut ask = context.program();
        ask.arg("--version");
        let version = context.version(ask, ": v").await?;
        if version < OLDEST {
            let [major, minor] = version;
            let why = format!("NATS {major}.{minor} is too old. Use an image with 2.10 or later");
            return Err(FatalError::Settings(why));
        }
        let private = Private::new(context.owner())?;
        trial::run(&context, &private, &config, &options).await.map_err(FatalError::Settings)?;
        let steps = Self { version, config, options, private, server: None };
        Ok(Numbered::new(context, version, steps))
    }

    fn server(&mut self) -> Result<&mut Server, String> {
        self.server.as_mut().ok_or_else(|| "the engine does not run".into())
    }
}

fn settings(context: &Context) -> Result<(Config, Vec<OsString>), String> {
    let (entries, options) = options::read(&context.argv[1..])?;
    let unsynced = variables::flag(config::UNSYNCED)? == Some(true);
    let mut config = Config::new(entries, &context.volume, unsynced)?;
    let user = variables::get("NATS_USER")?.unwrap_or("nats".into());
    match (variables::get("NATS_PASSWORD")?, config.access.has_users()) {
        (Some(password), false) => config.access.add_user(&user, &password),
        (Some(_), true) => {
            tracing::info!("NATS_PASSWORD is not used, since the config has users of its own");
        }
        (None, true) => {}
        (None, false) => {
            return Err("the clients have no password. Set NATS_PASSWORD or NATS_PASSWORD_FILE, \
                        or list users under `authorization` in the config"
                .into());
        }
    }
    Ok((config, options))
}

fn keys(run: &Run) -> Keys {
    // The members of a running cluster must all derive the same keys, so these words never change.
    let key = |name: &str| {
        let purpose = format!("slotinit recipe key {name}");
        run.context.passwords(&purpose, run.launch.epoch).swap_remove(0)
    };
    Keys { system: key("system"), streams: key("streams"), routes: key("routes") }
}

impl Steps for Nats {
    async fn is_whole(&self, seat: &SeatDir) -> Result<bool, String> {
        has(seat, STORE).await
    }

    async fn command(&mut self, run: &Run) -> Result<Command, String> {
        self.server = None;
        let room = run.seat.room().await.map_err(|error| error.to_string())?;
        let member = Member {
            host: run.host(),
            hosts: run.members().map(host_name).collect(),
            store: &run.seat.data(),
            room: room.free + room.data,
            keys: &keys(run),
            relay: &format!("SLOTINIT-{}", run.launch.seat),
        };
        let text = Written::of(&self.config.of_member(&member)).text;
        self.private.write(FILE, &text).map_err(|error| error.to_string())?;
        let witness = Witness::start(run, &self.private, &self.config, &member).await?;
        self.server = Some(Server::new(run, self.version, &self.config, &member, witness));
        let mut command = run.context.program();
        command.arg("--config").arg(self.private.join(FILE)).args(&self.options);
        Ok(command)
    }

    async fn probe(&mut self, run: &Run) -> Result<ProbeResult, String> {
        self.server()?.probe(run).await
    }

    fn may_hang(&self) -> bool {
        self.server.as_ref().is_some_and(|server| server.may_hang)
    }

    fn needs_full_copy(&self) -> bool {
        self.server.as_ref().is_some_and(Server::needs_full_copy)
    }

    fn start_upkeep(&mut self, _: &Run) -> Option<Upkeep> {
        self.server.as_ref().map(Server::start_upkeep)
    }

    async fn can_spare(&mut self, _: &Run, member: u32) -> Result<(), String> {
        self.server()?.compare().await?.can_spare(&host_name(member))
    }

    async fn announce(&mut self, _: &Run, change: RegistryChange) -> Result<(), String> {
        match change {
            RegistryChange::Add(_) => Ok(()),
            RegistryChange::Unknown => Err("the change needs a newer slotinit".into()),
            RegistryChange::Remove(number) => {
                self.server()?.remove(&host_name(number)).await.map(drop)
            }
            // A replacement is the same peer, and gets its streams back by itself.
            RegistryChange::Replace(number) => {
                let comparison = self.server()?.compare().await?;
                comparison.can_replace(&host_name(number))?;
                for name in comparison.out_of_reach()? {
                    tracing::warn!(
                        "no member here has the stream {name}. If it was on the replaced disk alone, it comes back empty"
                    );
                }
                Ok(())
            }
        }
    }

    fn discounts_empty_votes(&self) -> bool {
        self.version >= [2, 12]
    }

    /// After TERM, some versions exit with 1.
    fn stop_signal(&self) -> Signal {
        Signal(libc::SIGINT)
    }

    fn cannot(&self, feat: Capability) -> Option<&'static str> {
        (feat == Capability::Adopt).then_some(
            "a cluster deletes the streams that it finds on a disk and did not make. Start on \
             empty volumes, and move each stream with `nats stream backup` and `restore`",
        )
    }
}
