//! Why a task does what it does. The log, `status` and `/status` all print this one value.

use std::collections::BTreeMap;
use std::fmt;

use super::transfer::Transfer;
use super::{ReasonCode, SeatId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    Serving { members: usize },
    Looking,
    Inspecting,
    Adopting,
    Bootstrapping,
    Recovering { position: u64 },
    Starting,
    Resuming,
    Joining { live: Vec<String> },
    CatchingUp,
    SettingAside { why: &'static str },
    Stopping,
    Running,
    Supervising,
    Restarting { crashes: u32 },
    StandingBy { holder: String },
    Shielding { progress: Option<Transfer> },

    Frozen,
    HolderSilent { holder: String, seconds: u64 },
    HolderLocked { holder: String },
    HolderVanished { holder: String },
    HolderUnseen { holder: String },
    FenceFailed { holder: String, why: String },
    AwaitTargets { targets: Vec<String> },
    AwaitReady { why: String },
    AwaitSeat { seat: String },
    Standby,
    AwaitSlots { slots: Vec<u32>, unresolved: Vec<String> },
    AwaitTasks { here: usize, expected: u16, unresolved: Vec<String> },
    ExpectUnset,
    BootstrapForbidden,
    Missing { seats: BTreeMap<SeatId, String>, unresolved: Vec<String> },
    Strangers { addresses: Vec<String> },
    Predecessor { steps: &'static str },
    AwaitStragglers { here: usize, expected: usize },
    AwaitEngines { seats: Vec<String> },
    AwaitInspection { seats: Vec<String> },
    AwaitLeader { leader: String },
    AwaitPromises { seats: Vec<String> },
    AwaitTurn { seats: Vec<String> },
    AwaitListing { seats: Vec<String> },
    AwaitOthers { seats: Vec<String> },
    Ahead { live: String },
    AwaitAdmission,
    AwaitReplicas { absent: Vec<String> },
    AwaitVoters { here: usize, expected: usize },
    Replaying,
    Rewinding,
    Promoting { term: u64 },
    SettingsChanged,
    Upgrading,
    AskingRepository,
    RepositoryFails { why: String },
    BackupsExist { offer: String },
    Restoring { what: String },
    Deposed,
    Witnessing { members: usize },
    WitnessIdle { copies: usize },
    WitnessHasData,
    NoWitness { here: Vec<String> },
    GoingAlone,
    NoMajority { absent: Vec<String> },
    MembersAbsent { absent: Vec<String>, members: usize },
    TornLog { absent: Vec<String> },
    NoQuorum,
    EngineSilent,
    EngineEnded,
    Stalled,
    Unreachable { why: String },
    NoRoom { needed_mib: u64, free_mib: u64, can_prune: bool },
    Failed { error: String },

    OtherVolume { other: String },
    UnusedVolume { why: &'static str },
    Cluttered { entry: String },
    ClusterVanished,
    Unadopted { seats: Vec<String> },
    Unusable { why: String },
    Blocked { seats: Vec<String> },
    Twin { seat: String },
    Foreign { mine: String, live: String },
    MixedClusters { one: Vec<String>, other: Vec<String> },
    Forked { seats: Vec<String> },
    OutdatedCluster { live: Vec<String> },
    TwoClusters { one: Vec<String>, other: Vec<String> },
}

/// A reason in words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Explanation {
    pub code: ReasonCode,
    pub text: String,
    pub remedy: Option<String>,
    pub progress: Option<Transfer>,
}

/// It stands in for a remedy that gives up on a member, while that member may only be slow.
pub const NOT_YET: &str = "A task can be slow to appear. If this lasts, the way on is shown here";

impl Explanation {
    /// All is as it should be.
    pub fn is_at_rest(&self) -> bool {
        matches!(
            self.code,
            ReasonCode::Serving
                | ReasonCode::Running
                | ReasonCode::StandingBy
                | ReasonCode::Supervising
                | ReasonCode::Witnessing
        )
    }

    pub fn is_catching_up(&self) -> bool {
        matches!(self.code, ReasonCode::CatchingUp | ReasonCode::Joining)
    }

    /// It may take a person to end this.
    pub fn needs_help(&self) -> bool {
        self.remedy.is_some() || self.code == ReasonCode::Failed
    }

    /// It will take a person, as far as anyone can tell by now.
    pub fn needs_help_now(&self) -> bool {
        self.needs_help() && self.remedy.as_deref() != Some(NOT_YET)
    }

    /// The explanation for readers who have shown no secret.
    pub fn without_raw_text(mut self) -> Self {
        if self.code.may_quote() {
            self.text = "The task's log and `slotinit status` have the details".into();
        }
        self
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.code, self.text)?;
        self.progress.iter().try_for_each(|progress| write!(f, ": {progress}"))?;
        f.write_str(".")?;
        self.remedy.iter().try_for_each(|remedy| write!(f, " {remedy}."))
    }
}

impl Reason {
    #[rustfmt::skip]
    pub fn explain(&self) -> Explanation {
        let (code, text) = match self {
            Self::Serving { members } => (ReasonCode::Serving, format!("Serving, in a cluster of {members}")),
            Self::Looking => (ReasonCode::Looking, "Looking for the other tasks".into()),
            Self::Inspecting => (ReasonCode::Inspecting, "Finding the position of the data".into()),
            Self::Adopting => (ReasonCode::Adopting, "Moving the existing data into a seat".into()),
            Self::Bootstrapping => (ReasonCode::Bootstrapping, "Every expected task is here and every disk is empty: founding the cluster".into()),
            Self::Recovering { position } => (ReasonCode::Recovering, format!("This task has the freshest data, at position {position}: starting the cluster from it")),
            Self::Starting => (ReasonCode::Starting, "The engine is starting as the first member".into()),
            Self::Joining { live } => (ReasonCode::Joining, format!("Joining {}", list(live))),
            Self::CatchingUp => (ReasonCode::CatchingUp, "Receiving the data that this member lacks".into()),
            Self::SettingAside { why } => (ReasonCode::SettingAside, format!("Setting this seat's data aside: {why}")),
            Self::Stopping => (ReasonCode::Stopping, "Stopping".into()),
            Self::Running => (ReasonCode::Running, "This task holds the lease, and its program serves".into()),
            Self::Supervising => (ReasonCode::Supervising, "The command runs".into()),
            Self::Restarting { crashes } => (ReasonCode::Restarting, format!("The engine is starting again, and has ended {crashes} time(s) in a row")),
            Self::StandingBy { holder } => (ReasonCode::StandingBy, format!("Standing by, while {holder} holds the lease")),
            Self::Shielding { .. } => (ReasonCode::Shielding, "The last holder vanished, so each file is replaced by a copy that its late writes cannot reach".into()),
            Self::Frozen => (ReasonCode::Frozen, "The storage has not confirmed the lease in time, so the program is frozen. It resumes if the storage returns before another task takes over".into()),
            Self::HolderSilent { holder, seconds } => (ReasonCode::HolderSilent, format!("{holder} has stopped renewing its lease. A takeover waits for {seconds} s of silence, and for the file system's lock")),
            Self::HolderLocked { holder } => (ReasonCode::HolderLocked, format!("{holder} is silent, but the file system keeps its lock. A dead host's ends after about 45 s on GlusterFS, 60 s on CephFS and 90 s on NFSv4")),
            Self::HolderVanished { holder } => (ReasonCode::HolderVanished, format!("{holder} has vanished without releasing its lease, and a takeover needs consent")),
            Self::HolderUnseen { holder } => (ReasonCode::HolderUnseen, format!("{holder} took the lease on the volume's own host, and this mount cannot tell whether it still runs")),
            Self::FenceFailed { holder, why } => (ReasonCode::FenceFailed, format!("{holder} has vanished, and its seat is not taken over, since {why}")),
            Self::AwaitTargets { targets } => (ReasonCode::AwaitTargets, format!("Waiting for {}", targets.join(", "))),
            Self::AwaitReady { why } => (ReasonCode::AwaitReady, format!("The program runs, and does not serve: {why}")),
            Self::OtherVolume { other } => (ReasonCode::OtherVolume, format!("This task and {other} are on different volumes, so this one does not run a second copy of the program")),
            Self::AwaitSeat { seat } => (ReasonCode::AwaitSeat, format!("Waiting for another task to let go of the seat {seat}")),
            Self::Standby => (ReasonCode::Standby, "A newer task of this slot has the seat. This one takes it back if that one ends".into()),
            Self::AwaitSlots { slots, unresolved } => (ReasonCode::AwaitSlots, format!("The first start waits for slot {}{}", list(slots), dns(unresolved))),
            Self::AwaitTasks { here, expected, unresolved } => (ReasonCode::AwaitTasks, format!("The first start needs exactly {expected} tasks and sees {here}{}", dns(unresolved))),
            Self::ExpectUnset => (ReasonCode::ExpectUnset, "Tasks without slot numbers cannot tell how many they are".into()),
            Self::BootstrapForbidden => (ReasonCode::BootstrapForbidden, "No seat here has data, and none may found a cluster".into()),
            Self::Missing { seats, unresolved } => (ReasonCode::Missing, format!("Waiting for {}, which may hold writes that the seats here lack{}", list(seats.values()), dns(unresolved))),
            Self::Strangers { addresses } => (ReasonCode::Strangers, format!("The peer at {} cannot be verified or understood, and may be part of a live cluster", list(addresses))),
            Self::AwaitStragglers { here, expected } => (ReasonCode::AwaitStragglers, format!("{here} of {expected} tasks are here: giving the rest a moment before recovering")),
            Self::AwaitEngines { seats } => (ReasonCode::AwaitEngines, format!("Waiting for the engine of {} to serve or to stop", list(seats))),
            Self::AwaitInspection { seats } => (ReasonCode::AwaitInspection, format!("Waiting for the position of {}", list(seats))),
            Self::AwaitLeader { leader } => (ReasonCode::AwaitLeader, format!("Waiting for {leader} to start the cluster")),
            Self::AwaitPromises { seats } => (ReasonCode::AwaitPromises, format!("Waiting for the promise of {}", list(seats))),
            Self::AwaitTurn { seats } => (ReasonCode::AwaitTurn, format!("Waiting for the engine of {} to join or leave first", list(seats))),
            Self::AwaitListing { seats } => (ReasonCode::AwaitListing, format!("Synced, but closed to clients until this member is on the roster of {}", list(seats))),
            Self::AwaitOthers { seats } => (ReasonCode::AwaitOthers, format!("Stopping, once {} can do without this member", list(seats))),
            Self::Ahead { live } => (ReasonCode::Ahead, format!("This seat may have writes that {live} has not made durable yet")),
            Self::Resuming => (ReasonCode::Resuming, "Starting the engine, to find a majority with the other members".into()),
            Self::AwaitAdmission => (ReasonCode::AwaitAdmission, "Waiting for the cluster's leader to admit this seat".into()),
            Self::AwaitReplicas { .. } => (ReasonCode::AwaitReplicas, "This member is the primary, and takes writes once a majority follows it".into()),
            Self::Deposed => (ReasonCode::Deposed, "A later term has begun, so this engine stops and comes back as a standby".into()),
            Self::Witnessing { members } => (ReasonCode::Witnessing, format!("Voting as the witness, in a cluster of {members}")),
            Self::WitnessIdle { copies } => (ReasonCode::WitnessIdle, format!("A witness votes beside two members with data, and the cluster has {copies}")),
            Self::WitnessHasData => (ReasonCode::WitnessHasData, "This task is to be the witness, but its volume has data. That is set aside once two other members are synced".into()),
            Self::NoWitness { here } => (ReasonCode::NoWitness, format!("The first start waits for the witness, and none of {} is it", list(here))),
            Self::GoingAlone => (ReasonCode::GoingAlone, "The standby does not follow, so this primary asks the witness to let it go on alone".into()),
            Self::AwaitVoters { here, expected } => (ReasonCode::AwaitVoters, format!("The new cluster opens once its members have their copies: {here} of {expected} do")),
            Self::Replaying => (ReasonCode::Replaying, "Applying this member's own log, to find its position".into()),
            Self::Rewinding => (ReasonCode::Rewinding, "This seat has unconfirmed writes that the primary lacks: keeping them aside, and going back to before them".into()),
            Self::Promoting { term } => (ReasonCode::Promoting, format!("A majority has promised term {term} to this member: becoming the primary")),
            Self::Upgrading => (ReasonCode::Upgrading, "The cluster stops, to begin again on another major version of the engine".into()),
            Self::AskingRepository => (ReasonCode::Looking, "Asking the repository whether it has backups of this cluster".into()),
            Self::RepositoryFails { why } => (ReasonCode::RepositoryFails, format!("Every disk is empty, and the repository may have this cluster's data, but {why}")),
            Self::BackupsExist { offer } => (ReasonCode::BackupsExist, format!("Every disk is empty, but the repository knows this cluster, whose disks may only be out of reach. {offer}")),
            Self::Restoring { what } => (ReasonCode::Restoring, format!("A backup is being restored. {what}")),
            Self::SettingsChanged => (ReasonCode::SettingsChanged, "The engine is started again, since its settings no longer fit the cluster".into()),
            Self::Predecessor { .. } => (ReasonCode::Predecessor, "Tasks of an earlier release may still run this cluster, and the two must never overlap. Nothing is changed".into()),
            Self::NoMajority { absent } if absent.is_empty() => (ReasonCode::AwaitElection, "Enough members are here, and they have yet to elect a leader".into()),
            Self::NoMajority { absent } => (ReasonCode::NoMajority, format!("There is no primary, and there may be none without the data of {}", list(absent))),
            Self::MembersAbsent { absent, members } => (ReasonCode::MembersAbsent, format!("Serving, without {} of the {members} voters", list(absent))),
            Self::NoQuorum => (ReasonCode::NoQuorum, "The engine is cut off from its cluster, and is stopped unless that mends".into()),
            Self::EngineSilent => (ReasonCode::EngineSilent, "The engine runs but does not answer".into()),
            Self::EngineEnded => (ReasonCode::EngineEnded, "The engine has ended, and is started again after the step in hand".into()),
            Self::Stalled => (ReasonCode::Stalled, "This member is meant to catch up, and has received nothing for two minutes".into()),
            Self::Unreachable { why } => (ReasonCode::Unreachable, format!("The engine runs, and a client on the network is not served: {why}")),
            Self::TornLog { .. } => (ReasonCode::TornLog, "This seat's log is cut short, so it may lack writes that it confirmed. It starts after the other members".into()),
            Self::UnusedVolume { why } => (ReasonCode::UnusedVolume, format!("The program has never run on this node's volume, and {why}")),
            Self::Cluttered { entry } => (ReasonCode::Cluttered, format!("The volume has {entry:?}, which may be old data, so no empty cluster is founded beside it")),
            Self::ClusterVanished => (ReasonCode::ClusterVanished, "This task has seen the cluster serve, and now every disk in sight is empty".into()),
            Self::NoRoom { needed_mib, free_mib, .. } => (ReasonCode::NoRoom, format!("The volume has {free_mib} MiB free, and the next step needs {needed_mib} MiB")),
            Self::Failed { error } => (ReasonCode::Failed, format!("Trying again after a failure: {error}")),
            Self::Unadopted { seats } => (ReasonCode::Unadopted, format!("The volume of {} has data that slotinit did not create", list(seats))),
            Self::Unusable { why } => (ReasonCode::Unusable, format!("This seat cannot be used: {why}")),
            Self::Blocked { seats } => (ReasonCode::Blocked, format!("The data of {} is unreadable or gone, and may have held the last writes", list(seats))),
            Self::Twin { seat } => (ReasonCode::Twin, format!("Two tasks hold copies of the seat {seat}")),
            Self::Foreign { mine, live } => (ReasonCode::Foreign, format!("This volume belongs to cluster {mine}, not to {live}")),
            Self::MixedClusters { one, other } => (ReasonCode::MixedClusters, format!("The seats {} belong to another cluster than {}", list(one), list(other))),
            Self::Forked { seats } => (ReasonCode::Forked, format!("None of {} has all the writes of the others", list(seats))),
            Self::OutdatedCluster { live } => (ReasonCode::OutdatedCluster, format!("The cluster of {} is live, but this seat belongs to the one that replaced it", list(live))),
            Self::TwoClusters { one, other } => (ReasonCode::TwoClusters, format!("Two clusters are live: one of {}, and one of {}", list(one), list(other))),
        };
        let progress = if let Self::Shielding { progress } = self { *progress } else { None };
        Explanation { code, text, remedy: self.remedy(), progress }
    }

    /// Whether its remedy gives up on members that are missed.
    pub fn gives_up(&self) -> bool {
        matches!(
            self,
            Self::Missing { .. }
                | Self::NoMajority { .. }
                | Self::AwaitReplicas { .. }
                | Self::TornLog { .. }
                | Self::MembersAbsent { .. }
        )
    }

    #[rustfmt::skip]
    fn remedy(&self) -> Option<String> {
        let recover = |names: Vec<&str>| format!("`slotinit recover --without {}`", list(names).replace(',', ""));
        Some(match self {
            Self::AwaitSlots { .. } | Self::AwaitTasks { .. } => "Check that the tasks run and share an overlay network, or set SLOTINIT_BOOTSTRAP_EXPECT".into(),
            Self::Frozen => "Check this node's link to the storage".into(),
            Self::HolderLocked { .. } => "If that task is paused, resume or kill it".into(),
            Self::HolderVanished { .. } | Self::HolderUnseen { .. } => "If that task is gone for good, run `slotinit recover`".into(),
            Self::FenceFailed { .. } => "Mend the hook, or fence that host by hand and run `slotinit recover`".into(),
            Self::OtherVolume { .. } => "Mount one shared volume in every task, or keep the service on one node".into(),
            Self::UnusedVolume { .. } => "If its data is on another node, move the task there. If the service is pinned to this node, set SLOTINIT_STORAGE=local. To start here once, run `slotinit recover`".into(),
            Self::Cluttered { .. } => "If it is the engine's data, move its files to the volume's root and run `slotinit adopt`. If not, move it out of the volume".into(),
            Self::ClusterVanished => "Bring back a node that has the data. To start empty, run `slotinit bootstrap`".into(),
            Self::RepositoryFails { .. } => "Mend that. To start empty all the same, run `slotinit bootstrap`".into(),
            Self::BackupsExist { .. } => "Bring those disks back, or run `slotinit restore`. To start empty, run `slotinit bootstrap`".into(),
            Self::Stalled => "Read the engine's log for the cause. `slotinit discard` starts the copy anew".into(),
            Self::Unreachable { .. } => "Check the engine's address and its limits for clients, and the ports in SLOTINIT_FORWARD".into(),
            Self::WitnessIdle { .. } => "If this lasts, run the service with three tasks, or unset SLOTINIT_WITNESS".into(),
            Self::WitnessHasData => "Bring the other members back. If the cluster needs this data, or another task is still the witness, deploy once without SLOTINIT_WITNESS".into(),
            Self::NoWitness { .. } => "Set SLOTINIT_WITNESS to one task's host name".into(),
            Self::ExpectUnset => "Set SLOTINIT_BOOTSTRAP_EXPECT to the number of tasks".into(),
            Self::BootstrapForbidden => "Bring back a node that has the data, or set SLOTINIT_BOOTSTRAP=auto to start empty".into(),
            Self::Missing { seats, .. } => format!("Bring it back. If it is gone and not just cut off, give up on its writes with {}", recover(seats.values().map(String::as_str).collect())),
            Self::NoMajority { absent } | Self::AwaitReplicas { absent } | Self::TornLog { absent } if !absent.is_empty() => format!("Bring them back. If they are gone and not just cut off, give up on their writes with {}", recover(absent.iter().map(String::as_str).collect())),
            Self::MembersAbsent { absent, .. } => format!("If one is gone for good and no timer removes it, run `slotinit forget {}`", absent.first()?),
            Self::Strangers { .. } => "Give every task the same secret and SLOTINIT_CLUSTER. Roll back if an update changed one".into(),
            Self::Predecessor { steps } => format!("{steps}. If there is no such release, give every task the same secret and SLOTINIT_CLUSTER"),
            Self::NoRoom { can_prune: true, .. } => "Enlarge the volume, or delete its set-aside data with `slotinit prune`".into(),
            Self::NoRoom { .. } => "Enlarge the volume, or free space on its disk".into(),
            Self::Unadopted { .. } => "Take it over with `slotinit adopt`".into(),
            Self::Unusable { .. } => "Mend the cause, or set the data aside with `slotinit discard`".into(),
            Self::Blocked { seats } => format!("Mend it, or give up on its writes with {}", recover(seats.iter().map(String::as_str).collect())),
            Self::Twin { .. } => "Run `slotinit discard` on the copy".into(),
            Self::Foreign { .. } => "Mount the right volume, or set its data aside with `slotinit discard`".into(),
            Self::MixedClusters { .. } | Self::Forked { .. } => "Choose one side, and name the other in `slotinit recover --without`".into(),
            Self::OutdatedCluster { .. } | Self::TwoClusters { .. } => "Choose one side, and run `slotinit discard` on each member of the other".into(),
            _ => return None,
        })
    }
}

fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    items.join(", ")
}

fn dns(unresolved: &[String]) -> String {
    match unresolved {
        [] => String::new(),
        names => format!(" (DNS gives no address for {})", list(names)),
    }
}
