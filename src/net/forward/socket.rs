//! Listening sockets, and the options of the connections that slotinit carries.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;

use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpListener, TcpSocket};

use crate::core::timing;

/// On every address, of both families where the host has both.
pub fn listen(port: u16) -> io::Result<TcpListener> {
    let bind = |socket: io::Result<TcpSocket>, any: IpAddr| {
        let socket = socket?;
        socket.set_reuseaddr(true)?;
        if any.is_ipv6() {
            setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
        }
        socket.bind(SocketAddr::new(any, port))?;
        socket.listen(4096)
    };
    bind(TcpSocket::new_v6(), Ipv6Addr::UNSPECIFIED.into())
        .or_else(|_| bind(TcpSocket::new_v4(), Ipv4Addr::UNSPECIFIED.into()))
}

/// A listener's connections inherit these options.
pub(super) fn tune(socket: &impl AsFd) -> io::Result<()> {
    keep_alive(socket).and_then(|()| reset_on_close(socket, true))
}

/// Keep-alive finds a dead host, and keeps an idle connection known to Swarm's load balancer. Small
/// writes also go out at once.
pub fn keep_alive(stream: &impl AsFd) -> io::Result<()> {
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &(timing::KEEP_ALIVE.as_secs() as u32))?;
    Ok(setsockopt(stream, sockopt::TcpNoDelay, &true)?)
}

/// An orderly end would pass a cut-off answer off as whole, even when this process is killed.
pub(super) fn reset_on_close(stream: &impl AsFd, reset: bool) -> io::Result<()> {
    Ok(setsockopt(stream, sockopt::Linger, &libc::linger { l_onoff: reset.into(), l_linger: 0 })?)
}
