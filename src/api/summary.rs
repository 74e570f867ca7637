//! A status in one sentence: is the data safe, and must a person do anything?

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::advice::{self, Advice};
use super::status::{Member, MemberState, Status};
use crate::core::Explanation;
use crate::core::about::About;
use crate::core::backup::Time;
use crate::storage::Kind;

/// Tasks that start closer together than this belong to one deploy.
const ONE_DEPLOY: Duration = Duration::from_secs(30);
/// Settings that still differ after this long may do so for good, through a template.
const UPDATE_GOES_ON: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Safe,
    /// It is not as it should be, and may well mend by itself.
    Watch,
    /// It serves, and needs a person.
    Act,
    Down,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub level: Level,
    pub sentence: String,
    pub advice: Vec<Advice>,
    /// During an update: how many tasks are new, and how many there are.
    pub update: Option<(usize, usize)>,
}

impl Summary {
    pub fn of(status: &Status, now: Time) -> Self {
        let advice = advice::all(status, now);
        let needs_person = advice.iter().any(|advice| advice.is_urgent);
        let (level, data) = state_of_data(status);
        let is_all_here = status.missing_slots.is_empty()
            && status.current().all(|member| member.state != MemberState::Absent);
        let reasons = || status.members.iter().flat_map(|member| &member.reason);
        let (least, action) = if needs_person {
            (Level::Act, "you need to act")
        } else if !is_all_here {
            (Level::Watch, "you need to act only if a member stays missing")
        } else if reasons().any(advice::may_last) {
            (Level::Watch, "you need to act only if a task goes on waiting")
        } else if !reasons().all(Explanation::is_at_rest) {
            (Level::Watch, "slotinit is at work and needs nothing from you")
        } else if !advice.is_empty() {
            (Level::Watch, "there is data that was set aside for you to look at")
        } else {
            (Level::Safe, "there is nothing to do")
        };
        let joint = if level == Level::Safe && least != Level::Safe { "but" } else { "and" };
        Self {
            level: if level == Level::Down || least == Level::Safe { level } else { least },
            sentence: format!("{data}, {joint} {action}."),
            advice,
            update: update(status, now),
        }
    }
}

fn state_of_data(status: &Status) -> (Level, String) {
    let backup = match &status.backups {
        None => " with no backup",
        Some(it) if it.last_backup.is_some() && it.faults().is_empty() => " and in a backup",
        Some(_) => "",
    };
    if status.own().is_some_and(|own| own.engine_version.is_none()) {
        return state_of_program(status, backup);
    }
    let (serving, all) = status.copies();
    let known =
        || status.members.iter().filter(|it| it.serves()).filter_map(|it| it.about.as_ref());
    let hosts: BTreeSet<&String> = known().map(|about| &about.host).collect();
    let is_on_one_host = hosts.len() == 1 && known().count() == serving;
    let is_shared =
        known().filter(|it| it.disk.is_some_and(|disk| disk.is_shared)).count() == serving;
    match serving {
        0 if status.cluster_id.is_none() => {
            (Level::Watch, "The cluster has not started yet".into())
        }
        // The task that answers may be the one that is cut off.
        0 => (Level::Down, "No member in sight takes queries".into()),
        _ if !status.risks().is_empty() => (Level::Act, "Some of your data is at risk".into()),
        _ if is_shared => (
            Level::Safe,
            format!("Your data is on shared storage{backup}, {serving} of {all} members serve"),
        ),
        _ if serving == 1 || is_on_one_host || is_on_one_volume(status) => {
            (Level::Watch, format!("Your data is on only one machine{backup}"))
        }
        _ if serving < all => {
            (Level::Watch, format!("Your data is on {serving} of {all} members{backup}"))
        }
        _ if known().any(|about| about.allows_unsafe) => (
            Level::Safe,
            format!(
                "Your data is on {all} members{backup}, your stack lets a failure lose some of it"
            ),
        ),
        _ if status.backups.is_none() => {
            (Level::Safe, format!("Your data is safe on {all} members, though it has no backup"))
        }
        _ => (Level::Safe, format!("Your data is safe on {all} members{backup}")),
    }
}

/// Only the holder reads the repository. A caller that DNS does not list has a reason and no
/// `about`, and is not believed.
fn state_of_program(status: &Status, backup: &str) -> (Level, String) {
    let is_believed = |member: &&Member| member.about.is_some() || member.reason.is_none();
    if status.primary {
        (Level::Safe, format!("The program serves, its data is on one volume{backup}"))
    } else if status.members.iter().filter(is_believed).any(Member::serves) {
        (Level::Safe, "The program serves in another task, which alone knows of its backups".into())
    } else {
        (Level::Down, "The program does not serve".into())
    }
}

/// A task reports every seat on its local volume, so one of them then has those of all that serve.
fn is_on_one_volume(status: &Status) -> bool {
    let serving = || status.members.iter().filter(|member| member.serves());
    serving().any(|host| {
        let seats = || host.stored.iter().filter(|stored| stored.kind == Kind::Seat);
        seats().count() > 1
            && serving().all(|it| seats().any(|seat| Some(&seat.name) == it.name.as_ref()))
    })
}

/// Swarm tells a task nothing of an update. It shows as later tasks that differ from earlier ones.
fn update(status: &Status, now: Time) -> Option<(usize, usize)> {
    type Task<'a> = (&'a About, &'a Option<String>);
    let tasks =
        status.members.iter().filter_map(|it| Some((it.about.as_ref()?, &it.engine_version)));
    let newest: Task = tasks.clone().max_by_key(|(about, _)| about.started)?;
    let is_recent = now < newest.0.started.plus(UPDATE_GOES_ON);
    let (new, old): (Vec<Task>, Vec<Task>) = tasks.partition(|(about, engine)| {
        (&about.slotinit_version, *engine) == (&newest.0.slotinit_version, newest.1)
            && (about.settings == newest.0.settings || !is_recent)
    });
    let last_old = old.iter().map(|(about, _)| about.started).max()?;
    let is_later = |(about, _): &Task| about.started > last_old.plus(ONE_DEPLOY);
    new.iter()
        .all(is_later)
        .then_some((new.len(), status.current().count() + status.missing_slots.len()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::backup::BackupState;
    use crate::core::{ClusterId, Reason};
    use crate::storage::Stored;

    fn cluster() -> Status {
        let member = |number: u32| Member {
            name: Some(format!("db-{number}")),
            this: number == 1,
            state: MemberState::Synced,
            engine_version: Some("1.0".into()),
            reason: Some(Reason::Serving { members: 3 }.explain()),
            about: Some(About {
                host: format!("node{number}"),
                container: Some(format!("shop_db.{number}.x")),
                ..About::default()
            }),
            ..Member::default()
        };
        Status {
            cluster_id: Some(ClusterId(1)),
            members: [1, 2, 3].map(member).into(),
            ..Status::default()
        }
    }

    fn after(change: impl FnOnce(&mut Status)) -> Summary {
        let mut status = cluster();
        change(&mut status);
        Summary::of(&status, Time(100))
    }

    fn stopped_with(reason: Explanation) -> Summary {
        after(|status| {
            for member in &mut status.members {
                (member.state, member.reason) = (MemberState::Stopped, Some(reason.clone()));
            }
        })
    }

    #[test]
    fn only_a_whole_cluster_on_several_disks_is_called_safe() {
        let whole = after(|_| {});
        assert_eq!(whole.level, Level::Safe);
        assert_eq!(
            whole.sentence,
            "Your data is safe on 3 members, though it has no backup, and there is nothing to do."
        );

        let short = after(|status| status.members[2].state = MemberState::Absent);
        assert_eq!(short.level, Level::Watch);
        assert!(short.sentence.starts_with("Your data is on 2 of 3 members"));
        assert_eq!(
            short.advice[0].command.as_ref().unwrap().line,
            "docker service ps --no-trunc shop_db"
        );

        let seat = |name: &str| Stored {
            kind: Kind::Seat,
            name: name.into(),
            path: name.into(),
            bytes: 1,
            changed: 0,
            why: None,
        };
        let crowded =
            after(|status| status.members[0].stored = ["db-1", "db-2", "db-3"].map(seat).into());
        assert_eq!(crowded.level, Level::Watch);
        assert!(crowded.sentence.starts_with("Your data is on only one machine"));

        let change_about = |change: fn(&mut About)| {
            after(|status| status.members.iter_mut().flat_map(|it| &mut it.about).for_each(change))
                .sentence
        };
        assert!(change_about(|about| about.host.clear()).contains("only one machine"));
        assert!(!change_about(|about| about.allows_unsafe = true).contains("safe"));
    }

    #[test]
    fn a_member_that_takes_a_copy_on_a_new_disk_needs_nobody() {
        let copying = after(|status| {
            let old =
                Member { state: MemberState::Absent, reason: None, ..status.members[2].clone() };
            status.members[0].reason =
                Some(Reason::MembersAbsent { absent: vec!["db-3@1".into()], members: 3 }.explain());
            (status.members[2].state, status.members[2].reason) =
                (MemberState::Empty, Some(Reason::CatchingUp.explain()));
            status.members.push(old);
        });
        assert!(copying.advice.is_empty());
        assert!(
            copying.sentence.contains("2 of 3")
                && copying.sentence.contains("needs nothing from you")
        );
    }

    #[test]
    fn a_backup_that_fails_is_not_counted_and_needs_a_person() {
        let with = |failures: Vec<String>| {
            let last_backup = Some(Time(1));
            after(|status| {
                status.backups =
                    Some(BackupState { last_backup, failures, ..BackupState::default() })
            })
        };
        assert!(with(Vec::new()).sentence.contains("and in a backup"));
        let failing = with(vec!["it is full".into()]);
        assert_eq!(failing.level, Level::Act);
        assert_eq!(failing.sentence, "Your data is safe on 3 members, but you need to act.");
    }

    #[test]
    fn an_outage_gives_its_command_once_with_the_place_and_without_consent() {
        let summary = stopped_with(Reason::NoMajority { absent: vec!["a$(id)".into()] }.explain());
        assert_eq!((summary.level, summary.advice.len()), (Level::Down, 1));
        let command = summary.advice[0].command.as_ref().unwrap();
        assert_eq!(command.line, "docker exec shop_db.1.x slotinit recover --without 'a$(id)'");
        assert!(command.asks_first && command.host.as_deref() == Some("node1"));
    }

    #[test]
    fn no_command_is_offered_that_chooses_a_side_starts_empty_or_runs_a_program() {
        let remedy = Some("`slotinit recover --without a --yes`".into());
        let forged = Explanation { remedy, ..Reason::Blocked { seats: Vec::new() }.explain() };
        for reason in
            [Reason::Twin { seat: "a".into() }.explain(), Reason::ClusterVanished.explain(), forged]
        {
            assert_eq!(stopped_with(reason).advice[0].command, None);
        }
    }

    #[test]
    fn a_tables_name_never_becomes_a_command() {
        let remedy = "ALTER TABLE `slotinit discard --yes`".into();
        let risk = crate::core::report::Risk { code: String::new(), text: String::new(), remedy };
        assert_eq!(after(|status| status.members[0].risks.push(risk)).advice[0].command, None);
    }

    #[test]
    fn a_wait_that_may_never_end_is_not_said_to_need_nothing() {
        let waiting = stopped_with(Reason::AwaitReady { why: "no port".into() }.explain());
        assert!(waiting.sentence.ends_with("only if a task goes on waiting."));
    }

    #[test]
    fn an_update_shows_as_later_tasks_with_other_settings() {
        let with_new_task = |started| {
            after(|status| {
                let about = status.members[1].about.as_mut().unwrap();
                (about.settings, about.started) = (Some("new".into()), Time(started));
            })
        };
        assert_eq!([after(|_| {}).update, with_new_task(5).update], [None, None]);
        assert_eq!(with_new_task(90).update, Some((1, 3)));
    }
}
