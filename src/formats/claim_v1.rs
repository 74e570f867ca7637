//! A claim on a seat, in format 1.
//!
//! Only its maker writes a claim, so there are no unknown fields to keep.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::common_v1::Slot;
use crate::core::{RunId, lease};

encoded_as!(lease::ClaimRecord => Claim);
encoded_as!(lease::Holder => Holder);
encoded_as!(lease::MountInfo => Reach);

#[derive(Serialize, Deserialize)]
struct Claim {
    tenure: RunId,
    beat: u64,
    ttl_ms: u64,
    reach: Reach,
    released: bool,
    wanted: bool,
    exposed_to: Option<u64>,
    holder: Holder,
}

impl From<lease::ClaimRecord> for Claim {
    fn from(claim: lease::ClaimRecord) -> Self {
        Self {
            tenure: claim.tenure,
            beat: claim.beat,
            ttl_ms: claim.ttl_ms,
            reach: claim.mount.into(),
            released: claim.released,
            wanted: claim.wanted,
            exposed_to: claim.exposed_to,
            holder: claim.holder.into(),
        }
    }
}

impl From<Claim> for lease::ClaimRecord {
    fn from(claim: Claim) -> Self {
        Self {
            tenure: claim.tenure,
            beat: claim.beat,
            ttl_ms: claim.ttl_ms,
            mount: claim.reach.into(),
            released: claim.released,
            wanted: claim.wanted,
            exposed_to: claim.exposed_to,
            holder: claim.holder.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Holder {
    name: String,
    slot: Option<Slot>,
    borrowed: bool,
    leaving: bool,
    runs: bool,
    serves_at: Option<IpAddr>,
    heir: Option<String>,
}

impl From<lease::Holder> for Holder {
    fn from(holder: lease::Holder) -> Self {
        Self {
            name: holder.name,
            slot: holder.slot.map(Into::into),
            borrowed: holder.borrowed,
            leaving: holder.leaving,
            runs: holder.runs,
            serves_at: holder.serves_at,
            heir: holder.successor,
        }
    }
}

impl From<Holder> for lease::Holder {
    fn from(holder: Holder) -> Self {
        Self {
            name: holder.name,
            slot: holder.slot.map(Into::into),
            borrowed: holder.borrowed,
            leaving: holder.leaving,
            runs: holder.runs,
            serves_at: holder.serves_at,
            successor: holder.heir,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Reach {
    family: Family,
    locks: Locks,
    client: String,
}

impl From<lease::MountInfo> for Reach {
    fn from(mount: lease::MountInfo) -> Self {
        Self { family: mount.family.into(), locks: mount.locks.into(), client: mount.client }
    }
}

impl From<Reach> for lease::MountInfo {
    fn from(mount: Reach) -> Self {
        Self { family: mount.family.into(), locks: mount.locks.into(), client: mount.client }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Family {
    Local,
    Nfs,
    Gluster,
    Ceph,
    Other,
    #[serde(untagged)]
    Unknown(Value),
}

impl From<lease::Family> for Family {
    fn from(family: lease::Family) -> Self {
        match family {
            lease::Family::Local => Self::Local,
            lease::Family::Nfs => Self::Nfs,
            lease::Family::Gluster => Self::Gluster,
            lease::Family::Ceph => Self::Ceph,
            lease::Family::Other => Self::Other,
        }
    }
}

impl From<Family> for lease::Family {
    fn from(family: Family) -> Self {
        match family {
            Family::Local => Self::Local,
            Family::Nfs => Self::Nfs,
            Family::Gluster => Self::Gluster,
            Family::Ceph => Self::Ceph,
            Family::Other => Self::Other,
            // This family gets every precaution that any of the others needs.
            Family::Unknown(_) => Self::Other,
        }
    }
}

/// No known word is safe for an unknown one: `Taken` shortens a wait, and the others ignore a lock.
/// Such a claim is therefore read as garbled, which gets every precaution and needs consent.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Locks {
    Taken,
    Heeded,
    Unusable,
}

impl From<lease::Locks> for Locks {
    fn from(locks: lease::Locks) -> Self {
        match locks {
            lease::Locks::Taken => Self::Taken,
            lease::Locks::Heeded => Self::Heeded,
            lease::Locks::Unusable => Self::Unusable,
        }
    }
}

impl From<Locks> for lease::Locks {
    fn from(locks: Locks) -> Self {
        match locks {
            Locks::Taken => Self::Taken,
            Locks::Heeded => Self::Heeded,
            Locks::Unusable => Self::Unusable,
        }
    }
}
