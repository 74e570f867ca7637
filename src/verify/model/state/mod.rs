//! The model's state, and what events do to it. Each host has one seat and at most one task, and
//! one index names all three. `task` runs the tasks' nodes.

mod task;

use std::sync::Arc;

use crate::core::commands::{Action, Command};
use crate::core::node;
use crate::core::record::Record;
use crate::core::step::{Step, StepError};
use crate::core::{EndedEngines, Reason, RunId, SeatId, Slot, TaskState};
use crate::verify::fakes::{Dataset, EngineStep, Kind};
use crate::verify::invariants::broken_promise;
use crate::verify::world::{AnyNode, Peers, Snapshot, World};

/// What happens to the cluster, each to the host that it names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Boot(usize),
    Stop(usize),
    Crash(usize),
    /// A crash that leaves the engine in doubt of its data.
    Corrupt(usize),
    /// A crash that costs the log its last write.
    Tear(usize),
    /// A crash after which the engine cannot open its data.
    Garble(usize),
    /// A crash that takes the data, and leaves the record.
    Empty(usize),
    /// A crash that takes the whole disk. The host gets a new one.
    Wipe(usize),
    /// Takes a copy of the disk.
    Snapshot(usize),
    /// A crash after which the host has that copy for its disk.
    Restore(usize),
    Write(usize),
    /// An elected primary takes a write, which no standby has yet and which is never acknowledged.
    Begin(usize),
    /// Moves the host to this side of the network. All begin on side 0.
    Move(usize, usize),
    /// From now on the task decides on the reports that it has now, however old they get.
    Lag(usize),
    CatchUp(usize),
    /// `recover --without`, given to the first for the second's first seat.
    GiveUp(usize, usize),
    /// `forget`, in the same way.
    Forget(usize, usize),
    /// `recover` without names.
    Recover(usize),
    Discard(usize),
    Upgrade(usize),
    /// The host's next task has another secret.
    SwapSecret(usize),
    /// The disk is now another cluster's, and must not change.
    Seal(usize),
    /// Whether the promises are checked from now on. They are at the start.
    Check(bool),
    /// The task carries out this many plans, and its engine takes every step that it can between them.
    Advance(usize, usize),
    /// Everything that can happen by itself does, in one fixed order.
    Settle,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Place {
    slot: Option<Slot>,
    boots: u64,
    has_other_secret: bool,
    first_seat: Option<SeatId>,
    /// What the peers said when its task began to lag.
    stale: Option<Arc<Vec<TaskState>>>,
    snapshot: Option<Arc<Snapshot>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    pub world: World,
    places: Vec<Place>,
    /// The engines of a group that run no more.
    ended: EndedEngines,
    is_checked: bool,
    /// How many of the schedule's events have happened.
    pub done: usize,
}

/// What a task or an engine was seen to do.
pub enum Deed {
    Step(usize, Step),
    Reason(usize, Reason),
    Reply(usize, Result<String, StepError>),
    Engine(usize, EngineStep),
}

impl State {
    pub fn blank(kind: Kind, slots: &[Option<u32>]) -> Self {
        let mut world = World::new(kind, slots.len());
        world.tasks = vec![None; slots.len()];
        for host in 0..slots.len() {
            world.add_folder(host, name(host));
        }
        let places =
            slots.iter().map(|slot| Place { slot: slot.map(Slot::Number), ..Place::default() });
        Self {
            world,
            places: places.collect(),
            ended: EndedEngines::default(),
            is_checked: true,
            done: 0,
        }
    }

    pub fn hosts(&self) -> std::ops::Range<usize> {
        0..self.places.len()
    }

    pub fn most_starts(&self) -> u64 {
        self.world.folders.iter().map(|folder| folder.starts).max().unwrap_or(0)
    }

    pub fn highest_term(&self) -> u64 {
        let records = self.world.folders.iter().flat_map(|folder| &folder.record);
        records.map(|record| record.membership.ballot().term).max().unwrap_or(0)
    }

    pub fn fault(&self) -> Option<&'static str> {
        broken_promise(&self.world).filter(|_| self.is_checked)
    }

    /// `None` if the event cannot happen now.
    pub fn happen(&mut self, event: Event, log: &mut Vec<Deed>) -> Option<()> {
        match event {
            Event::Boot(host) => self.boot(host, log)?,
            Event::Stop(host) => {
                self.world.engines.stop(host);
                self.kill(host);
            }
            Event::Crash(host) => self.kill(host),
            Event::Corrupt(host) => self.spoil(host)?.doubtful = true,
            Event::Tear(host) => self.spoil(host)?.tear(),
            Event::Garble(host) => self.spoil(host)?.garbled = true,
            Event::Empty(host) | Event::Wipe(host) => {
                self.kill(host);
                self.world.write_off(&[host]);
                // The check on deleted data must not blame slotinit for this.
                self.world.engines.set_aside(host);
                self.world.folders[host].record.take_if(|_| event == Event::Wipe(host));
            }
            Event::Snapshot(host) => {
                self.places[host].snapshot = Some(self.world.snapshot(host).into())
            }
            Event::Restore(host) => {
                self.kill(host);
                self.world.restore(host, Arc::unwrap_or_clone(self.places[host].snapshot.take()?));
            }
            Event::Write(host) => {
                self.world.engines.takes_writes(host).then(|| self.world.engines.write(host))?
            }
            Event::Begin(host) => self.world.engines.write_unconfirmed(host).then_some(())?,
            Event::Advance(host, plans) => {
                while self.engine_step(host, log).is_some() {}
                for _ in 0..plans {
                    self.task_step(host, log)?;
                    while self.engine_step(host, log).is_some() {}
                }
            }
            Event::Move(host, side) => {
                self.world.hosts[host].side = side;
                self.world.rewire();
            }
            Event::Lag(host) => {
                let tasks = self
                    .near(host, false)
                    .filter_map(|other| Some(self.world.task(other).member()?.task()));
                self.places[host].stale = Some(Arc::new(tasks.collect()));
            }
            Event::CatchUp(host) => self.places[host].stale = None,
            Event::GiveUp(host, on) => {
                self.command(
                    host,
                    Action::Recover { without: vec![self.places[on].first_seat?.to_string()] },
                    log,
                )?;
                self.world.engines.write_off(
                    on,
                    &self.hosts().filter(|survivor| *survivor != on).collect::<Vec<_>>(),
                );
            }
            Event::Forget(host, other) => self.command(
                host,
                Action::Forget { name: self.places[other].first_seat?.to_string() },
                log,
            )?,
            Event::Recover(host) => {
                self.command(host, Action::Recover { without: Vec::new() }, log)?
            }
            Event::Discard(host) => self.command(host, Action::Discard, log)?,
            Event::Upgrade(host) => self.command(host, Action::Upgrade { undo: false }, log)?,
            Event::SwapSecret(host) => self.places[host].has_other_secret = true,
            Event::Seal(host) => {
                let record = Record::clone(self.world.folders[host].record.as_ref()?);
                self.world.folders[host].sealed =
                    Some((record, self.world.engines.disks[host].data.clone()).into());
                self.world.engines.owed.clear();
            }
            Event::Check(is_checked) => self.is_checked = is_checked,
            Event::Settle => self.settle(log),
        }
        self.simplify();
        Some(())
    }

    /// The task takes its seat, and has its first round before any peer has answered.
    fn boot(&mut self, host: usize, log: &mut Vec<Deed>) -> Option<()> {
        if self.world.tasks[host].is_some() {
            return None;
        }
        let place = &mut self.places[host];
        place.boots += 1;
        self.world.boot(
            host,
            host,
            place.slot.clone(),
            RunId((0xa + host as u64) << 8 | place.boots),
        );
        self.round(host, node::Event::Tick, &Peers::none(), usize::MAX, log);
        let seat = self.world.folders[host].record.as_ref().map(|record| record.seat);
        self.places[host].first_seat = self.places[host].first_seat.or(seat);
        Some(())
    }

    fn kill(&mut self, host: usize) {
        self.world.kill(host);
        self.places[host].stale = None;
    }

    fn spoil(&mut self, host: usize) -> Option<&mut Dataset> {
        self.kill(host);
        self.world.engines.disks[host].data.as_mut()
    }

    /// `None` if the command is refused.
    fn command(&mut self, host: usize, action: Action, log: &mut Vec<Deed>) -> Option<()> {
        self.world.tasks[host].as_ref()?;
        let event = node::Event::Command(Command { action, yes: true });
        self.round(host, event, &self.peers(host), usize::MAX, log);
        let mut replies = log
            .iter()
            .rev()
            .filter_map(|deed| if let Deed::Reply(_, reply) = deed { Some(reply) } else { None });
        replies.next()?.as_ref().ok().map(drop)
    }

    /// Engines go first, so that none is stopped for a quorum that it was about to get.
    fn settle(&mut self, log: &mut Vec<Deed>) {
        for _ in 0..1000 {
            if !self.hosts().any(|host| self.engine_step(host, log).is_some())
                && !self.hosts().any(|host| self.task_step(host, log).is_some())
            {
                return;
            }
        }
        panic!("the cluster does not come to rest:\n{}", super::tell(&log[log.len() - 30..]));
    }

    pub fn engine_step(&mut self, host: usize, log: &mut Vec<Deed>) -> Option<()> {
        let step = self.world.engines.next_step(host)?;
        self.world.engines.take(host, step);
        log.push(Deed::Engine(host, step));
        self.simplify();
        Some(())
    }

    /// Applying late is left to the simulation, and so is all that [`Member::simplify`] drops.
    fn simplify(&mut self) {
        let mut ended = EndedEngines::default();
        if self.world.engines.kind == Kind::Group {
            self.world.ended_engines().for_each(|engine| ended.add(engine));
        }
        for host in self.hosts() {
            if self.world.engines.kind == Kind::Group
                && self.world.engines.next_step(host) == Some(EngineStep::Apply)
            {
                self.world.engines.take(host, EngineStep::Apply);
            }
            // A node that an earlier state shares is simple already, unless an engine has ended.
            if let Some(task) = &mut self.world.tasks[host]
                && (Arc::strong_count(&task.node) == 1 || ended != self.ended)
                && let AnyNode::Member(node) = Arc::make_mut(&mut task.node)
            {
                node.lifecycle.simplify(&ended);
            }
        }
        self.ended = ended;
    }
}

/// The hosts are called `a`, `b` and so on.
pub fn name(host: usize) -> String {
    char::from(b'a' + host as u8).into()
}
