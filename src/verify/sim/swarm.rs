//! The simulated orchestrator: it runs the agents, restarts those that end, and moves time on.

use std::cell::{RefCell, RefMut};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::world::{Fake, Shared, Task, millis};
use crate::core::{Policy, RunId, Scheme, Slot};
use crate::runtime::{Agent, Config};

/// A slot that should have a task on a node.
pub struct Placement {
    pub slot: u32,
    pub node: usize,
    pub task: Option<usize>,
    /// The earliest time for its next task.
    pub start: Duration,
    /// A newer task of its slot exists, so this one is not restarted.
    pub replaced: bool,
    agent: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

pub struct Swarm {
    pub shared: Rc<RefCell<Shared>>,
    pub placements: Vec<Placement>,
    pub down: Vec<usize>,
    engines_due: Duration,
}

impl Swarm {
    pub fn new(shared: Shared) -> Self {
        Self {
            shared: Rc::new(shared.into()),
            placements: Vec::new(),
            down: Vec::new(),
            engines_due: Duration::ZERO,
        }
    }

    pub fn get(&self) -> RefMut<'_, Shared> {
        self.shared.borrow_mut()
    }

    pub fn place(&mut self, slot: u32, node: usize) {
        let start = self.soon();
        self.placements.push(Placement {
            slot,
            node,
            task: None,
            start,
            replaced: false,
            agent: None,
        });
    }

    fn soon(&self) -> Duration {
        let shared = &mut *self.get();
        shared.now + millis(shared.random.u64(..6000))
    }

    /// Ends a task wherever it is in its work. Its engine loses what a power cut would.
    pub fn kill(&mut self, index: usize) {
        self.placements[index].start = self.soon();
        let Some(task) = self.placements[index].task.take() else { return };
        self.get().tasks[task].alive = false;
        self.placements[index].agent = None;
        let shared = &mut *self.get();
        shared.tasks[task].disk.into_iter().for_each(|disk| shared.engines.crash(disk));
        shared.note(|| format!("task {task} has ended"));
        shared.rewire();
    }

    pub fn signal_stop(&self, index: usize) {
        let shared = &mut *self.get();
        if let Some(task) = self.placements[index]
            .task
            .map(|task| &mut shared.tasks[task])
            .filter(|task| !task.stopping)
        {
            (task.stopping, task.wake) = (true, shared.now);
        }
    }

    /// Runs for `time`, or until `done`. Returns whether it was `done`, or the broken promise.
    pub fn run(
        &mut self,
        time: Duration,
        done: impl Fn(&Self) -> bool,
    ) -> Result<bool, &'static str> {
        let end = self.get().now + time;
        loop {
            let due = (0..self.placements.len())
                .filter_map(|index| Some((self.due(index)?, index)))
                .min();
            let (time, index) = due.filter(|(time, _)| *time < self.engines_due).unzip();
            let now = time.unwrap_or(self.engines_due).max(self.get().now);
            self.get().now = now.min(end);
            match index {
                _ if now > end => return Ok(false),
                Some(index) => self.advance(index),
                None => {
                    self.keep_leases();
                    self.advance_engines()?;
                    if done(self) {
                        return Ok(true);
                    }
                }
            }
        }
    }

    fn due(&self, index: usize) -> Option<Duration> {
        let Placement { task, start, replaced, node, .. } = &self.placements[index];
        match task {
            Some(task) => {
                let shared = self.get();
                shared.is_awake(*task).then_some(shared.tasks[*task].wake)
            }
            None => (!replaced && !self.down.contains(node)).then_some(*start),
        }
    }

    fn keep_leases(&mut self) {
        for index in 0..self.placements.len() {
            if self.placements[index].task.is_some_and(|task| !self.get().keep_leases(task)) {
                self.kill(index);
            }
        }
        self.get().rewire();
    }

    fn advance(&mut self, index: usize) {
        if self.placements[index].task.is_some_and(|task| !self.get().is_awake(task)) {
            return;
        }
        match &mut self.placements[index].agent {
            None => self.launch(index),
            Some(agent) => {
                if agent.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
                    self.kill(index);
                }
            }
        }
    }

    fn launch(&mut self, index: usize) {
        let Placement { slot, node, .. } = self.placements[index];
        let (task, now) = {
            let shared = self.get();
            (shared.tasks.len(), shared.now)
        };
        let mut new = Task::default();
        (new.slot, new.node, new.alive, new.born, new.wake) = (slot, node, true, now, now);
        self.get().tasks.push(new);
        let fake = Fake { shared: self.shared.clone(), task };
        let config = Config {
            run: RunId(task as u64),
            name: String::new(),
            slot: Some(Slot::Number(slot)),
            policy: Policy::new(Scheme::Group),
            driver: String::new(),
            fingerprint: String::new(),
            cluster: String::new(),
            stop_timeout: Duration::from_secs(100),
        };
        let agent =
            Agent::<Fake>::new(config, fake.clone(), fake.clone(), fake.clone(), fake.clone());
        let stop = std::future::poll_fn(move |_| {
            if fake.get().tasks[task].stopping { Poll::Ready(()) } else { Poll::Pending }
        });
        self.placements[index].task = Some(task);
        self.placements[index].agent = Some(Box::pin(async { drop(agent.run(stop).await) }));
    }

    /// One engine takes a step, and now and then a client writes.
    fn advance_engines(&mut self) -> Result<(), &'static str> {
        let shared = &mut *self.shared.borrow_mut();
        let mut disks: Vec<usize> = (0..shared.folders.len()).collect();
        shared.random.shuffle(&mut disks);
        disks.retain(|disk| shared.folders[*disk].holder.is_some_and(|task| shared.is_awake(task)));
        shared.fault.or(shared.engines.fault()).map_or(Ok(()), Err)?;
        if let Some(&disk) = disks
            .iter()
            .find(|disk| shared.engines.takes_writes(**disk))
            .filter(|_| shared.random.u8(..6) == 0)
        {
            shared.engines.write(disk);
            shared.note(|| format!("  disk{disk} acknowledges a write"));
        }
        let step = disks.iter().find_map(|disk| Some((*disk, shared.engines.next_step(*disk)?)));
        if let Some((disk, step)) = step {
            let full = shared.random.u8(..5) == 0;
            shared.engines.take(disk, step, full);
            shared.note(|| format!("  the engine on disk{disk}: {step:?}"));
        }
        self.engines_due =
            shared.now + millis(shared.random.u64(1..if step.is_some() { 500 } else { 1500 }));
        shared.engines.fault().map_or(Ok(()), Err)
    }
}
