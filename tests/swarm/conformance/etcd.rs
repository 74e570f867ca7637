//! The scenarios of etcd.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::ETCD;
use super::cluster::{Cluster, Engine, is_ready};
use super::elected::lead_on;
use super::voters::{damaged_logs, data, distant_data};
use crate::common::{get, run, until};
use crate::lab::{ROOT_PASSWORD, Task};

suite!(ETCD, a_first_start_and_a_full_outage);
scenarios!(ETCD =>
    long_the_release_is_updated_under_writes_and_rolled_back = super::faults::update_from_the_release_and_back,
    long_a_hang_a_full_disk_and_a_hasty_discard = super::faults::hang_full_disk_and_hasty_discard,
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_members_meet_after_an_outage_before_dns_lists_them = super::faults::outage_without_dns,
    long_the_example = super::moving_in::example,
    long_a_cut_log_makes_up_no_majority_and_a_garbled_one_is_replaced = damaged_wal,
    long_data_of_a_distant_version_is_not_adopted = distant_version,
    long_one_member_behind_a_proxy_grows_and_one_that_differs_is_replaced = growth_and_divergence,
    long_a_recovery_keeps_the_last_write_and_uses_no_revision_again = recovery,
    long_a_disk_is_replaced_although_the_leader_takes_a_voter_for_disconnected = false_disconnection,
);

/// One call of the JSON gateway, which is much quicker than a run of `etcdctl`.
fn post(task: &Task, token: &str, path: &str, body: Value) -> Option<Value> {
    let body = body.to_string();
    let head = format!("Authorization: {token}\r\nContent-Length: {}", body.len());
    let answer = exchange(task, &format!("POST /v3/{path} HTTP/1.0\r\n{head}\r\n\r\n{body}"))?;
    serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()
}

fn exchange(task: &Task, request: &str) -> Option<String> {
    task.inside(|| {
        let mut stream = TcpStream::connect("127.0.0.1:2379").ok()?;
        stream.write_all(request.as_bytes()).ok()?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).ok().map(|_| answer)
    })?
}

/// The sum over all labels.
fn metric(task: &Task, name: &str) -> f64 {
    let page = exchange(task, "GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let lines = page.lines().filter(|line| line.starts_with(name));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
}

fn log_in(task: &Task) -> String {
    get("root logs in", || {
        let login = json!({"name": "root", "password": ROOT_PASSWORD});
        Some(post(task, "", "auth/authenticate", login)?["token"].as_str()?.into())
    })
}

fn distant_version(engine: Engine) {
    let versions = ["clusterVersion3.5", "clusterVersion3.3"];
    distant_data(engine, versions, "Update every member to 3.4 first");
}

fn damaged_wal(engine: Engine) {
    damaged_logs(engine, "member/wal/*.wal", 36);
}

/// Each place in a database file that has its index, with that index. Free pages have earlier ones.
fn applied_indexes(database: &[u8]) -> Vec<(usize, [u8; 8])> {
    let key = b"consistent_index";
    let places = (key.len()..database.len()).filter(|at| database[..*at].ends_with(key));
    places.map(|at| (at, *database[at..].first_chunk().unwrap())).collect()
}

fn growth_and_divergence(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    // Nothing listens there, in the task's own network.
    let proxy = json!({
        "HTTP_PROXY": "http://127.0.0.1:9", "HTTPS_PROXY": "http://127.0.0.1:9",
        "NO_PROXY": "localhost,127.0.0.1", "SLOTINIT_BOOTSTRAP_EXPECT": "1",
    });
    cluster.deploy(json!({"environment": proxy, "deploy": {"replicas": 1}}));
    let first = cluster.audit(1).remove(0);
    // It needs its account to admit the others, and so must make that again.
    let deleted = post(&first, &log_in(&first), "auth/user/delete", json!({"name": "slotinit"}));
    assert!(deleted.unwrap()["header"].is_object());
    cluster.scale(3);
    cluster.audit(3);

    // Its log stays whole, and its database claims entries that it never applied.
    let database: PathBuf = data(&cluster, 3).join("member/snap/db");
    cluster.crash([3]);
    let mut old = fs::read(&database).unwrap();
    cluster.await_writes();
    cluster.boot(3);
    cluster.audit(3);
    cluster.crash([3]);
    let indexes = applied_indexes(&fs::read(&database).unwrap());
    let index = indexes.iter().map(|(_, index)| *index).max().unwrap();
    for (at, _) in applied_indexes(&old) {
        old[at..at + 8].copy_from_slice(&index);
    }
    fs::write(&database, old).unwrap();
    cluster.boot(3);
    until("its data is set aside", || {
        let mut tasks = cluster.tasks().into_iter();
        let was_ready = tasks.any(|task| task.node == 3 && is_ready(&task));
        let is_aside = cluster.volume(3).join("slotinit.aside").exists();
        assert!(is_aside || !was_ready, "a member that lacks writes is ready");
        is_aside
    });
    assert!(cluster.count("at another revision than other members") > 0);
    cluster.audit(3);
}

fn recovery(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    cluster.deploy_with(json!({}), json!({"deploy": {"replicas": 0}}));
    cluster.await_synced(3);
    let leader = cluster.primary();
    let followers: Vec<Task> = cluster.tasks().into_iter().filter(|it| *it != leader).collect();
    let (survivor, lost) = (&followers[0], [leader.node, followers[1].node]);
    let (token, server) = (log_in(&leader), survivor.process("etcd").unwrap());

    // With one follower stopped, the survivor must have logged the write. It is killed before it
    // can save that the write is committed.
    followers[1].signal_engine(Signal::SIGSTOP);
    let put = post(&leader, &token, "kv/put", json!({"key": "bGFzdA==", "value": "MQ=="})).unwrap();
    survivor.signal(Signal::SIGSTOP);
    crate::lab::signal(server, Signal::SIGKILL);
    let revision = put["header"]["revision"].as_str().unwrap();
    cluster.crash(1..=3);
    lost.into_iter().for_each(|node| cluster.wipe(node));
    (1..=3).for_each(|node| cluster.boot(node));

    let remedy = get("the survivor says what ends the wait", || {
        let reason = cluster.task_on(survivor.node).reason()?;
        let remedy = reason.split_once("`slotinit ")?.1.split_once('`')?.0.to_owned();
        (remedy.matches('@').count() == 2).then_some(remedy)
    });
    cluster.slotinit(&cluster.task_on(survivor.node), &format!("{remedy} --yes")).ok();
    cluster.await_synced(3);
    for task in cluster.tasks() {
        let read = |range| post(&task, &log_in(&task), "kv/range", range).unwrap();
        assert_eq!(read(json!({"key": "bGFzdA=="}))["count"], "1", "{task:?}");
        let earlier = read(json!({"key": "bGFzdA==", "revision": revision}));
        assert!(
            earlier["message"].as_str().is_some_and(|it| it.contains("compacted")),
            "{earlier}"
        );
    }
}

/// While its stream to a peer is broken, the leader opens connections for single messages. Here those
/// time out only after the stream is back, as they do when they go to a task's old address.
fn mislead(leader: &Task, peer: &Task) {
    let address = |task: &Task| task.member()["address"].as_str().unwrap().to_owned();
    let iptables = |task: &Task, verb: &str, rule: &str| {
        let mut command = Command::new("iptables");
        task.inside(|| run(command.args(["--wait", verb]).args(rule.split(' '))).ok()).unwrap();
    };
    let silence = format!("OUTPUT -d {} -p tcp --syn --dport 2380 -j DROP", address(peer));
    let reset = format!(
        "INPUT -s {} -p tcp --sport 2380 -j REJECT --reject-with tcp-reset",
        address(leader)
    );
    let failures = || metric(leader, "etcd_network_peer_sent_failures_total");
    let before = failures();
    iptables(leader, "--insert", &silence);
    iptables(peer, "--insert", &reset);
    until("the leader's messages fail", || failures() > before + 4.0);
    iptables(peer, "--delete", &reset);
    // Each message has about two seconds to connect.
    let mut last = (before, Instant::now());
    until("all that were waiting have failed", || {
        let count = failures();
        if count > last.0 {
            last = (count, Instant::now());
        }
        last.1.elapsed() > Duration::from_secs(6)
    });
    iptables(leader, "--delete", &silence);
}

fn false_disconnection(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let leader = lead_on(&cluster, 1);
    mislead(&leader, &cluster.task_on(2));
    cluster.await_synced(3);
    assert_eq!(cluster.primary(), leader);
    assert_eq!(metric(&leader, "etcd_network_active_peers"), 1.0);

    cluster.crash([3]);
    cluster.wipe(3);
    cluster.boot(3);
    cluster.audit(3);
    assert!(cluster.log_of(&leader).contains("the engine is stuck"));
}
