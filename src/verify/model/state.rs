//! The model's state, and what events and plans do to it. Each disk has at most one task.

use std::collections::BTreeSet;

use crate::core::rules::Rule;
use crate::core::{
    Data, Delay, EndedEngines, EngineId, EngineState, Facts, Membership, OperatorOrders, Phase,
    Plan, Policy, Proposal, RunId, Scheme, SeatId, SeatState, Slot, TaskState, decide,
};
use crate::engines::Inspection;
use crate::verify::engines::{Disk, Engines, Step};

/// What happens to the cluster, each to the disk that it names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Boot(usize),
    Stop(usize),
    Crash(usize),
    /// A crash that leaves the engine in doubt of its data.
    Corrupt(usize),
    Write(usize),
    /// Moves the disk to this side of the network. All begin on side 0.
    Move(usize, usize),
    /// From now on the task decides on the reports that it has now, however old they get.
    Lag(usize),
    CatchUp(usize),
    /// `recover --without`, given to the first.
    GiveUp(usize, usize),
    /// The disk's next task has another secret.
    SwapSecret(usize),
    /// The disk is now another cluster's, and must not change.
    Seal(usize),
    /// Everything that can happen by itself does, in one fixed order.
    Settle,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Node {
    slot: Option<Slot>,
    membership: Membership,
    prepared: bool,
    /// Its last epoch has not opened.
    founding: bool,
    other_secret: bool,
    boots: u64,
    starts: u64,
    task: Option<Running>,
    sealed: Option<(Membership, Disk)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Running {
    phase: Option<Phase>,
    proposal: Option<Proposal>,
    orders: OperatorOrders,
    stale: Option<Vec<TaskState>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    nodes: Vec<Node>,
    pub engines: Engines,
    /// How many of the schedule's events have happened.
    pub done: usize,
}

fn seat(disk: usize) -> SeatId {
    SeatId(0xa + disk as u64)
}

fn engine(disk: usize, start: u64) -> EngineId {
    EngineId(format!("{:x}", seat(disk).0 << 8 | start))
}

impl State {
    pub fn blank(slots: &[Option<u32>]) -> Self {
        let nodes =
            slots.iter().map(|slot| Node { slot: slot.map(Slot::Number), ..Node::default() });
        let mut engines = Engines::default();
        engines.disks = vec![Disk::default(); slots.len()];
        Self { nodes: nodes.collect(), engines, done: 0 }
    }

    pub fn disks(&self) -> std::ops::Range<usize> {
        0..self.nodes.len()
    }

    pub fn most_starts(&self) -> u64 {
        self.nodes.iter().map(|node| node.starts).max().unwrap_or(0)
    }

    pub fn fault(&self) -> Option<&'static str> {
        let changed = |(node, disk): (&Node, &Disk)| {
            node.sealed
                .as_ref()
                .is_some_and(|(record, old)| *record != node.membership || old.data != disk.data)
        };
        let touched = self.nodes.iter().zip(&self.engines.disks).any(changed);
        self.engines.fault().or(touched.then_some("another cluster's disk was changed"))
    }

    /// `None` if the event cannot happen now.
    pub fn happen(&mut self, event: Event) -> Option<()> {
        match event {
            Event::Boot(disk) => {
                self.nodes[disk].task.is_none().then_some(())?;
                self.nodes[disk].boots += 1;
                self.nodes[disk].task = Some(Running::default());
            }
            Event::Stop(disk) => {
                self.engines.stop(disk);
                self.nodes[disk].task = None;
            }
            Event::Crash(disk) | Event::Corrupt(disk) => {
                self.engines.crash(disk);
                self.engines.disks[disk]
                    .data
                    .iter_mut()
                    .for_each(|data| data.doubtful |= event == Event::Corrupt(disk));
                self.nodes[disk].task = None;
            }
            Event::Write(disk) => {
                self.engines.takes_writes(disk).then(|| self.engines.write(disk))?
            }
            Event::Move(disk, side) => self.engines.disks[disk].side = side,
            Event::Lag(disk) => {
                self.nodes[disk].task.as_mut()?.stale = Some(self.reports(disk, false))
            }
            Event::CatchUp(disk) => self.nodes[disk].task.as_mut()?.stale = None,
            Event::GiveUp(disk, on) => {
                self.nodes[disk].task.as_mut()?.orders.without = BTreeSet::from([seat(on)]);
                self.engines.write_off(
                    on,
                    &self.disks().filter(|successor| *successor != on).collect::<Vec<_>>(),
                );
            }
            Event::SwapSecret(disk) => self.nodes[disk].other_secret = true,
            Event::Seal(disk) => {
                self.nodes[disk].sealed =
                    Some((self.nodes[disk].membership.clone(), self.engines.disks[disk].clone()));
                self.engines.owed.clear();
            }
            Event::Settle => self.settle(),
        }
        self.catch_up();
        Some(())
    }

    /// Engines go first, so that none is stopped for a quorum that it was about to get.
    fn settle(&mut self) {
        for _ in 0..500 {
            if !self.disks().any(|disk| self.engine_step(disk).is_some())
                && !self.disks().any(|disk| self.agent_step(disk).is_some())
            {
                return;
            }
        }
        panic!("the cluster does not come to rest: {self:#?}");
    }

    pub fn engine_step(&mut self, disk: usize) -> Option<Step> {
        let step = self.engines.next_step(disk)?;
        self.engines.take(disk, step, false);
        self.catch_up();
        Some(step)
    }

    /// Decides with the shipped code, and does what the agent would.
    pub fn agent_step(&mut self, disk: usize) -> Option<Plan> {
        let plan = self.plan(disk)?;
        self.carry_out(disk, plan.clone())?;
        self.catch_up();
        Some(plan)
    }

    /// Applying late, and noticing an engine's end late, are left to the simulation.
    fn catch_up(&mut self) {
        for disk in self.disks() {
            if self.engines.next_step(disk) == Some(Step::Apply) {
                self.engines.take(disk, Step::Apply, false);
            }
            if let (Some(task), None) =
                (&mut self.nodes[disk].task, &self.engines.disks[disk].engine)
            {
                task.phase = None;
            }
        }
    }

    fn plan(&self, disk: usize) -> Option<Plan> {
        let me = TaskState { gone: self.gone(), ..self.report(disk)? };
        let stale = self.nodes[disk].task.as_ref()?.stale.clone();
        let peers = stale.unwrap_or_else(|| self.reports(disk, false));
        let unverified_peers = vec![String::new(); self.reports(disk, true).len()];
        let policy = Policy::new(Scheme::Group);
        let peers: Vec<&TaskState> = peers.iter().collect();
        let decision = decide(&Facts {
            me: &me,
            peers: &peers,
            unverified_peers: &unverified_peers,
            unresolved: &[],
            policy,
        });
        // Every other delay is ignored. This one would only restart a joiner without end.
        (decision.delay != Some(Delay::Connect)).then_some(decision.plan)
    }

    /// Each task knows of every end at once, and so evicts as little as any could.
    fn gone(&self) -> EndedEngines {
        let mut gone = EndedEngines::default();
        let all = self
            .disks()
            .flat_map(|disk| (0..self.nodes[disk].starts).map(move |it| engine(disk, it)));
        all.filter(|id| !self.engines.runs(id)).for_each(|id| gone.add(id));
        gone
    }

    fn reports(&self, disk: usize, unverified_peers: bool) -> Vec<TaskState> {
        let near = |other: &usize| {
            *other != disk && self.engines.disks[*other].side == self.engines.disks[disk].side
        };
        let kind = |other: &usize| {
            (self.nodes[*other].other_secret != self.nodes[disk].other_secret) == unverified_peers
        };
        self.disks().filter(near).filter(kind).filter_map(|other| self.report(other)).collect()
    }

    fn report(&self, disk: usize) -> Option<TaskState> {
        let node = &self.nodes[disk];
        let task = node.task.as_ref()?;
        let data = match self.engines.inspect(disk) {
            _ if task.phase.is_some() => Data::Unchecked,
            _ if node.prepared => Data::Prepared,
            Inspection::At { position, doubtful, .. } => Data::At { position, doubtful },
            _ => Data::Empty,
        };
        let engine = task.phase.map_or(EngineState::Stopped, |phase| EngineState::Running {
            phase,
            view: self.engines.look(disk),
        });
        Some(TaskState {
            run: self.run(disk),
            slot: node.slot.clone(),
            seats: vec![SeatState {
                id: seat(disk),
                name: String::new(),
                membership: node.membership.clone(),
                data,
                engine,
            }],
            proposal: task.proposal.clone(),
            orders: task.orders.clone(),
            halted: false,
            leaving: false,
            holds_back: false,
            gone: EndedEngines::default(),
        })
    }

    fn run(&self, disk: usize) -> RunId {
        RunId(seat(disk).0 << 8 | self.nodes[disk].boots)
    }

    fn carry_out(&mut self, disk: usize, plan: Plan) -> Option<()> {
        let position = self.report(disk)?.seats[0].position().unwrap_or(0);
        let (node, engines) = (&mut self.nodes[disk], &mut self.engines);
        let task = node.task.as_mut()?;
        let unique = seat(disk).0 << 8 | node.starts;
        let mut asked = None;
        match plan {
            Plan::Serve | Plan::Wait | Plan::Halt => return None,
            Plan::Inspect(_) | Plan::Adopt | Plan::Swap(_) => {
                unreachable!("{plan:?} is left to the simulation")
            }
            Plan::Create => {
                engines.initialise(disk);
                node.prepared = true;
            }
            Plan::Propose(proposal, membership) => {
                (asked, node.membership) = (Some(proposal), membership)
            }
            Plan::Promise(_, membership) | Plan::Save(membership) => node.membership = membership,
            Plan::SetAside => {
                engines.set_aside(disk);
                node.membership = node.membership.without_data();
            }
            Plan::StartEpoch(proposal) => {
                node.membership.found(&proposal, position, node.founding, unique);
                task.phase = Some(Phase::Bootstrapping);
            }
            Plan::Join(membership) => {
                (node.membership, task.phase) = (membership, Some(Phase::Joining))
            }
            Plan::Evict(evict) => engines.evict(disk, &evict)?,
            Plan::ClearEvictions => engines.pardon(disk)?,
            Plan::Drop { absent, evict, keep } => {
                let mut after = engines.clone();
                if Rule::EvictBeforeDrop.holds() {
                    after.evict(disk, &evict)?;
                }
                let durable = keep.is_none() && Rule::DurableBeforeDrop.holds();
                let view = if durable { after.settle(disk) } else { after.look(disk) }?;
                let before = node.membership.clone();
                node.membership.drop_absent(seat(disk), &absent, &view, keep);
                (after != *engines || before != node.membership).then_some(())?;
                *engines = after;
            }
            Plan::Open => {
                engines.open(disk)?;
                (task.phase, task.orders, node.founding) =
                    (Some(Phase::Serving), OperatorOrders::default(), false);
            }
            Plan::Resume
            | Plan::ReplaceSeat
            | Plan::ChangeVoters(_)
            | Plan::ApplyRegistryChange(_) => {
                unreachable!("a group has no list")
            }
            Plan::StopEngine => {
                engines.stop(disk);
                task.phase = None;
            }
        }
        task.proposal = asked;
        if let (Some(phase), None) = (task.phase, &engines.disks[disk].engine) {
            (node.starts, node.prepared, node.founding) =
                (node.starts + 1, false, phase == Phase::Bootstrapping);
            let epoch = node.membership.history.current()?.id;
            engines.start(disk, engine(disk, node.starts - 1), seat(disk), epoch, node.founding);
        }
        Some(())
    }
}
