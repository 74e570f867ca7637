//! A fake of a replicated group.
//!
//! It takes any data of its origin for a prefix of its own, replaces other data unasked, learns
//! late that it has lost quorum, merges back into its group unannounced, tells no joiner of an
//! eviction, and in a crash loses each write that it did not acknowledge itself.

use std::collections::{BTreeMap, BTreeSet};

use super::{Dataset, Disk, EngineStep, Engines, Fake, GAP, no_answer};
use crate::core::engine::{Inspection, Members, Observation, StartSpec};
use crate::core::step::{EngineOp, GroupOp, Outcome};
use crate::core::{EngineId, EngineView, Progress, SeatId};
use crate::error::EngineError;

type View = BTreeMap<EngineId, SeatId>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Process {
    /// It is empty until the engine first answers.
    view: View,
    evicted: BTreeSet<EngineId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Group {
    origin: u64,
    log: Vec<u32>,
    members: View,
}

pub(super) struct GroupFake;

impl Fake for GroupFake {
    fn inspect(&self, data: &Dataset) -> Inspection {
        data.origin.map_or(Inspection::Unreplicated, |origin| Inspection::At {
            origin: origin.to_string(),
            position: data.log.len() as u64,
            doubtful: data.doubtful,
        })
    }

    fn start(&self, engines: &mut Engines, disk: usize, spec: Option<&StartSpec>) {
        let Some(spec) = spec.filter(|spec| spec.mode.begins_epoch()) else { return };
        let engine = engines.engine_mut(disk);
        engine.synced = true;
        engine.quorum = true;
        engine.group.view.insert(engine.id.clone(), spec.seat);
        let members = engine.group.view.clone();
        let data = engines.data_mut(disk);
        assert!(!data.half, "a founder has whole data");
        data.doubtful = false;
        let group = Group {
            origin: *data.origin.get_or_insert(spec.epoch.0),
            log: data.log.clone(),
            members,
        };
        engines.groups.insert(spec.epoch, group);
    }

    fn observe(&self, engines: &Engines, disk: usize, _: &Members) -> Observation {
        Observation { view: engines.look(disk), ..Observation::default() }
    }

    fn perform(
        &self,
        engines: &mut Engines,
        disk: usize,
        op: EngineOp,
    ) -> Result<Outcome, EngineError> {
        let EngineOp::Group(op) = op else { unreachable!("a group has no step {op:?}") };
        match op {
            GroupOp::Evict(evicted) => engines.evict(disk, &evicted).ok_or_else(no_answer)?,
            GroupOp::ClearEvictions => engines.engine_mut(disk).group.evicted.clear(),
            GroupOp::FlushAndView if !engines.is_synced_member(disk) => return Err(no_answer()),
            GroupOp::FlushAndView | GroupOp::View => {
                if op == GroupOp::FlushAndView {
                    engines.flush(disk);
                }
                return engines.look(disk).map(Outcome::View).ok_or_else(no_answer);
            }
        }
        Ok(Outcome::Done)
    }

    /// A member that leaves in good order does not count against the quorum of the rest.
    fn leave(&self, engines: &mut Engines, disk: usize) {
        if engines.is_synced_member(disk) {
            engines.flush(disk);
            let id = engines.engine(disk).id.clone();
            engines.change_members(disk, |members| _ = members.remove(&id));
        }
    }

    fn next_step(&self, engines: &Engines, disk: usize) -> Option<EngineStep> {
        engines.next_group_step(disk)
    }

    fn take(&self, engines: &mut Engines, disk: usize, step: EngineStep) {
        engines.take_group_step(disk, step);
    }

    fn serving_log<'a>(&self, engines: &'a Engines, disk: usize) -> Option<&'a [u32]> {
        let serves = engines.disks[disk].engine.as_ref()?.open && engines.is_synced_member(disk);
        serves.then_some(&engines.group(disk)?.log)
    }

    fn write(&self, engines: &mut Engines, disk: usize, write: u32) {
        engines.group_mut(disk).log.push(write);
        engines.flush(disk);
    }
}

impl Engines {
    fn is_synced_member(&self, disk: usize) -> bool {
        self.is_whole(disk) && self.engine(disk).synced
    }

    fn look(&self, disk: usize) -> Option<EngineView> {
        let (engine, data) = (self.disks[disk].engine.as_ref()?, self.disks[disk].data.as_ref()?);
        (!engine.group.view.is_empty()).then(|| EngineView {
            list: None,
            evicted: Some(engine.group.evicted.clone()),
            me: engine.id.clone(),
            quorum: engine.quorum,
            progress: if engine.synced { Progress::Synced } else { Progress::CatchingUp },
            position: data.log.len() as u64,
            origin: data.origin.unwrap_or(0).to_string(),
            members: engine.group.view.clone(),
        })
    }

    fn evict(&mut self, disk: usize, engines: &BTreeSet<EngineId>) -> Option<()> {
        self.disks[disk].engine.as_mut()?.group.evicted.extend(engines.iter().cloned());
        let members = if self.is_whole(disk) { self.reachable(disk) } else { Vec::new() };
        for member in members.into_iter().filter(|member| *member != disk) {
            if engines.contains(&self.engine(member).id) {
                self.crash(member);
            }
        }
        Some(())
    }

    fn next_group_step(&self, disk: usize) -> Option<EngineStep> {
        let (engine, group) = (self.disks[disk].engine.as_ref()?, self.group(disk)?);
        let reachable = self.reachable(disk);
        let whole = self.is_whole_group(disk);
        if !group.members.contains_key(&engine.id) {
            return if engine.quorum {
                Some(EngineStep::LoseQuorum)
            } else {
                whole.then_some(EngineStep::Connect)
            };
        }
        let all_here = reachable.len() == group.members.len();
        if all_here && !reachable.iter().any(|member| self.engine(*member).synced) {
            // A group whose last donor has left has no quorum.
            return engine.quorum.then_some(EngineStep::LoseQuorum);
        }
        if !whole {
            // Once quorum is lost, it takes every member of the last view to get it back.
            let agreeing = reachable.iter().filter(|member| self.engine(**member).quorum).count();
            let can = all_here || 2 * agreeing > group.members.len();
            return if can {
                Some(EngineStep::Regroup)
            } else {
                engine.quorum.then_some(EngineStep::LoseQuorum)
            };
        }
        if !engine.synced {
            return Some(EngineStep::Transfer { full: false });
        }
        let behind = self.disks[disk].data.as_ref()?.log.len() < group.log.len();
        (behind || engine.group.view != group.members).then_some(EngineStep::Apply)
    }

    fn take_group_step(&mut self, disk: usize, step: EngineStep) {
        match step {
            EngineStep::Apply => self.apply(disk),
            EngineStep::LoseQuorum => self.engine_mut(disk).quorum = false,
            EngineStep::Regroup => {
                let mut members = self.reachable(disk);
                if self.group(disk).is_some_and(|group| members.len() < group.members.len()) {
                    members.retain(|member| self.engine(*member).quorum);
                }
                members.iter().for_each(|member| self.engine_mut(*member).quorum = true);
                let ids: Vec<EngineId> =
                    members.iter().map(|member| self.engine(*member).id.clone()).collect();
                self.change_members(disk, |members| members.retain(|id, _| ids.contains(id)));
            }
            EngineStep::Connect => self.connect(disk),
            EngineStep::Transfer { full } => self.transfer(disk, full),
            _ => unreachable!("a group has no such step"),
        }
    }

    fn connect(&mut self, disk: usize) {
        let (id, seat) = (self.engine(disk).id.clone(), self.engine(disk).seat);
        if self
            .reachable(disk)
            .iter()
            .any(|member| self.engine(*member).group.evicted.contains(&id))
        {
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
        let running = !self.engine(disk).group.view.is_empty();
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
                self.disks[disk].data = Some(Dataset::half());
                return;
            }
        }
        self.engine_mut(disk).synced = true;
        self.apply(disk);
    }

    fn apply(&mut self, disk: usize) {
        let Group { log, members, .. } = self.group_mut(disk).clone();
        self.engine_mut(disk).group.view = members;
        let data = self.disks[disk].data.as_mut().expect("a synced engine has data");
        data.log.extend(log.iter().skip(data.log.len()));
    }

    fn flush(&mut self, disk: usize) {
        self.apply(disk);
        self.disks[disk].data.iter_mut().for_each(|data| data.durable = data.log.len());
    }

    fn change_members(&mut self, disk: usize, change: impl FnOnce(&mut View)) {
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
}
