//! The engines. A driver reports facts and does single steps; it decides nothing.

mod galera;
mod tls;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::decide::{EngineId, EpochId, SeatId, View};
use crate::failure::Failure;
use crate::process::{Exit, Spawn, Supervisor, User};
use crate::settings::secret::Secrets;
use crate::volume::{Layout, SeatDir, Version};

/// Any call may be abandoned at the stop signal. `stop` is then the next one.
pub trait Driver {
    type Seat;

    fn version(&self) -> Version;
    /// Finds the position of a stopped seat's data.
    async fn inspect(&mut self, seat: &Self::Seat) -> Result<Found, String>;
    /// Makes a first data set in an empty folder.
    async fn initialise(&mut self, seat: &Self::Seat) -> Result<(), Failure>;
    /// Starts the engine with its clients shut out. It must not talk to another epoch's engines.
    async fn start(&mut self, seat: &Self::Seat, launch: &Launch) -> Result<(), String>;
    /// How the engine ended, if it has.
    fn exit(&self) -> Option<Exit>;
    /// `None` if the engine does not answer.
    async fn look(&mut self) -> Option<View>;
    /// Bars these engines from the group for good, also after this member has left it.
    async fn evict(&mut self, engines: &BTreeSet<EngineId>) -> Result<(), String>;
    /// A view from after this call began. Every write from before that view is durable here.
    async fn settle(&mut self) -> Result<View, String>;
    /// Lets clients in.
    async fn open(&mut self) -> Result<(), String>;
    /// Ends the engine, by force after `limit`, and all else that the driver has started.
    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, String>;
}

#[derive(Debug, PartialEq)]
pub enum Found {
    /// Part of a copy.
    Incomplete,
    /// Whole data that never was in a cluster.
    Unreplicated,
    /// `origin` is the engine's own name for the data set.
    At { origin: String, position: u64, doubtful: bool },
}

pub struct Launch {
    pub seat: SeatId,
    pub name: String,
    pub epoch: EpochId,
    pub address: IpAddr,
    /// The data's origin and position, if it has them.
    pub position: Option<(String, u64)>,
    /// The live members, of which there is at least one. `None` founds a group of one.
    pub join: Option<Vec<Peer>>,
}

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
    pub user: &'static str,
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
}

/// What `SLOTINIT_DRIVER` can ask for.
#[derive(Clone, Copy)]
pub enum Mode {
    Plain,
    Single,
    Member(Kind),
}

pub const MODES: &[(&str, Mode)] = &[
    ("none", Mode::Plain),
    ("single", Mode::Single),
    (galera::PROFILE.name, Mode::Member(Kind::Galera)),
];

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
    pub volume: PathBuf,
    pub supervisor: Supervisor,
    pub user: Option<User>,
    pub secrets: Secrets,
}

impl Kind {
    pub fn profile(self) -> &'static Profile {
        match self {
            Self::Galera => &galera::PROFILE,
        }
    }

    /// Checks the engine's own configuration, before any seat is touched.
    pub async fn prepare(self, context: Context) -> Result<impl Driver<Seat = SeatDir>, Failure> {
        match self {
            Self::Galera => galera::Galera::prepare(context).await,
        }
    }
}

impl Context {
    /// How to run a program as the engine's user. One that opens a seat holds its lease too.
    fn spawn(&self, seat: Option<&SeatDir>) -> Spawn {
        Spawn { user: self.user.clone(), ..seat.map(SeatDir::spawn).unwrap_or_default() }
    }

    fn owner(&self) -> crate::volume::files::Owner {
        self.user.as_ref().map(User::owner)
    }
}
