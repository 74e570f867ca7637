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
#[derive(Default)]
pub(super) struct Addresses(BTreeMap<String, IpAddr>);

impl Addresses {
    pub async fn follow(&mut self, peers: &[Peer], client: &mut Client) -> Result<(), EngineError> {
        for Peer { name, address, .. } in peers {
            let known = self.0.entry(name.clone()).or_insert(*address);
            if known != address {
                let drop = rawdoc! {"dropConnections": 1, "hostAndPort": [host(name)]};
                client.call("admin", drop, timing::PROBE).await?;
                log::info!("dropped the connections to {known}, since {name} is now at {address}");
                *known = *address;
            }
        }
        Ok(())
    }
}
