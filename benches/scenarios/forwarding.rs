//! Forwarding against HAProxy with one thread, and the plain init against tini, on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, setrlimit};

use super::figures::{Target, report, report_alone};
use super::haproxy::{self, Running, program};
use super::{rounds, seconds};
use crate::common::{sh, until};
use crate::lab::project;

const SERVER: u16 = 9000;
const OURS: u16 = 9001;
const THEIRS: u16 = 9002;
/// Each forwarder leads to it from the port that is ten above its first.
const IDLE_SERVER: u16 = 9010;
/// Some machines let no process have more.
const MOST_FILES: u64 = 20_000;
/// Each takes two files.
const MANY: usize = 9_600;

/// It answers each read that ends in a 1 with one byte, until a connection begins with a 2.
fn serve(listener: TcpListener) {
    let mut buffer = vec![0; 1 << 18];
    for mut stream in listener.incoming().flatten() {
        stream.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = stream.read(&mut buffer) {
            match buffer[length - 1] {
                1 => stream.write_all(&[1]).unwrap(),
                2 => return,
                _ => {}
            }
        }
    }
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

fn ping(stream: &mut TcpStream) {
    stream.write_all(&[1]).and_then(|()| stream.read_exact(&mut [0])).unwrap();
}

fn megabytes_a_second(port: u16) -> f64 {
    let (mut stream, block) = (connect(port), vec![0; 1_000_000]);
    1000.0
        / seconds(|| {
            (0..1000).for_each(|_| stream.write_all(&block).unwrap());
            ping(&mut stream);
        })
}

fn connections_a_second(port: u16) -> f64 {
    2000.0 / seconds(|| (0..2000).for_each(|_| ping(&mut connect(port))))
}

fn microseconds_at_p99(port: u16) -> f64 {
    let mut stream = connect(port);
    let mut times: Vec<f64> = (0..10_000).map(|_| seconds(|| ping(&mut stream)) * 1e6).collect();
    times.sort_by(f64::total_cmp);
    times[9900]
}

/// The forwarder's private memory in MB while it carries `MANY` connections, each of which has been used.
fn megabytes_with_many_open(port: u16, forwarder: &Running, meanwhile: impl FnOnce()) -> f64 {
    let server = TcpListener::bind(("0.0.0.0", IDLE_SERVER)).unwrap();
    let open = |_| {
        let (mut client, (mut accepted, _)) = (connect(port), server.accept().unwrap());
        client.write_all(&[1; 1000]).and_then(|()| accepted.read_exact(&mut [0; 1000])).unwrap();
        accepted.write_all(&[1; 1000]).and_then(|()| client.read_exact(&mut [0; 1000])).unwrap();
        (client, accepted)
    };
    let _open: Vec<_> = (0..MANY).map(open).collect();
    meanwhile();
    let kilobytes =
        sh("awk '/^RssAnon/ { print $2 }' /proc/$1/status", &[&forwarder.0.id().to_string()]);
    kilobytes.parse::<f64>().unwrap() * 1.024e-3
}

fn milliseconds_for_health() -> f64 {
    1e3 * seconds(|| {
        let (mut stream, mut answer) = (connect(7468), String::new());
        stream.write_all(b"GET /health HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.contains(" 200 "), "{answer}");
    })
}

#[test]
#[ignore = "a benchmark"]
fn forwarding_against_haproxy() {
    setrlimit(Resource::RLIMIT_NOFILE, MOST_FILES, MOST_FILES).unwrap();
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    let dir = tempfile::tempdir().unwrap();
    sh("ip link set lo up; mkdir $1/volume", &[&dir.path()]);
    let listener = TcpListener::bind(("0.0.0.0", SERVER)).unwrap();
    let server = thread::spawn(move || serve(listener));
    let listeners = format!(
        "listen forward\n bind :{THEIRS}\n server one 127.0.0.1:{SERVER}\n\
         listen many\n bind :{}\n server one 127.0.0.1:{IDLE_SERVER}\n",
        THEIRS + 10
    );
    let theirs = haproxy::start(dir.path(), MANY + 100, &listeners);
    let mut slotinit = program("release/slotinit");
    slotinit.args([
        "--driver=single",
        "--address=127.0.0.1",
        &format!("--forward={OURS}:{SERVER},{}:{IDLE_SERVER}", OURS + 10),
        "--volume",
    ]);
    let ours = Running(
        slotinit.arg(dir.path().join("volume")).args(["--", "sleep", "infinity"]).spawn().unwrap(),
    );
    for port in [OURS, THEIRS] {
        until("it listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        ping(&mut connect(port));
    }
    let both = |figure: &dyn Fn(u16) -> f64| {
        (0..rounds(25)).map(|_| (figure(OURS), figure(THEIRS))).collect::<Vec<_>>()
    };
    report("Throughput", "MB/s", &both(&megabytes_a_second), Target::RatioAtLeast(1.25));
    report("New connections", "a second", &both(&connections_a_second), Target::RatioAtLeast(1.0));
    let added = |port| microseconds_at_p99(port) - microseconds_at_p99(SERVER);
    report("Added latency at p99", "µs", &both(&added), Target::RatioAtMost(1.0));
    let health = || {
        let times = [(); 100].map(|()| milliseconds_for_health());
        report_alone("`/health` beside those connections", "ms", &times, Target::None);
    };
    let memory = (
        megabytes_with_many_open(OURS + 10, &ours, health),
        megabytes_with_many_open(THEIRS + 10, &theirs, || {}),
    );
    report("Private memory with 9,600 open connections", "MB", &[memory], Target::RatioAtMost(1.0));
    connect(SERVER).write_all(&[2]).unwrap();
    server.join().unwrap();
}

#[test]
#[ignore = "a benchmark"]
fn the_plain_init_against_tini_and_the_binarys_size() {
    let millis = |path| {
        let mut init = program(path);
        init.args(["--", "/bin/true"]).env("TINI_SUBREAPER", "1");
        let run = |_| assert!(init.status().unwrap().success());
        seconds(|| (0..500).for_each(run)) * 2.0
    };
    let runs: Vec<_> = (0..rounds(9))
        .map(|_| (millis("release/slotinit"), millis("tools/usr/bin/tini-static")))
        .collect();
    report("The plain init, start to exit", "ms", &runs, Target::RatioAtMost(1.15));
    let binary = project().join("target/release/slotinit");
    let size = binary.metadata().unwrap().len() as f64 / 1e6;
    report_alone("The binary, with every driver", "MB", &[size], Target::AtMost(8.5));
}
