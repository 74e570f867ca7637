//! Fake engines on a set of disks. Each is as dangerous as the real ones that it stands for.
//!
//! A write is a number, and a data set is a log of them. A disk is named by its index.

mod elected;
mod group;
mod program;
mod raft;

use std::collections::{BTreeMap, BTreeSet};

use crate::core::engine::{Inspection, Members, Observation, StartSpec};
use crate::core::protocol::registry::RegistryOptions;
use crate::core::step::{EngineOp, Outcome};
use crate::core::{EngineId, EpochId, Scheme, SeatId};
use crate::error::EngineError;

/// A position that holds no write, such as a change of members.
pub const GAP: u32 = 0;

/// The kinds of engine that are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Group,
    Voters,
    Elected,
    /// A registry whose engine starts with one member, and is told of each further one.
    Growing,
    /// A registry whose engine has a fixed list, so that its members found it together.
    Together {
        discounts_empty_votes: bool,
    },
    Single,
}

impl Kind {
    /// `None` for a program that does not cluster.
    pub fn scheme(self) -> Option<Scheme> {
        let growing = RegistryOptions {
            in_turn: false,
            majority: true,
            together: false,
            only_copies: false,
            elects: false,
        };
        match self {
            Self::Group => Some(Scheme::Group),
            Self::Voters => Some(Scheme::Voters),
            Self::Elected => Some(Scheme::Election),
            Self::Growing => Some(Scheme::Registry(growing)),
            Self::Together { .. } => {
                Some(Scheme::Registry(RegistryOptions { together: true, ..growing }))
            }
            Self::Single => None,
        }
    }

    pub fn fake(self) -> &'static dyn Fake {
        match self {
            Self::Group => &group::GroupFake,
            Self::Voters | Self::Growing | Self::Together { .. } => &raft::RaftFake,
            Self::Elected => &elected::ElectedFake,
            Self::Single => &program::ProgramFake,
        }
    }
}

pub trait Fake {
    /// Makes a first data set.
    fn create(&self, engines: &mut Engines, disk: usize) {
        engines.disks[disk].data = Some(Dataset::default());
    }

    /// The disk's data is whole.
    fn inspect(&self, data: &Dataset) -> Inspection;

    /// The disk has its new process already. A program has no `spec`.
    fn start(&self, engines: &mut Engines, disk: usize, spec: Option<&StartSpec>);

    fn observe(&self, engines: &Engines, disk: usize, members: &Members) -> Observation;

    /// Its clients have just been let in.
    fn open(&self, _: &mut Engines, _disk: usize) {}

    /// Carries out a step of this engine's protocol.
    fn perform(
        &self,
        engines: &mut Engines,
        disk: usize,
        op: EngineOp,
    ) -> Result<Outcome, EngineError>;

    /// Does what comes before the end of the process in a clean stop.
    fn leave(&self, _: &mut Engines, _disk: usize) {}

    /// What the engine on this disk would do next by itself.
    fn next_step(&self, engines: &Engines, disk: usize) -> Option<EngineStep>;

    fn take(&self, engines: &mut Engines, disk: usize, step: EngineStep);

    /// The cluster's log, if a client of this disk's engine could write now.
    fn serving_log<'a>(&self, engines: &'a Engines, disk: usize) -> Option<&'a [u32]>;

    /// Acknowledges a write. The engine must have a serving log.
    fn write(&self, engines: &mut Engines, disk: usize, write: u32);
}

/// What an engine does by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EngineStep {
    Regroup,
    LoseQuorum,
    Connect,
    /// With `full`, it replaces the data although it could have added to it.
    Transfer {
        full: bool,
    },
    Apply,
    Elect,
    Follow,
    Promote,
    BecomeReady,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dataset {
    pub origin: Option<u64>,
    pub log: Vec<u32>,
    /// The length of the log that a crash leaves.
    pub durable: usize,
    /// It is only part of a copy.
    pub half: bool,
    pub doubtful: bool,
    /// The log is cut short, and no engine has mended it yet.
    pub torn: bool,
    /// The engine cannot open it.
    pub garbled: bool,
    raft: raft::RaftState,
    elected: elected::Stored,
}

impl Dataset {
    /// Whole data from before slotinit, with one write.
    pub fn standalone(write: u32) -> Self {
        Self { log: vec![write], durable: 1, ..Self::default() }
    }

    pub fn half() -> Self {
        Self { half: true, ..Self::default() }
    }

    pub fn has(&self, write: u32) -> bool {
        self.log[..self.durable].contains(&write)
    }

    /// Cuts the log off before its last write.
    pub fn tear(&mut self) {
        if let Some(last) = self.log.iter().rposition(|write| *write != GAP) {
            self.log.truncate(last);
            self.raft.truncate(last);
            self.elected.terms.truncate(last);
            self.durable = self.durable.min(last);
            self.torn = true;
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Disk {
    /// Only disks on the same side can reach each other.
    pub side: usize,
    pub data: Option<Dataset>,
    pub engine: Option<Process>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    pub id: EngineId,
    seat: SeatId,
    pub epoch: EpochId,
    pub open: bool,
    quorum: bool,
    synced: bool,
    group: group::Process,
    raft: raft::Process,
    elected: elected::Process,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Engines {
    pub kind: Kind,
    pub disks: Vec<Disk>,
    pub aside: Vec<Dataset>,
    /// The acknowledged writes that the cluster must keep.
    pub owed: BTreeSet<u32>,
    writes: u32,
    /// A promise that was seen to break as it happened.
    pub broken: Option<&'static str>,
    /// Whether a change of a group's members takes a position.
    pub gaps: bool,
    groups: BTreeMap<EpochId, group::Group>,
    /// The terms in which an elected engine has been promoted.
    terms_led: BTreeSet<(EpochId, u64)>,
}

impl Engines {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            disks: Vec::new(),
            aside: Vec::new(),
            owed: BTreeSet::new(),
            writes: 0,
            broken: None,
            gaps: false,
            groups: BTreeMap::new(),
            terms_led: BTreeSet::new(),
        }
    }

    pub fn inspect(&self, disk: usize) -> Result<Inspection, EngineError> {
        match &self.disks[disk].data {
            Some(data) if data.garbled => Err(EngineError::BadData("its log is garbled".into())),
            Some(data) if !data.half => Ok(self.kind.fake().inspect(data)),
            _ => Ok(Inspection::Incomplete),
        }
    }

    pub fn start(&mut self, disk: usize, id: EngineId, spec: Option<&StartSpec>) {
        let process = Process {
            id,
            seat: spec.map_or(SeatId(0), |spec| spec.seat),
            epoch: spec.map_or(EpochId(disk as u64), |spec| spec.epoch),
            open: false,
            quorum: false,
            synced: false,
            group: group::Process::default(),
            raft: raft::Process::default(),
            elected: elected::Process::default(),
        };
        if self.disks[disk].engine.replace(process).is_some() {
            self.broken = Some("two engines run on one seat");
        }
        self.kind.fake().start(self, disk, spec);
    }

    pub fn stop(&mut self, disk: usize) {
        if self.disks[disk].engine.is_some() {
            self.kind.fake().leave(self, disk);
        }
        if let Some(data) = &mut self.disks[disk].data {
            data.durable = data.log.len();
        }
        self.crash(disk);
    }

    pub fn crash(&mut self, disk: usize) {
        let Disk { data, engine, .. } = &mut self.disks[disk];
        *engine = None;
        if let Some(data) = data {
            data.log.truncate(data.durable);
        }
        let running = |epoch: &EpochId| {
            self.disks.iter().flat_map(|disk| &disk.engine).any(|engine| engine.epoch == *epoch)
        };
        self.groups.retain(|epoch, _| running(epoch));
    }

    pub fn set_aside(&mut self, disk: usize) {
        self.aside.extend(self.disks[disk].data.take());
    }

    pub fn wipe(&mut self, disk: usize) {
        let Some(data) = self.disks[disk].data.take() else { return };
        let others = || self.disks.iter().flat_map(|disk| &disk.data).chain(&self.aside);
        if !data.log.iter().all(|write| *write == GAP || others().any(|other| other.has(*write))) {
            self.broken = Some("the last copy of a write was deleted");
        }
    }

    /// A disk is lost or given up on, and with it the writes that none of `survivors` has.
    pub fn write_off(&mut self, lost: usize, survivors: &[usize]) {
        let has = |disk: usize, write: u32| {
            self.disks[disk].data.as_ref().is_some_and(|data| data.has(write))
        };
        self.owed.retain(|write| {
            !has(lost, *write) || survivors.iter().any(|survivor| has(*survivor, *write))
        });
    }

    pub fn takes_writes(&self, disk: usize) -> bool {
        self.kind.fake().serving_log(self, disk).is_some()
    }

    pub fn write(&mut self, disk: usize) {
        let write = self.new_write();
        self.kind.fake().write(self, disk, write);
    }

    pub fn new_write(&mut self) -> u32 {
        self.writes += 1;
        self.owed.insert(self.writes);
        self.writes
    }

    pub fn next_step(&self, disk: usize) -> Option<EngineStep> {
        self.disks[disk].engine.as_ref()?;
        self.kind.fake().next_step(self, disk)
    }

    pub fn take(&mut self, disk: usize, step: EngineStep) {
        self.kind.fake().take(self, disk, step);
    }

    fn engine(&self, disk: usize) -> &Process {
        self.disks[disk].engine.as_ref().expect("the engine runs")
    }

    fn engine_mut(&mut self, disk: usize) -> &mut Process {
        self.disks[disk].engine.as_mut().expect("the engine runs")
    }

    fn data(&self, disk: usize) -> &Dataset {
        self.disks[disk].data.as_ref().expect("the engine has data")
    }

    fn data_mut(&mut self, disk: usize) -> &mut Dataset {
        self.disks[disk].data.as_mut().expect("the engine has data")
    }
}

pub fn no_answer() -> EngineError {
    EngineError::Unreachable("the engine does not answer".into())
}
