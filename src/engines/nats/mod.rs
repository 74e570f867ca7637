//! NATS with JetStream.

mod access;
mod archive;
pub(super) mod blueprint;
mod compare;
mod config;
mod extra_voter;
mod grammar;
mod inspector;
mod meta_snapshot;
mod observer;
mod options;
mod relay;
mod release;
mod replicas;
mod server;
mod survey;
#[cfg(test)]
mod tests;
mod trial;
mod upkeep;
mod wire;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{sleep, timeout};

use super::support::private::Private;
use super::support::processes::Processes;
use super::support::registered::{self, Run};
use super::support::{KEEPS_THE_LOG, argv, has, import, not_running, variables};
use super::{
    Context, Engine, EngineTraits, HostNames, Inspection, Member, Members, Profile, RegistryEngine,
    Running, StartSpec, Upkeep,
};
use crate::core::engine::numbered_host;
use crate::core::protocol::registry::RegistryOptions;
use crate::core::registry::RegistryChange;
use crate::core::{Scheme, SeatId, timing};
use crate::error::{EngineError, FatalError};
use crate::process::{Exit, Signal};
use crate::storage::{Room, SeatDir, Version};
pub use archive::Archive;
use config::{Config, Keys, ServerSpec};
use extra_voter::ExtraVoter;
use grammar::Written;
use observer::NatsObserver;
use server::Server;
use survey::Clients;
use wire::request_error;

pub const PROFILE: Profile = Profile {
    name: "nats",
    volume: "/data",
    user: Some("65532"),
    cannot_have_witness: Some(KEEPS_THE_LOG),
    scheme: Scheme::Registry(RegistryOptions {
        in_turn: false,
        majority: true,
        together: true,
        // A stream may have a fixed count of one.
        only_copies: true,
        elects: false,
    }),
    forwarded: &[],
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

struct Nats {
    context: Context,
    version: Version,
    config: Config,
    options: Vec<OsString>,
    /// Some clients take up any offer of TLS, and then refuse a certificate that they cannot verify.
    /// So it is made only if the user asks for it.
    offers_tls: bool,
    private: Private,
    processes: Processes,
    server: Option<Server>,
}

pub async fn prepare(context: Context) -> Result<Member, FatalError> {
    let (config, options) = settings(&context)?;
    let mut ask = context.program();
    ask.arg("--version");
    let (_, release) = context.release(ask, ": v").await?;
    let version = release::accept(&release)?;
    let private = Private::new(context.owner())?;
    trial::run(&context, &private, &config, &options).await?;
    let processes = Processes::default();
    let offers_tls = variables::flag("NATS_TLS")?.unwrap_or(context.tls.has_own_certificate());
    let nats =
        Nats { context, version, config, options, offers_tls, private, processes, server: None };
    Ok(Member::Registry(Box::new(nats)))
}

fn settings(context: &Context) -> Result<(Config, Vec<OsString>), EngineError> {
    let (entries, options) = options::read(&context.argv[1..])?;
    let unsynced = variables::flag(config::UNSYNCED)? == Some(true);
    let mut config = Config::new(entries, &context.volume, unsynced)?;
    let user = variables::get("NATS_USER")?.unwrap_or("nats".into());
    match (variables::get("NATS_PASSWORD")?, config.access.has_users()) {
        (Some(password), false) => config.access.add_user(&user, &password),
        (Some(_), true) => {
            log::info!("NATS_PASSWORD is not used, since the config has users of its own");
        }
        (None, true) => {}
        (None, false) => {
            return Err(EngineError::config(
                "the clients have no password. Set NATS_PASSWORD or NATS_PASSWORD_FILE, \
                        or list users under `authorization` in the config",
            ));
        }
    }
    Ok((config, options))
}

fn keys(run: &Run, private: &Path, offers_tls: bool) -> Keys {
    // The members of a running cluster must all derive the same keys, so these words never change.
    let key = |name: &str| {
        let purpose = format!("slotinit recipe key {name}");
        run.context.passwords(&purpose, run.spec.epoch).swap_remove(0)
    };
    Keys {
        system: key("system"),
        streams: key("streams"),
        routes: key("routes"),
        of_routes: run.spec.encrypts.then(|| private.into()),
        of_clients: offers_tls.then(|| private.into()),
    }
}

/// By the free space alone, a restart would put a server that has much data over its limit.
fn room_for_streams(room: &Room) -> u64 {
    room.free + room.data
}

impl Nats {
    fn server(&self) -> Result<&Server, EngineError> {
        self.server.as_ref().ok_or_else(not_running)
    }
}

#[async_trait(?Send)]
impl Engine for Nats {
    fn traits(&self) -> EngineTraits {
        EngineTraits {
            version: self.version,
            host_names: HostNames::ByNumber,
            agrees_on_encryption: true,
            leads_in_parts: true,
            discounts_empty_votes: self.version >= [2, 12],
            cannot_adopt: Some(
                "a cluster deletes the streams that it finds on a disk and did not make. Start on \
                 empty volumes, and move each stream with `nats stream backup` and `restore`",
            ),
            ..EngineTraits::default()
        }
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, EngineError> {
        registered::inspection(seat, has(seat, STORE).await?).await
    }

    /// The server makes its first data as it starts.
    async fn create(&mut self, seat: &SeatDir) -> Result<(), EngineError> {
        Ok(import::forget(seat).await?)
    }

    async fn start(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<Running, EngineError> {
        import::make_way(seat, spec).await?;
        let run = Run::begin(&self.context, seat, spec)?;
        self.context.write_certificates(&self.private, &[run.host(), spec.name.clone()])?;
        let room = seat.room().await.map_err(EngineError::failed)?;
        let server_spec = ServerSpec {
            host: run.host(),
            hosts: run.members().map(numbered_host).collect(),
            store: &seat.data(),
            room: room_for_streams(&room),
            keys: &keys(&run, &self.private, self.offers_tls),
            relay: &format!("SLOTINIT-{}", spec.seat),
        };
        self.private.write(FILE, Written::of(&self.config.of_member(&server_spec)).text)?;
        let extra_voter =
            ExtraVoter::start(&run, &self.private, &self.config, &server_spec).await?;
        let mut command = self.context.program();
        command.arg("--config").arg(self.private.join(FILE)).args(&self.options);
        self.processes.start(&self.context, seat, command)?;
        let server = Server::new(&run, &self.config, &server_spec, self.version, extra_voter);
        let server = self.server.insert(server);
        Ok(self.processes.running(NatsObserver::new(server, self.version)))
    }

    /// Starts the extra voter again. The upkeep cannot do that, since it runs only while the member
    /// serves, and a lone member does not serve without that vote.
    async fn finish_start(&mut self) -> Result<(), EngineError> {
        match &self.server()?.extra_voter {
            Some(extra_voter) => extra_voter.restart_if_ended(),
            None => Ok(()),
        }
    }

    async fn open(&mut self) -> Result<Option<Upkeep>, EngineError> {
        let server = self.server()?;
        archive::import(&server.run.seat, &server.logins.streams, server.run.members().count())
            .await?;
        Ok(Some(server.open()))
    }

    fn archive(&self) -> Result<super::Archive, EngineError> {
        Ok(super::Archive::Nats(Archive(self.server.as_ref().map(|server| server.logins.clone()))))
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, EngineError> {
        // After TERM, some versions exit with 1.
        let stopped = self.processes.stop_by(Signal(libc::SIGINT), &self.context, limit).await;
        self.server = None;
        stopped
    }

    /// A server that just stops drops the writes in hand, and may close its routes before another
    /// has taken over. In lame duck mode it first steps down, and takes no new clients.
    async fn hand_over_parts(&mut self) -> Result<(), EngineError> {
        let server = self.server()?;
        let mut clients = Clients::new(&server.logins);
        let handover = async {
            let led = clients.streams_led_here().await?;
            let others = clients.other_servers().await?;
            self.processes.signal(Signal(libc::SIGUSR2));
            while !clients.survey_of(&others).await?.has_leaders_for(&led) {
                sleep(timing::ROUND_URGENT).await;
            }
            Ok(())
        };
        let late = || EngineError::Unreachable("no other server has taken over in time".into());
        timeout(timing::HANDOVER_CALL, handover).await.map_err(|_| late())?.map_err(request_error)
    }

    async fn can_spare(&mut self, member: SeatId) -> Result<(), EngineError> {
        let server = self.server()?;
        match server.run.spec.registry.number_of(member) {
            Some(number) => server.compare().await?.can_spare(&numbered_host(number)),
            None => Ok(()),
        }
    }

    fn note_members(&mut self, members: &Members) {
        if let Some(server) = &mut self.server {
            server.run.note_members(members);
        }
    }
}

#[async_trait(?Send)]
impl RegistryEngine for Nats {
    async fn apply(&mut self, change: RegistryChange) -> Result<(), EngineError> {
        let server = self.server()?;
        match change {
            RegistryChange::Add(_) => Ok(()),
            RegistryChange::Unknown => {
                Err(EngineError::failed("the change needs a newer slotinit"))
            }
            RegistryChange::Remove(number) => server.remove(&numbered_host(number)).await,
            // A replacement is the same peer, and gets its streams back by itself.
            RegistryChange::Replace(number) => {
                let comparison = server.compare().await?;
                comparison.can_replace(&numbered_host(number))?;
                for name in comparison.out_of_reach()? {
                    log::warn!(
                        "no member here has the stream {name}. If it was on the replaced disk alone, it comes back empty"
                    );
                }
                Ok(())
            }
        }
    }
}
