//! How long writes stop: in a rolling update, after a crash, after a host's death, and in a full outage.

mod baseline;
mod supervised;

use super::by_hand::ByHand;
use super::figures::{Target, median, report, report_alone};
use super::rounds;
use crate::conformance::Engine;
use crate::conformance::elected::is_elected;
use crate::lab::Lab;
use supervised::Supervised;

/// Each engine's image, and its name in the manual.
pub const TITLES: [(&str, &str); 7] = [
    ("galera", "Galera"),
    ("postgres", "PostgreSQL"),
    ("valkey", "Valkey"),
    ("mongodb", "MongoDB"),
    ("etcd", "etcd"),
    ("nats", "NATS"),
    ("rabbitmq", "RabbitMQ"),
];
pub const SITUATIONS: [&str; 4] =
    ["a rolling update", "the engine's crash", "the host's death", "a full outage"];

/// What strikes the member that leads.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Crash,
    HostDeath,
}

/// The link goes first. The dying processes would otherwise reset their connections, which tells
/// the others at once.
fn kill_host(lab: &Lab, node: usize) {
    lab.cut(node);
    lab.crash([node]);
}

pub fn title(engine: Engine) -> &'static str {
    TITLES.iter().find(|(image, _)| *image == engine.image).unwrap().1
}

fn repeat<T>(measure: impl Fn() -> T) -> Vec<T> {
    (0..rounds(3)).map(|_| measure()).collect()
}

fn compare(engine: Engine, situation: usize, own: &[f64], baseline: &[f64], target: Target) {
    let runs: Vec<_> = own.iter().copied().zip(baseline.iter().copied()).collect();
    report(&format!("{}, {}", title(engine), SITUATIONS[situation]), "s", &runs, target);
}

fn stalls(engine: Engine) {
    const FAULTS: [Fault; 2] = [Fault::Crash, Fault::HostDeath];
    let title = title(engine);

    let cluster = Supervised::running(engine, "latest");
    let (updates, failures): (Vec<_>, Vec<_>) = repeat(|| cluster.update()).into_iter().unzip();
    let [crashes, deaths] = FAULTS.map(|fault| repeat(|| cluster.fail(fault)));
    drop(cluster);
    let most = failures.into_iter().fold(0.0, f64::max);
    report_alone(
        &format!("{title}, failed requests in an update"),
        "",
        &[most],
        Target::AtMost(0.0),
    );

    let cluster = ByHand::running(engine);
    let by_hand = repeat(|| baseline::update(&cluster));
    compare(engine, 0, &updates, &by_hand, Target::AtMost((median(&by_hand) + 0.1).max(0.5)));
    if is_elected(engine) {
        drop(cluster);
        // The last release ran these engines under Patroni and Sentinel.
        let cluster = Supervised::running(engine, "released");
        let [their_crashes, their_deaths] = FAULTS.map(|fault| repeat(|| cluster.fail(fault)));
        compare(engine, 1, &crashes, &their_crashes, Target::RatioAtMost(0.5));
        compare(engine, 2, &deaths, &their_deaths, Target::RatioAtMost(1.0));
    } else {
        let [(their_crashes, elections), (their_deaths, _)]: [(Vec<_>, Vec<_>); 2] =
            FAULTS.map(|fault| repeat(|| baseline::fail(&cluster, fault)).into_iter().unzip());
        compare(engine, 1, &crashes, &their_crashes, Target::Either(0.5, median(&elections) + 0.2));
        compare(engine, 2, &deaths, &their_deaths, Target::RatioAtMost(1.0));
    }
}

/// It has a Swarm of its own, since Swarm's gossip can miss new tasks for minutes after a node's reboot.
fn outage(engine: Engine) {
    let cluster = Supervised::running(engine, "latest");
    let own = repeat(|| cluster.outage());
    drop(cluster);
    let cluster = ByHand::running(engine);
    compare(engine, 3, &own, &repeat(|| baseline::outage(&cluster)), Target::RatioAtMost(1.1));
}

fn busy_cores(engine: Engine) {
    let failovers = Supervised::running(engine, "latest").failovers_on_busy_cores();
    let what = format!("{}, failovers on busy cores", title(engine));
    report_alone(&what, "", &[failovers], Target::AtMost(0.0));
}

scenarios_of_each_engine!(
    stalls = super::stalls,
    outage = super::outage,
    busy_cores = super::busy_cores
);
