//! The forwarded ports, between tasks of `single`.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use nix::sys::socket::{setsockopt, sockopt};

use crate::common::{get, until};
use crate::single::{has_started, start};
use crate::task::Node;

fn connect(port: u16) -> TcpStream {
    get("the port is open", || TcpStream::connect(("127.0.0.1", port)).ok())
}

fn read_all(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

fn is_reset(mut stream: TcpStream) -> bool {
    stream.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::ConnectionReset)
}

#[test]
#[ignore = "needs root"]
fn a_connection_waits_for_the_primary_and_keeps_its_half_close() {
    let node = Node::new();
    let _holder = start(&node, "a", "--ready \"exec:test -e up\"");
    has_started(&node, "a");
    let _standby = start(&node, "b", "--forward 8000:9000,8001:9000:proxy,8002:9000:proxy-v2");
    let _hasty = start(&node, "c", "--forward 8003:9000 --forward-wait 1s");
    let server = TcpListener::bind("0.0.0.0:9000").unwrap();
    let mut early = connect(8000);
    early.write_all(b"question").unwrap();
    early.shutdown(Shutdown::Write).unwrap();
    assert!(is_reset(connect(8003)));
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err(), "nothing is sent to a program that is not ready");
    server.set_nonblocking(false).unwrap();

    fs::write(node.path("up"), "").unwrap();
    let (mut accepted, _) = server.accept().unwrap();
    assert_eq!(read_all(&mut accepted), b"question");
    let answer: Vec<u8> = (0..3_000_000_u32).map(|count| (count % 251) as u8).collect();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            accepted.write_all(&answer).and_then(|()| accepted.shutdown(Shutdown::Write))
        });
        assert!(read_all(&mut early) == answer);
    });

    let header = |port| {
        let client = connect(port);
        client.shutdown(Shutdown::Write).unwrap();
        (read_all(&mut server.accept().unwrap().0), client.local_addr().unwrap().port())
    };
    let (text, port) = header(8001);
    assert_eq!(text, format!("PROXY TCP4 127.0.0.1 127.0.0.1 {port} 8001\r\n").as_bytes());
    let (binary, port) = header(8002);
    let head = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x7f\0\0\x01\x7f\0\0\x01";
    assert_eq!(binary, [head.as_slice(), &port.to_be_bytes(), &8002_u16.to_be_bytes()].concat());
}

#[test]
#[ignore = "needs root"]
fn connections_to_a_deposed_primary_are_reset() {
    let node = Node::new();
    let server = TcpListener::bind("0.0.0.0:9000").unwrap();
    let a = start(&node, "a", "--address 127.0.0.2");
    has_started(&node, "a");
    let b = start(&node, "b", "--address 127.0.0.3 --forward 8000:9000 --ready exec:true");
    let reaches = |primary: &str| {
        let (client, (accepted, _)) = (connect(8000), server.accept().unwrap());
        assert_eq!(accepted.local_addr().unwrap().ip().to_string(), primary);
        (client, accepted)
    };
    let (client, _still_open) = reaches("127.0.0.2");
    a.signal("KILL");
    assert!(is_reset(client));
    let (client, _still_open) = reaches("127.0.0.3");
    b.signal("KILL");
    assert!(is_reset(client), "a task's death must not look like the answer's end");
}

#[test]
#[ignore = "needs root"]
fn a_flood_of_waiting_connections_is_bounded_and_health_still_answers() {
    let node = Node::new();
    let task = start(&node, "a", "--forward 8000:9000");
    task.await_reason("await-ready");
    let limit = nix::sys::resource::Resource::RLIMIT_NOFILE;
    let (_, hard) = nix::sys::resource::getrlimit(limit).unwrap();
    nix::sys::resource::setrlimit(limit, hard, hard).unwrap();
    let mut waiting: Vec<TcpStream> = (0..1025).map(|_| connect(8000)).collect();
    let newest = waiting[1024].local_addr().unwrap();
    waiting.iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
    until("one is turned away", || {
        waiting.retain(|stream| {
            stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        });
        waiting.len() == 1024
    });
    assert_eq!(waiting[1023].local_addr().unwrap(), newest);
    assert!(task.get("/health").1.contains("[await-ready]"));
}

fn exchange(from: &mut TcpStream, to: &mut TcpStream) {
    let mut received = [0; 4];
    from.write_all(b"ping").and_then(|()| to.read_exact(&mut received)).unwrap();
    assert_eq!(&received, b"ping");
}

#[test]
#[ignore = "needs root"]
fn a_client_that_does_not_read_holds_up_no_other_and_loses_nothing() {
    let node = Node::new();
    let server = TcpListener::bind("0.0.0.0:9000").unwrap();
    let _task = start(&node, "a", "--forward 8000:9000 --ready exec:true");
    let pair = || (connect(8000), server.accept().unwrap().0);
    let (mut slow, mut its_server) = pair();
    let answer: Vec<u8> = (0..64_000_000_u32).map(|count| (count % 251) as u8).collect();
    its_server.set_nonblocking(true).unwrap();
    let (mut sent, (mut quick, mut other_server)) = (0, pair());
    until("every buffer on the way is full", || {
        exchange(&mut quick, &mut other_server);
        its_server.write(&answer[sent..]).map(|length| sent += length).is_err()
    });
    exchange(&mut other_server, &mut quick);
    exchange(&mut slow, its_server.set_nonblocking(false).map(|()| &mut its_server).unwrap());
    drop(its_server);
    assert!(read_all(&mut slow) == answer[..sent]);
}

#[test]
#[ignore = "needs root"]
fn a_reset_on_either_side_reaches_the_other_as_a_reset() {
    let node = Node::new();
    let server = TcpListener::bind("0.0.0.0:9000").unwrap();
    let _task = start(&node, "a", "--forward 8000:9000 --ready exec:true");
    for is_the_client in [true, false] {
        let (mut client, mut accepted) = (connect(8000), server.accept().unwrap().0);
        exchange(&mut client, &mut accepted);
        let (gone, left) = if is_the_client { (client, accepted) } else { (accepted, client) };
        setsockopt(&gone, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 }).unwrap();
        drop(gone);
        assert!(is_reset(left));
    }
}

#[test]
#[ignore = "needs root"]
fn a_client_that_vanishes_in_a_large_transfer_leaves_no_byte_for_the_next() {
    let node = Node::new();
    let server = TcpListener::bind("0.0.0.0:9000").unwrap();
    let _task = start(&node, "a", "--forward 8000:9000 --ready exec:true");
    for round in 0..20 {
        let (mut client, mut accepted) = (connect(8000), server.accept().unwrap().0);
        let sender = std::thread::spawn(move || accepted.write_all(&vec![round; 64_000_000]));
        let mut start = vec![0; 2_000_000];
        client.read_exact(&mut start).unwrap();
        assert!(start.iter().all(|byte| *byte == round));
        drop(client);
        assert!(sender.join().unwrap().is_err());
    }
    assert_eq!(node.journal(), ["start a 1"]);
}
