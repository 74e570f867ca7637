//! The longest time without an acknowledged write through the forwarded port, in a rolling update.

use serde_json::json;

use super::{rounds, summary, time_of};
use crate::conformance::{self, Cluster, Engine};

fn longest_stall(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    cluster.deploy_with(json!({}), json!({"environment": {"PACE": "0.05", "FORWARDED": "1"}, "deploy": {"mode": "replicated"}}));
    cluster.await_writes();
    let times = || {
        let log = cluster.timed_log();
        let writes = log.iter().filter(|(_, line)| line.contains(" acknowledged "));
        writes.map(|(time, _)| time_of(time)).collect::<Vec<_>>()
    };
    let update = |_| {
        cluster.await_synced(3);
        cluster.await_writes();
        let before = times().len() - 1;
        cluster.replace_each(|| cluster.update("--force"));
        cluster.await_writes();
        times()[before..].windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max)
    };
    let runs = rounds(2);
    println!(
        "\nFIGURE {}, longest stall: {} s; {runs} runs",
        engine.image,
        summary((0..runs).map(update))
    );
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
    patroni = PATRONI
);
