//! One run: a storm of faults, then calm, in which the cluster must become whole again,
//! with one primary.
//!
//! The faults stay within the promises' limits: at most one disk is wiped, and an old copy of a
//! disk comes back only beside a live cluster.

use std::time::Duration;

use super::lease;
use super::swarm::Swarm;
use super::world::{Node, Shared, millis};
use crate::core::lease::Locks;
use crate::core::ReasonCode;
use crate::runtime::commands::{Action, Command};
use crate::storage::Record;
use crate::verify::engines::{Dataset, Engines};

pub const STUCK: &str = "the cluster did not heal in ten minutes";

type Outcome = Result<(), &'static str>;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    KillAll,
    Stop,
    StopAll,
    KillEngine,
    /// The engine dies and doubts its data.
    Corrupt,
    Cut,
    /// A node cannot reach the shared volume.
    CutStorage,
    Heal,
    Pause,
    Down,
    Up,
    /// A second task of the same slot starts, on the same node or on the spare one.
    Duplicate,
    Wipe,
    Snapshot,
}

struct Story {
    swarm: Swarm,
    /// The seats that the operator knows to be gone.
    gone: Vec<String>,
    may_wipe: bool,
    snapshot: Option<(usize, Option<Record>, Option<Dataset>)>,
}

/// Returns the outcome, and the trace if one is wanted.
pub fn play(seed: u64, traced: bool) -> (Outcome, String) {
    let mut random = fastrand::Rng::with_seed(seed);
    let nodes = random.choice([1, 3, 3, 4, 4]).unwrap();
    let locks =
        random.choice([Locks::Taken, Locks::Heeded]).filter(|_| nodes > 1 && random.u8(..4) == 0);
    let adopts = nodes < 4 && locks.is_none() && random.u8(..6) == 0;
    let mut shared = Shared {
        now: Duration::ZERO,
        engines: Engines::default(),
        folders: Vec::new(),
        nodes: (0..nodes).map(|_| Node::default()).collect(),
        tasks: Vec::new(),
        stormy: true,
        trace: traced.then(String::new),
        terms: locks.map(lease::terms),
        fault: None,
        random,
    };
    shared.engines.gaps = shared.random.bool();
    if adopts {
        shared.nodes[nodes - 1].stray = Some(Dataset {
            log: vec![shared.engines.new_write()],
            durable: 1,
            ..Dataset::default()
        });
    }
    let mut story = Story {
        swarm: Swarm::new(shared),
        gone: Vec::new(),
        may_wipe: nodes > 1 && !adopts && locks.is_none(),
        snapshot: None,
    };
    (0..3).for_each(|slot| story.swarm.place(slot as u32 + 1, slot % nodes));
    let outcome = story.storm().and_then(|()| story.calm());
    let trace = story.swarm.get().trace.take();
    (outcome, trace.unwrap_or_default())
}

impl Story {
    fn storm(&mut self) -> Outcome {
        use Fault::*;
        let faults = [
            Kill, Kill, KillAll, Stop, Stop, Stop, StopAll, KillEngine, Corrupt, Cut, Cut, Heal,
            Heal, Pause, Pause, Down, Down, Up, Duplicate, Duplicate, Wipe, Snapshot, CutStorage,
            CutStorage,
        ];
        let count = self.swarm.get().random.u8(4..24);
        for _ in 0..count {
            let longest = self.swarm.get().random.choice([100, 2000, 8000, 25_000]).unwrap();
            let time = millis(self.swarm.get().random.u64(..longest));
            self.swarm.run(time, |_| false)?;
            self.operate(false);
            let fault = self.swarm.get().random.choice(faults).unwrap();
            let index = self.swarm.get().random.usize(..self.swarm.placements.len());
            self.strike(fault, index);
            self.swarm.get().rewire();
        }
        Ok(())
    }

    fn strike(&mut self, fault: Fault, index: usize) {
        let swarm = &mut self.swarm;
        let (slot, node, task) = (
            swarm.placements[index].slot,
            swarm.placements[index].node,
            swarm.placements[index].task,
        );
        let disk = task.and_then(|task| swarm.get().tasks[task].disk);
        swarm.get().note(|| format!("FAULT {fault:?}: slot {slot}, node {node}, task {task:?}"));
        match fault {
            Fault::Kill => swarm.kill(index),
            Fault::KillAll => (0..swarm.placements.len()).for_each(|index| swarm.kill(index)),
            Fault::Stop => swarm.signal_stop(index),
            Fault::StopAll => {
                (0..swarm.placements.len()).for_each(|index| swarm.signal_stop(index))
            }
            Fault::KillEngine | Fault::Corrupt => {
                let Some(disk) = disk else { return };
                let engines = &mut swarm.get().engines;
                engines.crash(disk);
                engines.disks[disk]
                    .data
                    .iter_mut()
                    .for_each(|data| data.doubtful |= matches!(fault, Fault::Corrupt));
            }
            Fault::Cut => {
                let shared = &mut *swarm.get();
                shared.nodes[node].side = shared.random.usize(1..3);
            }
            Fault::CutStorage => {
                let shared = &mut *swarm.get();
                let cut_at = &mut shared.nodes[node].storage_cut_at;
                *cut_at = cut_at.or(shared.terms.as_ref().map(|_| shared.now));
            }
            Fault::Heal => swarm.get().nodes.iter_mut().for_each(Node::heal),
            Fault::Pause => {
                task.into_iter().for_each(|task| swarm.get().tasks[task].paused ^= true)
            }
            Fault::Down => self.shut_down(node),
            Fault::Up => swarm.down.clear(),
            Fault::Duplicate if !swarm.placements[index].replaced => {
                let nodes = swarm.get().nodes.len();
                let used = |node: &usize| {
                    swarm.placements.iter().any(|other| {
                        other.node == *node && (other.task.is_some() || !other.replaced)
                    })
                };
                let spare =
                    (0..nodes).find(|node| !used(node)).filter(|_| swarm.get().random.bool());
                swarm.placements[index].replaced = true;
                swarm.place(slot, spare.unwrap_or(node));
            }
            Fault::Wipe if std::mem::take(&mut self.may_wipe) => {
                self.kill_on(node);
                let shared = &mut *self.swarm.get();
                let disks = shared.disks_of(node);
                shared.write_off(&disks);
                for disk in disks {
                    // The checks on deleted data must not blame slotinit for this.
                    shared.engines.set_aside(disk);
                    self.gone.extend(
                        shared.folders[disk].record.take().map(|record| record.seat.to_string()),
                    );
                }
            }
            Fault::Snapshot => {
                let shared = swarm.get();
                self.snapshot = disk.map(|disk| {
                    (
                        disk,
                        shared.folders[disk].record.clone(),
                        shared.engines.disks[disk].data.clone(),
                    )
                });
            }
            Fault::Duplicate | Fault::Wipe => {}
        }
    }

    fn kill_on(&mut self, node: usize) {
        for index in 0..self.swarm.placements.len() {
            if self.swarm.placements[index].node == node {
                self.swarm.kill(index);
            }
        }
    }

    /// A node stays down. Its tasks may first get the chance to stop in good order.
    fn shut_down(&mut self, node: usize) {
        self.swarm.down.push(node);
        if self.swarm.get().random.bool() {
            return self.kill_on(node);
        }
        let here = (0..self.swarm.placements.len())
            .filter(|index| self.swarm.placements[*index].node == node);
        here.for_each(|index| self.swarm.signal_stop(index));
    }

    /// The operator adopts when asked to, and in the calm gives up on the seats that are gone.
    fn operate(&self, calm: bool) {
        for task in self.swarm.get().tasks.iter_mut().filter(|task| task.alive) {
            let Some(report) = &task.report else { continue };
            let rosters = report.task.seats.iter().flat_map(|seat| seat.membership.roster.keys());
            let without: Vec<String> =
                rosters.map(ToString::to_string).filter(|seat| self.gone.contains(seat)).collect();
            let action = match report.reason.code {
                ReasonCode::Unadopted => Action::Adopt,
                ReasonCode::Missing if calm && !without.is_empty() => Action::Recover { without },
                _ => continue,
            };
            task.command = Some(Command { action, yes: true });
        }
    }

    fn calm(&mut self) -> Outcome {
        let nodes = self.swarm.get().nodes.len();
        {
            let shared = &mut *self.swarm.get();
            shared.note(|| "CALM".into());
            shared.stormy = false;
            shared.nodes.iter_mut().for_each(Node::heal);
            shared.tasks.iter_mut().for_each(|task| task.paused = false);
            shared.rewire();
        }
        self.swarm.down.clear();
        (0..self.swarm.placements.len())
            .filter(|index| self.swarm.placements[*index].replaced)
            .for_each(|index| self.swarm.signal_stop(index));
        // The operator brings back every node that may have a seat.
        if let Some(spare) = (0..nodes).find(|node| {
            self.swarm.placements.iter().all(|other| other.replaced || other.node != *node)
        }) {
            self.swarm.place(4, spare);
        }
        self.heal()?;
        let shares = self.swarm.get().terms.is_some();
        match self.snapshot.take() {
            _ if shares => return Ok(()),
            Some((disk, record, data)) if nodes > 1 => {
                let node = self.swarm.get().folders[disk].node;
                self.swarm.get().note(|| format!("FAULT: an old copy replaces disk{disk}"));
                self.kill_on(node);
                let shared = &mut *self.swarm.get();
                shared.write_off(&[disk]);
                shared.engines.set_aside(disk);
                (shared.folders[disk].record, shared.engines.disks[disk].data) = (record, data);
                shared.engines.crash(disk);
            }
            None if nodes > 1 && self.swarm.get().random.u8(..3) == 0 => {
                self.abandon_node(nodes)?
            }
            _ => return Ok(()),
        }
        self.heal()
    }

    /// All leave but node 0, which writes alone and dies. The others go on without it.
    fn abandon_node(&mut self, nodes: usize) -> Outcome {
        self.swarm.get().note(|| "FAULT: node 0 goes on alone, and is given up on".into());
        (1..nodes).for_each(|node| self.shut_down(node));
        self.swarm.run(Duration::from_secs(20), |_| false)?;
        (0..nodes).for_each(|node| self.kill_on(node));
        self.swarm.down = vec![0];
        {
            let shared = &mut *self.swarm.get();
            let disks = shared.disks_of(0);
            shared.write_off(&disks);
            self.gone.extend(
                disks.iter().filter_map(|disk| {
                    Some(shared.folders[*disk].record.as_ref()?.seat.to_string())
                }),
            );
        }
        self.heal()?;
        self.gone.clear();
        self.swarm.down.clear();
        Ok(())
    }

    fn heal(&mut self) -> Outcome {
        let whole = |swarm: &Swarm| {
            let shared = swarm.get();
            shared.tasks.iter().filter(|task| task.alive && task.runs_primary_jobs).count() == 1
                && swarm.placements.iter().all(|placement| {
                    match placement.task.map(|task| &shared.tasks[task]) {
                        Some(task) => {
                            !task.stopping
                                && task.disk.is_some_and(|disk| shared.engines.takes_writes(disk))
                        }
                        None => placement.replaced || swarm.down.contains(&placement.node),
                    }
                })
        };
        for _ in 0..30 {
            if self.swarm.run(Duration::from_secs(20), whole)? {
                return self.swarm.run(Duration::from_secs(4), |_| false).map(drop);
            }
            self.operate(true);
        }
        Err(STUCK)
    }
}
