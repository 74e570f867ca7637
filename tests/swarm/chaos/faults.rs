//! The faults, and how each is made on a real Swarm.

use std::process::Command;
use std::time::Instant;

use nix::sys::signal::Signal;

use super::subject::{Layout, Subject};
use crate::common::{run, until};
use crate::conformance::elected::server_of;
use crate::conformance::is_ready;
use crate::lab::{Task, address};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillEngine,
    KillTask,
    StopTask,
    OutOfMemory,
    CrashNode,
    PowerLossOnOne,
    /// It strikes a whole cluster under writes.
    PowerLossOnAll,
    /// It strikes all nodes too, in whatever state the last fault has left them.
    PowerLossAnyTime,
    Pause,
    Cut,
    /// The node hears nothing from one other, and the third hears both.
    CutOneWay,
    LosePackets,
    /// The node's link is so slow that packets queue for up to a second.
    Delay,
    LoseDns,
    LoseManager,
    FullDisk,
    StalledDisk,
    NewDisk,
    OldDisk,
    /// The data file that was written last loses its second half.
    DamagedDisk,
    Update,
    Backup,
    Scale,
}

use Fault::*;

/// These take no time, and so can strike while another fault lasts.
pub const SUDDEN: [Fault; 3] = [KillEngine, KillTask, StopTask];

pub fn deck(layout: Layout) -> Vec<Fault> {
    let mut deck = Vec::from(SUDDEN);
    deck.extend([
        CrashNode,
        PowerLossOnOne,
        PowerLossOnAll,
        PowerLossOnAll,
        PowerLossAnyTime,
        Pause,
        OutOfMemory,
    ]);
    deck.extend([Cut, CutOneWay, LosePackets, Delay, LoseDns, LoseManager]);
    deck.extend([FullDisk, StalledDisk, Update, Backup]);
    if layout != Layout::Single {
        deck.extend([NewDisk, OldDisk, DamagedDisk, Scale]);
    }
    deck
}

/// Ends a fault also when the test fails, since a stalled disk would outlast its node.
struct Finally<F: Fn()>(F);

impl<F: Fn()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// A fault that lasts does so until `meanwhile` returns.
pub fn strike(lab: &Subject, fault: Fault, node: usize, meanwhile: impl FnOnce()) {
    let victims: Vec<Task> = lab.tasks().into_iter().filter(|task| task.node == node).collect();
    let volumes = lab.volumes(node).display().to_string();
    let other = address(node % 3 + 1);
    let (node, begin, end) = match fault {
        CutOneWay => drop_input(node, &format!("--source {other}")),
        LosePackets => drop_input(node, "-i eth0 -m statistic --mode random --probability 0.2"),
        Delay => {
            let slow = "tc qdisc add dev eth0 root tbf rate 200kbit burst 3k latency 1s";
            (node, slow.into(), "tc qdisc delete dev eth0 root".into())
        }
        LoseManager => {
            let signal = |name| format!("kill -{name} $(cat /run/docker.pid)");
            (1, signal("STOP"), signal("CONT"))
        }
        FullDisk => {
            let fill = "while [ $size -ge 1024 ]; do fallocate -l $size $(mktemp filler.XXXXXX) || size=$((size / 2)); done";
            // Without the flush, a later power loss would bring the filler back.
            let free = format!("rm {volumes}/filler.*; sync --file-system {volumes}");
            (node, format!("cd {volumes}; size=$((1 << 33)); {fill}"), free)
        }
        StalledDisk => {
            (node, format!("fsfreeze --freeze {volumes}"), format!("fsfreeze --unfreeze {volumes}"))
        }
        _ => return strike_from_outside(lab, fault, node, &victims, meanwhile),
    };
    lab.on_node(node, &begin);
    let _end = Finally(|| drop(lab.on_node(node, &end)));
    meanwhile();
}

fn drop_input(node: usize, rule: &str) -> (usize, String, String) {
    let iptables = |verb| format!("iptables --wait --{verb} INPUT {rule} --jump DROP");
    (node, iptables("insert"), iptables("delete"))
}

fn strike_from_outside(
    lab: &Subject,
    fault: Fault,
    node: usize,
    victims: &[Task],
    meanwhile: impl FnOnce(),
) {
    let each = |action: &dyn Fn(&Task)| victims.iter().for_each(action);
    let await_manager = || until("the manager is back", || lab.docker(1, "node ls").code == 0);
    // A disk is replaced only beside a cluster that is whole and stays so, as the manual asks.
    let change_disk = |change: &dyn Fn()| {
        until("no member is on its way out", || {
            lab.await_whole();
            lab.await_end_of_update();
            lab.tasks().iter().all(is_ready)
        });
        lab.crash([node]);
        change();
        boot_beside_the_others(lab, node);
        lab.await_whole();
    };
    match fault {
        KillEngine => each(&|task| _ = task.signal_one(&server_of(lab.engine), Signal::SIGKILL)),
        KillTask => each(&|task| task.signal(Signal::SIGKILL)),
        StopTask => each(&|task| task.signal(Signal::SIGTERM)),
        OutOfMemory => each(&|task| exhaust_memory(lab, task)),
        CrashNode | PowerLossOnOne => {
            if fault == CrashNode {
                lab.crash([node])
            } else {
                lab.cut_power(&[node])
            }
            meanwhile();
            boot_beside_the_others(lab, node);
        }
        PowerLossOnAll | PowerLossAnyTime => {
            lab.cut_power(&[1, 2, 3]);
            // A worker's Docker would only wait for the manager.
            [1, 2 + node % 2, 3 - node % 2].into_iter().for_each(|node| lab.boot(node));
        }
        Pause => {
            each(&|task| task.signal_all(Signal::SIGSTOP));
            meanwhile();
            each(&|task| task.signal_all(Signal::SIGCONT));
        }
        Cut => {
            lab.cut(node);
            meanwhile();
            lab.heal(node);
        }
        LoseDns => {
            let rule = ["OUTPUT", "--destination", "127.0.0.11", "--jump", "DROP"];
            let iptables = |verb| run(Command::new("iptables").args(["--wait", verb]).args(rule));
            each(&|task| drop(task.inside(|| iptables("--insert").ok())));
            meanwhile();
            each(&|task| drop(task.inside(|| iptables("--delete").ok())));
        }
        NewDisk => change_disk(&|| lab.replace_disk(node)),
        OldDisk => {
            change_disk(&|| lab.snapshot_disk(node));
            change_disk(&|| lab.revert_disk(node));
        }
        DamagedDisk => change_disk(&|| lab.damage_disk(node)),
        // These two go on while the next faults strike.
        Update => {
            await_manager();
            lab.update("--force");
            until("the update has begun", || !lab.update_state().is_empty());
        }
        Backup => each(&|task| {
            lab.docker(node, &format!("exec --detach {} slotinit backup", task.container));
        }),
        Scale => {
            await_manager();
            lab.scale(node.min(2));
            meanwhile();
            lab.scale(3);
        }
        CutOneWay | LosePackets | Delay | LoseManager | FullDisk | StalledDisk => unreachable!(),
    }
}

/// A Docker that returns while its peers still list its last run tries to sync with that run, and
/// starts no task for 30 s. The next faults would then find nothing to strike there.
fn boot_beside_the_others(lab: &Subject, node: usize) {
    let began = Instant::now();
    let lists_it = |peer| {
        let peers = lab.docker(peer, "network inspect --format {{.Peers}} ingress").out;
        peers.contains(&address(node))
    };
    until("the other nodes have missed it, or to wait gains nothing", || {
        !lab.numbers().filter(|peer| *peer != node).any(lists_it) || began.elapsed().as_secs() > 20
    });
    lab.boot(node);
}

/// The task gets a limit, and a process that outgrows it. The kernel kills the engine first.
fn exhaust_memory(lab: &Subject, task: &Task) {
    let docker = |line: &str| lab.docker(task.node, line).code == 0;
    if let Some(engine) = task.process(&server_of(lab.engine))
        && std::fs::write(format!("/proc/{engine}/oom_score_adj"), "1000").is_ok()
        && docker(&format!("update --memory 600m --memory-swap 600m {}", task.container))
    {
        docker(&format!("exec {} dd if=/dev/zero of=/dev/null bs=700M count=1", task.container));
        docker(&format!("update --memory 8g --memory-swap 8g {}", task.container));
    }
}
