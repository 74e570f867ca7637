//! What an engine does for the elected primary, and the steps that change that.

use std::collections::{BTreeMap, BTreeSet};

use super::ballot::{LogPosition, TermEnds};
use super::engine::{Peer, StartSpec};
use super::{Membership, SeatId};

/// A task's part in the election, as its report gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Replica {
    pub standing: Standing,
    /// `None` while the engine is stopped or does not answer.
    pub link: Option<Link>,
    /// The member that should follow this one as primary, if its log is as good as any.
    pub heir: Option<SeatId>,
    /// This task has served, so its disk has had no power cut or restore since.
    pub has_served: bool,
}

/// Only steps change it. Each run of an engine begins with no source, unless it takes a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Standing {
    /// The engine is stopped, or its position is not known yet.
    #[default]
    Unfenced,
    /// It has no source and has applied its whole log, so its position is final.
    Fenced(LogEnd),
    Following {
        term: u64,
        /// The primary's offset when this began. From there on, it has every write that it ever
        /// confirmed.
        goal: u64,
        /// The primary may count it towards a majority.
        confirms: bool,
    },
    /// It has won this term, and is not the primary yet.
    Promoting { term: u64 },
    Primary {
        term: u64,
        /// The last edition of the voters under which a barrier has passed.
        confirmed: Option<u64>,
    },
}

/// What a fenced engine finds at the end of its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogEnd {
    pub position: LogPosition,
    /// It orders logs of one position by their unconfirmed writes. The longest spares the others a copy.
    pub surplus: u64,
}

/// What one look at the engine has found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Link {
    /// The engine's own id for its data set.
    pub origin: String,
    /// How far it has applied its log.
    pub offset: u64,
    /// On a standby: it hears from its source.
    pub streams: bool,
    /// On a standby: its copy is whole and on its disk, and is little behind.
    pub is_current: bool,
    /// On a primary: the seats that stream from it, and confirm what they get.
    pub followers: BTreeSet<SeatId>,
    /// On a primary: it can no longer send its log from before this offset.
    pub oldest: u64,
    /// Its settings are not those that slotinit gave it, or keep it from applying its log.
    pub needs_restart: bool,
    /// The newest major version that its image could upgrade the data to, or 0.
    pub newest_major: u32,
    /// The limits that the user's settings ask for.
    pub wanted: Limits,
    /// The limits that it runs with.
    pub limits: Limits,
}

/// The settings, by name, that must be no lower on a standby than on its primary.
pub type Limits = BTreeMap<String, u64>;

/// The primary that a standby takes its log from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub peer: Peer,
    pub term: u64,
    /// Without this, the standby's name must be on no primary's list.
    pub confirms: bool,
}

/// Whom a primary's commits wait for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quorum {
    pub term: u64,
    /// The other voters that have data. There is none while a witness lets the primary go on alone.
    pub standbys: BTreeSet<SeatId>,
}

impl Quorum {
    /// So many of the standbys make a majority with the primary.
    pub fn needed(&self) -> usize {
        self.standbys.len().div_ceil(2)
    }
}

/// How a run of the engine begins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ReplicaStart {
    /// Only data that was just rewound or copied starts with a source.
    pub source: Option<Source>,
    /// It runs with at least these.
    pub limits: Limits,
    /// It is promoted next, so its limits may be lower than the last primary's.
    pub is_heir: bool,
}

/// Each is one method of `ElectedEngine`, which says more. A `String` is the seat's folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ReplicaOp {
    Fence,
    Follow(Source),
    Promote(Quorum),
    Confirm(Quorum),
    KeepExcess { own: LogPosition, primary: TermEnds },
    Rewind(String, Box<StartSpec>),
    Copy(String, Box<StartSpec>),
    PlanUpgrade { folder: String, undo: bool },
    PrepareUpgrade { folder: String, undo: bool },
}

/// What the election can tell a task to do. Each `Membership` is saved first.
#[derive(Clone, Debug, PartialEq)]
pub enum ReplicaPlan {
    /// Drop the source, and find the end of the log.
    Fence,
    /// Take the log from this seat, which is the primary of the membership's term.
    Follow(SeatId, Membership),
    /// Keep what this seat has beyond that primary's log, drop it, and follow.
    Rewind(SeatId, Membership),
    /// Replace the data, which holds nothing beyond that primary's log, by a copy.
    Copy(SeatId, Membership),
    /// Note that the data is whole again.
    FinishCopy,
    /// Become the primary of the membership's term.
    Promote(Membership),
    /// Make commits wait for the saved voters, and pass a barrier.
    Confirm,
    /// Stop the engine in good order, so that another term begins.
    StepDown,
    /// Stop the engine at once. An orderly stop would wait for standbys that are gone.
    Abort,
}
