//! A MongoDB replica set. `docs/mongodb.md` says what it sets, and why.

mod first_data;
mod options;
mod set;
mod wire;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::time::Duration;

use bson::{RawDocumentBuf, Timestamp, rawdoc};

use super::private::Private;
use super::processes::Processes;
use super::{Context, Driver, Found, Launch, Peer, Profile, any_address, argv, await_engine};
use crate::decide::listed::Amendment;
use crate::decide::{Scheme, SeatId, View};
use crate::failure::Failure;
use crate::process::Exit;
use crate::timing;
use crate::volume::{SeatDir, Version};
use first_data::Root;
use options::Options;
use set::Set;
use wire::{Client, each, number};

const PORT: u16 = 27017;
const CATALOGUE: &str = "WiredTiger";

pub const PROFILE: Profile = Profile {
    name: "mongodb",
    volume: "/data/db",
    user: Some("mongodb"),
    scheme: Scheme::Listed,
    // Bitnami's image keeps the data two levels down.
    stray_folders: &["", "data/db"],
    stray_names: &[CATALOGUE],
    command: |line| argv::command(line, &["mongod"]),
    is_query: argv::is_query,
};

pub struct MongoDb {
    context: Context,
    version: Version,
    options: Options,
    private: Private,
    processes: Processes,
    set: Option<Set>,
    founds: bool,
}

/// A later term's entry wins, whatever its time. The bits last until 2054.
fn position(term: u64, time: Timestamp) -> u64 {
    const YEAR_2020: u32 = 1_577_836_800;
    let field = |value: u64, bits: u32| value.min((1 << bits) - 1);
    let seconds = time.time.saturating_sub(YEAR_2020).into();
    field(term, 16) << 48 | field(seconds, 30) << 18 | field(time.increment.into(), 18)
}

impl MongoDb {
    pub async fn prepare(context: Context) -> Result<Self, Failure> {
        let options = Options::read(&context.argv[1..]).map_err(Failure::Settings)?;
        // mongod reads its options before it answers this, so a mistyped one fails here.
        let mut ask = context.program();
        ask.args(&options.rest).arg("--version");
        let (version, private) =
            (context.version(ask, "version v").await?, Private::new(context.owner())?);
        let processes = Processes::default();
        Ok(Self { context, version, options, private, processes, set: None, founds: false })
    }

    fn command(&self, seat: &SeatDir) -> Command {
        let mut command = self.context.program();
        command.args(&self.options.rest).arg("--dbpath").arg(seat.data());
        command
            .args([&format!("--port={PORT}"), "--nounixsocket"])
            .env_remove(first_data::PASSWORD);
        command
    }

    /// Runs `work` on a server that is in no set and asks for no login, and so is on loopback only.
    async fn alone<T>(
        &mut self,
        seat: &SeatDir,
        work: impl AsyncFnOnce(&Context, &mut Client) -> Result<T, String>,
    ) -> Result<T, String> {
        let mut command = self.command(seat);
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

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Found, String> {
        if !super::has(seat, CATALOGUE).await? {
            return Ok(Found::Incomplete);
        }
        self.alone(seat, async |_, client| {
            let state = last(client, "replset.minvalid").await?;
            if state.is_some_and(|state| state.get_bool("doingInitialSync").unwrap_or(false)) {
                return Ok(Found::Incomplete);
            }
            let Some(entry) = last(client, "oplog.rs").await? else {
                return Ok(Found::Unreplicated);
            };
            let time = entry.get_timestamp("ts").map_err(|error| error.to_string())?;
            let position = position(number(&entry, "t").unwrap_or(0).max(0) as u64, time);
            Ok(Found::At { origin: String::new(), position, doubtful: false })
        })
        .await
    }

    async fn initialise(&mut self, seat: &SeatDir) -> Result<(), Failure> {
        let root = Root::read().map_err(Failure::Settings)?;
        let made = self.alone(seat, async |context, client| {
            first_data::make_root(client, &root).await?;
            first_data::run_scripts(context, seat, &root).await
        });
        made.await.map_err(super::no_first_data)
    }

    async fn start(&mut self, seat: &SeatDir, launch: &Launch) -> Result<(), String> {
        let keys = self.context.passwords("slotinit mongodb key", launch.epoch);
        // A key file takes two, and no rotation needs more.
        let list: String = keys.iter().take(2).map(|key| format!("- \"{key}\"\n")).collect();
        self.private.write("key", &list).map_err(|error| error.to_string())?;
        let mut command = self.command(seat);
        command
            .args(["--replSet", &self.options.set_name, "--keyFile"])
            .arg(self.private.join("key"));
        command.arg(format!("--bind_ip={}", any_address(launch.address)));
        command.args(launch.address.is_ipv6().then_some("--ipv6"));
        self.set = Some(Set::new(&self.options.set_name, launch, &keys[0]));
        self.founds = launch.join.is_none();
        self.processes.start(&self.context, seat, command)
    }

    fn exit(&self) -> Option<Exit> {
        self.processes.exit()
    }

    async fn look(&mut self, _: &BTreeSet<SeatId>) -> Option<View> {
        let view = self.set.as_mut()?.view().await;
        view.inspect_err(|error| tracing::debug!("no view: {error}")).ok()
    }

    async fn open(&mut self) -> Result<(), String> {
        match &mut self.set {
            Some(set) if self.founds => set.ensure_root().await,
            _ => Ok(()),
        }
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, String> {
        self.set = None;
        self.processes.stop(&self.context, limit).await
    }

    fn host(&self, _: SeatId, name: &str) -> Option<String> {
        Some(name.to_lowercase())
    }

    async fn amend(&mut self, amendment: &Amendment) -> Result<(), String> {
        self.set.as_mut().ok_or("it does not run")?.amend(amendment).await
    }

    async fn hand_over(&mut self, heir: &Peer, others: &[Peer]) -> Result<(), String> {
        self.set.as_mut().ok_or("it does not run")?.hand_over(heir, others).await
    }
}
