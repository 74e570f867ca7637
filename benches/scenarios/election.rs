//! The agents' election beside Patroni and Sentinel, which the last release ran, and what it costs.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;

use super::{report, rounds};
use crate::common::until;
use crate::conformance::elected::{lead_on, server_of};
use crate::conformance::{Cluster, Engine, History, POSTGRES, VALKEY};
use crate::lab::{Images, ROOT_PASSWORD};

const FAULTS: [&str; 3] = ["a switchover", "the engine's crash", "the host's death"];

/// Three members and no writer. `tag` is that of the image.
fn quiet_cluster(engine: Engine, tag: &str) -> Cluster {
    let images = if tag == "released" { Images::WithRelease } else { Images::Engine };
    let cluster = Cluster::with_images(engine, 3, images(engine.image));
    let idle = json!({"deploy": {"mode": "replicated", "replicas": 0}});
    cluster.deploy_with(json!({"image": format!("{}:{tag}", cluster.image())}), idle);
    cluster.await_synced(3);
    cluster
}

/// For each fault, the longest time without an acknowledged write in each round. One client writes
/// 100 times a second through the forwarded port of node 1, whose member is never the primary.
fn stalls(cluster: &Cluster) -> [Vec<f64>; 3] {
    let history = History::of(cluster);
    lead_on(cluster, 2);
    cluster
        .docker(
            1,
            &format!("exec --detach {} /clients/steady 100 local", cluster.task_on(1).container),
        )
        .ok();
    let mut stalls = [const { Vec::new() }; 3];
    for fault in (0..rounds(3)).flat_map(|_| 0..FAULTS.len()) {
        let node = cluster.primary().node.max(2);
        let primary = lead_on(cluster, node);
        history.await_more();
        let before = history.times().len() - 1;
        match fault {
            0 => drop(lead_on(cluster, 5 - node)),
            1 => primary.signal_each(&server_of(cluster.engine), Signal::SIGKILL),
            _ => cluster.crash([node]),
        }
        history.await_more();
        let gaps =
            history.times()[before..].windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max);
        println!("{}: {gaps:.2} s", FAULTS[fault]);
        stalls[fault].push(gaps);
        if fault == 2 {
            cluster.boot(node);
        }
        cluster.await_synced(3);
    }
    stalls
}

fn report_stalls(names: &str, own: [Vec<f64>; 3], released: [Vec<f64>; 3]) {
    for ((fault, own), released) in FAULTS.iter().zip(own).zip(released) {
        let runs: Vec<(f64, f64)> = own.into_iter().zip(released).collect();
        report(&format!("{names}, stall in {fault}"), "s", &runs);
    }
}

#[test]
#[ignore = "a benchmark"]
fn postgres() {
    let [own, released] = ["latest", "released"].map(|tag| stalls(&quiet_cluster(POSTGRES, tag)));
    report_stalls("postgres against Patroni", own, released);
}

#[test]
#[ignore = "a benchmark"]
fn pgbench() {
    let cluster = quiet_cluster(POSTGRES, "latest");
    let (primary, client) = (lead_on(&cluster, 2), cluster.task_on(1));
    let address = primary.member()["address"].as_str().unwrap().to_owned();
    let pgbench = |options: &str| {
        cluster.shell(&client, &format!("/clients/postgres pgbench {options}")).ok()
    };
    pgbench(&format!("--host={address} --initialize --scale=4"));
    let rate = |server: &str| -> f64 {
        let said = pgbench(&format!("{server} --client=4 --time=5"));
        said.split_once("tps = ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
    };
    let (forwarded, direct) = ("--host=127.0.0.1 --port=5433", &format!("--host={address}"));
    // The first run writes whole pages to the log, so it is left out. The two then take turns to lead.
    rate(direct);
    let both = |round: u64| {
        let early = (round % 2 == 1).then(|| rate(direct));
        let run = (rate(forwarded), early.unwrap_or_else(|| rate(direct)));
        println!("{:.0} against {:.0}", run.0, run.1);
        run
    };
    let runs: Vec<(f64, f64)> = (0..rounds(10)).map(both).collect();
    report("pgbench through port 5433 against the primary's own", "transactions a second", &runs);
}

/// The writes a second of 50 clients on node 1, at the primary's own port. Each sends `then` after each write, and waits for both.
fn set_rate(cluster: &Cluster, then: Option<&str>) -> f64 {
    const TIME: Duration = Duration::from_secs(5);
    let primary = format!("{}:6379", cluster.primary().member()["address"].as_str().unwrap());
    let client = |number: usize| {
        let mut stream = BufReader::new(TcpStream::connect(&primary).unwrap());
        stream.get_ref().set_nodelay(true).unwrap();
        let mut call = |command: &str, lines: usize| {
            stream.get_mut().write_all(command.as_bytes()).unwrap();
            let mut answer = String::new();
            (0..lines).for_each(|_| _ = stream.read_line(&mut answer).unwrap());
            assert!(answer.starts_with(['+', '*']), "{answer}");
        };
        call(&format!("*2\r\n$4\r\nAUTH\r\n${}\r\n{ROOT_PASSWORD}\r\n", ROOT_PASSWORD.len()), 1);
        let (set, began, mut count) = (format!("SET key{number} value\r\n"), Instant::now(), 0);
        while began.elapsed() < TIME {
            call(&set, 1);
            then.into_iter().for_each(|command| call(command, 3));
            count += 1;
        }
        f64::from(count) / began.elapsed().as_secs_f64()
    };
    let all = || {
        std::thread::scope(|scope| {
            let clients: Vec<_> =
                (0..50).map(|number| scope.spawn(move || client(number))).collect();
            clients.into_iter().map(|client| client.join().unwrap()).sum()
        })
    };
    cluster.task_on(1).inside(all).unwrap()
}

#[test]
#[ignore = "a benchmark"]
fn valkey() {
    let measure = |tag, then| {
        let cluster = quiet_cluster(VALKEY, tag);
        lead_on(&cluster, 2);
        until("it takes writes", || cluster.client(&cluster.task_on(1), "put 0").code == 0);
        let rates: Vec<f64> = (0..rounds(3)).map(|_| set_rate(&cluster, then)).collect();
        (rates, stalls(&cluster))
    };
    let (own_rates, own) = measure("latest", None);
    let (released_rates, released) = measure("released", Some("WAITAOF 1 1 0\r\n"));
    let runs: Vec<(f64, f64)> = own_rates.into_iter().zip(released_rates).collect();
    report("valkey against Sentinel with WAITAOF", "writes a second", &runs);
    report_stalls("valkey against Sentinel", own, released);
}
