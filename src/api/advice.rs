//! What a person should do about a status, with the command for it and the place to run that.

use bytesize::ByteSize;
use serde::Serialize;

use super::status::{Member, MemberState, Status};
use crate::core::backup::Time;
use crate::core::{Explanation, ReasonCode};
use crate::storage::Kind;

/// A remedy comes from a peer, and so may offer no other command. `bootstrap` is left out too,
/// since it is never the first thing to try.
const OFFERED: [&str; 8] =
    ["adopt", "backup", "discard", "forget", "prune", "read-aside", "recover", "restore"];
/// These only say what is at stake, until they get `--yes`.
const ASK_FIRST: [&str; 5] = ["discard", "forget", "prune", "recover", "restore"];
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
    let mut all = Vec::new();
    // An absent voter's place goes to the member that is catching up, if that replaces it.
    let is_copying =
        status.members.iter().flat_map(|it| &it.reason).any(Explanation::is_catching_up);
    let may_mend = |reason: &Explanation| is_copying && reason.code == ReasonCode::MembersAbsent;
    if let Some(reason) = member.reason.as_ref().filter(|it| it.needs_help_now() && !may_mend(it)) {
        // A command for one container would choose a side, and that is for the person to do.
        let has_sides = matches!(
            reason.code,
            ReasonCode::Twin
                | ReasonCode::Forked
                | ReasonCode::MixedClusters
                | ReasonCode::OutdatedCluster
                | ReasonCode::TwoClusters
        );
        let advice = match &reason.remedy {
            Some(remedy) => advise(member, true, reason.text.clone(), remedy),
            None => Advice {
                command: docker(member, "logs --tail 100"),
                ..advise(member, true, format!("{name}: {}", reason.text), "Its log has the cause")
            },
        };
        all.push(Advice { command: advice.command.filter(|_| !has_sides), ..advice });
    }
    all.extend(
        member.risks.iter().map(|risk| advise(member, true, risk.text.clone(), &risk.remedy)),
    );
    if let Some(disk) = member.about.as_ref().and_then(|about| about.disk)
        && disk.free_bytes < LITTLE_ROOM.min(disk.total_bytes / 10)
    {
        let problem = format!("The volume of {name} has only {} free", ByteSize(disk.free_bytes));
        all.push(advise(member, true, problem, "Enlarge it, or free space on its disk"));
    }
    // Nobody should think of pruning while the cluster lacks a copy.
    let (serving, wanted) = status.copies();
    let is_whole = serving == wanted;
    for aside in member.stored.iter().filter(|stored| stored.kind == Kind::SetAside && is_whole) {
        let problem = format!("{} of data is set aside, as {}", ByteSize(aside.bytes), aside.name);
        let remedy = "Once you are sure that you need nothing from it, delete it with `slotinit \
                      prune`. Until then, `slotinit read-aside` opens it";
        all.push(advise(member, false, problem, remedy));
    }
    all
}

fn of_backups(status: &Status, now: Time) -> Vec<Advice> {
    let Some(backups) = &status.backups else { return Vec::new() };
    let Some(member) = status.members.iter().find(|it| it.serves()) else { return Vec::new() };
    let overdue = backups.is_overdue(now).then(|| "a backup or its test is overdue".to_owned());
    let advise = |fault| {
        let remedy = "Mend the cause. `slotinit backup` tries at once, and says how it went";
        advise(member, true, format!("The backups are at risk: {fault}"), remedy)
    };
    backups.faults().into_iter().chain(overdue).map(advise).collect()
}

fn of_absence(status: &Status) -> Option<Advice> {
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
        remedy: "That is usual for a moment in an update. If it lasts, find out why its task does not run".into(),
        command,
    })
}

fn advise(member: &Member, is_urgent: bool, problem: String, remedy: &str) -> Advice {
    Advice { is_urgent, problem, remedy: remedy.into(), command: named_in(remedy, member) }
}

/// The first command of slotinit's that the remedy names, for this member's task.
fn named_in(remedy: &str, member: &Member) -> Option<Command> {
    let (_, rest) = remedy.split_once("`slotinit ")?;
    let words: Vec<&str> = rest.split_once('`')?.0.split(' ').collect();
    if !OFFERED.contains(&words[0]) {
        return None;
    }
    let inside = format!("slotinit {}", shlex::try_join(words.iter().copied()).ok()?);
    let exec = docker(member, "exec")?;
    Some(Command {
        line: format!("{} {inside}", exec.line),
        inside: Some(inside),
        asks_first: ASK_FIRST.contains(&words[0]),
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
