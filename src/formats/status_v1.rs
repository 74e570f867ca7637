//! The JSON of `/status` and of `slotinit status --json`.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::common_v1::{Reason, Risk, Slot, Stored};
use super::convert_all;
use crate::api::status;
use crate::core::{ClusterId, SeatId};

encoded_as!(status::Status => Status);

#[derive(Serialize, Deserialize)]
struct Status {
    cluster: String,
    cluster_id: Option<ClusterId>,
    healthy: bool,
    ready: bool,
    primary: bool,
    reason: Reason,
    members: Vec<Member>,
    #[serde(default)]
    missing_slots: Vec<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    backups: Option<crate::core::backup::BackupState>,
}

impl From<status::Status> for Status {
    fn from(status: status::Status) -> Self {
        Self {
            cluster: status.cluster,
            cluster_id: status.cluster_id,
            healthy: status.healthy,
            ready: status.ready,
            primary: status.primary,
            reason: status.reason.into(),
            members: convert_all(status.members),
            missing_slots: status.missing_slots,
            backups: status.backups,
        }
    }
}

impl From<Status> for status::Status {
    fn from(status: Status) -> Self {
        Self {
            cluster: status.cluster,
            cluster_id: status.cluster_id,
            healthy: status.healthy,
            ready: status.ready,
            primary: status.primary,
            reason: status.reason.into(),
            members: convert_all(status.members),
            missing_slots: status.missing_slots,
            backups: status.backups,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Member {
    name: Option<String>,
    seat: Option<SeatId>,
    this: bool,
    slot: Option<Slot>,
    address: Option<IpAddr>,
    state: String,
    primary: bool,
    epoch: Option<u64>,
    position: Option<u64>,
    lease: Option<String>,
    lease_number: Option<u64>,
    roster: Vec<String>,
    engine_version: Option<String>,
    reason: Option<Reason>,
    stored: Vec<Stored>,
    #[serde(default)]
    risks: Vec<Risk>,
    age_seconds: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    about: Option<crate::core::about::About>,
}

impl From<status::Member> for Member {
    fn from(member: status::Member) -> Self {
        Self {
            name: member.name,
            seat: member.seat,
            this: member.this,
            slot: member.slot.map(Into::into),
            address: member.address,
            state: member.state.to_string(),
            primary: member.primary,
            epoch: member.epoch,
            position: member.position,
            lease: member.lease.as_ref().map(ToString::to_string),
            lease_number: member.lease_number,
            roster: member.roster,
            engine_version: member.engine_version,
            reason: member.reason.map(Into::into),
            stored: convert_all(member.stored),
            risks: convert_all(member.risks),
            age_seconds: member.age_seconds,
            about: member.about,
        }
    }
}

impl From<Member> for status::Member {
    fn from(member: Member) -> Self {
        Self {
            name: member.name,
            seat: member.seat,
            this: member.this,
            slot: member.slot.map(Into::into),
            address: member.address,
            state: member.state.as_str().into(),
            primary: member.primary,
            epoch: member.epoch,
            position: member.position,
            lease: member.lease.as_deref().map(Into::into),
            lease_number: member.lease_number,
            roster: member.roster,
            engine_version: member.engine_version,
            reason: member.reason.map(Into::into),
            stored: convert_all(member.stored),
            risks: convert_all(member.risks),
            age_seconds: member.age_seconds,
            about: member.about,
        }
    }
}
