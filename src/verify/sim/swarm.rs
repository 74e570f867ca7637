//! The simulated orchestrator: it runs the tasks, restarts those that end, and moves time on.

use std::time::Duration;

use fastrand::Rng;

use super::task::Runtime;
use crate::core::{RunId, Slot};
use crate::verify::fakes::{EngineStep, Kind};
use crate::verify::invariants::broken_promise;
use crate::verify::world::World;

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A slot that should have a task on a host. Its index is that of its task in the world.
pub struct Placement {
    pub slot: u32,
    pub host: usize,
    pub runtime: Option<Runtime>,
    /// The earliest time for its next task.
    start: Duration,
    /// Its task is not restarted, as when a newer task of its slot exists.
    pub is_retired: bool,
}

pub struct Swarm {
    pub world: World,
    pub random: Rng,
    pub placements: Vec<Placement>,
    /// The hosts on which no task starts.
    pub down: Vec<usize>,
    /// Whether steps are sometimes slow, and sometimes fail.
    pub is_stormy: bool,
    /// The task that the operator last allowed to give a program its first start.
    pub has_consent: Option<RunId>,
    pub trace: Option<String>,
    /// A client writes at one in so many of the engines' steps. Frequent writes flush every log.
    write_odds: u8,
    engines_due: Duration,
}

impl Swarm {
    pub fn new(world: World, mut random: Rng, is_traced: bool) -> Self {
        Self {
            write_odds: if random.bool() { 6 } else { 30 },
            world,
            random,
            placements: Vec::new(),
            down: Vec::new(),
            is_stormy: true,
            has_consent: None,
            trace: is_traced.then(String::new),
            engines_due: Duration::ZERO,
        }
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            *trace += &format!("{:8.3} {}\n", self.world.now.as_secs_f64(), line());
        }
    }

    pub fn place(&mut self, slot: u32, host: usize) {
        let start = self.within(6000);
        self.placements.push(Placement { slot, host, runtime: None, start, is_retired: false });
        self.world.tasks.push(None);
    }

    /// A random time in the next so many milliseconds.
    pub fn within(&mut self, most: u64) -> Duration {
        self.world.now + millis(self.random.u64(1..=most))
    }

    /// The indexes of the tasks that run.
    pub fn running(&self) -> impl Iterator<Item = usize> + use<> {
        let all = 0..self.placements.len();
        all.filter(|task| self.placements[*task].runtime.is_some()).collect::<Vec<_>>().into_iter()
    }

    pub fn kill(&mut self, task: usize) {
        self.placements[task].start = self.within(6000);
        if self.placements[task].runtime.take().is_some() {
            self.world.kill(task);
            self.note(|| format!("task {task} has ended"));
            for runtime in self.placements.iter_mut().flat_map(|it| &mut it.runtime) {
                runtime.forget_address(task);
            }
        }
    }

    pub fn kill_on(&mut self, host: usize) {
        for task in self.running() {
            if self.placements[task].host == host {
                self.kill(task);
            }
        }
    }

    pub fn signal_stop(&mut self, task: usize) {
        if let Some(runtime) = &mut self.placements[task].runtime {
            runtime.signal_stop();
        }
    }

    /// Runs for `time`, or until `done`. Returns whether it was `done`, or the broken promise.
    pub fn run(
        &mut self,
        time: Duration,
        done: impl Fn(&Self) -> bool,
    ) -> Result<bool, &'static str> {
        let end = self.world.now + time;
        loop {
            let tasks = (0..self.placements.len()).filter_map(|task| Some((self.due(task)?, task)));
            let next = tasks.min().filter(|(time, _)| *time < self.engines_due);
            let now = next.map_or(self.engines_due, |(time, _)| time).max(self.world.now);
            self.world.now = now.min(end);
            if now > end {
                return Ok(false);
            }
            match next {
                Some((_, task)) if self.placements[task].runtime.is_none() => self.launch(task),
                // Its lease may have run out since its time was worked out.
                Some((_, task)) if !self.world.is_awake(task) => {}
                Some((_, task)) => self.advance(task),
                None => {
                    self.keep_leases();
                    self.advance_engines()?;
                    if done(self) {
                        return Ok(true);
                    }
                }
            }
            // The world need not make sense beyond a broken promise.
            if let Some(promise) = self.world.engines.broken {
                return Err(promise);
            }
        }
    }

    fn due(&self, task: usize) -> Option<Duration> {
        let Placement { runtime, start, is_retired, host, .. } = &self.placements[task];
        match runtime {
            Some(_) if !self.world.is_awake(task) => None,
            Some(_) if self.world.has_unnoticed_exit(task) => Some(Duration::ZERO),
            Some(runtime) => Some(runtime.due()),
            None => (!is_retired && !self.down.contains(host)).then_some(*start),
        }
    }

    fn launch(&mut self, task: usize) {
        let Placement { slot, host, .. } = self.placements[task];
        self.world.boot(task, host, Some(Slot::Number(slot)), RunId(self.random.u64(..)));
        self.placements[task].runtime = Some(Runtime::new(self.world.now));
    }

    fn keep_leases(&mut self) {
        if self.world.leases.is_some() {
            for task in self.running() {
                if !self.world.keep_leases(task) {
                    self.kill(task);
                }
            }
        }
        self.world.rewire();
    }

    /// One engine takes a step, and now and then a client writes.
    fn advance_engines(&mut self) -> Result<(), &'static str> {
        let is_awake = |disk: &usize| {
            self.world.folders[*disk].holder.is_some_and(|task| self.world.is_awake(task))
        };
        let mut disks: Vec<usize> = (0..self.world.folders.len()).filter(is_awake).collect();
        self.random.shuffle(&mut disks);
        broken_promise(&self.world).map_or(Ok(()), Err)?;
        if self.random.u8(..self.write_odds) == 0
            && let Some(&disk) = disks.iter().find(|disk| self.world.engines.takes_writes(**disk))
        {
            self.world.engines.write(disk);
            self.note(|| format!("  disk{disk} acknowledges a write"));
        }
        if self.world.engines.kind == Kind::Elected && self.is_stormy && self.random.u8(..4) == 0 {
            _ = disks.iter().any(|disk| self.world.engines.write_unconfirmed(*disk));
        }
        let next =
            disks.iter().find_map(|disk| Some((*disk, self.world.engines.next_step(*disk)?)));
        if let Some((disk, mut step)) = next {
            if let EngineStep::Transfer { full } = &mut step {
                *full = self.random.u8(..5) == 0;
            }
            self.world.engines.take(disk, step);
            self.note(|| format!("  the engine on disk{disk}: {step:?}"));
            broken_promise(&self.world).map_or(Ok(()), Err)?;
        }
        self.engines_due = self.within(if next.is_some() { 500 } else { 1500 });
        Ok(())
    }
}
