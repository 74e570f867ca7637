//! What a seat must remember about its cluster, and every way in which that changes.

use std::collections::{BTreeMap, BTreeSet};

use super::rules::Rule;
use super::voter_state::VoterState;
use super::{
    ClusterId, EngineId, EngineView, Epoch, EpochId, History, Proposal, RunId, SeatId, SeatState,
    Unknown,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Membership {
    pub cluster: Option<ClusterId>,
    /// The engine's own name for the data set, once it has one.
    pub origin: Option<String>,
    pub history: History,
    /// The other seats that may hold writes that this one lacks.
    pub roster: BTreeMap<SeatId, Entry>,
    pub promise: Option<Promise>,
    pub voter_state: VoterState,
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub name: String,
    /// The seat's engines that are in the current epoch's group, or could merge back into it.
    pub engines: BTreeSet<EngineId>,
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Promise {
    pub epoch: u64,
    pub run: RunId,
    pub unknown: Unknown,
}

impl Membership {
    /// A promise is given only for an epoch above this one.
    pub fn highest_epoch(&self) -> u64 {
        self.history.number().max(self.promise.as_ref().map_or(0, |promise| promise.epoch))
    }

    pub fn has_promised(&self, proposal: &Proposal, run: RunId) -> bool {
        self.promise == Some(Promise { epoch: proposal.epoch, run, unknown: Unknown::default() })
    }

    /// `asker` is `None` for a seat's promise to itself.
    pub fn promise(&mut self, proposal: &Proposal, run: RunId, asker: Option<(SeatId, &str)>) {
        self.promise = Some(Promise { epoch: proposal.epoch, run, unknown: Unknown::default() });
        if let Some((seat, name)) = asker
            && Rule::PromiseJoinsRoster.holds()
        {
            self.enter(seat, Some(name));
        }
    }

    /// Begins the epoch that `proposal` was promised for. `random` makes its id, and a new cluster's.
    ///
    /// With `retry`, the last epoch never took a client or a joiner. The new one then replaces it,
    /// so that an engine that keeps failing to start does not grow the history.
    pub fn found(&mut self, proposal: &Proposal, position: u64, retry: bool, random: u64) {
        let mut epoch = Epoch {
            number: proposal.epoch,
            id: EpochId(random),
            start: position,
            without: proposal.without.clone(),
            named_keys: false,
            unknown: Unknown::default(),
        };
        if let Some(unused) = self.history.0.pop_if(|_| retry) {
            epoch.start = epoch.start.min(unused.start);
            epoch.without.extend(unused.without);
        }
        epoch.named_keys = self.history.0.is_empty();
        self.history.0.push(epoch);
        self.cluster.get_or_insert(ClusterId(random));
        self.roster.clear();
        for (seat, name) in &proposal.seats {
            self.enter(*seat, Some(name));
        }
    }

    /// Prepares to join `live`. The roster only grows, as that report may be stale.
    pub fn join(&mut self, me: SeatId, live: &SeatState) {
        let theirs = &live.membership;
        if self.history != theirs.history {
            self.roster.values_mut().for_each(|entry| entry.engines.clear());
        }
        self.cluster = theirs.cluster;
        self.origin.clone_from(&theirs.origin);
        self.history.clone_from(&theirs.history);
        self.enter(live.id, Some(&live.name));
        self.merge(me, theirs);
    }

    /// After the data has gone, the seat still says whom it knew and what it promised.
    pub fn without_data(&self) -> Self {
        Self { roster: self.roster.clone(), promise: self.promise.clone(), ..Self::default() }
    }

    pub(super) fn merge(&mut self, me: SeatId, other: &Self) {
        for (seat, entry) in other.roster.iter().filter(|(seat, _)| **seat != me) {
            let mine = self.roster.entry(*seat).or_insert_with(|| entry.clone());
            mine.engines.extend(entry.engines.iter().cloned());
        }
    }

    pub(super) fn note(&mut self, me: SeatId, view: &EngineView) {
        for (engine, seat) in view.members.iter().filter(|(_, seat)| **seat != me) {
            self.enter(*seat, None).engines.insert(engine.clone());
        }
    }

    pub(super) fn enter(&mut self, seat: SeatId, name: Option<&str>) -> &mut Entry {
        let unnamed = || Entry {
            name: seat.to_string(),
            engines: BTreeSet::new(),
            unknown: Unknown::default(),
        };
        let entry = self.roster.entry(seat).or_insert_with(unnamed);
        if let Some(name) = name {
            name.clone_into(&mut entry.name);
        }
        entry
    }

    pub(super) fn lists(&self, seat: SeatId, engine: &EngineId) -> bool {
        self.roster.get(&seat).is_some_and(|entry| entry.engines.contains(engine))
    }

    /// The absent engines, or `None` if the roster, apart from `me`, has nothing beyond `view`.
    pub(super) fn absent(&self, me: SeatId, view: &EngineView) -> Option<BTreeSet<EngineId>> {
        let others = || self.roster.iter().filter(|(seat, _)| **seat != me);
        let engines = others().flat_map(|(_, entry)| &entry.engines);
        let absent: BTreeSet<EngineId> =
            engines.filter(|engine| !view.members.contains_key(engine)).cloned().collect();
        (!absent.is_empty() || others().any(|(seat, _)| !view.has(*seat))).then_some(absent)
    }

    /// Drops the seats that `view` lacks and whose engines are all `barred`, except `keep`.
    /// The view must date from after their eviction or end.
    pub fn drop_absent(
        &mut self,
        me: SeatId,
        barred: &BTreeSet<EngineId>,
        view: &EngineView,
        keep: Option<SeatId>,
    ) {
        if !view.quorum {
            return;
        }
        for entry in self.roster.values_mut() {
            entry.engines.retain(|engine| !barred.contains(engine));
        }
        self.note(me, view);
        self.roster.retain(|seat, entry| !entry.engines.is_empty() || Some(*seat) == keep);
    }
}
