//! Has the server drop its connections to a member that is back at another address.
//!
//! The server pools its connections by host name, and nothing closes those to a host that has died.
//! A secondary would try such a connection for 30 s once that member is the primary, and shun the
//! member for 10 s more. Meanwhile no write would reach a majority.

use std::collections::BTreeMap;
use std::net::IpAddr;

use bson::rawdoc;

use super::set::host;
use super::wire::Client;
use crate::core::timing;
use crate::engines::Peer;
use crate::error::EngineError;

/// Where the server's connections lead, by each member's name.
pub(super) struct Addresses(BTreeMap<String, IpAddr>);

impl Addresses {
    /// `peers` are those that the server was started beside.
    pub fn new(peers: &[Peer]) -> Self {
        Self(peers.iter().map(|peer| (peer.name.clone(), peer.address)).collect())
    }

    pub async fn follow(&mut self, peers: &[Peer], client: &mut Client) -> Result<(), EngineError> {
        for Peer { name, address, .. } in peers {
            if self.0.get(name) == Some(address) {
                continue;
            }
            let drop = rawdoc! {"dropConnections": 1, "hostAndPort": [host(name)]};
            client.call("admin", drop, timing::PROBE).await?;
            if let Some(old) = self.0.insert(name.clone(), *address) {
                log::info!("dropped the connections to {old}, since {name} is now at {address}");
            }
        }
        Ok(())
    }
}
