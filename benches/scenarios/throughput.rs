//! What the forwarded port costs PostgreSQL, and what safe replies cost Valkey.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::json;

use super::figures::{Target, report};
use super::rounds;
use crate::common::until;
use crate::conformance::elected::lead_on;
use crate::conformance::{Cluster, Engine, POSTGRES, VALKEY};
use crate::lab::{Images, ROOT_PASSWORD};

/// Three members and no writer. `tag` is that of the image.
fn quiet_cluster(engine: Engine, tag: &str) -> Cluster {
    let images = if tag == "released" { Images::WithRelease } else { Images::Engine };
    let cluster = Cluster::with_images(engine, 3, images(engine.image));
    let idle = json!({"deploy": {"mode": "replicated", "replicas": 0}});
    cluster.deploy_with(json!({"image": format!("{}:{tag}", cluster.image())}), idle);
    cluster.await_synced(3);
    cluster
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
    report("pgbench", "a second", &runs, Target::RatioAtLeast(0.9));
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
        (0..rounds(3)).map(|_| set_rate(&cluster, then)).collect::<Vec<_>>()
    };
    let own = measure("latest", None);
    let runs: Vec<_> =
        own.into_iter().zip(measure("released", Some("WAITAOF 1 1 0\r\n"))).collect();
    report("Valkey's `SET`", "a second", &runs, Target::RatioAtLeast(1.0));
}
