//! Random faults under writes, with no help from an operator. `tests/run --chaos` runs it.

use fastrand::Rng;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::{number, throughout, until};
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

fn strike(lab: &Lab, fault: Fault, node: usize, seconds: u64) {
    let victims = || lab.tasks().into_iter().filter(|task| task.node == node);
    match fault {
        Fault::KillEngine => {
            victims().for_each(|task| _ = task.signal_one("mariadbd", Signal::SIGKILL))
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

#[test]
#[ignore = "needs root and Docker"]
fn chaos_loses_no_acknowledged_write() {
    use Fault::*;
    let (seed, faults) = (
        number("SEED").unwrap_or_else(|| fastrand::u64(..1_000_000)),
        number("FAULTS").unwrap_or(100),
    );
    eprintln!("SEED={seed} FAULTS={faults}");
    let mut random = Rng::with_seed(seed);
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    for count in 1..=faults {
        let kinds = [
            KillEngine, KillEngine, KillTask, KillTask, StopTask, CrashNode, CrashAll, Cut, Cut,
            Pause, Update, Scale,
        ];
        let (fault, node, seconds) =
            (random.choice(kinds).unwrap(), random.usize(1..=3), random.u64(1..16));
        eprintln!("fault {count}: {fault:?}, node {node}, {seconds} s");
        strike(&lab, fault, node, seconds);
        // Most faults hit a cluster that is still mending.
        linger(&lab, random.u64(0..6), None);
        if random.u8(0..4) == 0 {
            load.await_writes_on(&lab.await_cluster(3)[0]);
        }
    }
    until("no update is under way", || lab.update_state() != "updating");
    load.audit(&lab, 3);
    eprintln!(
        "{} recoveries, {} full copies, {} set aside",
        lab.count("bootstrapping new group") - 1,
        lab.full_copies(),
        lab.count("is set aside")
    );
}
