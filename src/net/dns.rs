//! Looking up peers with hickory, never through NSS and never from a cache.

use std::net::IpAddr;

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{LookupIpStrategy, ResolveHosts};
use hickory_resolver::net::NetError;
use hickory_resolver::proto::rr::Name;

use super::address;
use crate::core::timing;

/// The resolver cannot be set up, as when `/etc/resolv.conf` is unreadable.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct DnsError(NetError);

pub struct Dns(TokioResolver);

impl Dns {
    pub fn new() -> Result<Self, DnsError> {
        let mut builder = TokioResolver::builder_tokio().map_err(DnsError)?;
        let options = builder.options_mut();
        // Docker gives its records a TTL of ten minutes.
        options.cache_size = 0;
        options.timeout = timing::DNS;
        options.attempts = 0;
        options.edns0 = true;
        options.ip_strategy = LookupIpStrategy::Ipv4thenIpv6;
        options.use_hosts_file = ResolveHosts::Always;
        builder.build().map(Self).map_err(DnsError)
    }

    /// Looks up a name once. An address stands for itself.
    pub async fn addresses(host: &str) -> Result<Vec<IpAddr>, DnsError> {
        match host.parse() {
            Ok(address) => Ok(vec![address]),
            Err(_) => Ok(Self::new()?.lookup(host).await),
        }
    }

    /// Looks up a server that may be outside the Swarm, with the system's usual patience.
    pub async fn outside(host: &str) -> Result<Vec<IpAddr>, DnsError> {
        let resolver = TokioResolver::builder_tokio().and_then(|builder| builder.build());
        let name = Name::from_ascii(host).map_err(|error| DnsError(error.into()))?;
        let found = resolver.map_err(DnsError)?.lookup_ip(name).await.map_err(DnsError)?;
        Ok(found.iter().collect())
    }

    /// No answer and an empty answer are the same here, since neither proves anything.
    pub async fn lookup(&self, name: &str) -> Vec<IpAddr> {
        // Docker passes an unknown `tasks.` name upstream, where a wildcard may answer it.
        let swarm = name.starts_with("tasks.");
        let query =
            if swarm { format!("{}.", name.trim_end_matches('.')) } else { name.to_owned() };
        // Parsed as a host name, `stack_service` would be refused for its underscore.
        let Ok(query) = Name::from_ascii(query) else { return Vec::new() };
        let Ok(Ok(found)) = tokio::time::timeout(timing::DNS, self.0.lookup_ip(query)).await else {
            return Vec::new();
        };
        found.iter().filter(|found| !swarm || address::is_on_link(*found)).collect()
    }
}
