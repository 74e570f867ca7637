//! This task's own address. A Swarm task has several, in no fixed order.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use ipnet::IpNet;
use nix::sys::socket::SockaddrStorage;

use crate::config::{AddressChoice, Cluster};
use crate::error::FatalError;

/// The address that the kernel would send from. Connecting a UDP socket sends nothing.
pub fn towards(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, 1)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// The address that the user has chosen, if any.
pub fn chosen(settings: &Cluster) -> Result<Option<IpAddr>, FatalError> {
    let found = settings.address.as_ref().map(find).transpose();
    found.map_err(|why| FatalError::Settings(format!("SLOTINIT_ADDRESS: {why}")))
}

#[derive(Debug, thiserror::Error)]
#[error("none of this task's addresses fits. It has {}", .interfaces.join(", "))]
struct NoAddressFits {
    interfaces: Vec<String>,
}

fn find(choice: &AddressChoice) -> Result<IpAddr, NoAddressFits> {
    let interfaces = interfaces();
    let matches = |(name, net): &&(String, IpNet)| match choice {
        AddressChoice::Fixed(address) => {
            net.addr() == *address || (address.is_loopback() && net.contains(address))
        }
        AddressChoice::Within(range) => range.contains(&net.addr()),
        AddressChoice::Interface(interface) => name == interface,
    };
    match (interfaces.iter().find(matches), choice) {
        (Some(_), AddressChoice::Fixed(address)) => Ok(*address),
        (Some((_, net)), _) => Ok(net.addr()),
        (None, _) => {
            let described = interfaces.iter().map(|(name, net)| format!("{name} {net}"));
            Err(NoAddressFits { interfaces: described.collect() })
        }
    }
}

/// For a task that has no peer to take its bearings from.
pub fn any() -> Option<IpAddr> {
    interfaces().into_iter().map(|(_, net)| net.addr()).min_by_key(IpAddr::is_loopback)
}

pub fn all() -> impl Iterator<Item = IpAddr> {
    networks().map(|net| net.addr())
}

/// Each of this task's addresses, with the length of its network's prefix.
pub(super) fn networks() -> impl Iterator<Item = IpNet> {
    interfaces().into_iter().map(|(_, net)| net)
}

pub fn is_own(address: IpAddr) -> bool {
    interfaces().iter().any(|(_, net)| net.addr() == address)
}

pub(super) fn is_on_link(address: IpAddr) -> bool {
    interfaces().iter().any(|(_, net)| net.contains(&address) && !address.is_loopback())
}

/// IPv4 first, since Swarm's service records have no other kind.
fn interfaces() -> Vec<(String, IpNet)> {
    let ip = |address: Option<SockaddrStorage>| -> Option<IpAddr> {
        let address = address?;
        let v6 = address.as_sockaddr_in6().map(|v6| v6.ip().into());
        address.as_sockaddr_in().map(|v4| v4.ip().into()).or(v6)
    };
    let all = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| {
        let net = IpNet::with_netmask(ip(interface.address)?, ip(interface.netmask)?).ok()?;
        Some((interface.interface_name, net))
    });
    let mut all: Vec<(String, IpNet)> = all.collect();
    all.sort_by_key(|(name, net)| (net.addr().is_ipv6(), name.clone()));
    all
}
