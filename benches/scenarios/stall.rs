//! The longest time without an acknowledged write through the forwarded port, in a rolling update.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{rounds, summary, time_of};
use crate::common::until;
use crate::conformance::{self, Cluster, Engine};

/// Also prints what the agents said in that time.
pub(super) fn stall_in(cluster: &Cluster, change: impl Fn()) -> f64 {
    let times = || {
        let log = cluster.timed_log();
        let writes = log.iter().filter(|(_, line)| line.contains(" acknowledged "));
        writes.map(|(time, _)| time_of(time)).collect::<Vec<_>>()
    };
    cluster.await_synced(3);
    cluster.await_writes();
    let before = times().len() - 1;
    change();
    cluster.await_writes();
    let gaps: Vec<_> =
        times()[before..].windows(2).map(|pair| (pair[1] - pair[0], pair[0])).collect();
    let (length, start) = gaps.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    println!("{length:.2} s without a write:");
    for (time, line) in cluster.timed_log() {
        let offset = time_of(&time) - start;
        if line.contains("Z slotinit ") && (-2.0..length).contains(&offset) {
            print!("{offset:6.2} {line}");
        }
    }
    length
}

fn steady_cluster(engine: Engine) -> Cluster {
    let cluster = Cluster::new(engine, 3);
    let environment = json!({"PACE": "0.05", "FORWARDED": "1"});
    cluster.deploy_with(
        json!({}),
        json!({"environment": environment, "deploy": {"mode": "replicated"}}),
    );
    cluster
}

fn longest_stall(engine: Engine) {
    let (cluster, runs) = (steady_cluster(engine), rounds(2));
    let update = || cluster.replace_each(|| cluster.update("--force"));
    let stalls = summary((0..runs).map(|_| stall_in(&cluster, update)));
    println!("\nFIGURE {}, longest stall: {stalls} s; {runs} runs", engine.image);
}

/// A killed engine cannot say that it has ended, and an eviction would slow every later join.
#[test]
#[ignore = "a benchmark"]
fn galera_after_a_kill() {
    let (cluster, runs) = (steady_cluster(conformance::GALERA), rounds(2));
    let stall = |_| {
        let task = cluster.audit(3).remove(2);
        task.signal(Signal::SIGKILL);
        until("it is gone", || !cluster.tasks().contains(&task));
        cluster.audit(3);
        stall_in(&cluster, || cluster.replace_each(|| cluster.update("--force")))
    };
    println!(
        "\nFIGURE galera after a kill, longest stall: {} s; {runs} runs",
        summary((0..runs).map(stall))
    );
}

#[test]
#[ignore = "a benchmark"]
fn with_a_witness() {
    for engine in [conformance::POSTGRES, conformance::VALKEY, conformance::GALERA] {
        for (fault, seconds) in conformance::witness::stalls(engine) {
            println!("FIGURE {} with a witness, {fault}: {seconds:.1} s", engine.image);
        }
    }
}

macro_rules! stalls {
    ($($name:ident = $engine:ident),+) => {$(
        #[test]
        #[ignore = "a benchmark"]
        fn $name() {
            longest_stall(conformance::$engine);
        }
    )+};
}

stalls!(
    galera = GALERA,
    etcd = ETCD,
    valkey = VALKEY,
    mongodb = MONGODB,
    rabbitmq = RABBITMQ,
    nats = NATS,
    postgres = POSTGRES
);
