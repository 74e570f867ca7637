//! The codes of the reasons. `docs/reasons.md` is made from their comments.

use super::words::words;

words! {
    /// The kind of a reason. Its word is stable.
    #[derive(Default)]
    ReasonCode {
        /// The member takes queries.
        Serving = "serving",
        /// The task has just started, and has not heard from a peer yet.
        #[default]
        Looking = "looking",
        /// The engine runs its crash recovery, to find the data's position. That takes long on a
        /// large, busy database.
        Inspecting = "inspecting",
        /// Existing data moves into the seat.
        Adopting = "adopting",
        /// This task makes the first database, and founds the cluster.
        Bootstrapping = "bootstrapping",
        /// This task has the freshest data, and starts the cluster from it.
        Recovering = "recovering",
        /// The first member's engine is starting.
        Starting = "starting",
        /// The engine is connecting to the live members. If that lasts, check that the engine's
        /// ports are open between tasks.
        Joining = "joining",
        /// The engine receives missed writes, or a full copy. There is no time limit.
        CatchingUp = "catching-up",
        /// The data moves to `slotinit.aside`, and a full copy follows.
        SettingAside = "setting-aside",
        /// The task got its stop signal, or a successor asked for its seat.
        Stopping = "stopping",
        /// This task of `single` holds the lease, and its program serves.
        Running = "running",
        /// There is no driver, and the command runs.
        Supervising = "supervising",
        /// The engine has ended several times in a row, and starts again. Its log says why.
        Restarting = "restarting",
        /// Another task of `single` holds the lease.
        StandingBy = "standing-by",
        /// Each file is replaced by a copy, after a holder vanished on NFS. It needs room for the
        /// largest file.
        Shielding = "shielding",
        /// The program is paused, since shared storage has not confirmed its lease.
        Frozen = "frozen",
        /// The holder has stopped renewing its lease, and a takeover follows.
        HolderSilent = "holder-silent",
        /// The holder is silent, and the file system still keeps its lock.
        HolderLocked = "holder-locked",
        /// The holder has died, and a takeover needs your consent.
        HolderVanished = "holder-vanished",
        /// This task's mount cannot tell whether the holder still runs.
        HolderUnseen = "holder-unseen",
        /// A holder has vanished, and the fence hook fails.
        FenceFailed = "fence-failed",
        /// The task waits for `SLOTINIT_WAIT_FOR`.
        AwaitTargets = "await-targets",
        /// The program runs, and does not serve yet.
        AwaitReady = "await-ready",
        /// Two tasks of `single` are on different volumes.
        OtherVolume = "other-volume",
        /// An older task still holds the seat.
        AwaitSeat = "await-seat",
        /// A newer task has the seat. This one takes it back after a rollback.
        Standby = "standby",
        /// A first start waits for the tasks of some slots.
        AwaitSlots = "await-slots",
        /// A first start waits for the expected number of tasks.
        AwaitTasks = "await-tasks",
        /// Tasks without slot numbers must be told how many they are.
        ExpectUnset = "expect-unset",
        /// Every disk is empty, and `SLOTINIT_BOOTSTRAP` is `never`.
        BootstrapForbidden = "bootstrap-forbidden",
        /// The cluster is down, and waits for members whose disks may have the last writes.
        Missing = "missing",
        /// Another task's reports cannot be verified.
        Strangers = "strangers",
        /// Tasks of an earlier release, with failovers of their own, may still run.
        Predecessor = "predecessor",
        /// A recovery is possible, but waits 15 s for tasks that may be starting. An engine
        /// whose primary the agents elect waits 30 s.
        AwaitStragglers = "await-stragglers",
        /// Another task's engine is starting or stopping.
        AwaitEngines = "await-engines",
        /// Another task is finding its position.
        AwaitInspection = "await-inspection",
        /// Another task starts the cluster. Read its reason if this lasts.
        AwaitLeader = "await-leader",
        /// This task waits for the others' consent to start the cluster.
        AwaitPromises = "await-promises",
        /// Members join one at a time, for up to 30 s each. Under a recipe, each waits until the
        /// named member is ready.
        AwaitTurn = "await-turn",
        /// The member is synced, and opens once the others have recorded it. A full disk on one of
        /// them holds this up.
        AwaitListing = "await-listing",
        /// The stop waits until the other members are synced.
        AwaitOthers = "await-others",
        /// The live members have yet to make this seat's last writes durable.
        Ahead = "ahead",
        /// The engine starts as the voter that it was.
        Resuming = "resuming",
        /// The primary adds new members one at a time. Read its reason if this lasts.
        AwaitAdmission = "await-admission",
        /// The primary takes no writes until a majority follows it.
        AwaitReplicas = "await-replicas",
        /// A new cluster opens once its members have their copies.
        AwaitVoters = "await-voters",
        /// The engine applies its own log, to find its position for an election.
        Replaying = "replaying",
        /// The seat has unconfirmed writes that the primary lacks. Their log is copied to
        /// `slotinit.aside`, and the data goes back to before them.
        Rewinding = "rewinding",
        /// This member has won an election, and becomes the primary.
        Promoting = "promoting",
        /// The engine starts again, since a limit such as `max_connections` has changed, or an
        /// administrator has changed what the election sets.
        SettingsChanged = "settings-changed",
        /// The cluster stops for a major upgrade, and the freshest member converts a copy of its
        /// data.
        Upgrading = "upgrading",
        /// Every disk is empty, and the repository gives an error.
        RepositoryFails = "repository-fails",
        /// Every disk is empty, and the repository has backups of this cluster.
        BackupsExist = "backups-exist",
        /// A backup is being restored. `slotinit status` shows how far that is.
        Restoring = "restoring",
        /// A later term has begun. This primary stops, and comes back as a standby.
        Deposed = "deposed",
        /// This task is the witness, and its vote counts.
        Witnessing = "witnessing",
        /// The witness has no vote, since there are not two members with data.
        WitnessIdle = "witness-idle",
        /// The task that is to be the witness has data on its volume.
        WitnessHasData = "witness-has-data",
        /// `SLOTINIT_WITNESS` names none of the tasks that are here.
        NoWitness = "no-witness",
        /// The standby does not follow. The primary goes on alone once the witness has saved that.
        GoingAlone = "going-alone",
        /// Enough members are here, and the engines have yet to choose a primary.
        AwaitElection = "await-election",
        /// There is no primary, since too many members are absent or have lost their data.
        NoMajority = "no-majority",
        /// The cluster serves without some of its voters.
        MembersAbsent = "members-absent",
        /// The engine is cut off. After 10 s it is stopped, and then joins or recovers.
        NoQuorum = "no-quorum",
        /// The engine runs, and gives no answer in time.
        EngineSilent = "engine-silent",
        /// The engine has ended while the task is in a step that does not need it, such as a write
        /// to the volume. It starts again after that step.
        EngineEnded = "engine-ended",
        /// A member that should catch up has received nothing for two minutes.
        Stalled = "stalled",
        /// The engine runs, and a client on the network would be turned away.
        Unreachable = "unreachable",
        /// This seat's log is cut short, so it starts after the others.
        TornLog = "torn-log",
        /// The program of `single` has never run on this local volume.
        UnusedVolume = "unused-volume",
        /// The volume has a file that may be old data.
        Cluttered = "cluttered",
        /// This task saw the cluster serve, and now every disk is empty.
        ClusterVanished = "cluster-vanished",
        /// The volume is too full for the next step.
        NoRoom = "no-room",
        /// A step has failed, and is tried again.
        Failed = "failed",
        /// A volume has a database that slotinit did not create.
        Unadopted = "unadopted",
        /// The seat's record or data cannot be used.
        Unusable = "unusable",
        /// A recovery needs a seat whose data is unreadable or gone.
        Blocked = "blocked",
        /// A volume was copied, and both copies run.
        Twin = "twin",
        /// This volume belongs to another cluster.
        Foreign = "foreign",
        /// The seats belong to two clusters, and neither is live.
        MixedClusters = "mixed-clusters",
        /// No seat has all the writes of the others.
        Forked = "forked",
        /// A member that was given up on has started the old cluster again.
        OutdatedCluster = "outdated-cluster",
        /// Two clusters are live, and both take writes.
        TwoClusters = "two-clusters",
    }
}

impl ReasonCode {
    /// The code at the start of another task's explanation, as its `/ready` gives it.
    pub fn at_start_of(line: &str) -> Option<Self> {
        let (word, _) = line.strip_prefix('[')?.split_once(']')?;
        Some(word.into())
    }

    /// The words of an engine, a hook or a probe can quote data or passwords. So can the text
    /// that goes with a code that this version does not know.
    pub(super) fn may_quote(&self) -> bool {
        matches!(
            self,
            Self::Failed
                | Self::Unusable
                | Self::Unreachable
                | Self::Cluttered
                | Self::FenceFailed
                | Self::AwaitReady
                | Self::AwaitTargets
                | Self::RepositoryFails
                | Self::BackupsExist
                | Self::Other(_)
        )
    }
}
