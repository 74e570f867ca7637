//! The PROXY protocol's header, which tells a server who the client is.

use std::net::{IpAddr, SocketAddr};

use crate::config::forward::Proxy;

/// Both addresses are of one socket, and so of one family.
pub(super) fn header(version: Proxy, client: SocketAddr, server: SocketAddr) -> Vec<u8> {
    let from = client.ip().to_canonical();
    let to = server.ip().to_canonical();
    if version == Proxy::Text {
        let family = if from.is_ipv4() { "TCP4" } else { "TCP6" };
        return format!("PROXY {family} {from} {to} {} {}\r\n", client.port(), server.port())
            .into();
    }
    let octets = |address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let ports = [client.port(), server.port()].map(u16::to_be_bytes).concat();
    let body = [octets(from), octets(to), ports].concat();
    // Version 2 with the command PROXY, then TCP over the family, then the length.
    let head = [0x21, if from.is_ipv4() { 0x11 } else { 0x21 }, 0, body.len() as u8];
    [b"\r\n\r\n\0\r\nQUIT\n".as_slice(), &head, &body].concat()
}
