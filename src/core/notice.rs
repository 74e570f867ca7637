//! What a node has to say in the log. It keeps none of this, so no later choice can depend on it.

use std::fmt;

use super::Reason;
use super::step::StepError;

#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// Why the task does what it does. It stands until the next one.
    Reason(Reason),
    TookSeat {
        folder: String,
    },
    TookLease {
        number: u64,
    },
    BorrowedSeat {
        folder: String,
    },
    /// `by_successor` is false under `single`, where any task may ask.
    SeatWanted {
        by_successor: bool,
    },
    StoppingEngine,
    EngineCrashed,
    EngineHangs,
    /// The task ends, since its engine keeps crashing.
    GivingUp {
        error: StepError,
    },
    /// `unread` is why the log could not be checked, if it could not.
    TornLog {
        unread: Option<StepError>,
    },
    /// This task has started the cluster again after an outage.
    Recovered,
    Primary {
        leads: bool,
    },
    HandingOver {
        to: String,
    },
    HandoverFailed {
        error: StepError,
    },
    /// The stop sequence cannot wait for the other members any longer.
    OutOfTime,
    VolumeFailsInStop {
        error: StepError,
    },
    /// A step has failed, and the work goes on without it.
    PassedOver {
        error: StepError,
    },
    Obeyed {
        done: String,
    },
    Unencrypted,
    /// A member has left in good order, and has stayed away for long enough.
    Forgetting {
        name: String,
    },
    /// Such a member stays, since the cluster cannot do without its disk.
    StillNeeded {
        name: String,
        error: StepError,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Severity {
    Debug,
    Info,
    Warning,
    Error,
}

impl Notice {
    pub fn severity(&self) -> Severity {
        match self {
            Self::Reason(_) | Self::EngineCrashed | Self::Recovered => Severity::Debug,
            Self::TookSeat { .. }
            | Self::TookLease { .. }
            | Self::BorrowedSeat { .. }
            | Self::SeatWanted { .. }
            | Self::StoppingEngine
            | Self::Primary { .. }
            | Self::HandingOver { .. } => Severity::Info,
            Self::EngineHangs
            | Self::TornLog { .. }
            | Self::HandoverFailed { .. }
            | Self::OutOfTime
            | Self::VolumeFailsInStop { .. }
            | Self::PassedOver { .. }
            | Self::Unencrypted
            | Self::Forgetting { .. }
            | Self::StillNeeded { .. }
            | Self::Obeyed { .. } => Severity::Warning,
            Self::GivingUp { .. } => Severity::Error,
        }
    }
}

impl fmt::Display for Notice {
    #[rustfmt::skip]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reason(reason) => reason.explain().fmt(f),
            Self::TookSeat { folder } => write!(f, "took the seat {folder}"),
            Self::TookLease { number } => write!(f, "took the lease, number {number}"),
            Self::BorrowedSeat { folder } => write!(f, "answering for the free seat {folder}"),
            Self::SeatWanted { by_successor: true } => write!(f, "a newer task of this slot has asked for the seat"),
            Self::SeatWanted { by_successor: false } => write!(f, "another task has asked for the seat"),
            Self::StoppingEngine => write!(f, "stopping the engine"),
            Self::EngineCrashed => write!(f, "the engine has ended unasked"),
            Self::EngineHangs => write!(f, "the engine is stuck, so it is started again"),
            Self::GivingUp { error } | Self::PassedOver { error } => error.fmt(f),
            Self::TornLog { unread: None } => write!(f, "the engine's log is cut short"),
            Self::TornLog { unread: Some(error) } => write!(f, "the engine's log may be cut short: {error}"),
            Self::Recovered => write!(f, "the cluster serves again"),
            Self::Primary { leads: true } => write!(f, "this member is now the primary"),
            Self::Primary { leads: false } => write!(f, "this member is no longer the primary"),
            Self::HandingOver { to } => write!(f, "handing the primary role over to {to}"),
            Self::HandoverFailed { error } => write!(f, "cannot hand the primary role over: {error}"),
            Self::OutOfTime => write!(f, "out of time to wait for the others, and stopping all the same"),
            Self::VolumeFailsInStop { error } => write!(f, "the volume fails during the stop: {error}"),
            Self::Unencrypted => write!(f, "another member does not encrypt its traffic, so this one cannot. Once every task has this image, scale the service to zero and back"),
            Self::Forgetting { name } => write!(f, "removing {name}, which has left in good order and stayed away"),
            Self::StillNeeded { name, error } => write!(f, "{name} has left, and stays a member: {error}"),
            Self::Obeyed { done } => write!(f, "on the operator's command: {done}"),
        }
    }
}
