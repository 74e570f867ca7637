//! The writes that `clients/steady` has had acknowledged.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::common::until;
use crate::lab::Lab;

pub struct Acks(PathBuf);

struct Ack {
    key: String,
    term: u64,
    server: String,
    sent: f64,
    answered: f64,
}

impl Acks {
    pub fn of(lab: &Lab) -> Self {
        Self(lab.dir.join("files/clients/acks"))
    }

    /// The keys of a service whose tasks each write so often a second, by these routes.
    pub fn writers(rate: u32, routes: &str) -> Value {
        let line = format!("/clients/steady {rate} {routes}");
        json!({"entrypoint": line.split(' ').collect::<Vec<_>>()})
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    fn all(&self) -> Vec<Ack> {
        let parse = |line: &str| {
            let [key, term, server, sent, answered] =
                line.strip_suffix('\n')?.split(' ').collect::<Vec<_>>()[..]
            else {
                panic!("{line}")
            };
            let (sent, answered) = (sent.parse().unwrap(), answered.parse().unwrap());
            Some(Ack {
                key: key.into(),
                term: term.parse().unwrap(),
                server: server.into(),
                sent,
                answered,
            })
        };
        let of = |path| {
            fs::read_to_string(path)
                .unwrap()
                .split_inclusive('\n')
                .filter_map(parse)
                .collect::<Vec<_>>()
        };
        self.files().flat_map(of).collect()
    }

    pub fn keys(&self) -> impl Iterator<Item = String> + use<> {
        self.all().into_iter().map(|ack| ack.key)
    }

    /// Waits for about fifty more.
    #[track_caller]
    pub fn await_more(&self) {
        let bytes = || self.files().map(|path| path.metadata().unwrap().len()).sum::<u64>();
        let before = bytes();
        until("writes are acknowledged", || bytes() > before + 4000);
    }

    /// The times of the answers, in order.
    pub fn times(&self) -> Vec<f64> {
        let mut times: Vec<f64> = self.all().iter().map(|ack| ack.answered).collect();
        times.sort_by(f64::total_cmp);
        times
    }

    /// A term has one server, which acknowledges no write that was sent after a later term's first
    /// acknowledgement. Returns the number of terms.
    pub fn assert_one_primary_at_a_time(&self) -> usize {
        let mut terms: BTreeMap<u64, Vec<Ack>> = BTreeMap::new();
        self.all().into_iter().for_each(|ack| terms.entry(ack.term).or_default().push(ack));
        let mut last_sent = 0.0;
        for (term, acks) in &terms {
            assert!(
                acks.iter().all(|ack| ack.server == acks[0].server),
                "term {term} has two servers"
            );
            assert!(
                acks.iter().all(|ack| ack.answered >= last_sent),
                "term {term} overlaps an earlier one"
            );
            last_sent = acks.iter().map(|ack| ack.sent).fold(last_sent, f64::max);
        }
        terms.len()
    }
}
