//! A seat's record, in format 1. A peer's report has the same `Membership`.
//!
//! Every level keeps the fields that it does not know, so that a rollback and a second update find
//! what the newer slotinit wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::common_v1::Slot;
use super::election_v1::Ballot;
use super::{convert_all, convert_values};
use crate::core::{self, ClusterId, EngineId, EpochId, RunId, SeatId, Unknown, record, registry};

encoded_as!(record::Record => Record);

/// The stage says whether the data may be deleted, so no known one can stand in for another.
#[derive(Debug, thiserror::Error)]
#[error("it has the stage {0}, which needs a newer slotinit")]
pub struct UnknownStage(Value);

pub(super) type Fields = BTreeMap<String, Value>;

pub(super) fn keep(fields: Fields) -> Unknown {
    Unknown(fields.into_iter().map(|(name, value)| (name, value.to_string())).collect())
}

pub(super) fn fields_of(unknown: Unknown) -> Fields {
    let parse = |text: String| text.parse().expect("`keep` has made it from JSON");
    unknown.0.into_iter().map(|(name, text)| (name, parse(text))).collect()
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    seat: SeatId,
    name: String,
    slot: Option<Slot>,
    driver: String,
    cluster_name: String,
    stage: Stage,
    engine_version: Option<[u32; 2]>,
    membership: Membership,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    peers: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    served_with: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_engine: Option<EngineId>,
    #[serde(flatten)]
    unknown: Fields,
}

impl From<record::Record> for Record {
    fn from(record: record::Record) -> Self {
        Self {
            seat: record.seat,
            name: record.name,
            slot: record.slot.map(Into::into),
            driver: record.driver,
            cluster_name: record.cluster_name,
            stage: record.stage.into(),
            engine_version: record.engine_version,
            membership: record.membership.into(),
            peers: record.peers,
            served_with: record.served_with,
            last_engine: record.last_engine,
            unknown: fields_of(record.unknown),
        }
    }
}

impl TryFrom<Record> for record::Record {
    type Error = UnknownStage;

    fn try_from(record: Record) -> Result<Self, UnknownStage> {
        Ok(Self {
            seat: record.seat,
            name: record.name,
            slot: record.slot.map(Into::into),
            driver: record.driver,
            cluster_name: record.cluster_name,
            stage: record.stage.try_into()?,
            engine_version: record.engine_version,
            membership: record.membership.into(),
            peers: record.peers,
            served_with: record.served_with,
            last_engine: record.last_engine,
            unknown: keep(record.unknown),
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Blank,
    Scratch,
    Adopting,
    Adopted,
    Founding,
    Joining,
    Member,
    Upgrading,
    SettingAside,
    #[serde(untagged)]
    Unknown(Value),
}

impl From<record::Stage> for Stage {
    fn from(stage: record::Stage) -> Self {
        match stage {
            record::Stage::Blank => Self::Blank,
            record::Stage::Scratch => Self::Scratch,
            record::Stage::Adopting => Self::Adopting,
            record::Stage::Adopted => Self::Adopted,
            record::Stage::Founding => Self::Founding,
            record::Stage::Joining => Self::Joining,
            record::Stage::Member => Self::Member,
            record::Stage::Upgrading => Self::Upgrading,
            record::Stage::SettingAside => Self::SettingAside,
        }
    }
}

impl TryFrom<Stage> for record::Stage {
    type Error = UnknownStage;

    fn try_from(stage: Stage) -> Result<Self, UnknownStage> {
        match stage {
            Stage::Blank => Ok(Self::Blank),
            Stage::Scratch => Ok(Self::Scratch),
            Stage::Adopting => Ok(Self::Adopting),
            Stage::Adopted => Ok(Self::Adopted),
            Stage::Founding => Ok(Self::Founding),
            Stage::Joining => Ok(Self::Joining),
            Stage::Member => Ok(Self::Member),
            Stage::Upgrading => Ok(Self::Upgrading),
            Stage::SettingAside => Ok(Self::SettingAside),
            Stage::Unknown(stage) => Err(UnknownStage(stage)),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Membership {
    cluster: Option<ClusterId>,
    origin: Option<String>,
    history: Vec<Epoch>,
    roster: BTreeMap<SeatId, RosterEntry>,
    promise: Option<Promise>,
    #[serde(default, skip_serializing_if = "Notes::is_empty")]
    notes: Notes,
    #[serde(flatten)]
    unknown: Fields,
}

impl From<core::Membership> for Membership {
    fn from(membership: core::Membership) -> Self {
        Self {
            cluster: membership.cluster,
            origin: membership.origin,
            history: convert_all(membership.history.0),
            roster: convert_values(membership.roster),
            promise: membership.promise.map(Into::into),
            notes: membership.voter_state.into(),
            unknown: fields_of(membership.unknown),
        }
    }
}

impl From<Membership> for core::Membership {
    fn from(membership: Membership) -> Self {
        Self {
            cluster: membership.cluster,
            origin: membership.origin,
            history: core::History(convert_all(membership.history)),
            roster: convert_values(membership.roster),
            promise: membership.promise.map(Into::into),
            voter_state: membership.notes.into(),
            unknown: keep(membership.unknown),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Epoch {
    number: u64,
    id: EpochId,
    start: u64,
    without: BTreeSet<SeatId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    named_keys: bool,
    #[serde(flatten)]
    unknown: Fields,
}

impl From<core::Epoch> for Epoch {
    fn from(epoch: core::Epoch) -> Self {
        Self {
            number: epoch.number,
            id: epoch.id,
            start: epoch.start,
            without: epoch.without,
            named_keys: epoch.named_keys,
            unknown: fields_of(epoch.unknown),
        }
    }
}

impl From<Epoch> for core::Epoch {
    fn from(epoch: Epoch) -> Self {
        Self {
            number: epoch.number,
            id: epoch.id,
            start: epoch.start,
            without: epoch.without,
            named_keys: epoch.named_keys,
            unknown: keep(epoch.unknown),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct RosterEntry {
    name: String,
    engines: BTreeSet<EngineId>,
    #[serde(flatten)]
    unknown: Fields,
}

impl From<core::Entry> for RosterEntry {
    fn from(entry: core::Entry) -> Self {
        Self { name: entry.name, engines: entry.engines, unknown: fields_of(entry.unknown) }
    }
}

impl From<RosterEntry> for core::Entry {
    fn from(entry: RosterEntry) -> Self {
        Self { name: entry.name, engines: entry.engines, unknown: keep(entry.unknown) }
    }
}

#[derive(Serialize, Deserialize)]
struct Promise {
    epoch: u64,
    run: RunId,
    #[serde(flatten)]
    unknown: Fields,
}

impl From<core::Promise> for Promise {
    fn from(promise: core::Promise) -> Self {
        Self { epoch: promise.epoch, run: promise.run, unknown: fields_of(promise.unknown) }
    }
}

impl From<Promise> for core::Promise {
    fn from(promise: Promise) -> Self {
        Self { epoch: promise.epoch, run: promise.run, unknown: keep(promise.unknown) }
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Notes {
    beat: u64,
    replaces: Option<SeatId>,
    others: BTreeMap<SeatId, OtherVoter>,
    #[serde(default, skip_serializing_if = "Register::is_empty")]
    register: Register,
    #[serde(default, skip_serializing_if = "Ballot::is_empty")]
    ballot: Ballot,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_served: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    torn: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    witness: bool,
    #[serde(flatten)]
    unknown: Fields,
}

impl From<core::VoterState> for Notes {
    fn from(state: core::VoterState) -> Self {
        Self {
            beat: state.disk_generation,
            replaces: state.replaces,
            others: convert_values(state.others),
            register: state.registry.into(),
            ballot: state.ballot.into(),
            has_served: state.has_served,
            torn: state.torn,
            witness: state.is_witness,
            unknown: fields_of(state.unknown),
        }
    }
}

impl From<Notes> for core::VoterState {
    fn from(state: Notes) -> Self {
        Self {
            disk_generation: state.beat,
            replaces: state.replaces,
            others: convert_values(state.others),
            registry: state.register.into(),
            ballot: state.ballot.into(),
            has_served: state.has_served,
            torn: state.torn,
            is_witness: state.witness,
            unknown: keep(state.unknown),
        }
    }
}

impl Notes {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct OtherVoter {
    beat: u64,
    slot: Option<Slot>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    left: bool,
    #[serde(flatten)]
    unknown: Fields,
}

impl From<core::Known> for OtherVoter {
    fn from(voter: core::Known) -> Self {
        Self {
            beat: voter.disk_generation,
            left: voter.has_left,
            slot: voter.slot.map(Into::into),
            unknown: fields_of(voter.unknown),
        }
    }
}

impl From<OtherVoter> for core::Known {
    fn from(voter: OtherVoter) -> Self {
        Self {
            disk_generation: voter.beat,
            has_left: voter.left,
            slot: voter.slot.map(Into::into),
            unknown: keep(voter.unknown),
        }
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Register {
    edition: u64,
    places: BTreeMap<u32, Place>,
    last: u32,
    pending: Option<Change>,
    #[serde(flatten)]
    unknown: Fields,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    Add(u32),
    Remove(u32),
    Replace(u32),
    #[serde(untagged)]
    Unknown(Value),
}

/// An unknown change is kept among the register's unknown fields, under the name of its own field.
const PENDING: &str = "pending";

impl Register {
    fn is_empty(&self) -> bool {
        self.places.is_empty() && self.unknown.is_empty()
    }
}

impl From<registry::Registry> for Register {
    fn from(registry: registry::Registry) -> Self {
        let mut unknown = fields_of(registry.unknown);
        let kept = unknown.remove(PENDING);
        let pending = registry.pending.map(|change| match change {
            registry::RegistryChange::Add(number) => Change::Add(number),
            registry::RegistryChange::Remove(number) => Change::Remove(number),
            registry::RegistryChange::Replace(number) => Change::Replace(number),
            registry::RegistryChange::Unknown => Change::Unknown(kept.unwrap_or("unknown".into())),
        });
        Self {
            edition: registry.version,
            places: convert_values(registry.entries),
            last: registry.last,
            pending,
            unknown,
        }
    }
}

impl From<Register> for registry::Registry {
    fn from(register: Register) -> Self {
        let mut unknown = register.unknown;
        let pending = register.pending.map(|change| match change {
            Change::Add(number) => registry::RegistryChange::Add(number),
            Change::Remove(number) => registry::RegistryChange::Remove(number),
            Change::Replace(number) => registry::RegistryChange::Replace(number),
            Change::Unknown(change) => {
                unknown.insert(PENDING.into(), change);
                registry::RegistryChange::Unknown
            }
        });
        Self {
            version: register.edition,
            entries: convert_values(register.places),
            last: register.last,
            pending,
            unknown: keep(unknown),
        }
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Place {
    seat: SeatId,
    name: String,
    counts: bool,
    #[serde(flatten)]
    unknown: Fields,
}

impl From<registry::RegistryEntry> for Place {
    fn from(place: registry::RegistryEntry) -> Self {
        Self {
            seat: place.seat,
            name: place.name,
            counts: place.counts,
            unknown: fields_of(place.unknown),
        }
    }
}

impl From<Place> for registry::RegistryEntry {
    fn from(place: Place) -> Self {
        Self {
            seat: place.seat,
            name: place.name,
            counts: place.counts,
            unknown: keep(place.unknown),
        }
    }
}
