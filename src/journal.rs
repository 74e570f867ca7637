//! This task's copy of the cluster's timeline. Like the log, it takes a note from anywhere.

use std::sync::{LazyLock, Mutex};

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use crate::core::Explanation;
use crate::core::timeline::{self, Event, EventKind};

static JOURNAL: LazyLock<watch::Sender<Journal>> =
    LazyLock::new(|| watch::Sender::new(Journal::of(Vec::new())));

/// The name under which this task notes its own events.
static MEMBER: Mutex<String> = Mutex::new(String::new());

pub struct Journal {
    pub events: Vec<Event>,
    /// The hash of their JSON, by which two tasks know whether they have the same.
    pub stamp: String,
}

impl Journal {
    fn of(events: Vec<Event>) -> Self {
        let mut journal = Self { events, stamp: String::new() };
        journal.stamp = stamp(journal.json().as_bytes());
        journal
    }

    pub fn json(&self) -> String {
        serde_json::to_string(&self.events).expect("an event is plain data")
    }
}

pub fn stamp(json: &[u8]) -> String {
    hex::encode(&Sha256::digest(json)[..16])
}

pub fn read() -> watch::Ref<'static, Journal> {
    JOURNAL.borrow()
}

pub fn subscribe() -> watch::Receiver<Journal> {
    JOURNAL.subscribe()
}

pub fn merge(more: Vec<Event>) {
    JOURNAL.send_if_modified(|journal| {
        let all = timeline::merge(journal.events.iter().cloned().chain(more), Timestamp::now());
        let is_news = all != journal.events;
        if is_news {
            *journal = Journal::of(all);
        }
        is_news
    });
}

pub fn set_member(name: &str) {
    name.clone_into(&mut MEMBER.lock().expect("a panic ends the process"));
}

pub fn note(kind: EventKind, text: &str) {
    let member = MEMBER.lock().expect("a panic ends the process").clone();
    merge(vec![Event { time: now(), member, kind, text: text.into() }]);
}

pub fn note_reason(reason: &Explanation) {
    timeline::of_reason(reason).into_iter().for_each(|(kind, text)| note(kind, &text));
}

/// It is as exact as the JSON, so that an event equals its copy from a peer.
pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).expect("it has just been a time")
}
