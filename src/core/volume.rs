//! What a task learns of its volume.

use std::path::PathBuf;

use super::Reason;
use super::lease::{ClaimRecord, Holder, LeaseStatus};

/// The seat that this task waits for.
#[derive(Debug)]
pub struct Busy {
    pub seat: String,
    pub status: LeaseStatus,
    /// The number and the record of its claim, unless that is released.
    pub claim: Option<(u64, Box<ClaimRecord>)>,
}

impl Busy {
    pub fn is_silent(&self) -> bool {
        matches!(self.status, LeaseStatus::Silent(_) | LeaseStatus::Locked | LeaseStatus::Vanished)
    }

    /// The holder, if it is silent and only the storage's own time-out keeps this task waiting.
    pub fn lingering(&self) -> Option<Vanished> {
        let lingers = matches!(self.status, LeaseStatus::Locked | LeaseStatus::Unanswered);
        let (number, claim) = self.claim.as_ref().filter(|_| lingers)?;
        let holder = Some(claim.holder.clone());
        Some(Vanished { seat: self.seat.clone().into(), number: *number, holder, unseen: false })
    }

    /// What stands in the way, if that is more than a holder at work.
    pub fn obstacle(&self) -> Option<Reason> {
        let holder = name_of(self.claim.as_ref().map(|(_, claim)| &claim.holder));
        Some(match self.status {
            LeaseStatus::Silent(wait) => Reason::HolderSilent { holder, seconds: wait.as_secs() },
            LeaseStatus::Locked => Reason::HolderLocked { holder },
            LeaseStatus::Vanished => Reason::HolderVanished { holder },
            LeaseStatus::Opaque => Reason::HolderUnseen { holder },
            LeaseStatus::Free
            | LeaseStatus::Promised
            | LeaseStatus::Held
            | LeaseStatus::Unanswered
            | LeaseStatus::Unproven => {
                return None;
            }
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

/// In bytes.
#[derive(Debug, Default)]
pub struct Room {
    pub free: u64,
    pub total: u64,
    pub data: u64,
    /// `slotinit prune` would free some.
    pub has_aside: bool,
}

/// One folder that takes up room on a volume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stored {
    pub kind: Kind,
    pub name: String,
    pub path: String,
    pub bytes: u64,
    /// Seconds since 1970.
    pub changed: u64,
    /// Why it was set aside, if that is known.
    pub why: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Seat,
    FreeSeat,
    SetAside,
}
