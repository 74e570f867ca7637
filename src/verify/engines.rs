//! A fake replicated engine on a set of disks, which notices when a promise is broken.
//!
//! It is as dangerous as the real one. It takes any data of its origin for a prefix of its own,
//! replaces other data unasked, learns late that it has lost quorum, merges back into its group
//! unannounced, tells no joiner of an eviction, and in a crash loses each write that it did not
//! acknowledge itself.

use std::collections::{BTreeMap, BTreeSet};

use crate::core::{EngineId, EngineView, EpochId, Progress, SeatId};
use crate::engines::Inspection;

type Members = BTreeMap<EngineId, SeatId>;

/// A position that holds no write, such as a change of members.
const GAP: u32 = 0;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dataset {
    pub origin: Option<u64>,
    pub log: Vec<u32>,
    pub durable: usize,
    pub half: bool,
    pub doubtful: bool,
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
    id: EngineId,
    seat: SeatId,
    epoch: EpochId,
    synced: bool,
    quorum: bool,
    /// Empty until it first answers.
    view: Members,
    evicted: BTreeSet<EngineId>,
    pub open: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Group {
    origin: u64,
    log: Vec<u32>,
    members: Members,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Engines {
    pub disks: Vec<Disk>,
    groups: BTreeMap<EpochId, Group>,
    aside: Vec<Dataset>,
    /// The acknowledged writes that the cluster must keep.
    pub owed: BTreeSet<u32>,
    writes: u32,
    /// Whether a change of members takes a position.
    pub gaps: bool,
    pub broken: Option<&'static str>,
}

/// What an engine does by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Regroup,
    LoseQuorum,
    Connect,
    Transfer,
    Apply,
}

impl Engines {
    pub fn initialise(&mut self, disk: usize) {
        self.disks[disk].data = Some(Dataset::default());
    }

    pub fn inspect(&self, disk: usize) -> Inspection {
        match &self.disks[disk].data {
            Some(Dataset { half: false, origin: None, .. }) => Inspection::Unreplicated,
            Some(Dataset { half: false, origin: Some(origin), log, doubtful, .. }) => {
                Inspection::At {
                    origin: origin.to_string(),
                    position: log.len() as u64,
                    doubtful: *doubtful,
                }
            }
            _ => Inspection::Incomplete,
        }
    }

    pub fn start(&mut self, disk: usize, id: EngineId, seat: SeatId, epoch: EpochId, founds: bool) {
        assert!(self.disks[disk].engine.is_none(), "two engines on one disk");
        let view: Members = founds.then(|| (id.clone(), seat)).into_iter().collect();
        if founds {
            let data = self.disks[disk]
                .data
                .as_mut()
                .filter(|data| !data.half)
                .expect("a founder has data");
            data.doubtful = false;
            let origin = *data.origin.get_or_insert(epoch.0);
            self.groups
                .insert(epoch, Group { origin, log: data.log.clone(), members: view.clone() });
        }
        let evicted = BTreeSet::new();
        self.disks[disk].engine = Some(Process {
            id,
            seat,
            epoch,
            synced: founds,
            quorum: founds,
            view,
            evicted,
            open: false,
        });
    }

    pub fn look(&self, disk: usize) -> Option<EngineView> {
        let (engine, data) = (self.disks[disk].engine.as_ref()?, self.disks[disk].data.as_ref()?);
        (!engine.view.is_empty()).then(|| EngineView {
            list: None,
            evicted: Some(engine.evicted.clone()),
            me: engine.id.clone(),
            quorum: engine.quorum,
            progress: if engine.synced { Progress::Synced } else { Progress::CatchingUp },
            position: data.log.len() as u64,
            origin: data.origin.unwrap_or(0).to_string(),
            members: engine.view.clone(),
        })
    }

    pub fn runs(&self, id: &EngineId) -> bool {
        self.disks.iter().flat_map(|disk| &disk.engine).any(|engine| engine.id == *id)
    }

    pub fn open(&mut self, disk: usize) -> Option<()> {
        self.disks[disk].engine.as_mut().map(|engine| engine.open = true)
    }

    pub fn evict(&mut self, disk: usize, engines: &BTreeSet<EngineId>) -> Option<()> {
        self.disks[disk].engine.as_mut()?.evicted.extend(engines.iter().cloned());
        let members = if self.is_whole(disk) { self.reachable(disk) } else { Vec::new() };
        for member in members.into_iter().filter(|member| *member != disk) {
            if engines.contains(&self.engine(member).id) {
                self.crash(member);
            }
        }
        Some(())
    }

    pub fn pardon(&mut self, disk: usize) -> Option<()> {
        self.disks[disk].engine.as_mut().map(|engine| engine.evicted.clear())
    }

    pub fn settle(&mut self, disk: usize) -> Option<EngineView> {
        (self.is_whole(disk) && self.engine(disk).synced).then_some(())?;
        self.flush(disk);
        self.look(disk)
    }

    /// A member that leaves in good order does not count against the quorum of the rest.
    pub fn stop(&mut self, disk: usize) {
        if self.is_whole(disk) && self.engine(disk).synced {
            self.flush(disk);
            let id = self.engine(disk).id.clone();
            self.change_members(disk, |members| _ = members.remove(&id));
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
        let has_copy =
            |write: &u32| others().any(|other| other.log[..other.durable].contains(write));
        if !data.log.iter().all(|write| *write == GAP || has_copy(write)) {
            self.broken = Some("the last copy of a write was deleted");
        }
    }

    /// A disk is lost or given up on, and with it the writes that none of `successors` has.
    pub fn write_off(&mut self, lost: usize, successors: &[usize]) {
        let has = |disk: &usize, write: &u32| {
            self.disks[*disk]
                .data
                .as_ref()
                .is_some_and(|data| data.log[..data.durable].contains(write))
        };
        self.owed.retain(|write| {
            !has(&lost, write) || successors.iter().any(|successor| has(successor, write))
        });
    }

    pub fn takes_writes(&self, disk: usize) -> bool {
        self.disks[disk].engine.as_ref().is_some_and(|engine| engine.open && engine.synced)
            && self.is_whole(disk)
    }

    pub fn write(&mut self, disk: usize) {
        let write = self.new_write();
        self.group_mut(disk).log.push(write);
        self.flush(disk);
    }

    pub fn new_write(&mut self) -> u32 {
        self.writes += 1;
        self.owed.insert(self.writes);
        self.writes
    }

    /// The promise that is broken, if any.
    pub fn fault(&self) -> Option<&'static str> {
        let mut serving = (0..self.disks.len()).filter(|disk| self.takes_writes(*disk));
        let Some(first) = serving.next() else { return self.broken };
        let log = &self.group(first)?.log;
        if serving.any(|other| self.engine(other).epoch != self.engine(first).epoch) {
            Some("two clusters take writes")
        } else if self.owed.iter().any(|write| !log.contains(write)) {
            Some("the cluster serves without an acknowledged write")
        } else {
            self.broken
        }
    }

    pub fn next_step(&self, disk: usize) -> Option<Step> {
        let (engine, group) = (self.disks[disk].engine.as_ref()?, self.group(disk)?);
        let reachable = self.reachable(disk);
        let whole = self.is_whole_group(disk);
        if !group.members.contains_key(&engine.id) {
            return if engine.quorum {
                Some(Step::LoseQuorum)
            } else {
                whole.then_some(Step::Connect)
            };
        }
        let all_here = reachable.len() == group.members.len();
        if all_here && !reachable.iter().any(|member| self.engine(*member).synced) {
            // A group whose last donor has left has no quorum.
            return engine.quorum.then_some(Step::LoseQuorum);
        }
        if !whole {
            // Once quorum is lost, it takes every member of the last view to get it back.
            let agreeing = reachable.iter().filter(|member| self.engine(**member).quorum).count();
            let can = all_here || 2 * agreeing > group.members.len();
            return if can {
                Some(Step::Regroup)
            } else {
                engine.quorum.then_some(Step::LoseQuorum)
            };
        }
        if !engine.synced {
            return Some(Step::Transfer);
        }
        let behind = self.disks[disk].data.as_ref()?.log.len() < group.log.len();
        (behind || engine.view != group.members).then_some(Step::Apply)
    }

    /// With `full`, a transfer replaces the data although it could have added to it.
    pub fn take(&mut self, disk: usize, step: Step, full: bool) {
        match step {
            Step::Apply => self.apply(disk),
            Step::LoseQuorum => self.engine_mut(disk).quorum = false,
            Step::Regroup => {
                let mut members = self.reachable(disk);
                if self.group(disk).is_some_and(|group| members.len() < group.members.len()) {
                    members.retain(|member| self.engine(*member).quorum);
                }
                members.iter().for_each(|member| self.engine_mut(*member).quorum = true);
                let ids: Vec<EngineId> =
                    members.iter().map(|member| self.engine(*member).id.clone()).collect();
                self.change_members(disk, |members| members.retain(|id, _| ids.contains(id)));
            }
            Step::Connect => self.connect(disk),
            Step::Transfer => self.transfer(disk, full),
        }
    }

    fn connect(&mut self, disk: usize) {
        let (id, seat) = (self.engine(disk).id.clone(), self.engine(disk).seat);
        if self.reachable(disk).iter().any(|member| self.engine(*member).evicted.contains(&id)) {
            return self.crash(disk);
        }
        self.change_members(disk, |members| _ = members.insert(id, seat));
        let engine = self.engine_mut(disk);
        (engine.quorum, engine.synced) = (true, false);
    }

    fn transfer(&mut self, disk: usize, full: bool) {
        let donor = self.reachable(disk).into_iter().find(|member| self.engine(*member).synced);
        self.flush(donor.expect("a transfer has a donor"));
        let Group { origin, log, .. } = self.group_mut(disk).clone();
        let running = !self.engine(disk).view.is_empty();
        match &mut self.disks[disk].data {
            Some(data) if data.half => {
                *data =
                    Dataset { origin: Some(origin), durable: log.len(), log, ..Dataset::default() }
            }
            Some(data) if data.origin == Some(origin) && !data.doubtful && (running || !full) => {
                if !log.starts_with(&data.log) {
                    self.broken = Some("a member holds other data than its cluster");
                    data.log.truncate(log.len());
                }
            }
            _ => {
                self.wipe(disk);
                self.disks[disk].data = Some(Dataset { half: true, ..Dataset::default() });
                return;
            }
        }
        self.engine_mut(disk).synced = true;
        self.apply(disk);
    }

    fn apply(&mut self, disk: usize) {
        let Group { log, members, .. } = self.group_mut(disk).clone();
        self.engine_mut(disk).view = members;
        let data = self.disks[disk].data.as_mut().expect("a synced engine has data");
        data.log.extend(log.iter().skip(data.log.len()));
    }

    fn flush(&mut self, disk: usize) {
        self.apply(disk);
        self.disks[disk].data.iter_mut().for_each(|data| data.durable = data.log.len());
    }

    fn change_members(&mut self, disk: usize, change: impl FnOnce(&mut Members)) {
        let gap = self.gaps.then_some(GAP);
        let group = self.group_mut(disk);
        change(&mut group.members);
        group.log.extend(gap);
    }

    /// The disks of the group's members that run, and that this disk can reach.
    fn reachable(&self, disk: usize) -> Vec<usize> {
        let Some(group) = self.group(disk) else { return Vec::new() };
        let is_member = |other: &Disk| {
            other.engine.as_ref().is_some_and(|engine| group.members.contains_key(&engine.id))
        };
        (0..self.disks.len())
            .filter(|index| {
                self.disks[*index].side == self.disks[disk].side && is_member(&self.disks[*index])
            })
            .collect()
    }

    fn is_whole_group(&self, disk: usize) -> bool {
        let reachable = self.reachable(disk);
        let all = self
            .group(disk)
            .is_some_and(|group| !reachable.is_empty() && reachable.len() == group.members.len());
        all && reachable.iter().all(|member| self.engine(*member).quorum)
    }

    /// It is a member, and the group can order writes.
    fn is_whole(&self, disk: usize) -> bool {
        self.group(disk).is_some_and(|group| group.members.contains_key(&self.engine(disk).id))
            && self.is_whole_group(disk)
    }

    fn group(&self, disk: usize) -> Option<&Group> {
        self.groups.get(&self.disks[disk].engine.as_ref()?.epoch)
    }

    fn group_mut(&mut self, disk: usize) -> &mut Group {
        let epoch = self.engine(disk).epoch;
        self.groups.get_mut(&epoch).expect("the engine has a group")
    }

    fn engine(&self, disk: usize) -> &Process {
        self.disks[disk].engine.as_ref().expect("the engine runs")
    }

    fn engine_mut(&mut self, disk: usize) -> &mut Process {
        self.disks[disk].engine.as_mut().expect("the engine runs")
    }
}
