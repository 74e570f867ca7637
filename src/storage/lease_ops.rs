//! The requests that take, keep and release leases. A held lease is named by its tenure.

use std::collections::BTreeSet;
use std::io;

use serde::{Deserialize, Serialize};

use super::worker::{Grant, Request, VolumeWorker};
use super::{Busy, Vanished};
use crate::core::lease::{Holder, LeaseConfig, Renewal};
use crate::core::{RunId, SeatId};

/// This comes before any other request here. The answer is the config that is in effect.
#[derive(Serialize, Deserialize)]
pub(super) struct Open(pub LeaseConfig, pub Holder);

impl Request for Open {
    type Answer = LeaseConfig;
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<Self::Answer> {
        let Self(config, me) = self;
        worker.open(config, me)
    }
}

/// Takes a seat as this task's own, or says which one it waits for.
#[derive(Serialize, Deserialize)]
pub(super) enum Take {
    /// With `may_ask`, a holder of the same slot is asked to yield.
    Any { may_ask: bool, may_share: bool },
    /// The volume has only one seat. The holder `ask` is asked to yield.
    Whole { ask: Option<RunId> },
}

impl Request for Take {
    type Answer = Result<Grant, Busy>;
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<Self::Answer> {
        let taken = match self {
            Self::Any { may_ask, may_share } => worker.allocator().claim(may_ask, may_share)?,
            Self::Whole { ask } => worker.allocator().claim_whole(ask)?,
        };
        Ok(taken.map(|seat| worker.grant(seat)))
    }
}

/// Leases all free seats, or only those named. The answer is `None` if it cannot look yet.
#[derive(Serialize, Deserialize)]
pub(super) struct Borrow(pub Option<BTreeSet<SeatId>>);

impl Request for Borrow {
    type Answer = Option<Vec<Grant>>;
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<Self::Answer> {
        let taken = worker.allocator().borrow(self.0.as_ref())?;
        Ok(taken.map(|seats| seats.into_iter().map(|seat| worker.grant(seat)).collect()))
    }
}

/// Lists the holders whose replacement waits for consent.
#[derive(Serialize, Deserialize)]
pub(super) struct ListVanished;

impl Request for ListVanished {
    type Answer = Vec<Vanished>;
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<Self::Answer> {
        Ok(worker.allocator().vanished())
    }
}

/// Allows a vanished holder to be replaced.
#[derive(Serialize, Deserialize)]
pub(super) struct Consent(pub Vanished);

impl Request for Consent {
    type Answer = ();
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<()> {
        worker.allocator().consent(&self.0);
        Ok(())
    }
}

/// Makes the claim if a full disk has put that off. The answer is the fencing token.
#[derive(Serialize, Deserialize)]
pub(super) struct SecureNumber(pub RunId);

impl Request for SecureNumber {
    type Answer = u64;
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<u64> {
        worker.seat(self.0)?.lease.number()
    }
}

/// The answer is the fencing token. After an error the lease is lost.
#[derive(Serialize, Deserialize)]
pub(super) struct Renew(pub RunId, pub Renewal);

impl Request for Renew {
    type Answer = u64;
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<u64> {
        let Self(tenure, renewal) = self;
        worker.seat(tenure)?.lease.keep(renewal)
    }
}

/// Changes what a held lease tells the other tasks.
#[derive(Serialize, Deserialize)]
pub(super) enum Amend {
    Label(RunId, Holder),
    LateWritesFenced(RunId),
    Release(RunId),
}

impl Request for Amend {
    type Answer = ();
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<()> {
        match self {
            Self::Label(tenure, holder) => worker.seat(tenure)?.lease.label(holder),
            Self::LateWritesFenced(tenure) => worker.seat(tenure)?.lease.note_late_writes_fenced(),
            Self::Release(tenure) => worker.release(tenure),
        }
    }
}

/// Looks whether a lease still exists, and whether another task asks for it.
#[derive(Serialize, Deserialize)]
pub(super) struct CheckLease(pub RunId);

#[derive(Serialize, Deserialize)]
pub(super) enum LeaseCheck {
    Held {
        wanted: bool,
    },
    /// The locked file was deleted or replaced, so another task could lock a new one.
    Deleted,
}

impl Request for CheckLease {
    type Answer = LeaseCheck;
    const FENCED: bool = false;

    fn run(self, worker: &VolumeWorker) -> io::Result<LeaseCheck> {
        let seat = worker.seat(self.0)?;
        if seat.lease.is_uprooted(&seat.path)? {
            return Ok(LeaseCheck::Deleted);
        }
        Ok(LeaseCheck::Held { wanted: seat.lease.is_wanted()? })
    }
}
