//! What the core tells an engine, and what it learns from one.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::record::Version;
use super::registry::Registry;
use super::replication::{Link, ReplicaStart};
use super::{EngineView, EpochId, History, SeatId};

/// What this image's engine is like. It does not change while the task runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct EngineTraits {
    pub version: Version,
    pub host_names: HostNames,
    /// The engine counts an empty member's vote only if all members vote.
    pub discounts_empty_votes: bool,
    /// Each of these three says why the engine cannot do that, and what to do instead.
    pub cannot_adopt: Option<&'static str>,
    pub cannot_recover: Option<&'static str>,
    pub cannot_hand_over: Option<&'static str>,
    /// Each part of its data, such as a stream, has a leader of its own. It refuses writes to a part
    /// while that leader changes.
    pub leads_in_parts: bool,
    /// The user wants diverged data set aside whole, and not rewound.
    pub never_rewinds: bool,
    pub predecessor: Option<Predecessor>,
    /// Its members must all encrypt their traffic or all do without, as [`StartSpec::encrypts`] says.
    pub agrees_on_encryption: bool,
    /// It cannot tell whether a member has the only copy of something, so only a person removes one.
    pub hides_only_copies: bool,
    /// It stands for the passwords that the task has been given, and shows nothing of them.
    pub passwords: Option<String>,
}

/// The driver that ran this engine before the agents elected its primary. Its seats are taken over
/// as adopted data, once none of its tasks runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Predecessor {
    pub driver: &'static str,
    /// That waits for `slotinit adopt`. Otherwise it happens once all of the old seats are here.
    pub needs_order: bool,
    /// What the user must do, as a remedy.
    pub steps: &'static str,
}

/// The host names by which the engines know each other. slotinit writes them to `/etc/hosts`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum HostNames {
    /// The engines go by addresses.
    #[default]
    None,
    /// A member's name is its seat's id, a dot, and this domain.
    BySeatId(&'static str),
    /// A member's name is its seat's name in lower case. The engine gives that to its clients too.
    BySeatName,
    /// A member's name is [`numbered_host`] of its number in the registry.
    ByNumber,
}

/// The name has no dot, since some engines would take the rest for a domain.
pub fn numbered_host(number: u32) -> String {
    format!("member-{number}")
}

/// What an engine finds in a stopped seat's data.
#[derive(Clone, Debug, PartialEq)]
pub enum Inspection {
    /// The data is only part of a copy.
    Incomplete,
    /// The data is whole, and never was in a cluster.
    Unreplicated,
    /// This version has refused the data before it changed anything, so the last one still opens it.
    Declined { why: String },
    /// `origin` is the engine's own name for the data set.
    At { origin: String, position: u64, doubtful: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StartMode {
    /// The engine is the first member of a new cluster.
    Bootstrap,
    /// The engine is the first member of a later epoch. It drops every other member that its data
    /// names, by force if it must.
    Recover,
    /// The engine has no data, and takes a copy from the others.
    Join,
    /// The engine has data, and starts as the member that it was.
    Resume,
}

impl StartMode {
    pub fn begins_epoch(self) -> bool {
        matches!(self, Self::Bootstrap | Self::Recover)
    }
}

/// All that an engine needs to know for one run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StartSpec {
    pub mode: StartMode,
    pub seat: SeatId,
    pub name: String,
    pub epoch: EpochId,
    /// The cluster's epochs, up to that one.
    pub history: History,
    pub address: IpAddr,
    /// The data's origin and position, if it has them.
    pub position: Option<(String, u64)>,
    /// The live members. There may be none, unless a member of a group joins.
    pub peers: Vec<Peer>,
    pub leader: Option<SeatId>,
    /// The seats on that leader's list.
    pub listed: Vec<SeatId>,
    pub registry: Registry,
    /// No engine has served from this seat's data.
    pub empty: bool,
    /// For an engine that agrees on encryption: this run encrypts its traffic with the members.
    pub encrypts: bool,
    pub replica: ReplicaStart,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub seat: SeatId,
    pub name: String,
    pub address: IpAddr,
    pub version: Version,
}

/// The cluster as this seat's record has it now, for an engine that keeps no list of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Members {
    /// The seats of the roster, and this one.
    pub seats: BTreeSet<SeatId>,
    pub registry: Registry,
    /// This run of the engine has been opened to clients.
    pub is_open: bool,
    /// The engine was started on a copy, and has not caught up since.
    pub is_copying: bool,
}

/// What one look at a running engine has found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Observation {
    /// `None` if the engine did not answer, so that its state is unknown.
    pub view: Option<EngineView>,
    /// Where the agents elect the primary, the observer gives this, and the core makes the view.
    pub link: Option<Link>,
    /// The engine has come far enough for a part of its start that is a step of its own. If it
    /// must not serve before that step has worked, the view must show no quorum until then.
    pub awaits_finish: bool,
    /// Why a client on the network would not be served, although the engine answers slotinit.
    pub client_fault: Option<String>,
    /// Why a connection that is forwarded to this task would be refused. The runtime fills it in.
    pub closed_port: Option<String>,
    /// The program of `single` answers its probe. If it does not, `client_fault` says why.
    pub is_ready: bool,
    /// The engine has said that it can never catch up from the data that it has.
    pub needs_full_copy: bool,
    /// The engine shows the sign of a hang that only a restart ends.
    pub may_hang: bool,
}

impl From<EngineView> for Observation {
    fn from(view: EngineView) -> Self {
        Self { view: Some(view), ..Self::default() }
    }
}
