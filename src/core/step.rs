//! The primitive steps. Whoever carries one out has nothing left to choose.
//!
//! A step names a seat by its folder, since a seat can get a new id while it is held.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::commands::Refusal;
use super::engine::{Inspection, Peer, StartSpec};
use super::exit::Exit;
use super::lease::Holder;
use super::protocol::voters::VoterChange;
use super::record::{Record, Unreadable, Version};
use super::registry::RegistryChange;
use super::replication::{LogEnd, ReplicaOp};
use super::seat::Disposable;
use super::volume::{Busy, Room, Stored, Vanished};
use super::{EngineId, EngineView, Reason, RunId, SeatId};
use crate::error::EngineError;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Lease(LeaseOp),
    /// Replaces the whole record of the seat in this folder.
    Save(String, Box<Record>),
    Disk(String, DiskOp),
    /// Lists what takes up room on the volume.
    Inventory,
    /// Deletes the set-aside copy of this name.
    Prune(String, Disposable),
    Engine(EngineOp),
    /// Starts the program of `single` on the seat in this folder.
    StartProgram(String),
    /// Ends the engine or the program, by force after this long, and all that it has started.
    Stop(Duration),
    Hook(HookOp),
    Net(NetOp),
}

/// A seat stays leased for as long as the node says that it holds it, so no step releases one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LeaseOp {
    /// Takes one of the volume's seats. With `may_ask`, a holder of the same slot is asked to yield.
    /// With `may_share`, the task may become a new member on a disk where another member runs.
    Claim {
        may_ask: bool,
        may_share: bool,
    },
    /// Takes the seat of a volume that has only one. The holder `ask` is asked to yield.
    ClaimWhole {
        ask: Option<RunId>,
    },
    /// Takes all free seats, or `only` some.
    Borrow {
        only: Option<BTreeSet<SeatId>>,
    },
    /// Writes the claim, which a full disk may have put off.
    SecureNumber(String),
    Label(String, Label),
    /// Marks the holder as leaving, and then drains its clients if `drain` gives their notice.
    /// It gives up on both after `limit`.
    Withdraw {
        folder: String,
        drain: Option<Duration>,
        limit: Duration,
    },
    /// Waits until another task asks for the seat, and at most for this long.
    AwaitRequest(String, Duration),
    /// Lists the holders whose replacement waited for consent at the last look.
    ListVanished,
    Consent(Vanished),
}

/// A change to what a holder tells the other tasks on its volume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    Borrowed(bool),
    /// A task that needs a seat then waits for this one, rather than make another.
    Leaving,
    Program {
        runs: bool,
        serves_at: Option<IpAddr>,
    },
    Successor(Option<String>),
}

impl Label {
    pub fn apply(self, holder: &mut Holder) {
        match self {
            Self::Borrowed(borrowed) => holder.borrowed = borrowed,
            Self::Leaving => {
                holder.leaving = true;
                holder.serves_at = None;
            }
            Self::Program { runs, serves_at } => {
                holder.runs = runs;
                holder.serves_at = serves_at;
            }
            Self::Successor(name) => holder.successor = name,
        }
    }
}

/// Each change is durable when its step ends, and safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DiskOp {
    /// Finds out whether there is data in the seat, or outside any seat.
    Scan,
    Measure,
    /// Makes the data folder, and gives it to the engine's user.
    Prepare,
    Flush,
    /// Changes nothing, and fails if a server still works on the data outside the seats.
    CheckStray,
    /// Moves that data into the seat.
    Adopt,
    /// Copies the record, to go with the data that is about to be set aside.
    KeepRecord {
        /// Why the data is set aside.
        note: String,
    },
    SetAside(Disposable),
    /// Sets the data aside, and puts the folder `next` in its place, unless that is done.
    TakeNext(Disposable),
    /// Sets any data aside, and puts the folder that a restore has filled in its place.
    TakeRestored(Disposable),
    /// Sets the whole seat aside.
    Retire(Disposable),
    Wipe(Disposable),
    HasMarker(Marker),
    SetMarker(Marker, bool),
}

/// An empty file in the seat of `single`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Marker {
    /// The program has been started on this volume.
    Used,
    /// It has also been ready.
    Served,
}

/// Each is one method of the engine's, which says more.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EngineOp {
    /// With `stray`, it is about the data that is to be adopted, and not the seat's own.
    CanOpen {
        folder: String,
        stray: bool,
        last: Option<Version>,
    },
    CheckLog(String),
    Inspect(String),
    Create(String),
    Start(String, Box<StartSpec>),
    FinishStart,
    Open,
    CanSpare(SeatId),
    Prefer(Peer),
    HandOverParts,
    HandOver {
        successor: Peer,
        others: Vec<Peer>,
    },
    Group(GroupOp),
    Voters(VoterChange),
    Registry(RegistryChange),
    Replica(ReplicaOp),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GroupOp {
    Evict(BTreeSet<EngineId>),
    ClearEvictions,
    View,
    FlushAndView,
}

/// The user's hooks and sidecars.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HookOp {
    BeforeStart(String),
    /// Starts the sidecars that use the seat in this folder.
    StartSidecars(String),
    /// Starts the hook for a new cluster, and does not wait for it.
    AfterBootstrap,
    /// A failure of this hook holds nothing up.
    BeforeStop,
    /// Ends once nothing runs that only the primary may run.
    Resign,
    /// Ends all else that uses the seat.
    StopSidecars,
    /// A failure of this hook is only logged.
    Evict(Vanished),
    Fence(Vanished),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NetOp {
    /// Looks for peers at these addresses too.
    Meet(Vec<IpAddr>),
    /// Chooses the engine's address, which does not change afterwards.
    PinAddress,
    /// Makes these names resolve in this task. One without an address must lead nowhere.
    Hosts(BTreeMap<String, Option<IpAddr>>),
    /// Lets forwarded connections to this task's engine end. The peers need this long to know.
    Drain(Duration),
    /// Gives the requests that are under way a moment to end, while every task holds new connections back.
    AwaitLastRequests,
}

impl Step {
    /// Whether the step is of no use once the engine has ended.
    pub fn needs_running_engine(&self) -> bool {
        use EngineOp::{CanOpen, CheckLog, Create, Inspect, Start};
        match self {
            Self::Engine(CanOpen { .. } | CheckLog(_) | Inspect(_) | Create(_) | Start(..)) => {
                false
            }
            Self::Engine(EngineOp::Replica(
                ReplicaOp::Rewind(..) | ReplicaOp::Copy(..) | ReplicaOp::PrepareUpgrade { .. },
            )) => false,
            Self::Engine(_) => true,
            _ => false,
        }
    }
}

/// What a step that worked has found.
#[derive(Debug)]
pub enum Outcome {
    Done,
    /// The seats that were leased.
    Taken(Vec<TakenSeat>),
    Busy(Busy),
    /// The free seats cannot be listed just now.
    VolumeBusy,
    Vanished(Vec<Vanished>),
    Contents(Contents),
    Room(Room),
    Inventory(Vec<Stored>),
    Answer(bool),
    Inspected(Inspection),
    View(EngineView),
    Fenced(LogEnd),
    /// The major versions before and after an upgrade.
    Majors(u32, u32),
    /// There is no status if nothing ran.
    Stopped(Option<Exit>),
    Address(IpAddr),
}

pub type StepResult = Result<Outcome, StepError>;

#[derive(Debug)]
pub struct TakenSeat {
    pub folder: String,
    pub lease: u64,
    /// The lease is a kernel lock on a local disk.
    pub is_local: bool,
    /// `None` only if there is no such file.
    pub record: Result<Option<Record>, Unreadable>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Contents {
    /// The seat's data folder is not empty.
    pub has_data: bool,
    /// The volume has data of the engine's outside any seat.
    pub has_stray: bool,
    /// While the seat is empty: anything else in the volume's root that could be somebody's data.
    pub clutter: Option<String>,
}

/// Why a step, or a plan of several, did not finish.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error("{0}")]
    Volume(String),
    #[error("{0}")]
    Hook(String),
    #[error("{0}")]
    Hosts(String),
    #[error("{}", self.reason().explain().text)]
    NoRoom { needed_mib: u64, free_mib: u64, can_prune: bool },
    #[error("this task has no address")]
    NoAddress,
    #[error("no live member has given its address")]
    NoPeerAddress,
    #[error(
        "another member has this task's host name, {0}, and clients find each member by its name. \
         Set `max_replicas_per_node: 1`, or put {{{{.Task.Slot}}}} in `hostname`"
    )]
    NameClash(String),
    #[error("the engine ended with {0}; its own log says why")]
    EngineEnded(Exit),
    #[error("the engine was stuck, and has been stopped")]
    EngineHung,
    #[error("the engine has ended {times} times in a row, last with {last}")]
    KeepsCrashing { times: u32, last: Exit },
    #[error("a process on the volume cannot be killed. Check the volume")]
    Unkillable,
    #[error("the list has a change that needs a newer slotinit")]
    NeedsNewerVersion,
    /// The task cannot go on, and ends with this error's own exit code.
    #[error(transparent)]
    Fatal(#[from] crate::error::FatalError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Only a fault in slotinit itself can lead to this.
    #[error("a step does not fit this task's engine, or its outcome does not fit the step")]
    Mismatch,
}

impl StepError {
    pub fn reason(&self) -> Reason {
        match *self {
            Self::NoRoom { needed_mib, free_mib, can_prune } => {
                Reason::NoRoom { needed_mib, free_mib, can_prune }
            }
            _ => Reason::Failed { error: self.to_string() },
        }
    }
}
