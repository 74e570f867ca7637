//! The operator's commands, and the reasons for which one is refused.

use bytesize::ByteSize;

use super::node::Lifecycle;
use super::seat;
use super::turn::Turn;
use super::volume::{Kind, Stored};

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub action: Action,
    /// Without this confirmation, a command that can lose data only says what is at stake.
    pub yes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Without names, it consents to a takeover.
    Recover {
        without: Vec<String>,
    },
    Handover {
        name: Option<String>,
    },
    Adopt,
    Discard,
    Forget {
        name: String,
    },
    Prune,
    Upgrade {
        undo: bool,
    },
    /// `what` names the backup and its time. With `is_ready`, its data is in the seat.
    Restore {
        what: String,
        is_ready: bool,
    },
    Bootstrap,
}

/// Why a command has changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Refusal {
    #[error("{stake}\nNothing has changed. Add --yes to go ahead.")]
    Unconfirmed { stake: String },
    /// The engine has given the reason, and what to do instead.
    #[error("{0}")]
    EngineCannot(&'static str),
    #[error("the task is stopping")]
    Stopping,
    #[error(
        "the task was told to stop during the command, which may have taken effect all the same. \
         See `slotinit status` in the next task"
    )]
    Interrupted,
    #[error("this task has no seat. Run the command in another task")]
    NoSeat,
    #[error("this task is the witness, which holds no data. Run the command in another task")]
    IsWitness,
    #[error("the volume is busy. Try again")]
    VolumeBusy,
    #[error("no seat is named {name}. Use one of: {known}")]
    UnknownName { name: String, known: String },
    #[error("several seats are named {name}. Use one of: {known}")]
    AmbiguousName { name: String, known: String },

    #[error("there is nothing to recover: {0} is live")]
    IsLive(String),
    #[error(
        "a majority is here with its data, so the engine elects a leader unaided, and force could \
         only lose writes. If a member's data is damaged, run `slotinit discard` there first"
    )]
    MajorityIsHere,
    #[error(
        "no takeover waits for consent here. To start a cluster although seats are missing, name \
         them with --without"
    )]
    NoTakeover,

    #[error("no task here has data to adopt")]
    NothingToAdopt,
    #[error("this data is in no seat yet. Run `slotinit adopt` first")]
    NotAdopted,
    #[error(
        "without {0}, too few members are synced to be a majority, and the cluster would stop. \
         Bring the others back first, or `slotinit forget` those that are gone"
    )]
    NeededForMajority(String),

    #[error("run this on a synced member. To start a cluster without {0}, use `slotinit recover`")]
    NotSynced(String),
    #[error("no cluster serves. To start one without {0}, use `slotinit recover --without {0}`")]
    NoCluster(String),
    #[error("run this in a member that serves, which can ask its engine first")]
    NotServing,
    #[error("a task still holds {0}. Scale the service down first")]
    StillHeld(String),
    #[error("{0} is no member")]
    NoMember(String),
    #[error("this volume has no free seat named {0}. `slotinit status` lists them")]
    NoFreeSeat(String),

    #[error("no member is the primary just now")]
    NoPrimary,
    #[error("there is no such member to take the role. These serve: {0}")]
    NoSuccessor(String),

    #[error("only a new image upgrades this engine. Update the service")]
    NoUpgrade,
    #[error("run this in the primary's task, which `slotinit status` names")]
    NotThePrimary,
    #[error(
        "every member must be synced, and have an image with the same versions. Wait until the \
         service's update has ended, or `slotinit forget` the members that are gone"
    )]
    NotAllAlike,

    #[error("a restore is under way already. Follow it with `slotinit status --watch`")]
    RestoreUnderWay,
    /// The text is a reason with its remedy.
    #[error("nothing has changed, since no cluster could start just now: {0}")]
    NotNow(String),
    #[error(
        "this is for empty disks, and {0} has data or has been a member. See `slotinit status`"
    )]
    NotEmpty(String),

    #[error("this command is for clusters, and the driver is `single`")]
    ForClusters,
    #[error("this driver has one seat. Leave out --without")]
    OneSeat,
    #[error("there is nothing to recover: this task has the seat")]
    HasSeat,
    #[error("the program runs on another volume. Stop that task first")]
    RunsElsewhere,
    #[error("no task holds the seat just now")]
    NoHolder,
    #[error("run this in {0}, or in the task that is to take over")]
    NotTheHolder(String),
    #[error(
        "no such standby has asked for the seat, so {0} keeps it. `slotinit status` lists them"
    )]
    NoStandby(String),
}

/// `stake` says what the command would risk.
pub(super) fn confirm(yes: bool, stake: String) -> Result<(), Refusal> {
    if yes { Ok(()) } else { Err(Refusal::Unconfirmed { stake }) }
}

/// Lines up the deletion of all that is set aside, and returns the reply for after that.
pub(super) fn prune<L: Lifecycle>(
    mut stored: Vec<Stored>,
    yes: bool,
    turn: &mut Turn<L>,
) -> Result<String, Refusal> {
    stored.retain(|it| it.kind == Kind::SetAside);
    if stored.is_empty() {
        return Ok("nothing is set aside on this volume".into());
    }
    let list: Vec<String> =
        stored.iter().map(|it| format!("{} ({})", it.path, ByteSize(it.bytes))).collect();
    confirm(
        yes,
        format!(
            "This deletes data that may hold writes which the cluster lacks:\n{}",
            list.join("\n")
        ),
    )?;
    for aside in &stored {
        turn.run(seat::prune(&aside.name));
    }
    Ok(format!("deleted {}", list.join(", ")))
}
