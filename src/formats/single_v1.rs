//! The answer of `/single/v1`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::common_v1::{Reason, Slot};
use crate::core::RunId;
use crate::core::single::{SingleReport, SingleState};

encoded_as!(SingleReport => Report);

#[derive(Serialize, Deserialize)]
struct Report {
    run: RunId,
    cluster: String,
    name: String,
    slot: Option<Slot>,
    state: State,
    lease: Option<u64>,
    used: bool,
    on_trial: bool,
    #[serde(default)]
    knows_used_volume: bool,
    reason: Reason,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    about: Option<crate::core::about::About>,
}

impl From<SingleReport> for Report {
    fn from(report: SingleReport) -> Self {
        Self {
            run: report.run,
            cluster: report.cluster,
            name: report.name,
            slot: report.slot.map(Into::into),
            state: report.state.into(),
            lease: report.lease,
            used: report.used,
            on_trial: report.on_trial,
            knows_used_volume: report.knows_used_volume,
            reason: report.reason.into(),
            about: report.about,
        }
    }
}

impl From<Report> for SingleReport {
    fn from(report: Report) -> Self {
        Self {
            run: report.run,
            cluster: report.cluster,
            name: report.name,
            slot: report.slot.map(Into::into),
            state: report.state.meaning(report.lease.is_some()),
            lease: report.lease,
            used: report.used,
            on_trial: report.on_trial,
            knows_used_volume: report.knows_used_volume,
            reason: report.reason.into(),
            about: report.about,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Standby,
    Checking,
    Refused,
    Halted,
    Starting,
    Serving,
    Stopping,
    Frozen,
    #[serde(untagged)]
    Unknown(Value),
}

impl From<SingleState> for State {
    fn from(state: SingleState) -> Self {
        match state {
            SingleState::Standby => Self::Standby,
            SingleState::Checking => Self::Checking,
            SingleState::Refused => Self::Refused,
            SingleState::Halted => Self::Halted,
            SingleState::Starting => Self::Starting,
            SingleState::Serving => Self::Serving,
            SingleState::Stopping => Self::Stopping,
            SingleState::Frozen => Self::Frozen,
            SingleState::Unknown => Self::Unknown("unknown".into()),
        }
    }
}

impl State {
    fn meaning(self, holds_lease: bool) -> SingleState {
        match self {
            Self::Standby => SingleState::Standby,
            Self::Checking => SingleState::Checking,
            Self::Refused => SingleState::Refused,
            Self::Halted => SingleState::Halted,
            Self::Starting => SingleState::Starting,
            Self::Serving => SingleState::Serving,
            Self::Stopping => SingleState::Stopping,
            Self::Frozen => SingleState::Frozen,
            // A holder may be running the program, but it is not known to take connections.
            Self::Unknown(_) if holds_lease => SingleState::Starting,
            Self::Unknown(_) => SingleState::Unknown,
        }
    }
}
