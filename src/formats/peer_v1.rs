//! The messages of `/peer/v1`.
//!
//! A peer that cannot be understood blocks every recovery. So unknown fields are passed over, and
//! an unknown variant is read as the known one that lets this task conclude the least.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::common_v1::{Reason, Risk, Slot, Stored};
use super::convert_all;
use super::election_v1::Replica;
use super::record_v1::Membership;
use crate::core::{self, EngineId, EpochId, RunId, SeatId, primary, report};

encoded_as!(report::Report => Report);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub nonce: String,
    /// Where the asker can be asked in turn, before DNS lists it.
    pub from: IpAddr,
    /// The edition of the answer that the asker has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub has: Option<u64>,
    /// The asker is not at rest, so its own report is worth a look.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changing: bool,
    /// If the asker has the current answer, it would rather wait a moment for the next.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waits: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub nonce: String,
    /// It is written and read as this module's [`Report`].
    pub report: Arc<report::Report>,
    /// The addresses that answer this task.
    pub known: Vec<IpAddr>,
    /// A random number that changes whenever `report` or `known` does.
    pub edition: u64,
}

/// The answer is the one that the asker has. A report grows with the cluster, and this does not.
#[derive(Serialize, Deserialize)]
pub struct Unchanged {
    pub nonce: String,
}

#[derive(Serialize, Deserialize)]
struct Report {
    task: Task,
    address: Option<IpAddr>,
    engine_version: [u32; 2],
    reason: Reason,
    healthy: bool,
    ready: bool,
    stored: Vec<Stored>,
    role: Role,
    lease: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    risks: Vec<Risk>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    backups: Option<core::backup::BackupState>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    passwords: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    encryption: Option<Encryption>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    about: Option<core::about::About>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encryption {
    Off,
    On,
    /// An unknown word is read as this one, which turns nobody's encryption off.
    #[serde(other)]
    Undecided,
}

impl From<report::Report> for Report {
    fn from(report: report::Report) -> Self {
        Self {
            task: report.task.into(),
            address: report.address,
            engine_version: report.engine_version,
            reason: report.reason.into(),
            healthy: report.healthy,
            ready: report.ready,
            stored: convert_all(report.stored),
            role: report.role.into(),
            lease: report.lease,
            risks: convert_all(report.risks),
            backups: report.backups,
            passwords: report.passwords,
            about: report.about,
            encryption: match report.encryption {
                report::Encryption::Fixed => None,
                report::Encryption::Undecided => Some(Encryption::Undecided),
                report::Encryption::Off => Some(Encryption::Off),
                report::Encryption::On => Some(Encryption::On),
            },
        }
    }
}

impl From<Report> for report::Report {
    fn from(report: Report) -> Self {
        Self {
            task: report.task.into(),
            address: report.address,
            engine_version: report.engine_version,
            reason: report.reason.into(),
            healthy: report.healthy,
            ready: report.ready,
            stored: convert_all(report.stored),
            role: report.role.into(),
            lease: report.lease,
            risks: convert_all(report.risks),
            backups: report.backups,
            passwords: report.passwords,
            about: report.about,
            encryption: match report.encryption {
                None => report::Encryption::Fixed,
                Some(Encryption::Undecided) => report::Encryption::Undecided,
                Some(Encryption::Off) => report::Encryption::Off,
                Some(Encryption::On) => report::Encryption::On,
            },
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Role {
    term: u64,
    leads: bool,
    heir: Option<SeatId>,
    on_duty: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    hands_over_parts: bool,
}

impl From<primary::Role> for Role {
    fn from(role: primary::Role) -> Self {
        Self {
            term: role.term,
            leads: role.leads,
            heir: role.successor,
            on_duty: role.runs_primary_jobs,
            hands_over_parts: role.hands_over_parts,
        }
    }
}

impl From<Role> for primary::Role {
    fn from(role: Role) -> Self {
        Self {
            term: role.term,
            leads: role.leads,
            successor: role.heir,
            runs_primary_jobs: role.on_duty,
            hands_over_parts: role.hands_over_parts,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Task {
    run: RunId,
    slot: Option<Slot>,
    seats: Vec<Seat>,
    ask: Option<Ask>,
    orders: Orders,
    halted: bool,
    leaving: bool,
    holds_back: bool,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    gone: BTreeSet<(u64, EngineId)>,
    #[serde(default, skip_serializing_if = "Replica::is_empty")]
    replica: Replica,
}

impl From<core::TaskState> for Task {
    fn from(task: core::TaskState) -> Self {
        Self {
            run: task.run,
            slot: task.slot.map(Into::into),
            seats: convert_all(task.seats),
            ask: task.proposal.map(Into::into),
            orders: task.orders.into(),
            halted: task.halted,
            leaving: task.leaving,
            holds_back: task.holds_back,
            gone: task.gone.0,
            replica: task.replica.into(),
        }
    }
}

impl From<Task> for core::TaskState {
    fn from(task: Task) -> Self {
        Self {
            run: task.run,
            slot: task.slot.map(Into::into),
            seats: convert_all(task.seats),
            proposal: task.ask.map(Into::into),
            orders: task.orders.into(),
            halted: task.halted,
            leaving: task.leaving,
            holds_back: task.holds_back,
            gone: core::EndedEngines(task.gone),
            replica: task.replica.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Ask {
    epoch: u64,
    seats: BTreeMap<SeatId, String>,
    without: BTreeSet<SeatId>,
}

impl From<core::Proposal> for Ask {
    fn from(proposal: core::Proposal) -> Self {
        Self { epoch: proposal.epoch, seats: proposal.seats, without: proposal.without }
    }
}

impl From<Ask> for core::Proposal {
    fn from(proposal: Ask) -> Self {
        Self { epoch: proposal.epoch, seats: proposal.seats, without: proposal.without }
    }
}

#[derive(Serialize, Deserialize)]
struct Orders {
    without: BTreeSet<SeatId>,
    adopt: bool,
    forget: BTreeSet<SeatId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    upgrade: Option<Upgrade>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    restore: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    bootstrap: bool,
}

#[derive(Serialize, Deserialize)]
struct Upgrade {
    from: EpochId,
    undo: bool,
}

impl From<core::OperatorOrders> for Orders {
    fn from(orders: core::OperatorOrders) -> Self {
        let upgrade = orders.upgrade.map(|core::Upgrade { from, undo }| Upgrade { from, undo });
        Self {
            without: orders.without,
            adopt: orders.adopt,
            forget: orders.forget,
            upgrade,
            restore: orders.restore,
            bootstrap: orders.bootstrap,
        }
    }
}

impl From<Orders> for core::OperatorOrders {
    fn from(orders: Orders) -> Self {
        let upgrade = orders.upgrade.map(|Upgrade { from, undo }| core::Upgrade { from, undo });
        Self {
            without: orders.without,
            adopt: orders.adopt,
            forget: orders.forget,
            upgrade,
            restore: orders.restore,
            bootstrap: orders.bootstrap,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Seat {
    id: SeatId,
    name: String,
    membership: Membership,
    data: Data,
    engine: Engine,
}

impl From<core::SeatState> for Seat {
    fn from(seat: core::SeatState) -> Self {
        Self {
            id: seat.id,
            name: seat.name,
            membership: seat.membership.into(),
            data: seat.data.into(),
            engine: seat.engine.into(),
        }
    }
}

impl From<Seat> for core::SeatState {
    fn from(seat: Seat) -> Self {
        Self {
            id: seat.id,
            name: seat.name,
            membership: seat.membership.into(),
            data: seat.data.into(),
            engine: seat.engine.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum Data {
    Unchecked,
    Empty,
    Prepared,
    At {
        position: u64,
        doubtful: bool,
    },
    Lost,
    Stray,
    Unusable {
        why: String,
    },
    #[serde(other)]
    Unknown,
}

impl From<core::Data> for Data {
    fn from(data: core::Data) -> Self {
        match data {
            core::Data::Unchecked => Self::Unchecked,
            core::Data::Empty => Self::Empty,
            core::Data::Prepared => Self::Prepared,
            core::Data::At { position, doubtful } => Self::At { position, doubtful },
            core::Data::Lost => Self::Lost,
            core::Data::Stray => Self::Stray,
            core::Data::Unusable { why } => Self::Unusable { why },
        }
    }
}

impl From<Data> for core::Data {
    fn from(data: Data) -> Self {
        match data {
            Data::Unchecked => Self::Unchecked,
            Data::Empty => Self::Empty,
            Data::Prepared => Self::Prepared,
            Data::At { position, doubtful } => Self::At { position, doubtful },
            Data::Lost => Self::Lost,
            Data::Stray => Self::Stray,
            Data::Unusable { why } => Self::Unusable { why },
            // It may hold the last writes, so a recovery must wait for its position.
            Data::Unknown => Self::Unchecked,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum Engine {
    Stopped,
    Running {
        gate: Gate,
        view: Option<Box<View>>,
    },
    #[serde(other)]
    Unknown,
}

impl From<core::EngineState> for Engine {
    fn from(engine: core::EngineState) -> Self {
        match engine {
            core::EngineState::Stopped => Self::Stopped,
            core::EngineState::Running { phase, view } => {
                Self::Running { gate: phase.into(), view: view.map(|view| Box::new(view.into())) }
            }
        }
    }
}

impl From<Engine> for core::EngineState {
    fn from(engine: Engine) -> Self {
        // An open engine without a view may be live, so nobody starts a cluster beside it. It is
        // not known to be live, so nobody joins it or sends it clients either.
        let may_be_live = Self::Running { phase: core::Phase::Serving, view: None };
        let (gate, view) = match engine {
            Engine::Stopped => return Self::Stopped,
            Engine::Running { gate, view } => (gate, view),
            Engine::Unknown => return may_be_live,
        };
        let phase = match gate {
            Gate::Founding => core::Phase::Bootstrapping,
            Gate::Joining => core::Phase::Joining,
            Gate::Open => core::Phase::Serving,
            Gate::Unknown(_) => return may_be_live,
        };
        Self::Running { phase, view: view.map(|view| (*view).into()) }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Gate {
    Founding,
    Joining,
    Open,
    #[serde(untagged)]
    Unknown(Value),
}

impl From<core::Phase> for Gate {
    fn from(phase: core::Phase) -> Self {
        match phase {
            core::Phase::Bootstrapping => Self::Founding,
            core::Phase::Joining => Self::Joining,
            core::Phase::Serving => Self::Open,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct View {
    me: EngineId,
    quorum: bool,
    progress: Progress,
    position: u64,
    origin: String,
    members: BTreeMap<EngineId, SeatId>,
    list: Option<List>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    evicted: Option<BTreeSet<EngineId>>,
}

impl From<core::EngineView> for View {
    fn from(view: core::EngineView) -> Self {
        Self {
            me: view.me,
            quorum: view.quorum,
            progress: view.progress.into(),
            position: view.position,
            origin: view.origin,
            members: view.members,
            list: view.list.map(Into::into),
            evicted: view.evicted,
        }
    }
}

impl From<View> for core::EngineView {
    fn from(view: View) -> Self {
        Self {
            me: view.me,
            quorum: view.quorum,
            progress: view.progress.into(),
            position: view.position,
            origin: view.origin,
            members: view.members,
            list: view.list.map(Into::into),
            evicted: view.evicted,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Progress {
    CatchingUp,
    Donating,
    Synced,
    #[serde(untagged)]
    Unknown(Value),
}

impl From<core::Progress> for Progress {
    fn from(progress: core::Progress) -> Self {
        match progress {
            core::Progress::CatchingUp => Self::CatchingUp,
            core::Progress::Donating => Self::Donating,
            core::Progress::Synced => Self::Synced,
        }
    }
}

impl From<Progress> for core::Progress {
    fn from(progress: Progress) -> Self {
        match progress {
            Progress::CatchingUp => Self::CatchingUp,
            Progress::Donating => Self::Donating,
            Progress::Synced => Self::Synced,
            // The member still counts as live, but nobody relies on it to serve.
            Progress::Unknown(_) => Self::CatchingUp,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct List {
    leads: bool,
    term: u64,
    learners: BTreeSet<EngineId>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    names: BTreeMap<SeatId, String>,
}

impl From<core::VoterView> for List {
    fn from(list: core::VoterView) -> Self {
        Self { leads: list.leads, term: list.term, learners: list.learners, names: list.names }
    }
}

impl From<List> for core::VoterView {
    fn from(list: List) -> Self {
        Self { leads: list.leads, term: list.term, learners: list.learners, names: list.names }
    }
}
