//! A fake of an engine that elects a leader by majority, as Raft does.
//!
//! It is safe only while each voter remembers what it has confirmed. A member that is empty, stale
//! or torn votes like any other, and a leader overwrites whatever its followers have beyond its own
//! log. Elections and commits are single steps, among all voters that are in reach just then.

use std::collections::BTreeMap;

use super::{Dataset, EngineStep, Engines, Fake, GAP, Kind, no_answer};
use crate::core::engine::{Inspection, Members, Observation, StartMode, StartSpec};
use crate::core::protocol::voters::VoterChange;
use crate::core::registry::RegistryChange;
use crate::core::step::{EngineOp, Outcome};
use crate::core::{EngineId, EngineView, Progress, SeatId, VoterView};
use crate::error::EngineError;

/// Whether each member votes. It is known by its seat's id, or by its number in the registry.
type Config = BTreeMap<u64, bool>;

/// What a member has on its disk beside the log of writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct RaftState {
    term: u64,
    /// The term of each position of the log.
    terms: Vec<u64>,
    /// Each list of members, with its position in the log.
    configs: Vec<(usize, Config)>,
}

impl RaftState {
    /// The first list stays, as it does where an engine's snapshot has it.
    pub fn truncate(&mut self, length: usize) {
        self.terms.truncate(length);
        let kept = self.configs.iter().filter(|(position, _)| *position < length).count();
        self.configs.truncate(kept.max(1));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Process {
    member: u64,
    leads: bool,
    /// The list that it was started with, which holds until its log has one.
    first_config: Config,
}

pub(super) struct RaftFake;

impl Fake for RaftFake {
    /// Under a registry, an engine makes its first data only once it runs.
    fn create(&self, engines: &mut Engines, disk: usize) {
        engines.disks[disk].data = (engines.kind == Kind::Voters).then(Dataset::default);
    }

    fn inspect(&self, data: &Dataset) -> Inspection {
        let position = if data.origin.is_some() { 0 } else { writes(data) };
        Inspection::At { origin: String::new(), position, doubtful: false }
    }

    fn start(&self, engines: &mut Engines, disk: usize, spec: Option<&StartSpec>) {
        let spec = spec.expect("a member has a spec");
        let kind = engines.kind;
        let member = spec.registry.number_of(spec.seat).map_or(spec.seat.0, u64::from);
        engines.engine_mut(disk).raft.member = member;
        let data = engines.disks[disk].data.get_or_insert_with(Dataset::half);
        data.torn = false;
        // An origin marks data whose position cannot be read from outside.
        data.origin = (kind != Kind::Voters).then_some(0);
        if data.garbled {
            engines.crash(disk);
        } else if let Kind::Together { .. } = kind {
            let numbers = spec.registry.entries.keys();
            let config: Config = numbers.map(|number| (u64::from(*number), true)).collect();
            if spec.mode == StartMode::Recover {
                append(data, GAP, Some(config.clone()));
            }
            engines.engine_mut(disk).raft.first_config = config;
        } else if matches!(spec.mode, StartMode::Bootstrap | StartMode::Recover) {
            data.raft.term += 1;
            append(data, GAP, Some([(member, true)].into()));
        }
    }

    fn observe(&self, engines: &Engines, disk: usize, members: &Members) -> Observation {
        let engine = engines.engine(disk);
        let config = engines.config(disk);
        let votes = config.get(&engine.raft.member) == Some(&true);
        let id = |seat: u64| EngineId(seat.to_string());
        let mut view = EngineView {
            me: id(engine.seat.0),
            quorum: engine.quorum,
            progress: if engine.quorum && votes { Progress::Synced } else { Progress::CatchingUp },
            position: 0,
            origin: String::new(),
            members: members.seats.iter().map(|seat| (id(seat.0), *seat)).collect(),
            list: None,
            evicted: None,
        };
        if engines.kind == Kind::Voters {
            let data = engines.data(disk);
            let learners = config.iter().filter(|(_, votes)| !**votes).map(|(seat, _)| id(*seat));
            view.position = writes(data);
            view.members = config.keys().map(|seat| (id(*seat), SeatId(*seat))).collect();
            view.list = Some(VoterView {
                leads: engine.raft.leads,
                term: data.raft.term,
                learners: learners.collect(),
                ..VoterView::default()
            });
        } else if members.is_open {
            view.progress = Progress::Synced;
        }
        view.into()
    }

    fn perform(
        &self,
        engines: &mut Engines,
        disk: usize,
        op: EngineOp,
    ) -> Result<Outcome, EngineError> {
        // Where the list is fixed, a replacement is the same member. It needs no change of the list,
        // and votes at once.
        if matches!(op, EngineOp::Registry(RegistryChange::Replace(_)))
            && engines.kind != Kind::Growing
        {
            return Ok(Outcome::Done);
        }
        let leader = engines.committing_leader(disk).ok_or_else(no_answer)?;
        let mut config = engines.config(leader).clone();
        let member_of = |engine: &EngineId| engine.0.parse().expect("this fake has made the id");
        match op {
            EngineOp::CanSpare(_) | EngineOp::Prefer(_) => {}
            EngineOp::HandOver { successor, .. } => {
                let followers = engines.in_step_with(leader);
                let successor =
                    followers.into_iter().find(|it| engines.engine(*it).seat == successor.seat);
                engines.elect(successor.filter(|_| leader == disk).ok_or_else(no_answer)?);
                return Ok(Outcome::Done);
            }
            EngineOp::Voters(_) if leader != disk => return Err(no_answer()),
            EngineOp::Voters(VoterChange::Admit(seat, _)) => {
                _ = config.entry(seat.0).or_insert(false)
            }
            EngineOp::Voters(VoterChange::Promote(engine)) => {
                let member = member_of(&engine);
                if !engines
                    .in_step_with(leader)
                    .iter()
                    .any(|it| engines.engine(*it).raft.member == member)
                {
                    return Err(EngineError::NotYet);
                }
                config.insert(member, true);
            }
            EngineOp::Voters(VoterChange::Remove(engine)) => _ = config.remove(&member_of(&engine)),
            EngineOp::Registry(RegistryChange::Add(number)) => {
                _ = config.entry(number.into()).or_insert(false)
            }
            EngineOp::Registry(RegistryChange::Remove(number)) => _ = config.remove(&number.into()),
            EngineOp::Registry(RegistryChange::Replace(number)) => {
                _ = config.insert(number.into(), false)
            }
            op => unreachable!("this engine has no step {op:?}"),
        }
        if config != *engines.config(leader) {
            engines.commit(leader, GAP, Some(config));
        }
        Ok(Outcome::Done)
    }

    fn next_step(&self, engines: &Engines, disk: usize) -> Option<EngineStep> {
        let engine = engines.engine(disk);
        if engine.raft.leads {
            let has_successor = engines.leader_in_reach(disk) != Some(disk);
            if has_successor || !engines.is_majority(disk, &engines.in_reach(disk)) {
                return Some(EngineStep::LoseQuorum);
            }
            let is_outdated = |other: &usize| {
                engines.is_listed(disk, *other)
                    && engines.data(*other).raft.term > engines.data(disk).raft.term
            };
            if engines.in_reach(disk).iter().any(is_outdated) {
                return Some(EngineStep::LoseQuorum);
            }
            return engines.learner_to_promote(disk).map(|_| EngineStep::Promote);
        }
        match engines.leader_in_reach(disk) {
            Some(leader)
                if engines.is_listed(leader, disk)
                    && engines.data(leader).raft.term >= engines.data(disk).raft.term =>
            {
                (!engines.in_step_with(leader).contains(&disk)).then_some(EngineStep::Follow)
            }
            _ if engine.quorum => Some(EngineStep::LoseQuorum),
            None if engines.can_win(disk) => Some(EngineStep::Elect),
            _ => None,
        }
    }

    fn take(&self, engines: &mut Engines, disk: usize, step: EngineStep) {
        match step {
            EngineStep::Elect => engines.elect(disk),
            EngineStep::Follow => {
                let leader = engines.leader_in_reach(disk).expect("there is one to follow");
                engines.disks[disk].data = Some(engines.data(leader).clone());
                engines.engine_mut(disk).quorum = true;
            }
            EngineStep::Promote => {
                let mut config = engines.config(disk).clone();
                config.insert(engines.learner_to_promote(disk).expect("there is one"), true);
                engines.commit(disk, GAP, Some(config));
            }
            _ => {
                let engine = engines.engine_mut(disk);
                engine.quorum = false;
                engine.raft.leads = false;
            }
        }
    }

    fn serving_log<'a>(&self, engines: &'a Engines, disk: usize) -> Option<&'a [u32]> {
        if !engines.disks[disk].engine.as_ref()?.open {
            return None;
        }
        engines.committing_leader(disk).map(|leader| &engines.data(leader).log[..])
    }

    fn write(&self, engines: &mut Engines, disk: usize, write: u32) {
        let leader = engines.committing_leader(disk).expect("the engine serves");
        engines.commit(leader, write, None);
    }
}

fn writes(data: &Dataset) -> u64 {
    data.log.iter().filter(|write| **write != GAP).count() as u64
}

fn append(data: &mut Dataset, write: u32, config: Option<Config>) {
    data.raft.configs.extend(config.map(|config| (data.log.len(), config)));
    data.raft.terms.push(data.raft.term);
    data.log.push(write);
    data.durable = data.log.len();
    data.half = false;
}

impl Engines {
    fn config(&self, disk: usize) -> &Config {
        let last = self.data(disk).raft.configs.last();
        last.map_or(&self.engine(disk).raft.first_config, |(_, config)| config)
    }

    /// The disks whose engines this one can talk to, itself among them.
    fn in_reach(&self, disk: usize) -> Vec<usize> {
        let can_talk = |other: &usize| {
            self.disks[*other].side == self.disks[disk].side
                && self.disks[*other]
                    .engine
                    .as_ref()
                    .is_some_and(|it| it.epoch == self.engine(disk).epoch)
        };
        (0..self.disks.len()).filter(can_talk).collect()
    }

    fn is_listed(&self, by: usize, disk: usize) -> bool {
        self.config(by).contains_key(&self.engine(disk).raft.member)
    }

    /// Whether these disks have more than half of the votes on `by`'s list.
    fn is_majority(&self, by: usize, disks: &[usize]) -> bool {
        let voters = self.config(by).iter().filter(|(_, votes)| **votes);
        let is_there =
            |member: u64| disks.iter().any(|disk| self.engine(*disk).raft.member == member);
        2 * voters.clone().filter(|(member, _)| is_there(**member)).count() > voters.count()
    }

    fn leader_in_reach(&self, disk: usize) -> Option<usize> {
        let leaders = self.in_reach(disk).into_iter().filter(|it| self.engine(*it).raft.leads);
        leaders.max_by_key(|leader| self.data(*leader).raft.term)
    }

    /// The leader, and its members that follow it and have all of its log.
    fn in_step_with(&self, leader: usize) -> Vec<usize> {
        let mut disks = self.in_reach(leader);
        disks.retain(|disk| {
            self.engine(*disk).quorum
                && self.is_listed(leader, *disk)
                && self.data(*disk).raft == self.data(leader).raft
        });
        disks
    }

    /// The leader through which this disk's engine could commit now.
    fn committing_leader(&self, disk: usize) -> Option<usize> {
        let leader = self.leader_in_reach(disk)?;
        let in_step = self.in_step_with(leader);
        (in_step.contains(&disk) && self.is_majority(leader, &in_step)).then_some(leader)
    }

    fn commit(&mut self, leader: usize, write: u32, config: Option<Config>) {
        for disk in self.in_step_with(leader) {
            append(self.data_mut(disk), write, config.clone());
        }
    }

    /// Under a registry, the engine gives a member its vote by itself once that has caught up.
    fn learner_to_promote(&self, leader: usize) -> Option<u64> {
        if self.kind == Kind::Voters || self.committing_leader(leader).is_none() {
            return None;
        }
        let mut members =
            self.in_step_with(leader).into_iter().map(|it| self.engine(it).raft.member);
        members.find(|member| !self.config(leader)[member])
    }

    /// The members in reach whose logs are no fresher than the candidate's.
    fn supporters(&self, candidate: usize) -> Vec<usize> {
        let freshness =
            |disk: usize| (self.data(disk).raft.terms.last().copied(), self.data(disk).log.len());
        let mut disks = self.in_reach(candidate);
        disks.retain(|disk| {
            self.is_listed(candidate, *disk) && freshness(*disk) <= freshness(candidate)
        });
        disks
    }

    fn can_win(&self, candidate: usize) -> bool {
        let mut supporters = self.supporters(candidate);
        let voters = self.config(candidate).values().filter(|votes| **votes).count();
        if self.kind == (Kind::Together { discounts_empty_votes: true })
            && supporters.len() < voters
        {
            supporters.retain(|disk| !self.data(*disk).half);
        }
        self.config(candidate).get(&self.engine(candidate).raft.member) == Some(&true)
            && self.is_majority(candidate, &supporters)
    }

    fn elect(&mut self, candidate: usize) {
        let supporters = self.supporters(candidate);
        let term = supporters.iter().map(|disk| self.data(*disk).raft.term).max().unwrap_or(0) + 1;
        let first_config =
            self.data(candidate).raft.configs.is_empty().then(|| self.config(candidate).clone());
        for disk in supporters {
            self.data_mut(disk).raft.term = term;
            let engine = self.engine_mut(disk);
            engine.raft.leads = disk == candidate;
            engine.quorum |= disk == candidate;
        }
        append(self.data_mut(candidate), GAP, first_config);
    }
}
