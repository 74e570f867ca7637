//! Seats, their records and their leases.

mod allocator;
mod aside;
mod clock;
pub mod envelope;
pub mod files;
mod folders;
mod freezer;
mod in_use;
mod late_writes;
mod layout;
mod lease;
mod lease_ops;
pub mod lock_probe;
pub mod mount;
mod mounted;
mod read_ops;
mod record;
mod seat;
#[cfg(test)]
mod tests;
mod worker;
pub mod worker_process;
mod write_ops;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::core::SeatId;
pub use crate::core::record::{Record, Stage, Unreadable, Version};
pub use crate::core::volume::{Busy, Kind, Room, Stored, Vanished};
pub use freezer::Freezer;
pub use layout::{Layout, VolumeLayout};
pub use mounted::Mounted;
pub use seat::SeatDir;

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

pub struct Opened<S> {
    pub seat: S,
    pub name: String,
    pub record: Result<Option<Record>, Unreadable>,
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
