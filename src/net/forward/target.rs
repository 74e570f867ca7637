//! Whether this task's program listens where connections are forwarded to.

use std::net::{IpAddr, SocketAddr};

use tokio::net::TcpSocket;

use crate::config::forward::Forwarding;

/// Why the first forwarded port would lead nowhere at `address`, if that is certain. The later ones
/// may be optional.
pub fn closed_target(settings: &Forwarding, address: IpAddr) -> Option<String> {
    closed_port(SocketAddr::new(address, settings.pairs.first()?.target))
}

/// It tries to take the port, which fails while anything listens there. A trial connection would fill
/// the program's log, and some engines bar a host after a hundred of those.
pub fn closed_port(target: SocketAddr) -> Option<String> {
    let socket = if target.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }.ok()?;
    socket.set_reuseaddr(true).ok()?;
    socket.bind(target).ok()?;
    Some(format!("nothing listens on {target}"))
}
