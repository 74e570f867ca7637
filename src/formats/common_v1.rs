//! The parts that several formats of version 1 share.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::core::{self, ClusterId, EngineId, EpochId, RunId, SeatId, report, transfer, volume};

/// An id is 16 hexadecimal digits, since JSON tools would round a number of that size.
macro_rules! hexadecimal {
    ($($id:ident),+) => {$(
        impl Serialize for $id {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&format!("{:016x}", self.0))
            }
        }

        impl<'de> Deserialize<'de> for $id {
            fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                let text = String::deserialize(source)?;
                u64::from_str_radix(&text, 16).map(Self).map_err(serde::de::Error::custom)
            }
        }
    )+};
}

hexadecimal!(ClusterId, EpochId, RunId, SeatId);

impl Serialize for EngineId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for EngineId {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        String::deserialize(source).map(Self)
    }
}

encoded_as!(report::Risk => Risk);
encoded_as!(transfer::Transfer => Transfer);
encoded_as!(volume::Stored => Stored);

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Slot {
    Number(u32),
    Node(String),
}

impl From<core::Slot> for Slot {
    fn from(slot: core::Slot) -> Self {
        match slot {
            core::Slot::Number(number) => Self::Number(number),
            core::Slot::Node(id) => Self::Node(id),
        }
    }
}

impl From<Slot> for core::Slot {
    fn from(slot: Slot) -> Self {
        match slot {
            Slot::Number(number) => Self::Number(number),
            Slot::Node(id) => Self::Node(id),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reason {
    code: String,
    text: String,
    remedy: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    progress: Option<transfer::Transfer>,
}

impl From<core::Explanation> for Reason {
    fn from(reason: core::Explanation) -> Self {
        let core::Explanation { code, text, remedy, progress } = reason;
        Self { code: code.to_string(), text, remedy, progress }
    }
}

impl From<Reason> for core::Explanation {
    fn from(Reason { code, text, remedy, progress }: Reason) -> Self {
        Self { code: code.as_str().into(), text, remedy, progress }
    }
}

#[derive(Serialize, Deserialize)]
struct Transfer {
    done_bytes: u64,
    total_bytes: Option<u64>,
    seconds_left: Option<u64>,
}

impl From<transfer::Transfer> for Transfer {
    fn from(
        transfer::Transfer { done_bytes, total_bytes, seconds_left }: transfer::Transfer,
    ) -> Self {
        Self { done_bytes, total_bytes, seconds_left }
    }
}

impl From<Transfer> for transfer::Transfer {
    fn from(Transfer { done_bytes, total_bytes, seconds_left }: Transfer) -> Self {
        Self { done_bytes, total_bytes, seconds_left }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Risk {
    code: String,
    text: String,
    remedy: String,
}

impl From<report::Risk> for Risk {
    fn from(risk: report::Risk) -> Self {
        Self { code: risk.code, text: risk.text, remedy: risk.remedy }
    }
}

impl From<Risk> for report::Risk {
    fn from(risk: Risk) -> Self {
        Self { code: risk.code, text: risk.text, remedy: risk.remedy }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    kind: Kind,
    name: String,
    path: String,
    bytes: u64,
    changed: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    why: Option<String>,
}

impl From<volume::Stored> for Stored {
    fn from(stored: volume::Stored) -> Self {
        Self {
            kind: stored.kind.into(),
            name: stored.name,
            path: stored.path,
            bytes: stored.bytes,
            changed: stored.changed,
            why: stored.why,
        }
    }
}

impl From<Stored> for volume::Stored {
    fn from(stored: Stored) -> Self {
        Self {
            kind: stored.kind.into(),
            name: stored.name,
            path: stored.path,
            bytes: stored.bytes,
            changed: stored.changed,
            why: stored.why,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Seat,
    FreeSeat,
    SetAside,
    #[serde(untagged)]
    Unknown(Value),
}

impl From<volume::Kind> for Kind {
    fn from(kind: volume::Kind) -> Self {
        match kind {
            volume::Kind::Seat => Self::Seat,
            volume::Kind::FreeSeat => Self::FreeSeat,
            volume::Kind::SetAside => Self::SetAside,
        }
    }
}

impl From<Kind> for volume::Kind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Seat => Self::Seat,
            Kind::FreeSeat => Self::FreeSeat,
            Kind::SetAside => Self::SetAside,
            // The folder may be in use, so nobody is told that it is free or can be pruned.
            Kind::Unknown(_) => Self::Seat,
        }
    }
}
