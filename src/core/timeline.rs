//! What has happened in a cluster, for people to read. No choice depends on it.
//!
//! Each task notes its own events, and takes over those of its peers. Merging gives the same
//! result in any order, so all tasks come to the same timeline.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};

use super::notice::Notice;
use super::words::words;
use super::{Explanation, LONGEST_NAME, ReasonCode};

const MOST_EVENTS: usize = 200;
const LONGEST_TEXT: usize = 300;
/// Events from a clock that runs further ahead would push all true ones out.
const MOST_AHEAD: SignedDuration = SignedDuration::from_hours(24);
/// One question without an answer is no event.
const LEAST_ABSENCE: SignedDuration = SignedDuration::from_millis(4500);

words! {
    #[derive(PartialOrd, Ord)]
    EventKind {
        Start = "start",
        Stop = "stop",
        Absence = "absence",
        Bootstrap = "bootstrap",
        Election = "election",
        Recovery = "recovery",
        Restart = "restart",
        SetAside = "set-aside",
        Trouble = "trouble",
        Command = "command",
    }
}

/// Its text follows the member's name, and quotes no engine, hook or probe.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    /// By the clock of the task that noted it.
    pub time: Timestamp,
    pub member: String,
    pub kind: EventKind,
    pub text: String,
}

impl Event {
    /// Every peer notes an absence, and a task notes a reason each time that it comes back to it.
    fn repeats(&self, earlier: &Self) -> bool {
        let within = match self.kind {
            EventKind::Absence => SignedDuration::from_secs(15),
            EventKind::Trouble | EventKind::Bootstrap => SignedDuration::from_hours(1),
            _ => SignedDuration::ZERO,
        };
        // After its code, a trouble's text can have figures that change.
        let gist = |event: &Self| event.text.find(']').unwrap_or(event.text.len());
        (&self.member, &self.text[..gist(self)])
            == (&earlier.member, &earlier.text[..gist(earlier)])
            && self.time.duration_since(earlier.time) <= within
    }
}

/// Returns the latest of these events, each once, with the oldest first.
pub fn merge(events: impl IntoIterator<Item = Event>, now: Timestamp) -> Vec<Event> {
    let mut events: Vec<Event> = events.into_iter().collect();
    events.retain(|event| event.time.duration_since(now) < MOST_AHEAD);
    events.sort();
    events.drain(..events.len().saturating_sub(2 * MOST_EVENTS));
    let mut kept: Vec<Event> = Vec::new();
    for mut event in events {
        event.member = event.member.chars().take(LONGEST_NAME).collect();
        event.text = event.text.chars().take(LONGEST_TEXT).collect();
        if !kept.iter().any(|earlier| event.repeats(earlier)) {
            kept.push(event);
        }
    }
    kept.split_off(kept.len().saturating_sub(MOST_EVENTS))
}

pub fn of_notice(notice: &Notice) -> Option<(EventKind, String)> {
    Some(match notice {
        Notice::Primary { leads: true } => (EventKind::Election, "became the primary".into()),
        Notice::HandingOver { to } => (EventKind::Election, format!("began a handover to {to}")),
        Notice::Recovered => {
            (EventKind::Recovery, "started the cluster again from its data".into())
        }
        Notice::EngineCrashed => {
            (EventKind::Restart, "lost its engine, which ended unasked".into())
        }
        Notice::EngineHangs => (EventKind::Restart, "restarted its engine, which hung".into()),
        Notice::Forgetting { name } => {
            (EventKind::Command, format!("began to remove {name}, which had left"))
        }
        Notice::Obeyed { done } => (EventKind::Command, format!("was given a command: {done}")),
        _ => return None,
    })
}

pub fn of_reason(reason: &Explanation) -> Option<(EventKind, String)> {
    let (kind, text) = match reason.code {
        ReasonCode::Bootstrapping => (EventKind::Bootstrap, "began a new cluster"),
        ReasonCode::Running => (EventKind::Election, "began to serve the program"),
        ReasonCode::NoQuorum => (EventKind::Trouble, "was cut off from the cluster"),
        // These are part of each first start, or follow from an absence that is noted already.
        ReasonCode::AwaitSlots | ReasonCode::AwaitTasks | ReasonCode::MembersAbsent => return None,
        _ if reason.needs_help_now() => {
            let Explanation { code, text, .. } = reason.clone().without_raw_text();
            return Some((EventKind::Trouble, format!("needed help: [{code}] {text}")));
        }
        _ => return None,
    };
    Some((kind, text.into()))
}

/// Notices the peers that fall silent, since those cannot say so themselves.
#[derive(Default)]
pub struct Attendance {
    /// Each peer's name, and when it was last here. An absence has that time, so that it comes
    /// before the election that it causes.
    expected: BTreeMap<IpAddr, (String, Timestamp)>,
    /// Where each peer was when its absence was noted.
    absent: BTreeMap<String, IpAddr>,
}

impl Attendance {
    /// A task that has lost most of its peers is likely cut off itself, and so notes nothing.
    pub fn take(&mut self, here: BTreeMap<IpAddr, String>, now: Timestamp) -> Vec<Event> {
        let event = |time, member: &str, text: &str| Event {
            time,
            member: member.into(),
            kind: EventKind::Absence,
            text: text.into(),
        };
        let mut events = Vec::new();
        for (address, name) in &here {
            if self.absent.remove(name) == Some(*address) {
                events.push(event(now, name, "answered again"));
            }
            self.expected.insert(*address, (name.clone(), now));
        }
        let sees_most = 2 * (here.len() + 1) > self.expected.len() + 1;
        self.expected.retain(|address, (name, last_here)| {
            let may_be_slow = now.duration_since(*last_here) < LEAST_ABSENCE;
            if !may_be_slow && sees_most {
                events.push(event(*last_here, name, "stopped answering"));
                self.absent.insert(name.clone(), *address);
            }
            may_be_slow
        });
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::Reason;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn event(second: i64, kind: EventKind) -> Event {
        Event { time: at(second), member: "a".into(), text: kind.to_string(), kind }
    }

    #[test]
    fn two_timelines_merge_to_the_same_in_either_order_and_keep_the_latest() {
        let of = |parity: i64| (0..150).map(move |it| event(2 * it + parity, EventKind::Start));
        let merged = merge(of(0).chain(of(1)), at(300));
        assert_eq!(merged, merge(of(1).chain(of(0)).chain(merged.clone()), at(300)));
        assert_eq!((merged.len(), merged[0].time, merged[199].time), (200, at(100), at(299)));
    }

    #[test]
    fn an_absence_that_two_peers_saw_is_one_event_and_a_wild_clock_adds_none() {
        let seen = [10, 12, 60, 999_999].map(|second| event(second, EventKind::Absence));
        let times: Vec<_> = merge(seen, at(100)).iter().map(|event| event.time).collect();
        assert_eq!(times, [at(10), at(60)]);
    }

    #[test]
    fn only_a_task_that_sees_most_of_its_peers_notes_an_absence() {
        let after = |rounds: &[&[u8]]| {
            let mut attendance = Attendance::default();
            let rounds = rounds.iter().zip(0_i64..).flat_map(|(here, round)| {
                let here = here.iter().map(|it| ([10, 0, 0, *it].into(), format!("db-{it}")));
                attendance.take(here.collect(), at(2 * round))
            });
            rounds.map(|it| format!("{} {}", it.member, it.text)).collect::<Vec<_>>()
        };
        let gone_and_back = after(&[&[1, 2], &[1], &[1], &[1], &[1, 2]]);
        assert_eq!(gone_and_back, ["db-2 stopped answering", "db-2 answered again"]);
        assert!(after(&[&[1, 2], &[1], &[1, 2], &[1, 2]]).is_empty());
        assert!(after(&[&[1, 2], &[], &[], &[], &[1, 2]]).is_empty());
    }

    #[test]
    fn a_trouble_whose_figures_change_is_one_event() {
        let full = |free_mib| {
            let reason = Reason::NoRoom { needed_mib: 9, free_mib, can_prune: false };
            Event {
                text: of_reason(&reason.explain()).unwrap().1,
                ..event(free_mib as i64, EventKind::Trouble)
            }
        };
        assert_eq!(merge([1, 2, 3].map(full), at(9)).len(), 1);
    }

    #[test]
    fn no_event_quotes_an_engine() {
        let (_, text) = of_reason(&Reason::Failed { error: "hunter2".into() }.explain()).unwrap();
        assert!(text.contains("[failed]") && !text.contains("hunter2"));
    }
}
