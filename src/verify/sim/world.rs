//! What the simulated agents share: the clock, the network, the volumes and the engines.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;

use super::volume::{Folder, Lease};
use crate::config::companions::HookPoint;
use crate::core::lease::{HeldLease, LeaseConfig, Watch};
use crate::core::timing;
use crate::core::{EngineId, EngineView, SeatId};
use crate::engines::{Driver, Inspection, StartSpec};
use crate::error::FatalError;
use crate::net::{PeerReports, Report};
use crate::process::Exit;
use crate::runtime::commands::{Command, Reply};
use crate::runtime::world::{ChildEnv, Hands, Link, World};
use crate::storage::{Vanished, Version};
use crate::verify::engines::{Dataset, Engines};

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub struct Shared {
    pub now: Duration,
    pub random: Rng,
    pub engines: Engines,
    /// One for each of the engines' disks.
    pub folders: Vec<Folder>,
    pub nodes: Vec<Node>,
    pub tasks: Vec<Task>,
    /// Whether operations are sometimes slow, and sometimes fail.
    pub stormy: bool,
    pub trace: Option<String>,
    /// Set if all nodes share one volume.
    pub terms: Option<LeaseConfig>,
    /// A broken promise that the engines cannot see.
    pub fault: Option<&'static str>,
}

#[derive(Default)]
pub struct Node {
    pub side: usize,
    /// Data at the volume's root.
    pub stray: Option<Dataset>,
    pub storage_cut_at: Option<Duration>,
}

impl Node {
    pub fn heal(&mut self) {
        (self.side, self.storage_cut_at) = (0, None);
    }
}

#[derive(Default)]
pub struct Task {
    pub node: usize,
    pub slot: u32,
    pub alive: bool,
    pub paused: bool,
    pub stopping: bool,
    pub born: Duration,
    pub wake: Duration,
    idle: bool,
    pub report: Option<Arc<Report>>,
    /// The last answer from each peer, and its time.
    heard: BTreeMap<usize, (Arc<Report>, Duration)>,
    pub met: BTreeSet<usize>,
    pub command: Option<Command>,
    /// The disk that its engine was started on.
    pub disk: Option<usize>,
    /// On a shared volume, by disk: what it has seen of each lease, and those that it holds.
    pub watches: BTreeMap<usize, Watch>,
    pub tenures: BTreeMap<usize, (u64, HeldLease)>,
    /// It runs what only the primary may run.
    pub runs_primary_jobs: bool,
}

impl Shared {
    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            *trace += &format!("{:8.3} {}\n", self.now.as_secs_f64(), line());
        }
    }

    /// A paused or frozen task's engine is as unreachable as one that is cut off.
    pub fn rewire(&mut self) {
        for (disk, folder) in self.folders.iter().enumerate() {
            let asleep = folder.holder.filter(|task| !self.is_awake(*task));
            let node = folder.holder.map_or(folder.node, |task| self.tasks[task].node);
            self.engines.disks[disk].side = asleep.map_or(self.nodes[node].side, |task| 100 + task);
        }
    }

    /// DNS lists only healthy tasks. The others become known by asking, and by word of mouth.
    fn answer(&self, asker: usize, peer: usize) -> Option<Arc<Report>> {
        let (me, other) = (&self.tasks[asker], &self.tasks[peer]);
        let reachable = other.alive
            && self.is_awake(peer)
            && self.nodes[me.node].side == self.nodes[other.node].side;
        let report = other.report.as_ref().filter(|_| reachable && asker != peer)?;
        ((report.healthy && !other.stopping) || me.met.contains(&peer)).then(|| report.clone())
    }
}

/// One task's view of the world. It is that task's link, volume and driver.
#[derive(Clone)]
pub struct Fake {
    pub shared: Rc<RefCell<Shared>>,
    pub task: usize,
}

impl World for Fake {
    type Seat = Lease;
    type Volume = Self;
    type Driver = Self;
    type Link = Self;
    type Hands = Self;
}

impl Fake {
    pub fn get(&self) -> RefMut<'_, Shared> {
        self.shared.borrow_mut()
    }

    async fn sleep(&self, time: Duration, idle: bool) {
        {
            let shared = &mut *self.get();
            (shared.tasks[self.task].wake, shared.tasks[self.task].idle) =
                (shared.now + time, idle);
        }
        let mut slept = false;
        std::future::poll_fn(|_| {
            if std::mem::replace(&mut slept, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// The task can be killed or paused both before an operation's effect and after it.
    pub async fn operate<T>(&self, effect: impl FnOnce(&mut Shared) -> T) -> T {
        let latency = || {
            let shared = &mut *self.get();
            let slow = shared.stormy && shared.random.u8(..100) == 0;
            millis(shared.random.u64(1..if slow { 8000 } else { 30 }))
        };
        self.sleep(latency(), false).await;
        while !self.get().reaches_storage(self.task) {
            self.sleep(timing::STEADY, false).await;
        }
        let outcome = effect(&mut self.get());
        self.sleep(latency(), false).await;
        outcome
    }

    async fn with_engine<T>(
        &self,
        effect: impl FnOnce(&mut Engines, usize) -> Option<T>,
    ) -> Result<T, String> {
        let outcome =
            self.operate(|shared| effect(&mut shared.engines, shared.tasks[self.task].disk?)).await;
        outcome.ok_or_else(|| "the engine does not answer".into())
    }
}

impl Link for Fake {
    fn now(&self) -> Duration {
        let shared = self.get();
        shared.now - shared.tasks[self.task].born
    }

    fn random(&self) -> u64 {
        self.get().random.u64(..)
    }

    fn heard(&self) -> PeerReports {
        let shared = &mut *self.get();
        let now = shared.now;
        for peer in 0..shared.tasks.len() {
            let Some(report) = shared.answer(self.task, peer) else { continue };
            let recent = shared.tasks[self.task]
                .heard
                .get(&peer)
                .is_some_and(|(_, time)| now - *time < timing::EXCHANGE);
            if !recent || !shared.stormy || shared.random.bool() {
                shared.tasks[self.task].heard.insert(peer, (report, now));
                let known: Vec<usize> =
                    shared.tasks[peer].heard.keys().copied().chain([peer]).collect();
                shared.tasks[self.task].met.extend(known);
                shared.tasks[peer].met.insert(self.task);
            }
        }
        let heard = &mut shared.tasks[self.task].heard;
        heard.retain(|_, (_, time)| now - *time <= timing::REPORT_AGE);
        PeerReports {
            reports: heard.values().map(|(report, time)| (report.clone(), now - *time)).collect(),
            ..PeerReports::default()
        }
    }

    fn publish(&self, report: Report) {
        let shared = &mut *self.get();
        let report = Report { address: self.engine_address(), ..report };
        let old = shared.tasks[self.task].report.take();
        if old.as_ref().is_none_or(|old| old.reason != report.reason) {
            let Task { node, slot, .. } = shared.tasks[self.task];
            shared.note(|| {
                format!("task {} (slot {slot}, node {node}): {}", self.task, report.reason)
            });
            for task in shared.tasks.iter_mut().filter(|task| task.alive && task.idle) {
                task.wake = task.wake.min(shared.now + millis(shared.random.u64(1..400)));
            }
        }
        shared.tasks[self.task].report = Some(Arc::new(report));
    }

    fn engine_address(&self) -> Option<IpAddr> {
        Some([10, 0, 0, 1].into())
    }

    fn name_hosts(&self, _: &BTreeMap<String, Option<IpAddr>>) -> std::io::Result<()> {
        Ok(())
    }

    /// It looks less often than a real agent, which makes a run cheaper and its facts older.
    async fn idle(&mut self, limit: Duration) {
        let time = if limit.is_zero() { 1 } else { self.get().random.u64(200..3000) };
        self.sleep(millis(time), !limit.is_zero()).await;
    }

    async fn drain(&self, _: Duration) {}

    fn command(&mut self) -> Option<Command> {
        self.get().tasks[self.task].command.take()
    }

    fn reply(&mut self, reply: Reply) {
        self.get().note(|| format!("task {} replies: {reply:?}", self.task));
    }
}

/// Each hook only takes its time.
impl Hands<Lease> for Fake {
    fn describe(&self, _: ChildEnv) {}

    async fn before_start(&self, _: &Lease) -> Result<(), String> {
        self.operate(|_| Ok(())).await
    }

    fn engine_started(&self, _: &Lease) {}

    fn bootstrapped(&self) {}

    async fn announce(&self, _: HookPoint) {
        self.operate(|_| ()).await;
    }

    async fn engine_stopped(&self) -> Result<(), String> {
        Ok(())
    }

    fn set_primary(&self, primary: bool) -> bool {
        self.get().tasks[self.task].runs_primary_jobs = primary;
        primary
    }

    async fn resign(&self) {
        self.set_primary(false);
    }

    fn fences(&self) -> bool {
        false
    }

    async fn fence(&self, _: &Vanished) -> Result<(), String> {
        Err("there is no such hook".into())
    }
}

impl Driver for Fake {
    type Seat = Lease;

    fn version(&self) -> Version {
        [1, 0]
    }

    async fn inspect(&mut self, seat: &Lease) -> Result<Inspection, String> {
        Ok(self.operate(|shared| shared.engines.inspect(seat.disk)).await)
    }

    async fn initialise(&mut self, seat: &Lease) -> Result<(), FatalError> {
        self.operate(|shared| {
            shared.engines.disks[seat.disk].data =
                Some(Dataset { half: true, ..Dataset::default() })
        })
        .await;
        self.operate(|shared| shared.engines.initialise(seat.disk)).await;
        Ok(())
    }

    async fn start(&mut self, seat: &Lease, launch: &StartSpec) -> Result<(), String> {
        let start = |shared: &mut Shared| {
            let id = EngineId(format!("{:x}", shared.random.u32(..)));
            shared.engines.start(seat.disk, id, launch.seat, launch.epoch, launch.join.is_none());
            shared.tasks[self.task].disk = Some(seat.disk);
        };
        self.operate(start).await;
        Ok(())
    }

    fn exit(&self) -> Option<Exit> {
        let shared = self.get();
        shared.engines.disks[shared.tasks[self.task].disk?].engine.is_none().then_some(Exit::KILLED)
    }

    async fn look(&mut self, _: &BTreeSet<SeatId>) -> Option<EngineView> {
        let view = self.with_engine(|engines, disk| engines.look(disk)).await.ok();
        let shared = &mut *self.get();
        view.filter(|_| !shared.stormy || shared.random.u8(..50) > 0)
    }

    async fn evict(&mut self, evicted: &BTreeSet<EngineId>) -> Result<(), String> {
        self.with_engine(|engines, disk| engines.evict(disk, evicted)).await
    }

    async fn pardon(&mut self) -> Result<(), String> {
        self.with_engine(Engines::pardon).await
    }

    async fn settle(&mut self) -> Result<EngineView, String> {
        self.with_engine(Engines::settle).await
    }

    async fn open(&mut self) -> Result<(), String> {
        self.with_engine(Engines::open).await
    }

    async fn stop(&mut self, _: Duration) -> Result<Option<Exit>, String> {
        let stop = |shared: &mut Shared| {
            shared.tasks[self.task].disk.take().map(|disk| shared.engines.stop(disk))
        };
        Ok(self.operate(stop).await.map(|()| Exit(0)))
    }
}
