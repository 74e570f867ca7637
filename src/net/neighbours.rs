//! Where the other members probably are, while Swarm's DNS lists none of them.
//!
//! Swarm lists a task only once it is healthy, and it gives out a network's addresses in order. So
//! tasks that start together, as after an outage, have addresses near each other.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::address;
use crate::config::Cluster;

/// How many addresses count as near, on each side of this task's own.
const REACH: u32 = 8;
/// It is reserved for documentation, so only the default route leads there.
const FAR_AWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// Whether the cluster is one Swarm service, and has its name. Two clusters with any other name
/// may have the same keys, and be kept apart by DNS alone.
pub(super) fn apply_to(settings: &Cluster) -> bool {
    settings.peers == [format!("tasks.{}", settings.name)]
}

/// The addresses around this task's own. `chosen` is the one that the user has picked.
pub(super) fn addresses(chosen: Option<IpAddr>) -> Vec<IpAddr> {
    let outwards = address::towards(FAR_AWAY.into());
    around(address::networks().collect(), chosen, outwards)
}

/// Members use the network on which they first meet. So a task that has several leaves that choice
/// to DNS. Docker's bridge, which has the default route, does not count.
fn around(mut own: Vec<IpNet>, chosen: Option<IpAddr>, outwards: Option<IpAddr>) -> Vec<IpAddr> {
    own.retain(|net| {
        let address = net.addr();
        let is_for_peers = chosen.map_or(Some(address) != outwards, |chosen| chosen == address);
        is_for_peers && address.is_ipv4() && !address.is_loopback()
    });
    let [IpNet::V4(net)] = own[..] else { return Vec::new() };
    let middle = net.addr().to_bits();
    let near = (middle.saturating_sub(REACH)..=middle.saturating_add(REACH)).map(Ipv4Addr::from);
    let is_other_host =
        |it: &Ipv4Addr| *it != net.addr() && net.network() < *it && *it < net.broadcast();
    near.filter(is_other_host).map(IpAddr::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_numbers(own: &str, chosen: Option<&str>) -> Vec<String> {
        let own = own.split(' ').map(|net| net.parse().unwrap()).collect();
        let outwards = "172.18.0.3".parse().ok();
        let found = around(own, chosen.map(|it| it.parse().unwrap()), outwards);
        found.iter().map(|it| it.to_string().replace("10.0.1.", "")).collect()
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
