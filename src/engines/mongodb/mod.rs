//! A MongoDB replica set. `docs/mongodb.md` says what it sets, and why.

mod config;
mod first_data;
mod journal;
mod options;
mod set;
mod upkeep;
mod versions;
mod wire;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use bson::{RawDocumentBuf, Timestamp, rawdoc};

use super::private::Private;
use super::processes::Processes;
use super::{
    Context, Driver, Inspection, Peer, Profile, StartSpec, Upkeep, any_address, argv, await_engine,
    variables,
};
use crate::core::listed::VoterChange;
use crate::core::timing;
use crate::core::{EngineView, Scheme, SeatId};
use crate::error::FatalError;
use crate::process::Exit;
use crate::storage::{SeatDir, Version};
use config::{Config, Server};
use first_data::Root;
use set::Set;
use wire::{Client, each, number};

const PORT: u16 = 27017;
const CATALOGUE: &str = "WiredTiger";
const INTERLEAVE: [&str; 2] = ["numactl", "--interleave=all"];

pub const PROFILE: Profile = Profile {
    name: "mongodb",
    volume: "/data/db",
    user: Some("mongodb"),
    scheme: Scheme::Voters,
    // Bitnami's image keeps the data two levels down.
    stray_folders: &["", "data/db"],
    stray_names: &[CATALOGUE],
    command: |line| argv::command(line, &["mongod"]),
    is_query: argv::is_query,
};

pub struct MongoDb {
    context: Context,
    version: Version,
    config: Config,
    /// `numactl` may spread the server's memory over the machine's nodes, as MongoDB advises.
    interleaves: bool,
    allows_unsafe: bool,
    private: Private,
    processes: Processes,
    set: Option<Set>,
    founds: bool,
    upkeep: Option<Upkeep>,
}

/// A later term's entry wins, whatever its time. The bits last until 2054.
fn position(term: u64, time: Timestamp) -> u64 {
    const YEAR_2020: u32 = 1_577_836_800;
    let field = |value: u64, bits: u32| value.min((1 << bits) - 1);
    let seconds = time.time.saturating_sub(YEAR_2020).into();
    field(term, 16) << 48 | field(seconds, 30) << 18 | field(time.increment.into(), 18)
}

impl MongoDb {
    pub async fn prepare(context: Context) -> Result<Self, FatalError> {
        let mut ask = context.program();
        ask.arg("--version");
        let (exit, said) = context.supervisor.capture(ask, &context.spawn(None)).await?;
        let version = versions::of_server(exit, &said).map_err(FatalError::Settings)?;
        let allows_unsafe = variables::flag(upkeep::ALLOW_UNSAFE).map_err(FatalError::Settings)?;
        let mut trial = Command::new(INTERLEAVE[0]);
        trial.args([INTERLEAVE[1], "true"]);
        let trial = context.supervisor.capture(trial, &context.spawn(None)).await;
        Ok(Self {
            version,
            config: Config::read(&context).await?,
            interleaves: trial.is_ok_and(|(exit, _)| exit.success()),
            allows_unsafe: allows_unsafe == Some(true),
            private: Private::new(context.owner())?,
            processes: Processes::default(),
            set: None,
            founds: false,
            upkeep: None,
            context,
        })
    }

    fn command(&self, seat: &SeatDir, server: Server) -> Result<Command, String> {
        let file = self.config.file(server, &seat.data());
        self.private.write("mongod.conf", &file).map_err(|error| error.to_string())?;
        let mut command = self.context.program();
        if self.interleaves {
            command = Command::new(INTERLEAVE[0]);
            command.arg(INTERLEAVE[1]).arg(&self.context.argv[0]).stdin(Stdio::null());
        }
        command.arg("--config").arg(self.private.join("mongod.conf")).args(self.config.flags());
        command.arg("--dbpath").arg(seat.data()).arg(format!("--port={PORT}"));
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
        Ok(command)
    }

    /// Runs `work` on a server that is in no set and asks for no login, and so is on loopback only.
    async fn alone<T>(
        &mut self,
        seat: &SeatDir,
        work: impl AsyncFnOnce(&Context, &mut Client) -> Result<T, String>,
    ) -> Result<T, String> {
        let mut command = self.command(seat, Server::Alone)?;
        command.args(["--bind_ip=127.0.0.1", "--noauth"]);
        // Both would write what no other member gets.
        command.args([
            "--setParameter=ttlMonitorEnabled=false",
            "--setParameter=disableLogicalSessionCacheRefresh=true",
        ]);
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
        match self.processes.stop(&self.context, timing::FIRST_ANSWER).await? {
            Some(exit) if done.is_ok() && !exit.success() => {
                Err(format!("mongod ended with {exit}"))
            }
            _ => done,
        }
    }
}

async fn last(client: &mut Client, collection: &str) -> Result<Option<RawDocumentBuf>, String> {
    let fields = rawdoc! {"t": 1, "ts": 1, "doingInitialSync": 1};
    let find =
        rawdoc! {"find": collection, "sort": {"$natural": -1}, "limit": 1, "projection": fields};
    let answer = client.call("local", find, timing::STATEMENT).await?;
    let cursor = answer.get_document("cursor").map_err(|error| error.to_string())?;
    Ok(each(cursor, "firstBatch").next().map(ToOwned::to_owned))
}

impl Driver for MongoDb {
    type Seat = SeatDir;

    fn version(&self) -> Version {
        self.version
    }

    async fn can_open(
        &mut self,
        seat: &SeatDir,
        folder: &Path,
        last: Option<Version>,
    ) -> Result<(), String> {
        if last == Some(self.version) {
            return Ok(());
        }
        let stored = versions::stored(seat, folder).await;
        let mut stored = stored.map_err(|error| format!("its version cannot be read: {error}"))?;
        if stored.is_empty() {
            stored.extend(last);
        }
        versions::can_open(self.version, &stored)
    }

    async fn is_log_whole(&mut self, seat: &SeatDir) -> Result<bool, String> {
        journal::is_whole(seat).await.map_err(|error| error.to_string())
    }

    fn needs_full_copy(&self) -> bool {
        self.set.as_ref().is_some_and(|set| set.is_off_the_oplog)
    }

    fn upkeep(&self) -> Option<&Upkeep> {
        self.upkeep.as_ref()
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, String> {
        if !super::has(seat, CATALOGUE).await? {
            return Ok(Inspection::Incomplete);
        }
        self.alone(seat, async |_, client| {
            let state = last(client, "replset.minvalid").await?;
            if state.is_some_and(|state| state.get_bool("doingInitialSync").unwrap_or(false)) {
                return Ok(Inspection::Incomplete);
            }
            let Some(entry) = last(client, "oplog.rs").await? else {
                return Ok(Inspection::Unreplicated);
            };
            let time = entry.get_timestamp("ts").map_err(|error| error.to_string())?;
            let position = position(number(&entry, "t").unwrap_or(0).max(0) as u64, time);
            Ok(Inspection::At { origin: String::new(), position, doubtful: false })
        })
        .await
    }

    async fn initialise(&mut self, seat: &SeatDir) -> Result<(), FatalError> {
        let root = Root::read().map_err(FatalError::Settings)?;
        let made = self.alone(seat, async |context, client| {
            first_data::make_root(client, &root).await?;
            first_data::run_scripts(context, seat, &root).await
        });
        made.await.map_err(super::no_first_data)
    }

    async fn start(&mut self, seat: &SeatDir, launch: &StartSpec) -> Result<(), String> {
        let keys = self.context.passwords("slotinit mongodb key", launch.epoch);
        // A key file takes two, and no rotation needs more.
        let list: String = keys.iter().take(2).map(|key| format!("- \"{key}\"\n")).collect();
        self.private.write("key", &list).map_err(|error| error.to_string())?;
        let mut command = self.command(seat, Server::Member)?;
        command
            .args(["--replSet", &self.config.set_name, "--keyFile"])
            .arg(self.private.join("key"));
        command.arg(format!("--bind_ip={}", any_address(launch.address)));
        command.args(launch.address.is_ipv6().then_some("--ipv6"));
        self.set = Some(Set::new(&self.config.set_name, launch, &keys[0]));
        self.founds = launch.join.is_none();
        self.processes.start(&self.context, seat, command)
    }

    fn exit(&self) -> Option<Exit> {
        self.processes.exit()
    }

    async fn look(&mut self, _: &BTreeSet<SeatId>) -> Option<EngineView> {
        let view = self.set.as_mut()?.view().await;
        view.inspect_err(|error| tracing::debug!("no view: {error}")).ok()
    }

    async fn open(&mut self) -> Result<(), String> {
        let set = self.set.as_mut().ok_or("it does not run")?;
        if self.founds {
            set.ensure_root().await?;
        }
        let (client, version, allows_unsafe) =
            (set.another_client(), self.version, self.allows_unsafe);
        let round = move |duty| upkeep::round(client.another(), version, allows_unsafe, duty);
        self.upkeep = Some(Upkeep::start(round));
        Ok(())
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, String> {
        (self.set, self.upkeep) = (None, None);
        self.processes.stop(&self.context, limit).await
    }

    fn host(&self, _: SeatId, name: &str) -> Option<String> {
        Some(name.to_lowercase())
    }

    async fn amend(&mut self, amendment: &VoterChange) -> Result<(), String> {
        self.set.as_mut().ok_or("it does not run")?.amend(amendment).await
    }

    async fn hand_over(&mut self, successor: &Peer, others: &[Peer]) -> Result<(), String> {
        self.set.as_mut().ok_or("it does not run")?.hand_over(successor, others).await
    }
}
