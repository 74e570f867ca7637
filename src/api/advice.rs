//! What a person should do about a status, with the command for it and the place to run that.

use bytesize::ByteSize;
use serde::Serialize;

use super::status::{Member, MemberState, Status};
use crate::core::backup::Time;
use crate::core::{Explanation, ReasonCode};
use crate::storage::Kind;

/// A volume has little room with less than this free, if that is also under a tenth of it.
const LITTLE_ROOM: u64 = 4 << 30;

#[derive(Debug, PartialEq, Serialize)]
pub struct Advice {
    /// Nothing but a person will end the problem.
    pub is_urgent: bool,
    pub problem: String,
    pub remedy: String,
    pub command: Option<Command>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Command {
    /// For a shell on `host`.
    pub line: String,
    /// `None` stands for any manager of the Swarm.
    pub host: Option<String>,
    /// The same for a console in the container, unless it is a command of Docker's.
    pub inside: Option<String>,
    pub container: Option<String>,
    /// It only says what is at stake, until it gets `--yes`.
    pub asks_first: bool,
}

/// The most pressing comes first, and what several members say comes once.
pub fn all(status: &Status, now: Time) -> Vec<Advice> {
    let mut members: Vec<&Member> = status.members.iter().collect();
    members.sort_by_key(|member| !member.this);
    let of_members = members.iter().flat_map(|member| of_member(member, status));
    let mut all: Vec<Advice> = Vec::new();
    for advice in of_members.chain(of_backups(status, now)).chain(of_absence(status)) {
        if !all.iter().any(|it| (&it.problem, &it.remedy) == (&advice.problem, &advice.remedy)) {
            all.push(advice);
        }
    }
    all.sort_by_key(|advice| !advice.is_urgent);
    all
}

fn of_member(member: &Member, status: &Status) -> Vec<Advice> {
    let name = member.label();
    let mut all =
        Vec::from_iter(member.reason.as_ref().and_then(|it| of_reason(it, member, status)));
    all.extend(member.risks.iter().map(|risk| advise(true, risk.text.clone(), &risk.remedy, None)));
    if let Some(disk) = member.about.as_ref().and_then(|about| about.disk)
        && disk.free_bytes < LITTLE_ROOM.min(disk.total_bytes / 10)
    {
        let problem = format!("The volume of {name} has only {} free", ByteSize(disk.free_bytes));
        all.push(advise(true, problem, "Enlarge it, or free space on its disk", None));
    }
    // Nobody should think of pruning while the cluster lacks a copy.
    let (serving, wanted) = status.copies();
    for aside in member.stored.iter().filter(|it| it.kind == Kind::SetAside && serving == wanted) {
        let problem = format!("{} of data is set aside, as {}", ByteSize(aside.bytes), aside.name);
        let remedy = "`slotinit read-aside` opens it. Once you need nothing from it, delete it";
        all.push(advise(false, problem, remedy, in_task(member, &["prune"], true)));
    }
    all
}

/// The command follows from the reason's code. A text can quote anything, so only the names of
/// absent members are taken from it. No command chooses a side, discards data or starts empty.
fn of_reason(reason: &Explanation, member: &Member, status: &Status) -> Option<Advice> {
    use ReasonCode::*;
    let log = || docker(member, "logs --tail 100");
    if may_last(reason) {
        let remedy =
            format!("If that lasts: {}", reason.remedy.as_deref().unwrap_or("Read its log"));
        return Some(advise(false, reason.text.clone(), &remedy, log()));
    }
    // An absent voter's place goes to the member that is catching up, if that replaces it.
    let is_copying =
        status.members.iter().flat_map(|it| &it.reason).any(Explanation::is_catching_up);
    if !reason.needs_help_now() || (is_copying && reason.code == MembersAbsent) {
        return None;
    }
    let Some(remedy) = &reason.remedy else {
        return Some(advise(
            true,
            format!("{}: {}", member.label(), reason.text),
            "Its log has the cause",
            log(),
        ));
    };
    let with_names = |start: &str| {
        let names =
            remedy.split_once(&format!("`slotinit {start} "))?.1.split_once('`')?.0.split(' ');
        let words: Vec<&str> = start.split(' ').chain(names.clone()).collect();
        in_task(member, &words, true).filter(|_| names.clone().all(|name| !name.starts_with('-')))
    };
    let command = match reason.code {
        Missing | NoMajority | AwaitReplicas | TornLog | Blocked => with_names("recover --without"),
        MembersAbsent => with_names("forget"),
        HolderVanished | HolderUnseen | FenceFailed | UnusedVolume => {
            in_task(member, &["recover"], true)
        }
        BackupsExist => in_task(member, &["restore"], true),
        Unadopted => in_task(member, &["adopt"], false),
        Stalled | Unusable | Unreachable => log(),
        _ => None,
    };
    Some(advise(true, reason.text.clone(), remedy, command))
}

/// Whether this is usual for a moment, and yet may never end by itself.
pub fn may_last(reason: &Explanation) -> bool {
    use ReasonCode::*;
    matches!(
        reason.code,
        AwaitSlots
            | AwaitTasks
            | AwaitVoters
            | AwaitReady
            | AwaitTargets
            | AwaitListing
            | AwaitSeat
            | Restarting
            | EngineSilent
            | NoQuorum
            | Other(_)
    )
}

fn of_backups(status: &Status, now: Time) -> Vec<Advice> {
    let Some(backups) = &status.backups else { return Vec::new() };
    let Some(member) = status.members.iter().find(|it| it.serves()) else { return Vec::new() };
    let overdue = backups.is_overdue(now).then(|| "a backup or its test is overdue".to_owned());
    let advise = |fault| {
        let remedy = "Mend the cause. `slotinit backup` tries at once, and says how it went";
        advise(
            true,
            format!("The backups are at risk: {fault}"),
            remedy,
            in_task(member, &["backup"], false),
        )
    };
    backups.faults().into_iter().chain(overdue).map(advise).collect()
}

pub fn of_absence(status: &Status) -> Option<Advice> {
    let absent = status.current().filter(|member| member.state == MemberState::Absent);
    let slots = status.missing_slots.iter().map(|slot| format!("slot {slot}"));
    let names: Vec<String> = absent.map(Member::label).chain(slots).collect();
    let service = status.own()?.about.as_ref().and_then(|about| about.service());
    let command = service.and_then(quote).map(|service| Command {
        line: format!("docker service ps --no-trunc {service}"),
        host: None,
        inside: None,
        container: None,
        asks_first: false,
    });
    (!names.is_empty()).then(|| Advice {
        is_urgent: false,
        problem: format!("No task answers for {}", names.join(", ")),
        remedy: "If its node is gone for good, add one with the image and the label. If not, its task should be \
                 back in a moment, and Swarm says why it is not".into(),
        command,
    })
}

fn advise(is_urgent: bool, problem: String, remedy: &str, command: Option<Command>) -> Advice {
    Advice { is_urgent, problem, remedy: remedy.into(), command }
}

fn in_task(member: &Member, words: &[&str], asks_first: bool) -> Option<Command> {
    let inside = format!("slotinit {}", shlex::try_join(words.iter().copied()).ok()?);
    let exec = docker(member, "exec")?;
    Some(Command {
        line: format!("{} {inside}", exec.line),
        inside: Some(inside),
        asks_first,
        ..exec
    })
}

fn docker(member: &Member, verb: &str) -> Option<Command> {
    let about = member.about.as_ref();
    let container = about.and_then(|about| about.container.clone());
    Some(Command {
        line: format!("docker {verb} {}", quote(container.as_deref().unwrap_or("CONTAINER"))?),
        host: Some(about.map_or_else(|| member.label(), |about| about.host.clone())),
        inside: None,
        container,
        asks_first: false,
    })
}

/// `None` for a name that a command would take for an option.
fn quote(name: &str) -> Option<String> {
    shlex::try_quote(name).ok().filter(|_| !name.starts_with('-')).map(Into::into)
}
