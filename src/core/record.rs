//! What a seat keeps on its disk about itself.

use std::net::IpAddr;

use super::{EngineId, Membership, SeatId, Slot, Unknown};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    pub seat: SeatId,
    pub name: String,
    /// The slot that last wrote here. It only guides the choice of a seat.
    pub slot: Option<Slot>,
    pub driver: String,
    pub cluster_name: String,
    pub stage: Stage,
    /// The newest release series of the engine that has opened the data.
    pub engine_version: Option<Version>,
    pub membership: Membership,
    /// Where the peers were at the last save. The seat's next task asks there before DNS answers.
    pub peers: Vec<IpAddr>,
    /// The fingerprint of the settings under which the data last served.
    pub served_with: Option<String>,
    /// The id that the seat's last engine had in its group.
    pub last_engine: Option<EngineId>,
    pub unknown: Unknown,
}

/// Why a seat's record cannot be read. Such a seat is unusable, and is never taken for empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

/// A release series, as its major and minor numbers.
pub type Version = [u32; 2];

/// What the data folder holds. A stage is saved before the step that it names begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// The seat has no data, so anything in the folder was not put there by slotinit.
    Blank,
    /// A first data set that no client has seen, whole or not.
    Scratch,
    Adopting,
    /// Whole data from elsewhere, without a history.
    Adopted,
    /// Whole data. Its last epoch has not taken a client or a joiner yet.
    Founding,
    /// The folder has old data, new data or half a copy. It has no write that the cluster lacks.
    Joining,
    Member,
    /// A new epoch has begun from the data in the folder `next`, which is to replace the data folder.
    Upgrading,
    SettingAside,
}
