//! Where the other members probably are, while Swarm's DNS lists none of them.
//!
//! Swarm lists a task only once it is healthy, and it gives out a network's addresses in order. So
//! tasks that start together, as after an outage, have addresses near each other.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};

use super::address;
use crate::config::Cluster;

/// How many addresses count as near, on each side of this task's own.
const REACH: u32 = 8;
/// It is reserved for documentation, so only the default route leads there.
const FAR_AWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// This task's address on the network that its peers must be on, if that is certain. `chosen` is
/// the address that the user has picked.
pub(super) fn network(settings: &Cluster, chosen: Option<IpAddr>) -> Option<Ipv4Net> {
    // Two clusters that do not have their services' names may have the same keys, and be kept apart
    // by DNS alone.
    if settings.peers != [format!("tasks.{}", settings.name)] {
        return None;
    }
    only_network(address::networks().collect(), chosen, address::towards(FAR_AWAY.into()))
}

/// Members use the network on which they first meet. So a task that has several leaves that choice
/// to DNS. Docker's bridge, whose address leads `outwards`, does not count.
fn only_network(
    mut own: Vec<IpNet>,
    chosen: Option<IpAddr>,
    outwards: Option<IpAddr>,
) -> Option<Ipv4Net> {
    own.retain(|net| {
        let address = net.addr();
        let is_for_peers = chosen.map_or(Some(address) != outwards, |chosen| chosen == address);
        is_for_peers && address.is_ipv4() && !address.is_loopback()
    });
    if let [IpNet::V4(net)] = own[..] { Some(net) } else { None }
}

/// The addresses next to this task's own.
pub(super) fn around(own: Ipv4Net) -> impl Iterator<Item = IpAddr> {
    let middle = own.addr().to_bits();
    let near = (middle.saturating_sub(REACH)..=middle.saturating_add(REACH)).map(Ipv4Addr::from);
    let is_other_host =
        move |it: &Ipv4Addr| *it != own.addr() && own.network() < *it && *it < own.broadcast();
    near.filter(is_other_host).map(IpAddr::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_numbers(own: &str, chosen: Option<&str>) -> Vec<String> {
        let own = own.split(' ').map(|net| net.parse().unwrap()).collect();
        let outwards = "172.18.0.3".parse().ok();
        let network = only_network(own, chosen.map(|it| it.parse().unwrap()), outwards);
        network
            .into_iter()
            .flat_map(around)
            .map(|it| it.to_string().replace("10.0.1.", ""))
            .collect()
    }

    #[test]
    fn only_near_hosts_of_the_one_overlay_network_are_asked() {
        let usual = last_numbers("127.0.0.1/8 10.0.1.3/24 172.18.0.3/16 fe80::1/64", None);
        assert_eq!(usual, ["1", "2", "4", "5", "6", "7", "8", "9", "10", "11"]);
        assert_eq!(last_numbers("10.0.1.254/30", None), ["253"]);
        assert!(last_numbers("127.0.0.1/8 172.18.0.3/16", None).is_empty());
    }

    #[test]
    fn a_task_on_two_networks_asks_only_where_the_user_has_chosen() {
        let both = "10.0.0.5/24 10.0.1.254/30 172.18.0.3/16";
        assert!(last_numbers(both, None).is_empty());
        assert_eq!(last_numbers(both, Some("10.0.1.254")), ["253"]);
    }
}
