//! Hosts, volumes, engines and tasks, and what each step of a node does to them.
//!
//! Nothing here is random, and nothing happens by itself. The model check and the simulation choose
//! which task gets which event, and when a step takes effect.

mod lease;
mod perform;
mod volume;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::fakes::{Dataset, Engines, Kind};
use crate::core::engine::{EngineTraits, Members, Observation};
use crate::core::exit::Exit;
use crate::core::lease::{HeldLease, LeaseConfig, Watch};
use crate::core::member::{Member, MemberConfig};
use crate::core::node::{Event, Lifecycle, Node};
use crate::core::record::Version;
use crate::core::report::{PeerReports, Report};
use crate::core::single::{OtherTasks, Single, SingleConfig, SingleReport};
use crate::core::step::Step;
use crate::core::timer::Timers;
use crate::core::turn::{Actions, Surroundings};
use crate::core::{Explanation, Policy, RunId, Slot};
pub use lease::shared_leases;
pub use volume::{Folder, Snapshot};

const STOP_TIMEOUT: Duration = Duration::from_secs(100);
/// Short enough to come due within a storm of faults.
const FORGET_AFTER: Duration = Duration::from_secs(10);
const ADDRESS: std::net::IpAddr = std::net::IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 1));

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub engines: Engines,
    /// There is one for each of the engines' disks.
    pub folders: Vec<Folder>,
    pub hosts: Vec<Host>,
    /// A task is named by its index here, which the next task in its place gets too.
    pub tasks: Vec<Option<Task>>,
    /// It is set if all hosts share one volume.
    pub leases: Option<LeaseConfig>,
    /// The number of tasks that a first start needs, if the user has given it.
    pub expect: Option<u16>,
    /// The host whose new tasks are the witness.
    pub witness: Option<usize>,
    /// The user has said that a task of `single` stays on its host.
    pub is_pinned: bool,
    /// The engine's version in the image that new tasks get. It opens only data of its own major.
    pub version: Version,
    /// Only leases on a shared volume depend on it.
    pub now: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Host {
    /// Only hosts on the same side can reach each other.
    pub side: usize,
    /// The data in the volume's root.
    pub stray: Option<Dataset>,
    pub storage_cut_at: Option<Duration>,
    /// The storage has dropped its locks, since it was cut off.
    pub is_evicted: bool,
    /// Its disk has room for the engine to run, and none for a second copy of the data.
    pub is_nearly_full: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub run: RunId,
    pub host: usize,
    pub slot: Option<Slot>,
    /// It is shared between the model's states until it changes.
    pub node: Arc<AnyNode>,
    /// The disk that its engine was started on, until that engine has been stopped.
    pub disk: Option<usize>,
    /// The node has been told that this engine has ended.
    pub knows_exit: bool,
    pub is_paused: bool,
    /// On a shared volume, by disk: what it has seen of each lease, and those that it holds.
    watches: BTreeMap<usize, Watch>,
    held_leases: BTreeMap<usize, (u64, HeldLease)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "each one is behind a pointer")]
pub enum AnyNode {
    Member(Node<Member>),
    Single(Node<Single>),
}

/// What a task says of itself.
#[derive(Clone)]
pub enum AnyReport {
    Member(Arc<Report>),
    Single(Box<SingleReport>),
}

/// What a task has heard. Only the part for its own kind of node has anything.
pub struct Peers {
    members: PeerReports,
    singles: OtherTasks,
}

impl Peers {
    /// Each report comes with its age. `listed_for` is the time since DNS first listed the task itself.
    pub fn new(
        reports: Vec<(AnyReport, Duration)>,
        unverified: usize,
        listed_for: Option<Duration>,
    ) -> Self {
        let mut peers = Self::none();
        peers.members.unverified_peers = vec![String::new(); unverified];
        peers.singles.age = Some(reports.iter().map(|(_, age)| *age).max().unwrap_or_default());
        peers.singles.listed_for = listed_for;
        for (report, age) in reports {
            match report {
                AnyReport::Member(report) => peers.members.reports.push((report, age)),
                AnyReport::Single(report) => peers.singles.listed.push((ADDRESS, *report)),
            }
        }
        peers
    }

    /// The task has not asked anyone yet.
    pub fn none() -> Self {
        let singles = OtherTasks {
            age: None,
            listed: Vec::new(),
            unlisted: Vec::new(),
            listed_for: None,
            own_address: ADDRESS,
            repository: Default::default(),
        };
        Self { members: PeerReports::default(), singles }
    }
}

impl Task {
    pub fn member(&self) -> Option<&Member> {
        match &*self.node {
            AnyNode::Member(node) => Some(&node.lifecycle),
            AnyNode::Single(_) => None,
        }
    }

    pub fn report(&self, reason: Explanation) -> AnyReport {
        match &*self.node {
            AnyNode::Member(node) => AnyReport::Member(
                Report { address: Some(ADDRESS), ..node.lifecycle.report(reason, Vec::new()) }
                    .into(),
            ),
            AnyNode::Single(node) => AnyReport::Single(node.lifecycle.report(reason).into()),
        }
    }

    pub fn is_healthy(&self) -> bool {
        match &*self.node {
            AnyNode::Member(node) => node.lifecycle.is_healthy(),
            AnyNode::Single(node) => node.lifecycle.is_healthy,
        }
    }

    pub fn runs_primary_jobs(&self) -> bool {
        match &*self.node {
            AnyNode::Member(node) => node.lifecycle.wants_primary_jobs(),
            AnyNode::Single(node) => node.lifecycle.wants_primary_jobs(),
        }
    }

    pub fn holds(&self, folder: &str) -> bool {
        match &*self.node {
            AnyNode::Member(node) => node.lifecycle.holds(folder),
            AnyNode::Single(node) => node.lifecycle.holds(folder),
        }
    }
}

impl World {
    pub fn new(kind: Kind, hosts: usize) -> Self {
        Self {
            engines: Engines::new(kind),
            folders: Vec::new(),
            hosts: vec![Host::default(); hosts],
            tasks: Vec::new(),
            leases: None,
            expect: None,
            witness: None,
            is_pinned: false,
            version: [1, 0],
            now: Duration::ZERO,
        }
    }

    pub fn task(&self, task: usize) -> &Task {
        self.tasks[task].as_ref().expect("the task runs")
    }

    pub fn task_mut(&mut self, task: usize) -> &mut Task {
        self.tasks[task].as_mut().expect("the task runs")
    }

    /// The ids of the task's seats and epochs begin at `run`.
    pub fn boot(&mut self, task: usize, host: usize, slot: Option<Slot>, run: RunId) {
        let kind = self.engines.kind;
        let name = format!("task{task}");
        let discounts_empty_votes = kind == Kind::Together { discounts_empty_votes: true };
        let node = match kind.scheme() {
            Some(scheme) => AnyNode::Member(Node::new(Member::new(MemberConfig {
                run,
                seed: run.0,
                name,
                slot: slot.clone(),
                policy: Policy {
                    expect: self.expect,
                    discounts_empty_votes,
                    has_witness: self.witness.is_some(),
                    is_witness: self.witness == Some(host),
                    ..Policy::new(scheme)
                },
                engine: EngineTraits {
                    version: self.version,
                    leads_in_parts: scheme.protocol().traits().keeps_registry,
                    ..EngineTraits::default()
                },
                driver: String::new(),
                fingerprint: String::new(),
                cluster: String::new(),
                stop_timeout: STOP_TIMEOUT,
                takeover_hooks: self.takeover_hooks(),
                forget_after: Some(FORGET_AFTER),
            }))),
            None => AnyNode::Single(Node::new(Single::new(SingleConfig {
                run,
                cluster: String::new(),
                name,
                slot: slot.clone(),
                volume: "the volume".into(),
                is_shared: self.leases.is_some(),
                may_move: !self.is_pinned,
                bootstrap: true,
                has_peers: true,
                probe: Some("its port".into()),
                stop_timeout: STOP_TIMEOUT,
                takeover_hooks: self.takeover_hooks(),
            }))),
        };
        if self.tasks.len() <= task {
            self.tasks.resize(task + 1, None);
        }
        self.tasks[task] = Some(Task {
            run,
            host,
            slot,
            node: node.into(),
            disk: None,
            knows_exit: false,
            is_paused: false,
            watches: BTreeMap::new(),
            held_leases: BTreeMap::new(),
        });
    }

    /// Ends a task wherever it is in its work. Its engine loses what a power cut would.
    pub fn kill(&mut self, task: usize) {
        let Some(ended) = self.tasks[task].take() else { return };
        if let Some(disk) = ended.disk {
            self.engines.crash(disk);
        }
        for folder in &mut self.folders {
            folder.forget(task);
        }
        self.rewire();
    }

    /// Gives the task's node one event, and releases the seats that it no longer holds.
    pub fn deliver(
        &mut self,
        task: usize,
        event: Event,
        peers: &Peers,
        timers: &mut dyn Timers,
    ) -> Actions {
        let held: Vec<usize> = (0..self.folders.len())
            .filter(|disk| self.folders[*disk].holder == Some(task))
            .collect();
        let wanted: BTreeSet<String> = held
            .iter()
            .filter(|disk| self.is_wanted(**disk))
            .map(|disk| self.folders[*disk].name.clone())
            .collect();
        let this = self.task_mut(task);
        this.knows_exit |= matches!(event, Event::EngineExited(_));
        let runs_primary_jobs = this.runs_primary_jobs();
        let actions = match Arc::make_mut(&mut this.node) {
            AnyNode::Member(node) => node.handle(
                event,
                Surroundings { peers: &peers.members, wanted: &wanted, runs_primary_jobs },
                timers,
            ),
            AnyNode::Single(node) => node.handle(
                event,
                Surroundings { peers: &peers.singles, wanted: &wanted, runs_primary_jobs },
                timers,
            ),
        };
        for disk in held {
            if !self.task(task).holds(&self.folders[disk].name) {
                self.release(task, disk);
            }
        }
        actions
    }

    /// Whether the task's engine has ended, and its node has yet to hear of that.
    pub fn has_unnoticed_exit(&self, task: usize) -> bool {
        let task = self.task(task);
        !task.knows_exit && task.disk.is_some_and(|disk| self.engines.disks[disk].engine.is_none())
    }

    /// How the task's engine has ended: by itself if it could not open its data, or else by a kill.
    pub fn exit_of(&self, task: usize) -> Exit {
        let data = self.task(task).disk.and_then(|disk| self.engines.disks[disk].data.as_ref());
        if data.is_some_and(|data| data.garbled) { Exit(1) } else { Exit::KILLED }
    }

    pub fn observe(&self, task: usize, members: &Members) -> Observation {
        match self.running_disk(task) {
            Some(disk) => self.engines.kind.fake().observe(&self.engines, disk, members),
            None => Observation::default(),
        }
    }

    fn running_disk(&self, task: usize) -> Option<usize> {
        self.task(task).disk.filter(|disk| self.engines.disks[*disk].engine.is_some())
    }

    /// Puts each engine on its host's side. A paused or frozen one is as unreachable as one that is
    /// cut off.
    pub fn rewire(&mut self) {
        for (disk, folder) in self.folders.iter().enumerate() {
            self.engines.disks[disk].side = match folder.holder {
                Some(task) if !self.is_awake(task) => 100 + task,
                Some(task) => self.hosts[self.task(task).host].side,
                None => self.hosts[folder.host].side,
            };
        }
    }
}

/// Whether others could notice the step, or a crash could come before or after it.
pub fn has_effect(step: &Step) -> bool {
    use crate::core::step::{DiskOp, EngineOp};
    match step {
        Step::Save(..) | Step::Prune(..) | Step::StartProgram(_) | Step::Stop(_) => true,
        Step::Disk(_, op) => matches!(
            op,
            DiskOp::Adopt
                | DiskOp::SetAside(_)
                | DiskOp::TakeNext(_)
                | DiskOp::Retire(_)
                | DiskOp::Wipe(_)
                | DiskOp::SetMarker(..)
        ),
        Step::Engine(op) => !matches!(
            op,
            EngineOp::CanOpen { .. }
                | EngineOp::CheckLog(_)
                | EngineOp::Inspect(_)
                | EngineOp::CanSpare(_)
        ),
        Step::Lease(_) | Step::Inventory | Step::Hook(_) | Step::Net(_) => false,
    }
}
