//! When data is deleted, and when it is set aside.
//!
//! Each step that does either needs a [`Disposable`], which only this file can make.
//!
//! Data is **deleted** in three cases:
//!
//! 1. It is a first data set that slotinit made, and no client has seen: [`wipe_scratch`].
//! 2. It is half a copy, on a seat that was joining: [`wipe_half_copy`]. Or the elected primary has
//!    all of it, and it is about to be copied anew: [`wipe_for_copy`].
//! 3. It was set aside, and an operator runs `slotinit prune --yes`: [`prune`].
//!
//! An engine may also replace its own files when it takes a copy from a live member. It is started
//! for that only once its data is known to hold no write that the cluster lacks.
//!
//! Data is **set aside**, which moves it to `slotinit.aside`, for each [`AsideCause`]. An operator
//! can ask for that too, with `discard` ([`begin_set_aside`]), `forget` ([`retire`]), `upgrade`
//! ([`finish_upgrade`]) or `restore` (the first two, and [`take_restored`]).
//!
//! The record's [`Stage`] is saved before the step that it names, so a task that crashes between
//! any two steps knows at its next start what its folder holds.

use super::ballot::{LogPosition, TermEnds};
use super::engine::Inspection;
use super::record::{Record, Stage};
use super::step::{Contents, DiskOp, Step, StepError};
use super::volume::Room;
use super::{Data, Decision, Membership, Plan, Reason};

/// The proof that this file has chosen to delete or move some data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Disposable(());

/// Each reason for which slotinit sets a seat's data aside unasked. The seat then takes a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AsideCause {
    /// The data has writes from after the point where its history and the live cluster's fork.
    Diverged { fork: u64 },
    /// The engine stopped in a state that it does not vouch for, and a live member has its writes.
    Doubtful,
    /// The data was adopted, but another seat's data has founded the cluster.
    AdoptedInVain,
    /// The engine names the data otherwise than the live cluster's, and would replace it silently.
    OtherOrigin,
    /// A forced recovery has started the cluster again from another member's data.
    OtherCopy,
    /// Another member has seen this disk at a later generation, so it is a restored snapshot.
    OldCopy,
    /// The seat is a voter, and its folder is empty. Only its record is left to set aside.
    Lost,
    /// The cluster has taken this member off its list.
    Removed,
    /// The engine keeps failing on data that served under the same settings, and the other members
    /// have every confirmed write without it.
    Broken,
    /// The settings make this task the witness, and two other members have every confirmed write.
    BecomesWitness,
    /// The settings no longer do. Only the witness's record is there to set aside.
    WasWitness,
}

impl AsideCause {
    pub(super) fn reason(self) -> Reason {
        Reason::SettingAside { why: self.why() }
    }

    /// The words that stay with the data.
    pub(super) fn note(self) -> String {
        match self {
            Self::Diverged { fork } => format!("{}, from after position {fork}", self.why()),
            _ => self.why().into(),
        }
    }

    fn why(self) -> &'static str {
        match self {
            Self::Diverged { .. } => "it has writes that the live cluster lacks",
            Self::Doubtful => "the engine stopped in a state that it does not vouch for",
            Self::AdoptedInVain => "it was adopted, and the cluster began from another copy",
            Self::OtherOrigin => "the live cluster's data has another origin",
            Self::OtherCopy => "the cluster has been started again from another copy",
            Self::OldCopy => "it is an old copy of this member's disk",
            Self::Lost => "its data is gone",
            Self::Removed => "the cluster has gone on without this member",
            Self::Broken => "the engine cannot work from it, and the other members have the data",
            Self::BecomesWitness => "this task is to be the witness, and two members have the data",
            Self::WasWitness => "this task was the witness, and is to have a copy of the data",
        }
    }

    /// The seat keeps its id.
    pub(super) fn set_aside(self) -> Decision {
        Decision::now(Plan::SetAside(self), self.reason())
    }

    /// The seat gets a new id, since an engine's voter must never come back with less than it had.
    pub(super) fn replace_seat(self) -> Decision {
        Decision::now(Plan::ReplaceSeat(self), self.reason())
    }
}

/// Deletes the folder's content if it is a first data set that no client has seen.
pub(super) fn wipe_scratch(folder: &str, record: &Record) -> Option<Step> {
    (record.stage == Stage::Scratch).then(|| wipe(folder))
}

/// Deletes the folder's content if a joiner's copy was cut short. The stage says that the seat had
/// no write of its own when that copy began.
pub(super) fn wipe_half_copy(folder: &str, record: &Record, found: &Inspection) -> Option<Step> {
    let has_no_position = matches!(found, Inspection::Incomplete | Inspection::Unreplicated);
    (record.stage == Stage::Joining && has_no_position).then(|| wipe(folder))
}

/// Deletes the folder's content before a full copy. The mark is saved only once the data is known to
/// hold nothing beyond the primary's log, or that excess has been kept.
pub(super) fn wipe_for_copy(folder: &str, record: &Record) -> Option<Step> {
    (record.stage == Stage::Joining && record.membership.ballot().is_copying).then(|| wipe(folder))
}

fn wipe(folder: &str) -> Step {
    Step::Disk(folder.into(), DiskOp::Wipe(Disposable(())))
}

/// Deletes one set-aside copy. The operator must have confirmed that.
pub(super) fn prune(name: &str) -> Step {
    Step::Prune(name.into(), Disposable(()))
}

/// Sets a whole free seat aside. The operator must have confirmed that.
pub(super) fn retire(folder: &str) -> Step {
    Step::Disk(folder.into(), DiskOp::Retire(Disposable(())))
}

/// Puts restored data in the data's place. Under `single`, that sets the volume's content aside. The
/// operator or the settings must have asked for the restore.
pub(super) fn take_restored(folder: &str) -> Step {
    Step::Disk(folder.into(), DiskOp::TakeRestored(Disposable(())))
}

/// Whether a seat with this record and data may start to join a cluster of this membership.
pub(super) fn objection_to_join(
    record: &Record,
    data: &Data,
    joined: &Membership,
) -> Option<AsideCause> {
    let has_position = matches!(data, Data::At { .. });
    (has_position && record.membership.origin != joined.origin).then_some(AsideCause::OtherOrigin)
}

/// Returns the step that keeps the old record with the data, and the record to save after it. The
/// seat goes on as `next`. It still says whom it knew and what it promised, so it never passes for
/// a disk that has not been in a cluster.
pub(super) fn begin_set_aside(
    folder: &str,
    old: &Record,
    next: Record,
    note: String,
) -> (Option<Step>, Record) {
    let is_resumed = old.stage == Stage::SettingAside;
    let keep = (!is_resumed).then(|| Step::Disk(folder.into(), DiskOp::KeepRecord { note }));
    (keep, Record { stage: Stage::SettingAside, ..next })
}

/// The words that stay with the end of a log that reached `own`, where the primary's has parted from it.
pub fn note_of_excess(own: LogPosition, primary: &TermEnds) -> String {
    format!(
        "it is the end of a log, with unconfirmed writes of term {} from after position {} at the latest, up to {}",
        own.term,
        primary.latest_fork(own),
        own.offset
    )
}

/// Moves the data, if the saved record says that this is due.
pub(super) fn finish_set_aside(folder: &str, record: &Record) -> Option<Step> {
    let step = || Step::Disk(folder.into(), DiskOp::SetAside(Disposable(())));
    (record.stage == Stage::SettingAside).then(step)
}

/// Replaces the data by its upgrade, if the saved record says that this is due.
pub(super) fn finish_upgrade(folder: &str, record: &Record) -> Option<Step> {
    let step = || Step::Disk(folder.into(), DiskOp::TakeNext(Disposable(())));
    (record.stage == Stage::Upgrading).then(step)
}

/// What a stopped seat's folder holds, as far as that can be known without the engine.
/// `founds_without_data` is for an engine that makes its first data only once it runs.
pub(super) fn classify(stage: Stage, contents: &Contents, founds_without_data: bool) -> Data {
    match stage {
        Stage::Blank if contents.has_data || contents.has_stray => Data::Stray,
        Stage::Scratch if contents.has_stray => Data::Stray,
        Stage::Blank | Stage::Scratch => Data::Empty,
        _ if contents.has_data => Data::Unchecked,
        Stage::Joining => Data::Empty,
        _ if founds_without_data => Data::Prepared,
        _ => Data::Lost,
    }
}

/// The engine needs this much room for its logs, beyond its data.
const RESERVE_BYTES: u64 = 32 << 20;
/// A tenth of a large disk would keep a small database from mending itself.
const LARGEST_TENTH: u64 = 2 << 30;

/// What a step needs free space for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    Run,
    /// A full copy beside the data that is set aside, and then as much again or a tenth of the
    /// volume. Set-aside data so never fills a volume that live members or Docker itself use too.
    Copy,
}

impl Need {
    fn bytes(self, room: &Room) -> u64 {
        match self {
            Self::Run => RESERVE_BYTES,
            Self::Copy => {
                let tenth = (room.total / 10).min(LARGEST_TENTH);
                room.data + room.data.max(tenth).max(RESERVE_BYTES)
            }
        }
    }

    pub(super) fn check(self, room: &Room) -> Result<(), StepError> {
        let needed = self.bytes(room);
        if room.free >= needed {
            return Ok(());
        }
        Err(StepError::NoRoom {
            needed_mib: needed.div_ceil(1 << 20),
            free_mib: room.free >> 20,
            can_prune: room.has_aside,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_leaves_its_own_size_free_or_a_tenth_of_the_volume() {
        let needed_mib = |data: u64, total: u64| {
            Need::Copy.bytes(&Room { data: data << 20, total: total << 20, ..Room::default() })
                >> 20
        };
        assert_eq!(needed_mib(300, 1000), 600);
        assert_eq!(needed_mib(10, 1000), 110);
        assert_eq!(needed_mib(10, 1_000_000), 2058);
    }

    #[test]
    fn pruning_is_advised_only_where_something_is_set_aside() {
        let advises = |has_aside| {
            let error = Need::Run.check(&Room { has_aside, ..Room::default() }).unwrap_err();
            error.reason().explain().remedy.unwrap().contains("prune")
        };
        assert_eq!((advises(false), advises(true)), (false, true));
    }
}
