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
mod read_ops;
mod record;
mod restored;
mod seat;
#[cfg(test)]
mod tests;
mod volume;
mod worker;
pub mod worker_process;
mod write_ops;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use crate::core::record::{Record, Unreadable, Version};
pub use crate::core::volume::{Busy, Kind, Room, Stored, Vanished};
pub use freezer::Freezer;
pub use layout::{ASIDE, Layout, VolumeLayout, below_seat_data};
pub use seat::SeatDir;
pub use volume::Volume;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// Make the data folder, and give it to the engine's user.
    Prepare,
    Wipe,
    /// Copy the record, to go with the data that is about to be set aside.
    KeepRecord {
        note: String,
    },
    SetAside,
    /// Set aside the files of [`SeatDir::keep`] that the engine has deleted since.
    ReleaseKept,
    /// Copy these files of the data to where set-aside data is.
    CopyAside {
        paths: Vec<std::path::PathBuf>,
        note: String,
    },
    /// Set the data aside, and put [`SeatDir::next`] in its place, if that is there.
    TakeNext,
    /// Set any data aside, and put [`SeatDir::restoring`] in its place.
    TakeRestored,
    /// Finish that, where an earlier holder has not.
    FinishRestore,
    /// Change nothing, and fail if a server still works on the stray data.
    CheckStray,
    Adopt,
    /// Set the whole seat aside.
    Retire,
    Flush,
}

pub enum Claim {
    Taken(Box<Opened>),
    Busy(Busy),
}

pub struct Opened {
    pub seat: SeatDir,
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
