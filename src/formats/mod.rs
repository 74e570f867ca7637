//! The frozen types for the disk, the wire and the status, as `docs/formats.md` describes them.
//!
//! A name or the order of a field here is part of the interface. The core has no serde. Its types
//! get their `Serialize` and `Deserialize` in this module, by way of a frozen type, so a rename in
//! the core can change only a conversion.

/// Makes a type of the program's be written and read as a frozen type.
macro_rules! encoded_as {
    ($own:ty => $frozen:ty) => {
        impl serde::Serialize for $own {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serde::Serialize::serialize(&<$frozen>::from(Clone::clone(self)), serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $own {
            fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                let frozen: $frozen = serde::Deserialize::deserialize(source)?;
                Self::try_from(frozen).map_err(serde::de::Error::custom)
            }
        }
    };
}

mod about_v1;
pub mod backup_v1;
mod claim_v1;
mod common_v1;
mod election_v1;
mod events_v1;
pub mod local;
pub mod peer_v1;
pub mod record_v1;
#[cfg(test)]
pub mod samples;
mod single_v1;
mod status_v1;
#[cfg(test)]
pub mod tests;
mod worker;

use std::collections::BTreeMap;

fn convert_all<A, B: From<A>>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}

fn convert_values<K: Ord, A, B: From<A>>(map: BTreeMap<K, A>) -> BTreeMap<K, B> {
    map.into_iter().map(|(key, value)| (key, value.into())).collect()
}
