//! A fake of an engine with one primary, which does whatever its agent says.
//!
//! A standby appends what its source has beyond its own length, and confirms by that length. It so
//! is safe only if the agents check its log first. A rewind leaves nothing usable until it has ended.

use super::{Dataset, EngineStep, Engines, Fake, GAP, no_answer};
use crate::core::SeatId;
use crate::core::ballot::LogPosition;
use crate::core::engine::{Inspection, Members, Observation, StartSpec};
use crate::core::replication::{Link, LogEnd, Quorum, ReplicaOp, Source};
use crate::core::rules::Rule;
use crate::core::step::{EngineOp, Outcome};
use crate::error::EngineError;

/// What a member has on its disk beside the log of writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Stored {
    /// The term of each position of the log.
    pub terms: Vec<u64>,
    /// The last source, which a careless driver would leave in a config file.
    source: Option<Upstream>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Upstream {
    seat: SeatId,
    term: u64,
    confirms: bool,
}

impl From<&Source> for Upstream {
    fn from(source: &Source) -> Self {
        Self { seat: source.peer.seat, term: source.term, confirms: source.confirms }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Process {
    source: Option<Upstream>,
    /// It is set on a primary.
    quorum: Option<Quorum>,
    /// It has applied its whole log since its start.
    has_replayed: bool,
}

pub(super) struct ElectedFake;

impl Fake for ElectedFake {
    fn inspect(&self, data: &Dataset) -> Inspection {
        Inspection::At {
            origin: String::new(),
            position: end_of(data, data.log.len()).rank(),
            doubtful: true,
        }
    }

    fn start(&self, engines: &mut Engines, disk: usize, spec: Option<&StartSpec>) {
        let source = spec.and_then(|spec| spec.replica.source.as_ref()).map(Upstream::from);
        let data = engines.disks[disk].data.get_or_insert_with(Dataset::default);
        data.torn = false;
        let left = data.elected.source.filter(|_| !Rule::StartsFenced.holds());
        if data.garbled {
            return engines.crash(disk);
        }
        engines.engine_mut(disk).elected.source = source.or(left);
    }

    fn observe(&self, engines: &Engines, disk: usize, _: &Members) -> Observation {
        let streams = engines.upstream(disk).is_some();
        let followers = engines.confirmers(disk).into_iter().map(|it| engines.engine(it).seat);
        let link = Link {
            offset: engines.data(disk).log.len() as u64,
            streams,
            is_current: streams && !engines.data(disk).half,
            followers: followers.collect(),
            ..Link::default()
        };
        Observation { link: Some(link), ..Observation::default() }
    }

    fn open(&self, engines: &mut Engines, disk: usize) {
        // Its clients can now read every write in its log.
        if engines.engine(disk).elected.quorum.is_some() {
            let shown = engines.data(disk).log.clone();
            engines.owed.extend(shown.into_iter().filter(|write| *write != GAP));
        }
    }

    fn perform(
        &self,
        engines: &mut Engines,
        disk: usize,
        op: EngineOp,
    ) -> Result<Outcome, EngineError> {
        match op {
            EngineOp::CanSpare(_) | EngineOp::Prefer(_) => {}
            EngineOp::Replica(ReplicaOp::Fence) => return Ok(Outcome::Fenced(engines.fence(disk))),
            EngineOp::Replica(ReplicaOp::Follow(source)) => {
                let source = Some(Upstream::from(&source));
                engines.engine_mut(disk).elected.source = source;
                engines.engine_mut(disk).elected.has_replayed = true;
                engines.data_mut(disk).elected.source = source;
            }
            EngineOp::Replica(ReplicaOp::Promote(quorum)) => engines.promote(disk, quorum),
            EngineOp::Replica(ReplicaOp::Confirm(quorum)) => {
                engines.engine_mut(disk).elected.quorum = Some(quorum);
                if !engines.can_commit(disk) {
                    return Err(EngineError::NotYet);
                }
            }
            EngineOp::Replica(ReplicaOp::KeepExcess { .. }) => {
                engines.aside.push(engines.data(disk).clone())
            }
            EngineOp::Replica(ReplicaOp::Rewind(_, spec) | ReplicaOp::Copy(_, spec)) => {
                engines.wipe(disk);
                engines.disks[disk].data = Some(Dataset::half());
                let source = spec.replica.source.expect("a copy has a source").peer.seat;
                engines.primary_in_reach(disk, |it| it.seat == source).ok_or_else(no_answer)?;
            }
            op => unreachable!("this engine has no step {op:?}"),
        }
        Ok(Outcome::Done)
    }

    /// A primary that stops in good order sends its standbys the rest of its log.
    fn leave(&self, engines: &mut Engines, disk: usize) {
        for standby in engines.confirmers(disk) {
            while let Some(step) = self.next_step(engines, standby) {
                self.take(engines, standby, step);
            }
        }
    }

    fn next_step(&self, engines: &Engines, disk: usize) -> Option<EngineStep> {
        let (own, theirs) = (engines.data(disk), engines.data(engines.upstream(disk)?));
        (own.half || own.log.len() < theirs.log.len()).then_some(EngineStep::Follow)
    }

    /// It takes the entries of one term at a time, or a whole copy.
    fn take(&self, engines: &mut Engines, disk: usize, _: EngineStep) {
        let theirs = engines.data(engines.upstream(disk).expect("it has a source")).clone();
        let own = engines.data_mut(disk);
        let is_copy = std::mem::take(&mut own.half);
        let entries = theirs.log.iter().zip(&theirs.elected.terms).skip(own.log.len());
        let next_term = theirs.elected.terms.get(own.log.len());
        for (write, term) in entries.take_while(|(_, term)| is_copy || Some(*term) == next_term) {
            append(own, *write, *term);
        }
    }

    fn serving_log<'a>(&self, engines: &'a Engines, disk: usize) -> Option<&'a [u32]> {
        engines.serving_primary(disk).map(|primary| &engines.data(primary).log[..])
    }

    fn write(&self, engines: &mut Engines, disk: usize, write: u32) {
        let primary = engines.serving_primary(disk).expect("the engine serves");
        let length = engines.data(primary).log.len();
        let mut standbys = engines.confirmers(primary);
        standbys.retain(|standby| engines.data(*standby).log.len() >= length);
        let term = engines.quorum(primary).term;
        for disk in standbys.into_iter().chain([primary]) {
            if engines.data(disk).log != engines.data(primary).log {
                engines.broken = Some("a standby confirms writes that it never got");
            }
            append(engines.data_mut(disk), write, term);
        }
    }
}

fn append(data: &mut Dataset, write: u32, term: u64) {
    // Data from before slotinit has no terms.
    data.elected.terms.resize(data.log.len(), 0);
    data.elected.terms.push(term);
    data.log.push(write);
    data.durable = data.log.len();
}

/// The position of the log's first `length` entries.
fn end_of(data: &Dataset, length: usize) -> LogPosition {
    let term = length.checked_sub(1).and_then(|last| data.elected.terms.get(last));
    LogPosition { term: term.copied().unwrap_or(0), offset: length as u64 }
}

impl Engines {
    /// Has an open primary take a write that no standby has yet, and that is never acknowledged.
    /// Returns false if this disk has no such engine.
    pub fn write_unconfirmed(&mut self, disk: usize) -> bool {
        let open = self.disks[disk].engine.as_ref().filter(|engine| engine.open);
        let Some(term) = open.and_then(|it| it.elected.quorum.as_ref()).map(|it| it.term) else {
            return false;
        };
        let write = self.new_write();
        self.owed.remove(&write);
        append(self.data_mut(disk), write, term);
        true
    }

    fn quorum(&self, primary: usize) -> &Quorum {
        self.engine(primary).elected.quorum.as_ref().expect("it is a primary")
    }

    fn fence(&mut self, disk: usize) -> LogEnd {
        let process = &mut self.engine_mut(disk).elected;
        process.source.take_if(|_| Rule::FenceEndsStream.holds());
        let is_early = !process.has_replayed && !Rule::FenceAwaitsReplay.holds();
        let data = self.data(disk);
        LogEnd {
            position: end_of(data, data.log.len().saturating_sub(is_early.into())),
            surplus: 0,
        }
    }

    fn promote(&mut self, disk: usize, quorum: Quorum) {
        if !self.terms_led.insert((self.engine(disk).epoch, quorum.term)) {
            self.broken = Some("a term has two primaries");
        }
        append(self.data_mut(disk), GAP, quorum.term);
        self.data_mut(disk).elected.source = None;
        let engine = self.engine_mut(disk);
        engine.open = false;
        engine.elected = Process { source: None, quorum: Some(quorum), has_replayed: true };
    }

    fn primary_in_reach(
        &self,
        disk: usize,
        fits: impl Fn(&super::Process) -> bool,
    ) -> Option<usize> {
        self.disks.iter().position(|other| {
            other.side == self.disks[disk].side
                && other.engine.as_ref().is_some_and(|it| it.elected.quorum.is_some() && fits(it))
        })
    }

    /// The primary that this disk's engine streams from. Any primary may have got the address of its
    /// source. One of another term feeds it only if the logs fit.
    fn upstream(&self, disk: usize) -> Option<usize> {
        let engine = self.disks[disk].engine.as_ref()?;
        let source = engine.elected.source?;
        let at_address =
            self.primary_in_reach(disk, |it| it.seat == source.seat && it.epoch == engine.epoch);
        let is_free = self.disks.iter().flat_map(|it| &it.engine).all(|it| it.seat != source.seat);
        let primary = at_address
            .or_else(|| self.primary_in_reach(disk, |it| is_free && it.epoch == engine.epoch))?;
        let (own, theirs) = (self.data(disk), self.data(primary));
        let fits = !own.half && theirs.elected.terms.starts_with(&own.elected.terms);
        (self.quorum(primary).term == source.term || fits || !Rule::NamesHaveTerm.holds())
            .then_some(primary)
    }

    /// The standbys whose confirmations a primary can count, if they are on its list.
    fn confirmers(&self, primary: usize) -> Vec<usize> {
        let confirms = |disk: &usize| {
            self.upstream(*disk) == Some(primary)
                && self.engine(*disk).elected.source.is_some_and(|source| {
                    source.confirms
                        && (source.term == self.quorum(primary).term
                            || !Rule::NamesHaveTerm.holds())
                })
        };
        (0..self.disks.len()).filter(confirms).collect()
    }

    fn can_commit(&self, primary: usize) -> bool {
        let quorum = self.quorum(primary);
        let has_all = |disk: &usize| {
            quorum.standbys.contains(&self.engine(*disk).seat)
                && self.data(*disk).log.len() >= self.data(primary).log.len()
        };
        self.confirmers(primary).into_iter().filter(has_all).count() >= quorum.needed()
    }

    /// The primary through which a client of this disk's task could commit now.
    fn serving_primary(&self, disk: usize) -> Option<usize> {
        let engine = self.disks[disk].engine.as_ref().filter(|engine| engine.open)?;
        let primary = if engine.elected.quorum.is_some() { disk } else { self.upstream(disk)? };
        (self.engine(primary).open && self.can_commit(primary)).then_some(primary)
    }
}
