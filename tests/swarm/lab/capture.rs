//! Recording what the tasks send each other.

use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::socket::sockopt::ReceiveTimeout;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, setsockopt, socket,
};
use nix::sys::time::TimeVal;

use super::Task;

/// Returns every IPv4 packet that goes from one of these tasks to another during `work`.
pub fn between(tasks: &[Task], work: impl FnOnce()) -> Vec<u8> {
    let address = |task: &Task| task.member()["address"].as_str().unwrap().parse().unwrap();
    let members: Vec<Ipv4Addr> = tasks.iter().map(address).collect();
    let is_between = |packet: &[u8]| {
        let at = |start: usize| Ipv4Addr::from(*packet[start..].first_chunk::<4>().unwrap());
        packet.len() > 20
            && packet[0] >> 4 == 4
            && at(12) != at(16)
            && [at(12), at(16)].iter().all(|it| members.contains(it))
    };
    let open = || {
        socket(
            AddressFamily::Packet,
            SockType::Datagram,
            SockFlag::SOCK_CLOEXEC,
            SockProtocol::EthAll,
        )
    };
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let listen = |task: &Task| {
            let socket = task.inside(open).unwrap().unwrap();
            setsockopt(&socket, ReceiveTimeout, &TimeVal::new(0, 100_000)).unwrap();
            let (is_over, is_between) = (&is_over, &is_between);
            scope.spawn(move || {
                let (mut all, mut packet) = (Vec::new(), vec![0; 1 << 16]);
                while !is_over.load(Relaxed) {
                    let size =
                        recv(socket.as_raw_fd(), &mut packet, MsgFlags::empty()).unwrap_or(0);
                    all.extend(
                        Some(&packet[..size]).filter(|it| is_between(it)).unwrap_or_default(),
                    );
                }
                all
            })
        };
        let listeners: Vec<_> = tasks.iter().map(listen).collect();
        let done = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Relaxed);
        done.unwrap();
        listeners.into_iter().flat_map(|listener| listener.join().unwrap()).collect()
    })
}
