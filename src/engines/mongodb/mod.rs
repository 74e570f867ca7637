//! A MongoDB replica set. `docs/mongodb.md` says what it sets, and why.

mod archive;
pub(super) mod blueprint;
mod config;
mod first_data;
mod journal;
mod moved_members;
mod observer;
mod options;
mod passwords;
mod set;
mod upkeep;
mod versions;
mod wire;

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bson::{RawDocumentBuf, Timestamp, rawdoc};
use tokio::sync::Mutex;

use super::support::passwords::Passwords;
use super::support::private::Private;
use super::support::processes::Processes;
use super::support::{any_address, argv, await_engine, has, not_running, variables};
use super::{
    Context, Engine, EngineTraits, Handover, HostNames, Inspection, Member, Peer, Profile, Running,
    StartSpec, Upkeep, VoterEngine,
};
use crate::core::Duty;
use crate::core::Scheme;
use crate::core::protocol::voters::VoterChange;
use crate::core::timing;
use crate::error::{EngineError, FatalError};
use crate::process::Exit;
use crate::storage::{SeatDir, Version};
use crate::tls;
pub use archive::Archive;
use config::{Config, Server};
use first_data::Root;
use moved_members::Addresses;
use observer::MongoObserver;
use passwords::MongoAccounts;
use set::ReplicaSet;
use wire::{Client, each, number};

const PORT: u16 = 27017;
const CATALOGUE: &str = "WiredTiger";
const NOT_FOUNDED: &str = "cannot found the replica set yet";
/// The last two would write what no other member gets.
const ALONE: [&str; 4] = [
    "--bind_ip=127.0.0.1",
    "--noauth",
    "--setParameter=ttlMonitorEnabled=false",
    "--setParameter=disableLogicalSessionCacheRefresh=true",
];
const INTERLEAVE: [&str; 2] = ["numactl", "--interleave=all"];

pub const PROFILE: Profile = Profile {
    name: "mongodb",
    volume: "/data/db",
    user: Some("mongodb"),
    cannot_have_witness: Some(
        "beside an arbiter, MongoDB's safe writes stop whenever a member with data is away. Remove \
         it, and run a small third member",
    ),
    scheme: Scheme::Voters,
    // Bitnami's image keeps the data two levels down.
    forwarded: &[],
    stray_folders: &["", "data/db"],
    stray_names: &[CATALOGUE],
    command: |line| argv::command(line, &["mongod"]),
    is_query: argv::is_query,
};

struct MongoDb {
    context: Context,
    version: Version,
    config: Config,
    /// `numactl` may spread the server's memory over the machine's nodes, as MongoDB advises.
    interleaves: bool,
    allows_unsafe: bool,
    passwords: Passwords,
    private: Private,
    processes: Processes,
    run: Option<Run>,
}

/// One run of the server as a member.
struct Run {
    spec: StartSpec,
    client: Client,
    /// The observer clears this. From then on no config is forced, since others may have joined.
    awaits_founding: Rc<Cell<bool>>,
}

impl Run {
    fn set(&self) -> ReplicaSet {
        ReplicaSet::new(self.client.another())
    }
}

/// A later term's entry wins, whatever its time. The bits last until 2054.
fn position(term: u64, time: Timestamp) -> u64 {
    const YEAR_2020: u32 = 1_577_836_800;
    let field = |value: u64, bits: u32| value.min((1 << bits) - 1);
    let seconds = time.time.saturating_sub(YEAR_2020).into();
    field(term, 16) << 48 | field(seconds, 30) << 18 | field(time.increment.into(), 18)
}

pub async fn prepare(context: Context) -> Result<Member, FatalError> {
    if context.tls.has_own_certificate() {
        return Err(FatalError::Settings(
            "MongoDB shows one certificate to its clients and its members, so it cannot use \
             SLOTINIT_TLS_CERT_FILE. Set up `net.tls` in its config, with the mode preferTLS, while \
             the service is scaled to zero"
                .into(),
        ));
    }
    let mut ask = context.program();
    ask.arg("--version");
    let (exit, said) = context.supervisor.capture(ask, &context.spawn(None)).await?;
    let version = versions::of_server(exit, &said)?;
    let allows_unsafe = variables::flag(upkeep::ALLOW_UNSAFE)?;
    let mut trial = Command::new(INTERLEAVE[0]);
    trial.args([INTERLEAVE[1], "true"]);
    let trial = context.supervisor.capture(trial, &context.spawn(None)).await;
    Ok(Member::Voters(Box::new(MongoDb {
        version,
        config: Config::read(&context).await?,
        interleaves: trial.is_ok_and(|(exit, _)| exit.success()),
        allows_unsafe: allows_unsafe == Some(true),
        passwords: Passwords::new(passwords::read()),
        private: Private::new(context.owner())?,
        processes: Processes::default(),
        run: None,
        context,
    })))
}

impl MongoDb {
    fn run(&self) -> Result<&Run, EngineError> {
        self.run.as_ref().ok_or_else(not_running)
    }

    fn command(&self, seat: &SeatDir, server: Server) -> Result<Command, EngineError> {
        let file = self.config.file(server, &seat.data());
        self.private.write("mongod.conf", &file)?;
        let mut command = self.without_data();
        command.arg("--config").arg(self.private.join("mongod.conf"));
        command.arg("--dbpath").arg(seat.data()).arg(format!("--port={PORT}"));
        Ok(command)
    }

    fn without_data(&self) -> Command {
        let mut command = self.context.program();
        if self.interleaves {
            command = Command::new(INTERLEAVE[0]);
            command.arg(INTERLEAVE[1]).arg(&self.context.argv[0]).stdin(Stdio::null());
        }
        command.args(self.config.flags());
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"MONGO_INITDB_") {
                command.env_remove(name);
            }
        }
        // The set's config may name a member that no seat remembers, and mongod looks each name up
        // before it does anything else. With no attempts, the C library reads only the hosts file.
        if std::env::var_os("RES_OPTIONS").is_none() && !self.config.needs_dns() {
            command.env("RES_OPTIONS", "attempts:0");
        }
        command
    }

    /// Runs `work` on a server that is in no set and asks for no login, and so is on loopback only.
    /// `crashed` gives the kind of error for a server that fails by itself.
    async fn alone<T>(
        &mut self,
        seat: &SeatDir,
        crashed: fn(String) -> EngineError,
        work: impl AsyncFnOnce(&Context, &mut Client) -> Result<T, EngineError>,
    ) -> Result<T, EngineError> {
        let mut command = self.command(seat, Server::Alone)?;
        command.args(ALONE);
        self.processes.start(&self.context, seat, command)?;
        let mut client = Client::new(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), PORT), None);
        // A crash recovery takes as long as it takes.
        let answers = await_engine("mongod answers", Duration::MAX, async || {
            let hello = client.call("admin", rawdoc! {"hello": 1}, timing::PROBE).await;
            self.processes.check().map(|()| hello.is_ok())
        });
        let done = match answers.await {
            Ok(()) => work(&self.context, &mut client).await,
            Err(why) => Err(why),
        };
        let exit = self.processes.stop(&self.context, timing::FIRST_ANSWER).await?;
        let Some(exit) = exit.filter(|exit| !exit.success()) else { return done };
        let error = done.err().unwrap_or(EngineError::Failed(format!("mongod ended with {exit}")));
        // A kill, as for want of memory, says nothing about the data.
        if exit == Exit::KILLED { Err(error) } else { Err(crashed(error.to_string())) }
    }
}

async fn last(
    client: &mut Client,
    collection: &str,
) -> Result<Option<RawDocumentBuf>, EngineError> {
    let fields = rawdoc! {"t": 1, "ts": 1, "doingInitialSync": 1};
    let find =
        rawdoc! {"find": collection, "sort": {"$natural": -1}, "limit": 1, "projection": fields};
    let answer = client.call("local", find, timing::STATEMENT).await?;
    let cursor = answer.get_document("cursor").map_err(EngineError::failed)?;
    Ok(each(cursor, "firstBatch").next().map(ToOwned::to_owned))
}

#[async_trait(?Send)]
impl Engine for MongoDb {
    fn traits(&self) -> EngineTraits {
        EngineTraits {
            version: self.version,
            host_names: HostNames::BySeatName,
            agrees_on_encryption: true,
            passwords: self.passwords.stamp(&self.context.secrets),
            ..EngineTraits::default()
        }
    }

    async fn can_open(
        &mut self,
        seat: &SeatDir,
        folder: &Path,
        last: Option<Version>,
    ) -> Result<(), EngineError> {
        if last == Some(self.version) {
            return Ok(());
        }
        let stored = versions::stored(seat, folder).await;
        let mut stored = stored
            .map_err(|error| EngineError::failed(error).within("its version cannot be read"))?;
        if stored.is_empty() {
            stored.extend(last);
        }
        versions::can_open(self.version, &stored)
    }

    async fn is_log_whole(&mut self, seat: &SeatDir) -> Result<bool, EngineError> {
        Ok(journal::is_whole(seat).await?)
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, EngineError> {
        if !has(seat, CATALOGUE).await? {
            return Ok(Inspection::Incomplete);
        }
        self.alone(seat, EngineError::BadData, async |_, client| {
            let state = last(client, "replset.minvalid").await?;
            if state.is_some_and(|state| state.get_bool("doingInitialSync").unwrap_or(false)) {
                return Ok(Inspection::Incomplete);
            }
            let Some(entry) = last(client, "oplog.rs").await? else {
                return Ok(Inspection::Unreplicated);
            };
            let time = entry
                .get_timestamp("ts")
                .map_err(|error| EngineError::BadData(error.to_string()))?;
            let position = position(number(&entry, "t").unwrap_or(0).max(0) as u64, time);
            Ok(Inspection::At { origin: String::new(), position, doubtful: false })
        })
        .await
    }

    async fn create(&mut self, seat: &SeatDir) -> Result<(), EngineError> {
        let root = Root::read()?;
        self.alone(seat, EngineError::Failed, async |context, client| {
            first_data::make_root(client, &root).await?;
            first_data::run_scripts(context, seat, &root).await
        })
        .await
    }

    async fn start(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<Running, EngineError> {
        let keys = self.context.passwords("slotinit mongodb key", spec.epoch);
        // A key file takes two, and no rotation needs more.
        let list: String = keys.iter().take(2).map(|key| format!("- \"{key}\"\n")).collect();
        self.private.write("key", &list)?;
        let mut command = self.command(seat, Server::Member)?;
        command
            .args(["--replSet", &self.config.set_name, "--keyFile"])
            .arg(self.private.join("key"));
        command.arg(format!("--bind_ip={}", any_address(spec.address)));
        if spec.address.is_ipv6() {
            command.arg("--ipv6");
        }
        if !self.config.has_own_tls() {
            self.context.write_certificates(&self.private, std::slice::from_ref(&spec.name))?;
            // Under both modes a client may use TLS. They differ in how the members connect.
            command.args(["--tlsMode", if spec.encrypts { "preferTLS" } else { "allowTLS" }]);
            command.arg("--tlsCertificateKeyFile").arg(self.private.join(tls::MEMBER));
            command.arg("--tlsCAFile").arg(self.private.join(tls::TRUSTED));
            command.arg("--tlsAllowConnectionsWithoutCertificates");
        }
        self.processes.start(&self.context, seat, command)?;
        let client = Client::new(SocketAddr::new(spec.address, PORT), Some(keys[0].clone()));
        let awaits_founding = Rc::new(Cell::new(spec.mode.begins_epoch()));
        let observer = MongoObserver::new(client.another(), spec.seat, awaits_founding.clone());
        self.run = Some(Run { spec: spec.clone(), client, awaits_founding });
        Ok(self.processes.running(observer))
    }

    async fn finish_start(&mut self) -> Result<(), EngineError> {
        let run = self.run()?;
        if !run.awaits_founding.get() {
            return Ok(());
        }
        let founded = run.set().found(&self.config.set_name, &run.spec).await;
        founded.map_err(|error| error.within(NOT_FOUNDED))
    }

    async fn open(&mut self) -> Result<Option<Upkeep>, EngineError> {
        let run = self.run()?;
        if run.spec.mode.begins_epoch() {
            run.set().ensure_root().await?;
        }
        let (client, accounts) = (run.client.another(), MongoAccounts(run.client.another()));
        let addresses = Arc::new(Mutex::new(Addresses::default()));
        let Self { version, allows_unsafe, .. } = *self;
        let round = move |duty: Duty| {
            let (mut client, addresses) = (client.another(), addresses.clone());
            async move {
                addresses.lock().await.follow(&duty.peers, &mut client).await?;
                upkeep::round(client, version, allows_unsafe, duty).await
            }
        };
        Ok(Some(Upkeep::start(round).with_passwords(self.passwords.clone(), accounts)))
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, EngineError> {
        if let Some(mut run) = self.run.take() {
            let _ = archive::unlock(&mut run.client, &self.private).await;
        }
        // The lock ends with the server.
        crate::storage::files::remove(&self.private.join(archive::LOCKED))?;
        self.processes.stop(&self.context, limit).await
    }

    fn archive(&self) -> Result<super::Archive, EngineError> {
        Ok(super::Archive::MongoDb(Archive {
            private: self.private.to_path_buf(),
            login: self.run.as_ref().map(|run| run.client.login()),
            server: (&*self.without_data().args(ALONE)).into(),
            config: self.config.file(Server::Alone, archive::DATA.as_ref()),
        }))
    }

    fn handover(&mut self) -> Option<&mut dyn Handover> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl VoterEngine for MongoDb {
    async fn change_voters(&mut self, change: &VoterChange) -> Result<(), EngineError> {
        self.run()?.set().change_voters(change).await
    }
}

#[async_trait(?Send)]
impl Handover for MongoDb {
    async fn hand_over(&mut self, successor: &Peer, others: &[Peer]) -> Result<(), EngineError> {
        // The agent goes without TLS only where the members do, or have the user's own certificates.
        let encrypts = self.run()?.spec.encrypts && !self.config.has_own_tls();
        let tls = encrypts.then(|| self.context.tls.between_members().1);
        self.run()?.set().hand_over(successor, others, tls).await
    }
}
