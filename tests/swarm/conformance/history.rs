//! What `clients/steady` has asked, and what it was told.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::common::until;
use crate::lab::Lab;

pub struct History(PathBuf);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Acknowledged,
    /// The engine said that it did not make the write.
    Failed,
    Unknown,
    /// These two are for the read of a key whose write had been acknowledged.
    Found,
    NotFound,
}

pub struct Operation {
    pub outcome: Outcome,
    pub key: String,
    /// It is 0 for an engine that names none to its clients.
    term: u64,
    server: String,
    pub sent: f64,
    pub answered: f64,
}

impl Operation {
    pub fn parse(line: &str) -> Self {
        let [outcome, key, term, server, sent, answered] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        let outcome = match outcome {
            "acknowledged" => Outcome::Acknowledged,
            "failed" => Outcome::Failed,
            "unknown" => Outcome::Unknown,
            "found" => Outcome::Found,
            "not-found" => Outcome::NotFound,
            _ => panic!("{line}"),
        };
        Self {
            outcome,
            key: key.into(),
            term: term.parse().unwrap(),
            server: server.into(),
            sent: sent.parse().unwrap(),
            answered: answered.parse().unwrap(),
        }
    }
}

impl History {
    pub fn of(lab: &Lab) -> Self {
        Self(lab.dir.join("files/clients/history"))
    }

    /// The keys of a service whose tasks each write so often a second, by these routes.
    pub fn writers(rate: u32, routes: &str) -> Value {
        let line = format!("/clients/steady {rate} {routes}");
        json!({"entrypoint": line.split(' ').collect::<Vec<_>>()})
    }

    /// Acknowledged writes have files of their own, whose growth is cheap to watch.
    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let all = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        all.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
    }

    fn read(&self, extension: &str) -> Vec<Operation> {
        let mut all = Vec::new();
        for text in self.files(extension).iter().map(|path| fs::read_to_string(path).unwrap()) {
            let whole_lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            all.extend(whole_lines.map(Operation::parse));
        }
        all
    }

    pub fn operations(&self) -> Vec<Operation> {
        self.read("acks").into_iter().chain(self.read("others")).collect()
    }

    /// Those of the acknowledged writes.
    pub fn keys(&self) -> impl Iterator<Item = String> + use<> {
        self.read("acks").into_iter().map(|write| write.key)
    }

    /// Waits for about fifty more acknowledged writes.
    #[track_caller]
    pub fn await_more(&self) {
        let bytes =
            || self.files("acks").iter().map(|it| it.metadata().unwrap().len()).sum::<u64>();
        let before = bytes();
        until("writes are acknowledged", || bytes() > before + 4500);
    }
}

/// The terms that had two primaries. A term has one server, which acknowledges no write that was
/// sent after a later term's first acknowledgement.
pub fn rival_terms(history: &[Operation]) -> Vec<u64> {
    let mut terms: BTreeMap<u64, Vec<&Operation>> = BTreeMap::new();
    for write in history.iter().filter(|it| it.outcome == Outcome::Acknowledged) {
        terms.entry(write.term).or_default().push(write);
    }
    let mut last_sent = 0.0;
    terms.retain(|_, writes| {
        let has_rival =
            writes.iter().any(|it| it.server != writes[0].server || it.answered < last_sent);
        last_sent = writes.iter().map(|it| it.sent).fold(last_sent, f64::max);
        has_rival
    });
    terms.into_keys().collect()
}
