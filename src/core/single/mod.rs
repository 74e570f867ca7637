//! One copy of a program that cannot cluster.

use super::{Explanation, RunId, Slot};

/// What a task says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SingleReport {
    pub run: RunId,
    pub cluster: String,
    pub name: String,
    pub slot: Option<Slot>,
    pub state: SingleState,
    /// The number of the lease that it holds.
    pub lease: Option<u64>,
    /// The program has run on its volume before.
    pub used: bool,
    /// It has only just begun on a volume that was unused, perhaps before DNS showed a rival.
    pub on_trial: bool,
    /// It is refused, and has seen the program run on another volume.
    pub knows_used_volume: bool,
    pub reason: Explanation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SingleState {
    Standby,
    /// It holds the lease, and looks for tasks on other volumes.
    Checking,
    Refused,
    /// It holds the lease of an unused volume, and may not start the program there.
    Halted,
    Starting,
    Serving,
    Stopping,
    Frozen,
    /// It is in a state of a newer slotinit, and holds no lease.
    Unknown,
}
