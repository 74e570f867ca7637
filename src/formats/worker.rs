//! The core's types that go only to the volume worker and back.
//!
//! Both ends are the same binary, so nothing here is frozen, and the names follow the core's.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::core::lease::{
    ClaimRecord, Holder, LeaseConfig, LeaseStatus, MountInfo, Renewal, Takeover,
};
use crate::core::record::Unreadable;
use crate::core::volume::{Busy, Room, Vanished};

/// Gives each of the core's types the encoding that serde has derived for its mirror.
macro_rules! mirrored {
    ($($own:ty => $mirror:ty,)+) => {$(
        impl Serialize for $own {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$mirror>::serialize(self, serializer)
            }
        }

        impl<'de> Deserialize<'de> for $own {
            fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                <$mirror>::deserialize(source)
            }
        }
    )+};
}

mirrored! {
    Busy => BusyMirror,
    LeaseConfig => LeaseConfigMirror,
    LeaseStatus => LeaseStatusMirror,
    Renewal => RenewalMirror,
    Room => RoomMirror,
    Takeover => TakeoverMirror,
    Unreadable => UnreadableMirror,
    Vanished => VanishedMirror,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Busy")]
struct BusyMirror {
    seat: String,
    #[serde(rename = "standing")]
    status: LeaseStatus,
    claim: Option<(u64, Box<ClaimRecord>)>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "LeaseConfig")]
struct LeaseConfigMirror {
    #[serde(rename = "reach")]
    mount: MountInfo,
    ttl: Duration,
    takeover: Takeover,
    asks_first: bool,
    evicts: bool,
    settle: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "LeaseStatus")]
enum LeaseStatusMirror {
    Free,
    Promised,
    Held,
    Unproven,
    Silent(Duration),
    Locked,
    Unanswered,
    Vanished,
    Opaque,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Renewal")]
enum RenewalMirror {
    Renew,
    Advance,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Room")]
struct RoomMirror {
    free: u64,
    total: u64,
    data: u64,
    has_aside: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Takeover")]
enum TakeoverMirror {
    Safe,
    Fast,
    Manual,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Unreadable")]
struct UnreadableMirror(String);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Vanished")]
struct VanishedMirror {
    seat: PathBuf,
    number: u64,
    holder: Option<Holder>,
    unseen: bool,
}
