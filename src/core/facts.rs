//! What a task knows about itself and has heard from its peers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::protocol::{Protocol, ProtocolTraits};
use super::replication::Replica;
use super::{EndedEngines, EngineId, EpochId, Membership, RunId, Scheme, SeatId};

pub struct Facts<'a> {
    pub me: &'a TaskState,
    /// The other tasks that answer now, with a valid signature.
    pub peers: &'a [&'a TaskState],
    /// Addresses from our own DNS name that answer, but cannot be verified or understood.
    pub unverified_peers: &'a [String],
    /// The peer names for which DNS gives no address.
    pub unresolved: &'a [String],
    pub policy: Policy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    /// Tasks needed for the first start, if the user gave the number.
    pub expect: Option<u16>,
    /// Whether empty disks may found a cluster at all.
    pub bootstrap: bool,
    pub scheme: Scheme,
    /// The engine counts an empty member's vote only if all members vote.
    pub discounts_empty_votes: bool,
    /// The service has backups, so its first founder may have one to load before it opens.
    pub may_import: bool,
    /// The service names one of its tasks as the witness.
    pub has_witness: bool,
    /// This task is that one.
    pub is_witness: bool,
}

impl Policy {
    /// Makes the policy that the settings' defaults give.
    pub fn new(scheme: Scheme) -> Self {
        Self {
            expect: None,
            bootstrap: true,
            scheme,
            discounts_empty_votes: false,
            may_import: false,
            has_witness: false,
            is_witness: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskState {
    pub run: RunId,
    pub slot: Option<Slot>,
    /// Its own seat first, then the free seats that it has borrowed to answer for them.
    pub seats: Vec<SeatState>,
    pub proposal: Option<Proposal>,
    pub orders: OperatorOrders,
    pub halted: bool,
    pub leaving: bool,
    /// It is leaving, but holds back for other members.
    pub holds_back: bool,
    pub gone: EndedEngines,
    /// It has its default unless the agents elect the primary.
    pub replica: Replica,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Slot {
    Number(u32),
    /// In global mode, Swarm gives the node's id.
    Node(String),
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Node(id) => id.fmt(f),
        }
    }
}

/// A request for promises, so that the asker may begin an epoch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Proposal {
    pub epoch: u64,
    /// The other seats that must promise, with their names.
    pub seats: BTreeMap<SeatId, String>,
    pub without: BTreeSet<SeatId>,
}

/// What an operator told one task. Every task that hears of it obeys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OperatorOrders {
    pub without: BTreeSet<SeatId>,
    pub adopt: bool,
    /// Members to take off the engine's list.
    pub forget: BTreeSet<SeatId>,
    pub upgrade: Option<Upgrade>,
    /// This task has restored a backup beside its data, and the cluster is to begin again from it.
    pub restore: bool,
    /// The next cluster may be founded, whatever is known of an earlier one.
    pub bootstrap: bool,
}

/// An order to end an epoch, and to begin the next on another major version of the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Upgrade {
    pub from: EpochId,
    /// The next epoch begins from the data as it was before the last upgrade.
    pub undo: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SeatState {
    pub id: SeatId,
    pub name: String,
    /// Exactly what is durable in the seat's record.
    pub membership: Membership,
    /// This is meaningful only while the engine is stopped.
    pub data: Data,
    pub engine: EngineState,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Data {
    /// There is data. Finding its position writes to it, so that waits until it is needed.
    Unchecked,
    Empty,
    /// The data was initialised for a bootstrap that has not begun, so it counts as empty.
    Prepared,
    /// `doubtful`: the engine stopped in a state that it does not vouch for.
    At {
        position: u64,
        doubtful: bool,
    },
    /// The record says that there was data, and the folder is empty.
    Lost,
    /// Data that slotinit did not create.
    Stray,
    Unusable {
        why: String,
    },
}

impl Data {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty | Self::Prepared)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EngineState {
    Stopped,
    /// Without a view, the engine did not answer: its state is unknown.
    Running {
        phase: Phase,
        view: Option<EngineView>,
    },
}

/// An engine starts with its clients shut out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Bootstrapping,
    Joining,
    Serving,
}

/// An engine's own account of its group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EngineView {
    pub me: EngineId,
    pub quorum: bool,
    pub progress: Progress,
    /// The last write applied here.
    pub position: u64,
    pub origin: String,
    pub members: BTreeMap<EngineId, SeatId>,
    pub list: Option<VoterView>,
    /// The engines that it bars from its group, if it says.
    pub evicted: Option<BTreeSet<EngineId>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Progress {
    CatchingUp,
    /// It serves, and sends its data to a joiner.
    Donating,
    Synced,
}

/// What a view has beyond its members, which here are all that are listed, present or not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VoterView {
    pub leads: bool,
    pub term: u64,
    /// The members that do not vote yet.
    pub learners: BTreeSet<EngineId>,
    /// What the engine calls its members. No roster has one without a vote, or one that a person added.
    pub names: BTreeMap<SeatId, String>,
}

impl EngineView {
    pub fn leads(&self) -> bool {
        self.list.as_ref().is_some_and(|list| list.leads)
    }

    pub(super) fn voters(&self) -> impl Iterator<Item = SeatId> {
        let learns = |engine| self.list.as_ref().is_some_and(|list| list.learners.contains(engine));
        self.members.iter().filter(move |(engine, _)| !learns(*engine)).map(|(_, seat)| *seat)
    }

    pub fn has(&self, seat: SeatId) -> bool {
        self.members.values().any(|member| *member == seat)
    }
}

impl SeatState {
    /// The view of an engine that takes clients and has quorum.
    pub fn live_view(&self) -> Option<&EngineView> {
        match &self.engine {
            EngineState::Running { phase: Phase::Serving, view: Some(view) } if view.quorum => {
                Some(view)
            }
            _ => None,
        }
    }

    pub fn is_live(&self) -> bool {
        self.live_view().is_some()
    }

    /// Whether the seat is live, or its engine is too busy to say.
    pub fn may_be_live(&self) -> bool {
        self.is_live() || self.engine == EngineState::Running { phase: Phase::Serving, view: None }
    }

    pub fn serves(&self) -> bool {
        self.live_view().is_some_and(|view| view.progress != Progress::CatchingUp)
    }

    pub fn is_synced(&self) -> bool {
        self.live_view().is_some_and(|view| view.progress == Progress::Synced)
    }

    pub fn is_witness(&self) -> bool {
        self.membership.voter_state.is_witness
    }

    /// Whether the seat is a witness whose vote counts, as far as it knows.
    pub fn is_voting_witness(&self) -> bool {
        let has_vote = match &self.engine {
            EngineState::Running { view, .. } => view.as_ref().is_some_and(|view| view.quorum),
            EngineState::Stopped => self.membership.ballot().voters.witness == Some(self.id),
        };
        self.is_witness() && has_vote
    }

    pub(super) fn is_founding(&self) -> bool {
        matches!(self.engine, EngineState::Running { phase: Phase::Bootstrapping, .. })
    }

    pub fn is_running(&self) -> bool {
        self.engine != EngineState::Stopped
    }

    pub fn position(&self) -> Option<u64> {
        match (&self.engine, &self.data) {
            (EngineState::Running { view, .. }, _) => view.as_ref().map(|view| view.position),
            (EngineState::Stopped, Data::At { position, .. }) => Some(*position),
            (EngineState::Stopped, _) => None,
        }
    }

    /// The other members by this seat's record, and all that its engine lists, with their names.
    pub fn known_members(&self) -> BTreeMap<SeatId, String> {
        let mut known = BTreeMap::new();
        if let Some(EngineView { members, list: Some(list), .. }) = self.live_view() {
            let name = |id: &SeatId| list.names.get(id).cloned().unwrap_or_else(|| id.to_string());
            known.extend(members.values().map(|id| (*id, name(id))));
        }
        for (id, name) in self.membership.members() {
            // A roster has only the id of a voter that no task has ever held.
            if name != id.to_string() || !known.contains_key(&id) {
                known.insert(id, name.into());
            }
        }
        known
    }

    /// Whether `other`'s cluster was founded because an operator gave up on this seat's founder.
    pub(super) fn gave_way_to(&self, other: &Self) -> bool {
        let mine = &self.membership;
        let theirs = &other.membership;
        let mut given_up = theirs.history.0.iter().take(1).flat_map(|epoch| &epoch.without);
        mine.cluster != theirs.cluster
            && given_up.any(|seat| *seat == self.id || mine.roster.contains_key(seat))
    }

    pub(super) fn shares_epoch(&self, other: &Self) -> bool {
        let epoch = |seat: &Self| seat.membership.history.current().map(|epoch| epoch.id);
        epoch(self) == epoch(other)
    }
}

impl<'a> Facts<'a> {
    pub(super) fn protocol(&self) -> &dyn Protocol {
        self.policy.scheme.protocol()
    }

    pub(super) fn traits(&self) -> ProtocolTraits {
        self.protocol().traits()
    }

    pub(super) fn seat(&self) -> &'a SeatState {
        &self.me.seats[0]
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &'a TaskState> {
        std::iter::once(self.me).chain(self.peers.iter().copied())
    }

    pub fn seats(&self) -> impl Iterator<Item = &'a SeatState> {
        self.tasks().flat_map(|task| &task.seats)
    }

    pub(super) fn peer_seats(&self) -> impl Iterator<Item = &'a SeatState> {
        self.peers.iter().flat_map(|task| &task.seats)
    }

    pub fn live(&self) -> impl Iterator<Item = &'a SeatState> {
        self.seats().filter(|seat| seat.is_live())
    }

    /// The live member that leads, and its view.
    pub fn leader(&self) -> Option<(&'a SeatState, &'a EngineView)> {
        let leading = self.live().filter_map(|seat| {
            let view = seat.live_view()?;
            Some((view.list.as_ref().filter(|list| list.leads)?.term, seat, view))
        });
        leading.max_by_key(|(term, ..)| *term).map(|(_, seat, view)| (seat, view))
    }

    /// A live seat that shows the cluster to need no recovery.
    pub fn working(&self) -> Option<&'a SeatState> {
        self.protocol().working(self)
    }

    pub(super) fn is_here(&self, id: SeatId) -> bool {
        self.tasks().any(|task| task.seats.first().is_some_and(|seat| seat.id == id))
    }

    /// The seats of this epoch whose tasks are there to stay.
    pub(super) fn same_epoch_peers(&self) -> impl Iterator<Item = &'a SeatState> {
        let working = self.peers.iter().filter(|task| !task.halted && !task.leaving);
        working.filter_map(|task| task.seats.first()).filter(|seat| seat.shares_epoch(self.seat()))
    }

    /// The other seats that are synced, and whose tasks are there to stay.
    pub(super) fn synced_peers(&self) -> impl Iterator<Item = &'a SeatState> {
        let staying = self.peers.iter().filter(|task| !task.leaving && !task.halted);
        staying.filter_map(|task| task.seats.first()).filter(|seat| seat.is_synced())
    }

    /// A stop removes nobody, since an update looks the same as a scale-down.
    pub(super) fn is_forgotten(&self, id: SeatId) -> bool {
        !self.is_here(id) && self.tasks().any(|task| task.orders.forget.contains(&id))
    }

    /// The upgrade that has been ordered, unless its epoch has ended.
    pub(super) fn upgrade(&self) -> Option<Upgrade> {
        let upgrade = self.tasks().find_map(|task| task.orders.upgrade)?;
        let epochs = self.seats().filter_map(|seat| seat.membership.history.current());
        (epochs.max_by_key(|epoch| epoch.number)?.id == upgrade.from).then_some(upgrade)
    }

    pub(super) fn is_given_up(&self, id: SeatId) -> bool {
        self.tasks().any(|task| task.orders.without.contains(&id))
    }

    pub(super) fn is_replaced(&self, id: SeatId) -> bool {
        let mut successors = self.same_epoch_peers().chain([self.seat()]);
        !self.is_here(id) && successors.any(|seat| seat.membership.voter_state.replaces == Some(id))
    }
}
