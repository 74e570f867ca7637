//! The signed messages. A task believes only the answers to its own questions, and each answer
//! repeats its question's random number. A recorded message is thus worthless, with no clock.

use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::Sha256;

use crate::config::Cluster;
use crate::config::secret::Secrets;
use crate::core::Scheme;
pub use crate::formats::peer_v1::{Answer, Question, Unchanged};

/// The path carries the protocol's version. Fields may be added within a version.
pub const PATH: &str = "/peer/v1";
pub const SIGNATURE: &str = "x-slotinit-signature";
pub const LARGEST_QUESTION: usize = 1024;
pub const LARGEST_ANSWER: usize = 1024 * 1024;

pub trait Message: Serialize + DeserializeOwned {
    /// Signed too, so that no kind can pass for another.
    const KIND: &str;
}

impl Message for Question {
    const KIND: &str = "question";
}

impl Message for Answer {
    const KIND: &str = "answer";
}

impl Message for Unchanged {
    const KIND: &str = "unchanged";
}

pub struct Signed {
    pub body: Vec<u8>,
    pub signature: String,
}

pub struct Keys(Vec<[u8; 32]>);

impl Keys {
    /// Two clusters that share a secret still cannot pass for each other.
    pub fn new(secrets: &Secrets, driver: &str, cluster: &str) -> Self {
        Self(secrets.keys(&format!("slotinit peers {driver} {cluster}")))
    }

    /// Tasks whose agents elect the primary must take no part in an earlier release's failovers.
    pub fn of(secrets: &Secrets, driver: &str, settings: &Cluster) -> Self {
        let suffix = if settings.policy.scheme == Scheme::Election { "/elected" } else { "" };
        Self::new(secrets, &format!("{driver}{suffix}"), &settings.name)
    }

    pub fn sign<M: Message>(&self, message: &M) -> Signed {
        let body = serde_json::to_vec(message).expect("a message is plain data");
        let signature = hex::encode(mac::<M>(&self.0[0], &body).finalize().into_bytes());
        Signed { body, signature }
    }

    /// Nothing is parsed before its signature is known to be good.
    pub fn open<M: Message>(&self, body: &[u8], signature: &[u8]) -> Option<M> {
        let signature = hex::decode(signature).ok()?;
        self.0.iter().find(|key| mac::<M>(key, body).verify_slice(&signature).is_ok())?;
        serde_json::from_slice(body).ok()
    }
}

fn mac<M: Message>(key: &[u8; 32], body: &[u8]) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes any key");
    mac.chain_update(format!("{PATH} {}\n", M::KIND)).chain_update(body)
}
