//! Why a task does what it does. The log, `status` and `/status` all print this one value.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::SeatId;

#[derive(Clone, Debug, PartialEq)]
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
    Shielding { done_of_all_mib: Option<(u64, u64)> },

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
    Deposed,
    NoMajority { absent: Vec<String> },
    MembersAbsent { absent: Vec<String>, members: usize },
    TornLog { absent: Vec<String> },
    NoQuorum,
    EngineSilent,
    EngineEnded,
    Busy,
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

/// A reason in words. The code is stable, and heads the reason's entry in the runbook.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub code: String,
    pub text: String,
    pub remedy: Option<String>,
}

impl Explanation {
    /// All is as it should be.
    pub fn is_at_rest(&self) -> bool {
        ["serving", "running", "standing-by", "supervising"].contains(&self.code.as_str())
    }

    /// It may take a person to end this.
    pub fn needs_help(&self) -> bool {
        self.remedy.is_some() || self.code == "failed"
    }

    /// For readers who have shown no secret. The words of an engine, a hook or a probe can quote
    /// data or passwords.
    pub fn without_raw_text(mut self) -> Self {
        const QUOTING: [&str; 7] = [
            "failed",
            "unusable",
            "unreachable",
            "cluttered",
            "fence-failed",
            "await-ready",
            "await-targets",
        ];
        if QUOTING.contains(&self.code.as_str()) {
            self.text = "The task's log and `slotinit status` have the details".into();
        }
        self
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}.", self.code, self.text)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, " {remedy}."))
    }
}

impl Reason {
    #[rustfmt::skip]
    pub fn explain(&self) -> Explanation {
        let (code, text) = match self {
            Self::Serving { members } => ("serving", format!("Serving, in a cluster of {members}")),
            Self::Looking => ("looking", "Looking for the other tasks".into()),
            Self::Inspecting => ("inspecting", "Finding the position of the data".into()),
            Self::Adopting => ("adopting", "Moving the existing data into a seat".into()),
            Self::Bootstrapping => ("bootstrapping", "Every expected task is here and every disk is empty: founding the cluster".into()),
            Self::Recovering { position } => ("recovering", format!("This task has the freshest data, at position {position}: starting the cluster from it")),
            Self::Starting => ("starting", "The engine is starting as the first member".into()),
            Self::Joining { live } => ("joining", format!("Joining {}", list(live))),
            Self::CatchingUp => ("catching-up", "Receiving the data that this member lacks".into()),
            Self::SettingAside { why } => ("setting-aside", format!("Setting this seat's data aside: {why}")),
            Self::Stopping => ("stopping", "Stopping".into()),
            Self::Running => ("running", "This task holds the lease, and its program serves".into()),
            Self::Supervising => ("supervising", "The command runs".into()),
            Self::Restarting { crashes } => ("restarting", format!("The engine is starting again, and has ended {crashes} time(s) in a row")),
            Self::StandingBy { holder } => ("standing-by", format!("Standing by, while {holder} holds the lease")),
            Self::Shielding { done_of_all_mib: mib } => ("shielding", format!("The last holder vanished, so each file is replaced by a copy that its late writes cannot reach{}", mib.map_or(String::new(), |(done, all)| format!(": {done} of {all} MiB")))),
            Self::Frozen => ("frozen", "The storage has not confirmed the lease in time, so the program is frozen. It resumes if the storage returns before another task takes over".into()),
            Self::HolderSilent { holder, seconds } => ("holder-silent", format!("{holder} has stopped renewing its lease. A takeover waits for {seconds} s of silence, and for the file system's lock")),
            Self::HolderLocked { holder } => ("holder-locked", format!("{holder} is silent, but the file system keeps its lock. A dead host's ends after about 45 s on GlusterFS, 60 s on CephFS and 90 s on NFSv4")),
            Self::HolderVanished { holder } => ("holder-vanished", format!("{holder} has vanished without releasing its lease, and a takeover needs consent")),
            Self::HolderUnseen { holder } => ("holder-unseen", format!("{holder} took the lease on the volume's own host, and this mount cannot tell whether it still runs")),
            Self::FenceFailed { holder, why } => ("fence-failed", format!("{holder} has vanished, and its seat is not taken over, since {why}")),
            Self::AwaitTargets { targets } => ("await-targets", format!("Waiting for {}", targets.join(", "))),
            Self::AwaitReady { why } => ("await-ready", format!("The program runs, and does not serve: {why}")),
            Self::OtherVolume { other } => ("other-volume", format!("This task and {other} are on different volumes, so this one does not run a second copy of the program")),
            Self::AwaitSeat { seat } => ("await-seat", format!("Waiting for another task to let go of the seat {seat}")),
            Self::Standby => ("standby", "A newer task of this slot has the seat. This one takes it back if that one ends".into()),
            Self::AwaitSlots { slots, unresolved } => ("await-slots", format!("The first start waits for slot {}{}", list(slots), dns(unresolved))),
            Self::AwaitTasks { here, expected, unresolved } => ("await-tasks", format!("The first start needs exactly {expected} tasks and sees {here}{}", dns(unresolved))),
            Self::ExpectUnset => ("expect-unset", "Tasks without slot numbers cannot tell how many they are".into()),
            Self::BootstrapForbidden => ("bootstrap-forbidden", "No seat here has data, and none may found a cluster".into()),
            Self::Missing { seats, unresolved } => ("missing", format!("Waiting for {}, which may hold writes that the seats here lack{}", list(seats.values()), dns(unresolved))),
            Self::Strangers { addresses } => ("strangers", format!("The peer at {} cannot be verified or understood, and may be part of a live cluster", list(addresses))),
            Self::AwaitStragglers { here, expected } => ("await-stragglers", format!("{here} of {expected} tasks are here: giving the rest a moment before recovering")),
            Self::AwaitEngines { seats } => ("await-engines", format!("Waiting for the engine of {} to serve or to stop", list(seats))),
            Self::AwaitInspection { seats } => ("await-inspection", format!("Waiting for the position of {}", list(seats))),
            Self::AwaitLeader { leader } => ("await-leader", format!("Waiting for {leader} to start the cluster")),
            Self::AwaitPromises { seats } => ("await-promises", format!("Waiting for the promise of {}", list(seats))),
            Self::AwaitTurn { seats } => ("await-turn", format!("Waiting for the engine of {} to join or leave first", list(seats))),
            Self::AwaitListing { seats } => ("await-listing", format!("Synced, but closed to clients until this member is on the roster of {}", list(seats))),
            Self::AwaitOthers { seats } => ("await-others", format!("Stopping, once {} can do without this member", list(seats))),
            Self::Ahead { live } => ("ahead", format!("This seat may have writes that {live} has not made durable yet")),
            Self::Resuming => ("resuming", "Starting the engine, to find a majority with the other members".into()),
            Self::AwaitAdmission => ("await-admission", "Waiting for the cluster's leader to admit this seat".into()),
            Self::AwaitReplicas { .. } => ("await-replicas", "This member is the primary, and takes writes once a majority follows it".into()),
            Self::Deposed => ("deposed", "Another member has become the primary, so this engine stops and joins again".into()),
            Self::NoMajority { absent } if absent.is_empty() => ("await-election", "Enough members are here, and they have yet to elect a leader".into()),
            Self::NoMajority { absent } => ("no-majority", format!("There is no primary, and there may be none without the data of {}", list(absent))),
            Self::MembersAbsent { absent, members } => ("members-absent", format!("Serving, without {} of the {members} voters", list(absent))),
            Self::NoQuorum => ("no-quorum", "The engine is cut off from its cluster, and is stopped unless that mends".into()),
            Self::EngineSilent => ("engine-silent", "The engine runs but does not answer".into()),
            Self::EngineEnded => ("engine-ended", "The engine has ended, and is started again after the step in hand".into()),
            Self::Busy => ("busy", "A long step keeps this task from looking at its engine".into()),
            Self::Stalled => ("stalled", "This member is meant to catch up, and has received nothing for two minutes".into()),
            Self::Unreachable { why } => ("unreachable", format!("The engine runs, and a client on the network is not served: {why}")),
            Self::TornLog { .. } => ("torn-log", "This seat's log is cut short, so it may lack writes that it confirmed. It starts after the other members".into()),
            Self::UnusedVolume { why } => ("unused-volume", format!("The program has never run on this node's volume, and {why}")),
            Self::Cluttered { entry } => ("cluttered", format!("The volume has {entry:?}, which may be old data, so no empty cluster is founded beside it")),
            Self::ClusterVanished => ("cluster-vanished", "This task has seen the cluster serve, and now every disk in sight is empty".into()),
            Self::NoRoom { needed_mib, free_mib, .. } => ("no-room", format!("The volume has {free_mib} MiB free, and the next step needs {needed_mib} MiB")),
            Self::Failed { error } => ("failed", format!("Trying again after a failure: {error}")),
            Self::Unadopted { seats } => ("unadopted", format!("The volume of {} has data that slotinit did not create", list(seats))),
            Self::Unusable { why } => ("unusable", format!("This seat cannot be used: {why}")),
            Self::Blocked { seats } => ("blocked", format!("The data of {} is unreadable or gone, and may have held the last writes", list(seats))),
            Self::Twin { seat } => ("twin", format!("Two tasks hold copies of the seat {seat}")),
            Self::Foreign { mine, live } => ("foreign", format!("This volume belongs to cluster {mine}, not to {live}")),
            Self::MixedClusters { one, other } => ("mixed-clusters", format!("The seats {} belong to another cluster than {}", list(one), list(other))),
            Self::Forked { seats } => ("forked", format!("None of {} has all the writes of the others", list(seats))),
            Self::OutdatedCluster { live } => ("outdated-cluster", format!("The cluster of {} is live, but this seat belongs to the one that replaced it", list(live))),
            Self::TwoClusters { one, other } => ("two-clusters", format!("Two clusters are live: one of {}, and one of {}", list(one), list(other))),
        };
        Explanation { code: code.into(), text, remedy: self.remedy() }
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
            Self::ClusterVanished => "Bring back a node that has the data. To start empty, remove the stack and deploy it again".into(),
            Self::Stalled => "Read the engine's log for the cause. `slotinit discard` starts the copy anew".into(),
            Self::Unreachable { .. } => "Check the engine's address and its limits for clients, and the ports in SLOTINIT_FORWARD".into(),
            Self::ExpectUnset => "Set SLOTINIT_BOOTSTRAP_EXPECT to the number of tasks".into(),
            Self::BootstrapForbidden => "Bring back a node that has the data, or set SLOTINIT_BOOTSTRAP=auto to start empty".into(),
            Self::Missing { seats, .. } => format!("Bring it back. If it is gone and not just cut off, give up on its writes with {}", recover(seats.values().map(String::as_str).collect())),
            Self::NoMajority { absent } | Self::AwaitReplicas { absent } | Self::TornLog { absent } if !absent.is_empty() => format!("Bring them back. If they are gone and not just cut off, give up on their writes with {}", recover(absent.iter().map(String::as_str).collect())),
            Self::MembersAbsent { absent, .. } => format!("If one is gone for good, as after a scale-down, run `slotinit forget {}`", absent.first()?),
            Self::Strangers { .. } => "Give every task the same secret and SLOTINIT_CLUSTER. Roll back if an update changed one".into(),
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
