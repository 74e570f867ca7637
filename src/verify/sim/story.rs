//! One run: a storm of faults, and then calm, in which the cluster must become whole again and keep
//! one primary.
//!
//! The faults stay within the promises' limits. In the storm at most one disk is wiped or discarded,
//! and an old copy of a disk comes back only beside a live cluster.

use std::time::Duration;

use super::swarm::{Swarm, millis};
use crate::core::commands::Action;
use crate::core::lease::Locks;
use crate::core::member::Member;
use crate::verify::fakes::{Dataset, Kind};
use crate::verify::world::{Snapshot, Task, World, shared_leases};

pub const STUCK: &str = "the cluster did not heal in ten minutes";

/// The host of the witness, in a run that has one.
const WITNESS: usize = 1;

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
    /// A host cannot reach the shared volume.
    CutStorage,
    Heal,
    Pause,
    Down,
    Up,
    /// A second task of the same slot starts, on the same host or on the spare one.
    Duplicate,
    Wipe,
    Snapshot,
    Discard,
    Forget,
    Handover,
}

struct Story {
    swarm: Swarm,
    kind: Kind,
    /// The disks that the operator has given up on, although they still exist.
    abandoned: Vec<usize>,
    may_lose_a_disk: bool,
    snapshot: Option<(usize, Snapshot)>,
}

/// Returns the outcome, and the trace if one is wanted.
pub fn play(kind: Kind, has_witness: bool, seed: u64, is_traced: bool) -> (Outcome, String) {
    let mut random = fastrand::Rng::with_seed(seed);
    let hosts = random.choice([1, 3, 3, 4, 4]).unwrap().max(if has_witness { 3 } else { 1 });
    let mut world = World::new(kind, hosts);
    world.witness = has_witness.then_some(WITNESS);
    if hosts > 1 && !has_witness && random.u8(..4) < if kind == Kind::Single { 3 } else { 1 } {
        world.leases = random.choice([Locks::Taken, Locks::Heeded]).map(shared_leases);
        world.leases.iter_mut().for_each(|config| config.evicts = seed % 2 == 1);
    }
    world.engines.gaps = random.bool();
    let adopts = matches!(kind, Kind::Group | Kind::Elected)
        && hosts < 4
        && !has_witness
        && world.leases.is_none()
        && random.u8(..6) == 0;
    if adopts {
        world.hosts[hosts - 1].stray = Some(Dataset::standalone(world.engines.new_write()));
    }
    let may_lose_a_disk = kind != Kind::Single && hosts > 1 && !adopts && world.leases.is_none();
    let swarm = Swarm::new(world, random, is_traced);
    let mut story = Story { swarm, kind, abandoned: Vec::new(), may_lose_a_disk, snapshot: None };
    (0..3).for_each(|slot| story.swarm.place(slot as u32 + 1, slot % hosts));
    let outcome = story.storm().and_then(|()| story.calm());
    (outcome, story.swarm.trace.unwrap_or_default())
}

impl Story {
    fn storm(&mut self) -> Outcome {
        use Fault::*;
        let faults = [
            Kill, Kill, KillAll, Stop, Stop, Stop, StopAll, KillEngine, Corrupt, Cut, Cut, Heal,
            Heal, Pause, Pause, Down, Down, Up, Duplicate, Duplicate, Wipe, Snapshot, CutStorage,
            CutStorage, Discard, Forget, Handover,
        ];
        for _ in 0..self.swarm.random.u8(4..24) {
            let longest = self.swarm.random.choice([100, 2000, 8000, 25_000]).unwrap();
            let time = millis(self.swarm.random.u64(..longest));
            self.swarm.run(time, |_| false)?;
            self.swarm.follow_remedies(&[]);
            let fault = self.swarm.random.choice(faults).unwrap();
            let task = self.swarm.random.usize(..self.swarm.placements.len());
            self.strike(fault, task);
            self.swarm.world.rewire();
        }
        Ok(())
    }

    fn strike(&mut self, fault: Fault, task: usize) {
        let swarm = &mut self.swarm;
        let (slot, host) = (swarm.placements[task].slot, swarm.placements[task].host);
        let runs = swarm.placements[task].runtime.is_some();
        let disk = swarm.world.tasks[task].as_ref().and_then(|task| task.disk);
        swarm.note(|| format!("FAULT {fault:?}: task {task}, host {host}"));
        match (fault, disk) {
            (Fault::Kill, _) => swarm.kill(task),
            (Fault::KillAll, _) => swarm.running().for_each(|task| swarm.kill(task)),
            (Fault::Stop, _) => swarm.signal_stop(task),
            (Fault::StopAll, _) => swarm.running().for_each(|task| swarm.signal_stop(task)),
            (Fault::KillEngine | Fault::Corrupt, Some(disk)) => {
                swarm.world.engines.crash(disk);
                if let Some(data) = &mut swarm.world.engines.disks[disk].data {
                    data.doubtful |= matches!(fault, Fault::Corrupt);
                }
            }
            (Fault::Cut, _) => swarm.world.hosts[host].side = swarm.random.usize(1..3),
            (Fault::CutStorage, _) if swarm.world.leases.is_some() => {
                _ = swarm.world.hosts[host].storage_cut_at.get_or_insert(swarm.world.now)
            }
            (Fault::Heal, _) => self.mend_network(),
            (Fault::Pause, _) if runs => swarm.world.task_mut(task).is_paused ^= true,
            (Fault::Down, _) => self.shut_down(host),
            (Fault::Up, _) => swarm.down.clear(),
            (Fault::Duplicate, _) if !swarm.placements[task].is_retired => {
                let is_used = |host: usize| {
                    swarm
                        .placements
                        .iter()
                        .any(|it| it.host == host && (it.runtime.is_some() || !it.is_retired))
                };
                let spare = (0..swarm.world.hosts.len()).find(|host| !is_used(*host));
                let moves = swarm.random.bool();
                swarm.placements[task].is_retired = true;
                swarm.place(slot, spare.filter(|_| moves).unwrap_or(host));
            }
            (Fault::Wipe, _) if std::mem::take(&mut self.may_lose_a_disk) => self.wipe(&[host]),
            (Fault::Discard, _) if runs && std::mem::take(&mut self.may_lose_a_disk) => {
                swarm.discard(task)
            }
            (Fault::Forget, _) if runs && !swarm.world.folders.is_empty() => {
                let name = format!("disk{}", swarm.random.usize(..swarm.world.folders.len()));
                swarm.command(task, Action::Forget { name });
            }
            (Fault::Handover, _) if runs && self.kind == Kind::Elected && swarm.random.bool() => {
                swarm.command(task, Action::Upgrade { undo: false })
            }
            (Fault::Handover, _) if runs => swarm.command(task, Action::Handover { name: None }),
            (Fault::Snapshot, Some(disk)) => {
                self.snapshot = Some((disk, swarm.world.snapshot(disk)))
            }
            _ => {}
        }
    }

    fn mend_network(&mut self) {
        for host in &mut self.swarm.world.hosts {
            host.side = 0;
            host.storage_cut_at = None;
            host.is_evicted = false;
        }
    }

    fn wipe(&mut self, hosts: &[usize]) {
        hosts.iter().for_each(|host| self.swarm.kill_on(*host));
        let world = &mut self.swarm.world;
        let disks: Vec<usize> = hosts.iter().flat_map(|host| world.disks_of(*host)).collect();
        world.write_off(&disks);
        for disk in disks {
            // The check on deleted data must not blame slotinit for this.
            world.engines.set_aside(disk);
            world.folders[disk].record = None;
        }
    }

    /// A host stays down. Its tasks may first get the chance to stop in good order.
    fn shut_down(&mut self, host: usize) {
        self.swarm.down.push(host);
        if self.swarm.random.bool() {
            return self.swarm.kill_on(host);
        }
        for task in self.swarm.running() {
            if self.swarm.placements[task].host == host {
                self.swarm.signal_stop(task);
            }
        }
    }

    fn calm(&mut self) -> Outcome {
        self.mend_network();
        let swarm = &mut self.swarm;
        swarm.note(|| "CALM".into());
        swarm.is_stormy = false;
        swarm.down.clear();
        for task in swarm.running() {
            swarm.world.task_mut(task).is_paused = false;
            if swarm.placements[task].is_retired {
                swarm.signal_stop(task);
            }
        }
        swarm.world.rewire();
        // The operator brings back every host that may have a seat.
        let hosts = swarm.world.hosts.len();
        if let Some(spare) = (0..hosts)
            .find(|host| swarm.placements.iter().all(|it| it.is_retired || it.host != *host))
        {
            swarm.place(4, spare);
        }
        self.heal()?;
        if hosts == 1 || self.swarm.world.leases.is_some() || self.kind == Kind::Single {
            return Ok(());
        }
        if self.swarm.world.witness.is_some() && self.swarm.random.bool() {
            return self.deploy_with(None).and_then(|()| self.deploy_with(Some(WITNESS)));
        }
        match self.snapshot.take() {
            Some((disk, snapshot)) if !self.swarm.world.folders[disk].is_retired => {
                self.restore(disk, snapshot)
            }
            _ if self.swarm.random.u8(..3) > 0 => return Ok(()),
            _ if self.kind == Kind::Group => self.abandon_first_host(hosts)?,
            _ => {
                self.swarm.note(|| "FAULT: every disk but those of host 0 is lost".into());
                self.wipe(&(1..hosts).collect::<Vec<_>>());
            }
        }
        self.heal()
    }

    /// Replaces each task in turn by one that is told of this witness.
    fn deploy_with(&mut self, witness: Option<usize>) -> Outcome {
        self.swarm.note(|| format!("the operator deploys with the witness {witness:?}"));
        self.swarm.world.witness = witness;
        for task in self.swarm.running() {
            self.swarm.signal_stop(task);
            self.heal()?;
        }
        let seats =
            self.swarm.world.tasks.iter().flatten().flat_map(Task::member).map(Member::task);
        let witnesses = seats.filter(|task| task.seats[0].is_witness()).count();
        let is_right = witnesses == witness.iter().count();
        is_right.then_some(()).ok_or("the seats have other roles than the settings give")
    }

    fn restore(&mut self, disk: usize, snapshot: Snapshot) {
        self.swarm.note(|| format!("FAULT: an old copy replaces disk{disk}"));
        self.swarm.kill_on(self.swarm.world.folders[disk].host);
        let world = &mut self.swarm.world;
        world.write_off(&[disk]);
        world.engines.set_aside(disk);
        world.restore(disk, snapshot);
        world.engines.crash(disk);
    }

    /// All leave but host 0, which writes alone and dies. The others go on without it.
    fn abandon_first_host(&mut self, hosts: usize) -> Outcome {
        self.swarm.note(|| "FAULT: host 0 goes on alone, and is given up on".into());
        (1..hosts).for_each(|host| self.shut_down(host));
        self.swarm.run(Duration::from_secs(20), |_| false)?;
        (0..hosts).for_each(|host| self.swarm.kill_on(host));
        self.swarm.down = vec![0];
        self.abandoned = self.swarm.world.disks_of(0);
        self.swarm.world.write_off(&self.abandoned);
        self.heal()?;
        self.abandoned.clear();
        self.swarm.down.clear();
        Ok(())
    }

    /// The cluster must become whole, and then stay so for a while with one primary throughout.
    fn heal(&mut self) -> Outcome {
        for _ in 0..30 {
            if self.swarm.run(Duration::from_secs(20), is_whole)?
                && !self.swarm.run(Duration::from_secs(6), |swarm| !is_whole(swarm))?
            {
                return Ok(());
            }
            self.swarm.follow_remedies(&self.abandoned);
        }
        Err(STUCK)
    }
}

pub fn is_whole(swarm: &Swarm) -> bool {
    let world = &swarm.world;
    let tasks = || world.tasks.iter().flatten();
    let serving =
        tasks().filter(|task| task.disk.is_some_and(|disk| world.engines.takes_writes(disk)));
    let is_ready_witness = |task: &&Task| {
        let report = task.member().map(|member| member.report(Default::default(), Vec::new()));
        report.is_some_and(|it| it.ready && it.task.seats[0].is_witness())
    };
    let witnesses = tasks().filter(is_ready_witness).count();
    let should_serve =
        if world.engines.kind == Kind::Single { 1 } else { tasks().count() - witnesses };
    let is_at_rest = swarm.placements.iter().all(|placement| match &placement.runtime {
        Some(runtime) => !runtime.is_stopping,
        None => placement.is_retired || swarm.down.contains(&placement.host),
    });
    is_at_rest
        && serving.count() == should_serve
        && tasks().filter(|task| task.runs_primary_jobs()).count() == 1
}
