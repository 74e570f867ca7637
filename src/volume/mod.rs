//! Seats, their records and their leases.

mod aside;
pub mod choice;
mod clock;
pub mod files;
mod folders;
mod freezer;
pub mod helper;
mod in_use;
mod inodes;
mod keeper;
mod lease;
pub mod mount;
mod mounted;
mod record;
mod sealed;
mod seat;
mod site;
mod store;
#[cfg(test)]
mod tests;
pub mod witness;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::decide::{Reason, SeatId};
pub use freezer::Freezer;
pub use lease::rules;
pub use mounted::Mounted;
pub use record::{Record, Stage, Version};
use rules::{Holder, Stamp, Standing};
pub use seat::SeatDir;
pub use site::{Layout, Site};

/// What the agent asks of a volume. Each change is durable when it returns, and safe to repeat.
pub trait Volume {
    /// A lease. Dropping it frees the seat.
    type Seat;

    /// With `may_ask`, a holder of the same slot is asked to yield.
    async fn claim(&mut self, may_ask: bool) -> io::Result<Claim<Self::Seat>>;
    /// Leases all free seats, or `only` some. `None` if it cannot look just now.
    async fn borrow(
        &self,
        only: Option<BTreeSet<SeatId>>,
    ) -> io::Result<Option<Vec<Opened<Self::Seat>>>>;
    /// The holders whose replacement waited for consent at the last look.
    async fn vanished(&self) -> io::Result<Vec<Vanished>>;
    async fn consent(&self, vanished: &Vanished) -> io::Result<()>;
    /// Makes `own` a borrowed seat, and `borrowed` this task's own.
    async fn swap(&self, own: &Self::Seat, borrowed: &Self::Seat) -> io::Result<()>;
    /// Has a task that needs a seat wait for this one, rather than make another.
    async fn announce_leaving(&self, seat: &Self::Seat) -> io::Result<()>;
    /// Whether a successor asks for an own seat, or any task for a borrowed one.
    fn is_wanted(&self, seat: &Self::Seat) -> bool;
    /// The lease's number, which grows with each holder.
    fn number(&self, seat: &Self::Seat) -> u64;
    async fn save(&self, seat: &Self::Seat, record: &Record) -> io::Result<()>;
    async fn contents(&self, seat: &Self::Seat) -> io::Result<Contents>;
    async fn room(&self, seat: &Self::Seat) -> io::Result<Room>;
    async fn change(&self, seat: &Self::Seat, change: Change) -> io::Result<()>;
    async fn inventory(&self) -> io::Result<Vec<Stored>>;
    async fn prune(&self, name: &str) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// Make the data folder, and give it to the engine's user.
    Prepare,
    Wipe,
    /// Copy the record, to go with the data that is about to be set aside.
    KeepRecord,
    SetAside,
    /// Set aside the files of [`SeatDir::keep`] that the engine has deleted since.
    ReleaseKept,
    /// Change nothing, and fail if a server still works on the stray data.
    CheckStray,
    Adopt,
    /// Set the whole seat aside.
    Retire,
    Flush,
}

pub enum Claim<S> {
    Taken(Box<Opened<S>>),
    Busy(Busy),
}

/// The seat that this task waits for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Busy {
    pub seat: String,
    pub standing: Standing,
    /// The number and stamp of its claim, unless that is released.
    pub claim: Option<(u64, Box<Stamp>)>,
}

impl Busy {
    pub fn is_silent(&self) -> bool {
        matches!(self.standing, Standing::Silent(_) | Standing::Locked | Standing::Vanished)
    }
    /// What stands in the way, if that is more than a holder at work.
    pub fn obstacle(&self) -> Option<Reason> {
        let holder = name_of(self.claim.as_ref().map(|(_, stamp)| &stamp.holder));
        Some(match self.standing {
            Standing::Silent(wait) => Reason::HolderSilent { holder, seconds: wait.as_secs() },
            Standing::Locked => Reason::HolderLocked { holder },
            Standing::Vanished => Reason::HolderVanished { holder },
            Standing::Opaque => Reason::HolderUnseen { holder },
            Standing::Free | Standing::Promised | Standing::Held | Standing::Unproven => {
                return None;
            }
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Vanished {
    pub seat: PathBuf,
    pub number: u64,
    /// `None` if its claim is unreadable.
    pub holder: Option<Holder>,
    /// This task cannot tell whether it has vanished at all.
    pub unseen: bool,
}

impl Vanished {
    pub fn name(&self) -> String {
        name_of(self.holder.as_ref())
    }
}

fn name_of(holder: Option<&Holder>) -> String {
    holder.map_or("an unknown task".into(), |holder| holder.name.clone())
}

pub struct Opened<S> {
    pub seat: S,
    pub name: String,
    pub record: Result<Option<Record>, String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    /// The seat's data folder is not empty.
    pub data: bool,
    /// That folder.
    pub folder: PathBuf,
    /// Where the volume has data of the engine's outside any seat.
    pub stray: Option<PathBuf>,
    /// While the seat is empty: anything else in the volume's root that could be somebody's data.
    pub foreign: Option<String>,
}

/// In bytes.
#[derive(Default, Serialize, Deserialize)]
pub struct Room {
    pub free: u64,
    pub total: u64,
    pub data: u64,
    /// `slotinit prune` would free some.
    pub has_aside: bool,
}

/// One folder that takes up room on a volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub kind: Kind,
    pub name: String,
    pub path: String,
    pub bytes: u64,
    /// Seconds since 1970.
    pub changed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Seat,
    FreeSeat,
    SetAside,
}
