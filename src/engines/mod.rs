//! The engines. Each one reports what it sees and does single steps. The core makes every choice.

mod blueprint;
mod catalog;
mod etcd;
mod galera;
mod mongodb;
mod nats;
mod postgres;
mod rabbitmq;
mod recipe;
mod support;
mod valkey;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;

use crate::config::Cluster;
use crate::config::forward::Pair;
use crate::core::ballot::{LogPosition, TermEnds};
use crate::core::commands::Refusal;
pub use crate::core::engine::{
    EngineTraits, HostNames, Inspection, Members, Observation, Peer, StartMode, StartSpec,
};
use crate::core::protocol::voters::VoterChange;
use crate::core::registry::RegistryChange;
use crate::core::replication::{LogEnd, Quorum, Source};
use crate::core::report::Topology;
use crate::core::{EngineId, EngineView, Scheme, SeatId};
use crate::error::{EngineError, FatalError};
use crate::process::{Child, Exit};
use crate::storage::{Layout, SeatDir, Version};
pub use blueprint::Blueprint;
pub use catalog::{Archive, EXAMPLE_ARGUMENTS, EXAMPLE_DRIVER, Kind, Mode};
pub use support::private::Private;
pub use support::upkeep::Upkeep;
pub use support::{Context, variables};

/// The steps that every engine has. They run one at a time, while the [`Observer`] goes on.
///
/// Any step may be abandoned, at the stop signal or when the engine ends. `stop` is then the next.
#[async_trait(?Send)]
pub trait Engine {
    fn traits(&self) -> EngineTraits;

    /// Checks that this version can open the data in `folder`, which is the seat's own or is about
    /// to be adopted. `last` is the newest series that has opened it, if that is known.
    /// It changes nothing. The error names the version to use instead.
    async fn can_open(
        &mut self,
        _: &SeatDir,
        _folder: &Path,
        _last: Option<Version>,
    ) -> Result<(), EngineError> {
        Ok(())
    }

    /// Returns false if a stopped seat's log is cut short or torn, so that the engine may have
    /// forgotten writes which it confirmed. It changes nothing.
    async fn is_log_whole(&mut self, _: &SeatDir) -> Result<bool, EngineError> {
        Ok(true)
    }

    /// Finds the position of a stopped seat's data. `BadData` counts against that data, `Config`
    /// halts the task without doing so, and after any other error the step is tried again.
    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, EngineError>;

    /// Makes a first data set in an empty folder. An error ends the task.
    async fn create(&mut self, seat: &SeatDir) -> Result<(), EngineError>;

    /// Starts the engine, and does not wait for it to answer. It must not talk to another epoch's
    /// engines. A member of a group must shut its clients out.
    async fn start(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<Running, EngineError>;

    /// Does the part of the start that needs an engine which answers. It is called for as long as
    /// the observer says [`Observation::awaits_finish`], also after `open`.
    async fn finish_start(&mut self) -> Result<(), EngineError> {
        Ok(())
    }

    /// Lets clients in, and starts the member's regular work if it has any. The caller drops that
    /// work before it stops the engine.
    async fn open(&mut self) -> Result<Option<Upkeep>, EngineError>;

    /// Ends the engine, by force after `limit`, and all else that it has started.
    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, EngineError>;

    /// What the backup process needs to do this engine's part. It is asked for before any seat is
    /// taken, and after each `open`.
    fn archive(&self) -> Result<Archive, EngineError>;

    /// Asks the running engine whether the cluster would keep all its data without this member's
    /// disk. If not, the error is `WouldLose`.
    async fn can_spare(&mut self, _member: SeatId) -> Result<(), EngineError> {
        Ok(())
    }

    /// Opens the ports that the driver itself serves. It is called once, before any seat is taken.
    fn serve_clients(&mut self, _: &watch::Sender<Topology>) -> Result<(), FatalError> {
        Ok(())
    }

    /// The ports on which clients reach the engine itself. A witness forwards them to the primary.
    fn client_ports(&self) -> Vec<u16> {
        Vec::new()
    }

    /// Is called before each step, with the members as they are by then.
    fn note_members(&mut self, _: &Members) {}

    /// Does the part of a handover that can be done while writes go on.
    async fn prefer(&mut self, _successor: &Peer) -> Result<(), EngineError> {
        Ok(())
    }

    /// Returns once other members lead the parts of the data that this one has led. It is called only
    /// for an engine with `leads_in_parts`, shortly before its stop.
    async fn hand_over_parts(&mut self) -> Result<(), EngineError> {
        Ok(())
    }

    /// `None` for an engine that does not choose its own primary.
    fn handover(&mut self) -> Option<&mut dyn Handover> {
        None
    }
}

/// One run of an engine.
pub struct Running {
    /// The engine has ended as soon as one of these has.
    pub processes: Vec<Child>,
    pub observer: Box<dyn Observer>,
}

/// Looks at one run of an engine, over connections of its own. It changes nothing in the engine or
/// on the volume, and never waits for a step. It is dropped before the engine stops.
#[async_trait(?Send)]
pub trait Observer {
    /// Every request must have a time limit. An error means that the engine's state is unknown.
    async fn observe(&mut self, members: &Members) -> Result<Observation, EngineError>;
}

/// Moving the primary role of an engine that chooses its own primary.
#[async_trait(?Send)]
pub trait Handover {
    /// Returns once this engine leads no more, and within `timing::HANDOVER`.
    async fn hand_over(&mut self, successor: &Peer, others: &[Peer]) -> Result<(), EngineError>;
}

/// An engine whose cluster is whoever is connected.
#[async_trait(?Send)]
pub trait GroupEngine: Engine {
    /// Bars these engines from any group that this member is in.
    async fn evict(&mut self, engines: &BTreeSet<EngineId>) -> Result<(), EngineError>;
    async fn clear_evictions(&mut self) -> Result<(), EngineError>;
    /// Returns a view from after this call began.
    async fn view(&mut self) -> Result<EngineView, EngineError>;
    /// Does the same, and makes every write from before that view durable here.
    async fn flush_and_view(&mut self) -> Result<EngineView, EngineError>;
}

/// An engine that stores its own list of voters.
#[async_trait(?Send)]
pub trait VoterEngine: Engine {
    /// Fails with `NotYet` if the engine finds it too early.
    async fn change_voters(&mut self, change: &VoterChange) -> Result<(), EngineError>;
}

/// An engine whose list of members slotinit keeps.
#[async_trait(?Send)]
pub trait RegistryEngine: Engine {
    /// It may be called again for the same change, also in another member.
    async fn apply(&mut self, change: RegistryChange) -> Result<(), EngineError>;
}

/// An engine with one primary, which the agents elect. Each run starts as a standby with its
/// clients shut out, and with no source unless its `StartSpec` gives one.
///
/// `stop` with a limit of zero must not wait for standbys. With any other, a primary first sends
/// them its whole log. After `fence`, `follow` or `promote` has failed, the engine is stopped.
#[async_trait(?Send)]
pub trait ElectedEngine: Engine {
    /// Drops the source, and returns once the engine can confirm nothing more and has applied its
    /// whole log. `NotYet` asks for a restart, and `BadData` says that the log has no sound end.
    async fn fence(&mut self) -> Result<LogEnd, EngineError>;

    /// Takes the log from this source, whose own begins with it. No primary of another term may
    /// count this standby's confirmations.
    async fn follow(&mut self, source: &Source) -> Result<(), EngineError>;

    /// Makes the fenced engine the primary of the quorum's term, with its clients shut out.
    async fn promote(&mut self, quorum: &Quorum) -> Result<(), EngineError>;

    /// Makes every later commit wait for this quorum. It then adds an entry to the log, and returns
    /// once the quorum has that on disk. `NotYet` says that it has not, so far.
    async fn confirm(&mut self, quorum: &Quorum) -> Result<(), EngineError>;

    /// Sets aside a copy of what the fenced engine's log has beyond the primary's.
    async fn keep_excess(
        &mut self,
        own: LogPosition,
        primary: &TermEnds,
    ) -> Result<(), EngineError>;

    /// Readies a stopped seat with such an excess to start from the spec's source.
    async fn rewind(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<(), EngineError>;

    /// Readies an empty seat for the same.
    async fn copy(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<(), EngineError>;

    /// Returns the major version of the data, and the one that an upgrade or its undoing leads to.
    async fn plan_upgrade(&mut self, _: &SeatDir, _undo: bool) -> Result<(u32, u32), EngineError> {
        Err(EngineError::config(Refusal::NoUpgrade))
    }

    /// Makes data of that version in [`SeatDir::next`]. The stopped seat's own must stay usable.
    async fn prepare_upgrade(&mut self, _: &SeatDir, _undo: bool) -> Result<(), EngineError> {
        Err(EngineError::config(Refusal::NoUpgrade))
    }
}

/// An engine, with the steps of its protocol.
pub enum Member {
    Group(Box<dyn GroupEngine>),
    Voters(Box<dyn VoterEngine>),
    Registry(Box<dyn RegistryEngine>),
    Election(Box<dyn ElectedEngine>),
}

impl Member {
    pub fn engine(&mut self) -> &mut dyn Engine {
        match self {
            Self::Group(engine) => engine.as_mut(),
            Self::Voters(engine) => engine.as_mut(),
            Self::Registry(engine) => engine.as_mut(),
            Self::Election(engine) => engine.as_mut(),
        }
    }
}

/// What is known of a driver before it starts.
pub struct Profile {
    pub name: &'static str,
    pub volume: &'static str,
    /// The engine's user, where slotinit runs as root.
    pub user: Option<&'static str>,
    pub scheme: Scheme,
    /// The ports that are forwarded without `SLOTINIT_FORWARD`.
    pub forwarded: &'static [Pair],
    /// Why the engine cannot work with a member that has no data, and what to do instead.
    pub cannot_have_witness: Option<&'static str>,
    /// Data from before slotinit is in one of these folders below the root, and has one of the names.
    pub stray_folders: &'static [&'static str],
    pub stray_names: &'static [&'static str],
    /// The engine's command line, or `None` if `argv` is some other command.
    pub command: fn(argv: &[OsString]) -> Option<Vec<OsString>>,
    /// Whether the command line only asks for help or the version.
    pub is_query: fn(argv: &[OsString]) -> bool,
}

impl Profile {
    /// Adds what the driver decides to the user's settings.
    pub fn complete(&self, settings: &mut Cluster) {
        settings.policy.scheme = self.scheme;
        settings.forwarding.add_defaults(self.forwarded);
    }

    pub fn layout(&self) -> Layout {
        let names = |folder: &'static &str| {
            self.stray_names.iter().map(|name| (folder.to_string(), name.to_string()))
        };
        Layout::Seats { strays: self.stray_folders.iter().flat_map(names).collect() }
    }
}
