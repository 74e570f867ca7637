//! Seats, their records and their leases.

pub mod choice;
pub mod files;
mod lease;
mod local;
mod record;
mod storage;
mod store;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io;

use serde::{Deserialize, Serialize};

use crate::decide::SeatId;
pub use local::Local;
pub use record::{Record, Stage, Version};
pub use store::{Locate, SeatDir, Store};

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
    /// Makes `own` a borrowed seat, and `borrowed` this task's own.
    fn swap(&self, own: &Self::Seat, borrowed: &Self::Seat) -> io::Result<()>;
    fn is_wanted(&self, seat: &Self::Seat, borrowed: bool) -> io::Result<bool>;
    async fn save(&self, seat: &Self::Seat, record: &Record) -> io::Result<()>;
    async fn contents(&self, seat: &Self::Seat) -> io::Result<Contents>;
    async fn room(&self, seat: &Self::Seat) -> io::Result<Room>;
    async fn change(&self, seat: &Self::Seat, change: Change) -> io::Result<()>;
    async fn inventory(&self) -> io::Result<Vec<Stored>>;
    async fn prune(&self, name: &str) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// Make the data folder, and give it to the engine's user.
    Prepare,
    Wipe,
    SetAside,
    Adopt,
    /// Set the whole seat aside.
    Retire,
    /// Have a task that needs a seat wait for this one, rather than make another.
    AnnounceLeaving,
    Flush,
}

pub enum Claim<S> {
    Taken(Box<Opened<S>>),
    /// The name of the seat that this task waits for.
    Busy(String),
}

pub struct Opened<S> {
    pub seat: S,
    pub name: String,
    pub record: Result<Option<Record>, String>,
}

pub struct Contents {
    /// The seat's data folder is not empty.
    pub data: bool,
    /// The volume has data of the engine's outside any seat.
    pub stray: bool,
}

/// In bytes.
pub struct Room {
    pub free: u64,
    pub data: u64,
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
