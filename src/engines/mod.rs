//! The engines. A driver reports facts and does single steps; it decides nothing.

mod any;
mod argv;
mod etcd;
mod galera;
mod init_scripts;
mod mongodb;
mod nats;
mod numbered;
mod patroni;
mod private;
mod processes;
mod rabbitmq;
mod recipe;
mod tls;
mod upkeep;
mod valkey;
mod variables;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::config::InvalidValue;
use crate::config::secret::Secrets;
use crate::config::table::Values;
use crate::core::listed::VoterChange;
use crate::core::registry::{Registry, RegistryChange};
use crate::core::timing;
use crate::core::{EngineId, EngineView, EpochId, History, Scheme, SeatId};
use crate::error::FatalError;
use crate::process::{Exit, Spawn, Supervisor, User};
use crate::storage::{Layout, SeatDir, Version};
pub use numbered::host_name;
use recipe::Recipe;
pub use upkeep::{Risk, Upkeep};

/// Any call may be abandoned at the stop signal. `stop` is then the next one.
pub trait Driver {
    type Seat;

    fn version(&self) -> Version;
    /// Finds the position of a stopped seat's data.
    async fn inspect(&mut self, seat: &Self::Seat) -> Result<Inspection, String>;
    /// Makes a first data set in an empty folder.
    async fn initialise(&mut self, seat: &Self::Seat) -> Result<(), FatalError>;
    /// Starts the engine. It must not talk to another epoch's engines. One of a group must shut
    /// its clients out.
    async fn start(&mut self, seat: &Self::Seat, launch: &StartSpec) -> Result<(), String>;
    /// How the engine ended, if it has.
    fn exit(&self) -> Option<Exit>;
    /// `None` if the engine does not answer. One that keeps no list is held to these `members`.
    async fn look(&mut self, members: &BTreeSet<SeatId>) -> Option<EngineView>;
    /// Lets clients in.
    async fn open(&mut self) -> Result<(), String>;
    /// Ends the engine, by force after `limit`, and all else that the driver has started.
    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, String>;
    /// Why this engine cannot do that, and what to do instead.
    fn cannot(&self, _: Capability) -> Option<&'static str> {
        None
    }
    /// Whether this version of the engine can open the data in `folder`, which is the seat's own or
    /// is about to be adopted. `last` is the newest series that has opened it, if that is known.
    /// It changes nothing. The error names the version to use instead.
    async fn can_open(
        &mut self,
        _: &Self::Seat,
        _folder: &Path,
        _last: Option<Version>,
    ) -> Result<(), String> {
        Ok(())
    }
    /// False if a stopped seat's log is cut short or torn, so that the engine may have forgotten
    /// writes which it confirmed. It changes nothing.
    async fn is_log_whole(&mut self, _: &Self::Seat) -> Result<bool, String> {
        Ok(true)
    }
    /// Whether the running engine has said that it can never catch up from the data that it has.
    fn needs_full_copy(&self) -> bool {
        false
    }
    /// Asks the running engine whether the cluster would keep all its data without this member's
    /// disk. The error names what would be lost, and the way on.
    async fn can_spare(&mut self, _member: SeatId) -> Result<(), String> {
        Ok(())
    }
    /// Why a client on the network would not be served, although the engine answers slotinit.
    fn client_fault(&self) -> Option<String> {
        None
    }
    /// The regular work of an open member, if its engine needs any.
    fn upkeep(&self) -> Option<&Upkeep> {
        None
    }

    // Only for a group.

    /// Bars these engines from any group that this member is in.
    async fn evict(&mut self, _: &BTreeSet<EngineId>) -> Result<(), String> {
        Err(NOT_ITS_KIND.into())
    }
    /// Lifts all of this member's evictions.
    async fn pardon(&mut self) -> Result<(), String> {
        Err(NOT_ITS_KIND.into())
    }
    /// A view from after this call began. Every write from before that view is durable here.
    async fn settle(&mut self) -> Result<EngineView, String> {
        Err(NOT_ITS_KIND.into())
    }

    // Only for an engine that chooses its own primary.

    /// The host name by which the engines know a seat, if they store names.
    fn host(&self, _: SeatId, _name: &str) -> Option<String> {
        None
    }
    /// It also succeeds if the engine finds it too early, and is then called again.
    async fn amend(&mut self, _: &VoterChange) -> Result<(), String> {
        Err(NOT_ITS_KIND.into())
    }
    /// The member that could take over soonest, if they are not all alike.
    fn preferred_successor(&self) -> Option<SeatId> {
        None
    }
    /// The part of a handover that can be done while writes go on.
    async fn prefer(&mut self, _heir: &Peer) -> Result<(), String> {
        Ok(())
    }
    /// Returns once this engine leads no more, and within `timing::HANDOVER`.
    async fn hand_over(&mut self, _heir: &Peer, _others: &[Peer]) -> Result<(), String> {
        Err(NOT_ITS_KIND.into())
    }

    // Only for an engine whose list slotinit keeps.

    /// Whether this version of the engine counts an empty member's vote only if all members vote.
    fn discounts_empty_votes(&self) -> bool {
        false
    }
    fn note_registry(&mut self, _: &Registry) {}
    /// It may be called again for the same change, also in another member.
    async fn announce(&mut self, _: RegistryChange) -> Result<(), String> {
        Err(NOT_ITS_KIND.into())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Capability {
    Adopt,
    Recover,
    HandOver,
}

const NOT_ITS_KIND: &str = "this kind of engine has no such step";

#[derive(Debug, PartialEq)]
pub enum Inspection {
    /// Part of a copy.
    Incomplete,
    /// Whole data that never was in a cluster.
    Unreplicated,
    /// This version has refused the data before it changed anything, so the last one still opens it.
    Declined { why: String },
    /// `origin` is the engine's own name for the data set.
    At { origin: String, position: u64, doubtful: bool },
}

#[derive(Clone)]
pub struct StartSpec {
    pub seat: SeatId,
    pub name: String,
    pub epoch: EpochId,
    /// The cluster's epochs, up to that one.
    pub history: History,
    pub address: IpAddr,
    /// The data's origin and position, if it has them.
    pub position: Option<(String, u64)>,
    /// The live members. Only an engine with a list can have none. `None` begins an epoch.
    pub join: Option<Vec<Peer>>,
    pub leader: Option<SeatId>,
    /// The seats on that leader's list.
    pub listed: Vec<SeatId>,
    pub registry: Registry,
    /// The epoch is not the cluster's first.
    pub recovers: bool,
    /// No engine has served from this seat's data.
    pub empty: bool,
    /// Another member may have served, although this one has not.
    pub may_be_established: bool,
}

#[derive(Clone)]
pub struct Peer {
    pub seat: SeatId,
    pub name: String,
    pub address: IpAddr,
    pub version: Version,
}

/// What is known of a driver before it starts.
pub struct Profile {
    pub name: &'static str,
    pub volume: &'static str,
    /// The engine's user, where slotinit runs as root.
    pub user: Option<&'static str>,
    pub scheme: Scheme,
    /// Data from before slotinit is in one of these folders below the root, and has one of the names.
    pub stray_folders: &'static [&'static str],
    pub stray_names: &'static [&'static str],
    /// The engine's command line, or `None` if `argv` is some other command.
    pub command: fn(argv: &[OsString]) -> Option<Vec<OsString>>,
    /// Whether the command line only asks for help or the version.
    pub is_query: fn(argv: &[OsString]) -> bool,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Galera,
    Etcd,
    Valkey,
    Redis,
    MongoDb,
    Nats,
    RabbitMq,
    Patroni,
    Recipe(&'static Recipe),
}

/// What `SLOTINIT_DRIVER` can ask for.
#[derive(Clone, Copy)]
pub enum Mode {
    Plain,
    Single,
    Member(Kind),
}

const MODES: &[(&str, Mode)] = &[
    ("none", Mode::Plain),
    ("single", Mode::Single),
    (galera::PROFILE.name, Mode::Member(Kind::Galera)),
    (etcd::PROFILE.name, Mode::Member(Kind::Etcd)),
    (valkey::PROFILE.name, Mode::Member(Kind::Valkey)),
    ("redis", Mode::Member(Kind::Redis)),
    (mongodb::PROFILE.name, Mode::Member(Kind::MongoDb)),
    ("nats", Mode::Member(Kind::Nats)),
    (rabbitmq::PROFILE.name, Mode::Member(Kind::RabbitMq)),
    (patroni::PROFILE.name, Mode::Member(Kind::Patroni)),
];

impl Mode {
    pub fn read(values: &Values) -> Result<Self, FatalError> {
        let mode = values.get("DRIVER", |text| {
            if text.contains('/') || text.ends_with(".toml") {
                return Ok(Self::Member(Kind::Recipe(
                    Recipe::load(text.as_ref()).map_err(InvalidValue::new)?,
                )));
            }
            let found = MODES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
            found.map(|(_, mode)| *mode).ok_or_else(|| {
                let names: Vec<&str> = MODES.iter().map(|(name, _)| *name).collect();
                InvalidValue::new(format!("use one of: {}, or a recipe's path", names.join(", ")))
            })
        });
        Ok(mode?.unwrap_or(Self::Plain))
    }

    /// A setting that does nothing in this mode would promise a protection that is not there. The
    /// driver `none` lets a user switch an image's driver off, and leave the rest as it is.
    pub fn refuse_idle_settings(self, values: &Values) -> Result<(), FatalError> {
        let (idle, why): (&[&str], _) = match self {
            Self::Plain if values.get("DRIVER", |_| Ok(()))?.is_some() => return Ok(()),
            Self::Plain => (
                &["VOLUME", "STORAGE", "FORWARD", "READY", "BOOTSTRAP", "TAKEOVER", "LEASE_TTL"],
                "it has no effect without a driver. Set SLOTINIT_DRIVER, or remove it",
            ),
            Self::Single => {
                (&["BOOTSTRAP_EXPECT"], "the driver `single` forms no cluster. Remove it")
            }
            Self::Member(_) => (&["READY"], "only the driver `single` uses it. Remove it"),
        };
        idle.iter().try_for_each(|name| {
            values.get_line(name, |_| Err::<(), _>(InvalidValue::new(why))).map(drop)
        })
    }
}

impl Profile {
    pub fn layout(&self) -> Layout {
        let names = |folder: &'static &str| {
            self.stray_names.iter().map(|name| (folder.to_string(), name.to_string()))
        };
        Layout::Seats { strays: self.stray_folders.iter().flat_map(names).collect() }
    }
}

/// What every driver is given.
#[derive(Clone)]
pub struct Context {
    pub argv: Vec<OsString>,
    /// The cluster's name.
    pub cluster: String,
    pub volume: PathBuf,
    pub supervisor: Supervisor,
    pub user: Option<User>,
    pub secrets: Secrets,
}

impl Kind {
    pub fn profile(self) -> &'static Profile {
        match self {
            Self::Galera => &galera::PROFILE,
            Self::Etcd => &etcd::PROFILE,
            Self::Valkey => &valkey::PROFILE,
            Self::Redis => &valkey::REDIS,
            Self::MongoDb => &mongodb::PROFILE,
            Self::Nats => &nats::PROFILE,
            Self::RabbitMq => &rabbitmq::PROFILE,
            Self::Patroni => &patroni::PROFILE,
            Self::Recipe(recipe) => &recipe.profile,
        }
    }

    /// What its recipe would write and run, if it has one. The error is a value that does not fit.
    pub fn preview(self) -> Option<Result<String, String>> {
        match self {
            Self::Recipe(recipe) => Some(recipe.preview()),
            _ => None,
        }
    }
}

impl Context {
    /// Runs a program to its end, with its output in the container's log.
    async fn finish(&self, what: &str, command: Command, seat: &SeatDir) -> Result<(), String> {
        let child = self.supervisor.spawn(command, &self.spawn(Some(seat)));
        let exit = child.map_err(|failure| failure.to_string())?.wait().await;
        exit.success()
            .then_some(())
            .ok_or_else(|| format!("{what} ended with {exit}; its output above says why"))
    }

    /// How to run a program as the engine's user. One that opens a seat holds its lease too.
    fn spawn(&self, seat: Option<&SeatDir>) -> Spawn {
        Spawn { user: self.user.clone(), ..seat.map(SeatDir::spawn).unwrap_or_default() }
    }

    /// The engine, with no argument yet. Docker gives a site's proxy to every container, and an engine
    /// would send its cluster's traffic there.
    fn program(&self) -> Command {
        let mut command = Command::new(&self.argv[0]);
        command.stdin(Stdio::null()).env("NO_PROXY", "*").env("no_proxy", "*");
        command
    }

    /// The engine's release series, which follows `label` in what `ask` prints.
    async fn version(&self, ask: Command, label: &str) -> Result<Version, FatalError> {
        let (exit, output) = self.supervisor.capture(ask, &self.spawn(None)).await?;
        let version = output.split_once(label).and_then(|(_, rest)| series(rest));
        version.filter(|_| exit.success()).ok_or_else(|| {
            let first = output.lines().next().unwrap_or_default();
            FatalError::Settings(format!("the engine ended with {exit}: {first}. Mend the command"))
        })
    }

    /// Secrets for one epoch's engines, so that those of another get no answer.
    fn passwords(&self, purpose: &str, epoch: EpochId) -> Vec<String> {
        self.secrets.keys(&format!("{purpose} {epoch}")).iter().map(hex::encode).collect()
    }

    async fn kill_all(&self) -> Result<(), String> {
        let gone = self.supervisor.kill_all().await;
        gone.then_some(()).ok_or_else(|| {
            "a process of the engine cannot be killed. Check the volume's disk".into()
        })
    }

    fn owner(&self) -> crate::storage::files::Owner {
        self.user.as_ref().map(User::owner)
    }
}

/// From text that begins like `11.8.2` or `17.6 `.
fn series(text: &str) -> Option<Version> {
    let mut numbers = text.trim().split(['.', ' ']).map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
}

/// Whether there is such a path in the seat's data.
async fn has(seat: &SeatDir, path: &str) -> Result<bool, String> {
    seat.exists(seat.data().join(path)).await.map_err(|error| error.to_string())
}

fn no_first_data(why: String) -> FatalError {
    FatalError::Settings(format!("cannot make the first data: {why}. Nothing needs cleaning up"))
}

/// The address that an engine listens on, to be reached at `own`.
fn any_address(own: IpAddr) -> IpAddr {
    if own.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
}

/// Looks again and again until `holds`, which may take `limit`.
async fn await_engine(
    what: &str,
    limit: Duration,
    mut holds: impl AsyncFnMut() -> Result<bool, String>,
) -> Result<(), String> {
    let looks = async {
        while !holds().await? {
            tokio::time::sleep(timing::POLL).await;
        }
        Ok(())
    };
    let found = tokio::time::timeout(limit, looks).await;
    found.unwrap_or_else(|_| Err(format!("gave up waiting until {what}")))
}
