//! Random faults under writes, with no help from an operator. `tests/run --chaos` runs it.

use fastrand::Rng;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::{number, throughout, until};
use crate::conformance::elected::server_of;
use crate::conformance::{Acks, Cluster, Engine, POSTGRES, VALKEY};
use crate::lab::Lab;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillEngine,
    KillTask,
    StopTask,
    CrashNode,
    CrashAll,
    Cut,
    Pause,
    Update,
    Scale,
}

/// Lets a fault, or the repair that follows it, last for a while. Two epochs are never live at once.
fn linger(lab: &Lab, seconds: u64, unreachable: Option<usize>) {
    throughout(seconds, "there is one cluster", || {
        let reachable = lab.tasks().into_iter().filter(|task| Some(task.node) != unreachable);
        let mut statuses = reachable.filter_map(|task| task.status());
        statuses.all(|status| {
            status["reason"]["code"] != "two-clusters" && status["reason"]["code"] != "forked"
        })
    });
}

fn strike(lab: &Lab, server: &str, fault: Fault, node: usize, seconds: u64) {
    let victims = || lab.tasks().into_iter().filter(|task| task.node == node);
    match fault {
        Fault::KillEngine => {
            victims().for_each(|task| _ = task.signal_one(server, Signal::SIGKILL))
        }
        Fault::KillTask => victims().for_each(|task| task.signal(Signal::SIGKILL)),
        Fault::StopTask => victims().for_each(|task| task.signal(Signal::SIGTERM)),
        Fault::CrashNode => {
            lab.crash([node]);
            linger(lab, seconds, None);
            lab.boot(node);
        }
        Fault::CrashAll => {
            lab.crash(lab.numbers());
            lab.numbers().for_each(|offset| lab.boot((node + offset) % 3 + 1));
        }
        Fault::Cut => {
            lab.cut(node);
            linger(lab, seconds, None);
            lab.heal(node);
        }
        Fault::Pause => {
            let paused: Vec<_> = victims().collect();
            paused.iter().for_each(|task| task.signal_all(Signal::SIGSTOP));
            linger(lab, seconds, Some(node));
            paused.iter().for_each(|task| task.signal_all(Signal::SIGCONT));
        }
        Fault::Update | Fault::Scale => {
            until("the manager is back", || lab.docker(1, "node ls").code == 0);
            if matches!(fault, Fault::Update) {
                lab.update("--force");
            } else {
                lab.scale(node.min(2));
                linger(lab, seconds, None);
                lab.scale(3);
            }
        }
    }
}

/// `server` is the name of the engine's process. Now and then it waits until the cluster is `whole`.
fn storm(lab: &Lab, server: &str, whole: impl Fn()) {
    use Fault::*;
    let (seed, faults) = (
        number("SEED").unwrap_or_else(|| fastrand::u64(..1_000_000)),
        number("FAULTS").unwrap_or(100),
    );
    eprintln!("SEED={seed} FAULTS={faults}");
    let mut random = Rng::with_seed(seed);
    for count in 1..=faults {
        let kinds = [
            KillEngine, KillEngine, KillTask, KillTask, StopTask, CrashNode, CrashAll, Cut, Cut,
            Pause, Update, Scale,
        ];
        let (fault, node, seconds) =
            (random.choice(kinds).unwrap(), random.usize(1..=3), random.u64(1..16));
        eprintln!("fault {count}: {fault:?}, node {node}, {seconds} s");
        strike(lab, server, fault, node, seconds);
        // Most faults hit a cluster that is still mending.
        linger(lab, random.u64(0..6), None);
        if random.u8(0..4) == 0 {
            whole();
        }
    }
    until("no update is under way", || lab.update_state() != "updating");
}

#[test]
#[ignore = "needs root and Docker"]
fn galera() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    storm(&lab, "mariadbd", || load.await_writes_on(&lab.await_cluster(3)[0]));
    load.audit(&lab, 3);
    eprintln!(
        "{} recoveries, {} full copies, {} set aside",
        lab.count("bootstrapping new group") - 1,
        lab.full_copies(),
        lab.count("is set aside")
    );
}

/// Some writers go to a member's own port, so that a primary which is cut off is still asked.
fn elected(engine: Engine, routes: &str) {
    let cluster = Cluster::new(engine, 3);
    cluster.deploy_with(json!({}), Acks::writers(100, routes));
    cluster.audit(3);
    let acks = Acks::of(&cluster);
    storm(&cluster, &server_of(engine), || {
        cluster.await_synced(3);
        acks.await_more();
    });
    cluster.audit(3);
    let terms = acks.assert_one_primary_at_a_time();
    let times = acks.times();
    let mut rates: Vec<usize> =
        times.chunk_by(|a, b| a.floor() == b.floor()).map(<[f64]>::len).collect();
    rates.sort();
    let rate = rates[rates.len() / 2];
    eprintln!(
        "{} writes in {terms} terms; {rate} in the median of the {} seconds that had any, of {:.0}; {} rewinds, {} set aside",
        times.len(),
        rates.len(),
        times[times.len() - 1] - times[0],
        cluster.count("the end of the log is kept"),
        cluster.count("is set aside"),
    );
}

#[test]
#[ignore = "needs root and Docker"]
fn postgres() {
    elected(POSTGRES, "forwarded member");
}

#[test]
#[ignore = "needs root and Docker"]
fn valkey() {
    elected(VALKEY, "forwarded member sentinel");
}
