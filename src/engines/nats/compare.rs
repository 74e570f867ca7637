//! What two surveys say of the streams' copies. It does no I/O.
//!
//! The server checks only that a replica has applied its leader's log. One whose file was cut short
//! passes for current, and never gets the lost messages back. So the agent compares the counts.
//! Those move under writes, but only upwards: a copy has fallen short if it has not reached by the
//! later survey what another had at the earlier one.

use std::collections::BTreeMap;

use super::survey::{Replica, State, Survey};
use crate::error::EngineError;

#[derive(Clone, Default)]
pub struct Comparison {
    pub earlier: Survey,
    pub later: Survey,
}

/// One stream's copies.
pub struct Stream<'a> {
    pub name: &'a str,
    earlier: Option<&'a BTreeMap<String, Replica>>,
    pub copies: &'a BTreeMap<String, Replica>,
}

/// The messages that a copy has been given, and has no more.
fn gone(state: State) -> u64 {
    state.last_seq.saturating_sub(state.messages)
}

impl<'a> Stream<'a> {
    pub fn leader(&self) -> Option<(&'a str, &'a Replica)> {
        let leader = self.copies.iter().find(|(host, copy)| copy.group.leader == **host);
        leader.map(|(host, copy)| (host.as_str(), copy))
    }

    /// The leader's word holds, if there is one.
    pub fn config(&self) -> &'a serde_json::Value {
        let any = self.copies.values().next().expect("a stream is known by a copy");
        &self.leader().map_or(any, |(_, copy)| copy).config
    }

    /// The number of its replicas, present or not.
    pub fn size(&self) -> usize {
        match self.leader() {
            Some((_, leader)) => leader.group.followers.len() + 1,
            None => self.config()["num_replicas"].as_u64().unwrap_or(1) as usize,
        }
    }

    pub fn hosts(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.copies.keys().map(String::as_str)
    }

    /// False only if its leader says so.
    fn may_be_on(&self, host: &str) -> bool {
        self.leader().is_none_or(|(_, copy)| copy.group.lists(host))
    }

    fn before(&self, host: &str) -> Option<State> {
        Some(self.earlier?.get(host)?.state)
    }

    /// Whether it has taken every message that the leader had.
    fn is_current(&self, host: &str) -> bool {
        let led = self.leader().and_then(|(leader, _)| self.before(leader));
        led.zip(self.copies.get(host))
            .is_some_and(|(led, copy)| copy.state.last_seq >= led.last_seq)
    }

    /// Whether `host` is short of a replica that it should have.
    ///
    /// The surveys just after a start may lack the leader, or know of none. That shows nothing of
    /// `host`, so it must then be as far as every other copy.
    pub fn is_behind(&self, host: &str) -> bool {
        if self.leader().is_some_and(|(leader, _)| self.before(leader).is_some()) {
            return self.may_be_on(host) && !self.is_current(host);
        }
        let is_listed = self.copies.values().any(|copy| copy.group.lists(host));
        let own = self.copies.get(host).map(|copy| copy.state.last_seq);
        (is_listed || own.is_some())
            && self.copies.values().any(|copy| copy.state.last_seq > own.unwrap_or(0))
    }

    /// Whether messages go once they are acknowledged. A replica that crashes can miss that, and
    /// keeps a few for good.
    fn is_consumed(&self) -> bool {
        self.config()["retention"].as_str().is_some_and(|retention| retention != "limits")
    }

    /// Whether `host` has lost messages that `other` still has.
    fn lacks(&self, host: &str, other: &str) -> bool {
        let (Some(own_before), Some(other_before)) = (self.before(host), self.before(other)) else {
            return false;
        };
        let own = &self.copies[host];
        let others = self.copies[other].state;
        // A follower that is short at the end is only behind.
        if own.group.leader == host && own.state.last_seq < other_before.last_seq {
            return true;
        }
        // Each server lets messages expire by its own clock.
        let ages = own.config["max_age"].as_u64().is_some_and(|age| age > 0);
        let drops_oldest = ages || self.is_consumed();
        let may_have_expired = (drops_oldest && own_before.first_seq > others.first_seq)
            || (own.config["allow_msg_ttl"] == true && own_before.last_seq != others.last_seq);
        !may_have_expired
            && others.last_seq >= own_before.last_seq
            && gone(own_before).min(gone(own.state)) > gone(others)
    }

    fn differ(&self, one: &str, other: &str) -> bool {
        self.lacks(one, other) || self.lacks(other, one)
    }

    fn is_in_majority(&self, host: &str) -> bool {
        let agrees = |other: &&str| self.is_current(other) && !self.differ(host, other);
        2 * self.hosts().filter(|other| *other == host || agrees(other)).count() > self.size()
    }

    /// A copy that is like most is not damaged. The one with more has then missed a deletion.
    pub fn is_damaged(&self, host: &str) -> bool {
        let counts = |other| !self.is_consumed() || self.is_in_majority(other);
        self.copies.contains_key(host)
            && self.hosts().any(|other| self.lacks(host, other) && counts(other))
            && !self.is_in_majority(host)
    }

    /// Whether it has messages that a majority lacks, and that no consumer can have taken.
    pub fn has_surplus(&self, host: &str) -> bool {
        !self.is_consumed()
            && self.hosts().any(|other| self.lacks(other, host) && self.is_in_majority(other))
    }

    /// Every replica is present, current and whole.
    pub fn is_settled(&self) -> bool {
        self.copies.len() >= self.size()
            && self.hosts().all(|host| self.is_current(host) && !self.is_damaged(host))
    }

    fn current_others(&self, host: &str) -> Vec<&'a str> {
        self.hosts().filter(|other| *other != host && self.is_current(other)).collect()
    }
}

impl Comparison {
    pub fn streams(&self) -> impl Iterator<Item = Stream<'_>> {
        // A server can keep a stream that was deleted while it was away.
        let names = self.later.names.as_ref();
        let streams = self.later.streams.iter();
        let streams = streams.filter(move |(name, _)| names.is_none_or(|it| it.contains(name)));
        streams.map(|(name, copies)| Stream {
            name,
            earlier: self.earlier.streams.get(name),
            copies,
        })
    }

    /// The streams of which no server that answers has a copy.
    pub fn out_of_reach(&self) -> Result<Vec<&str>, EngineError> {
        let Some(names) = &self.later.names else {
            return Err(EngineError::Unreachable("JetStream does not list its streams".into()));
        };
        let names = names.iter().filter(|name| !self.later.streams.contains_key(*name));
        Ok(names.map(String::as_str).collect())
    }

    /// How far `host` has come in all its streams. `None` while one has no leader to follow.
    pub fn progress(&self, host: &str) -> Option<u64> {
        let own = |stream: Stream| {
            stream.leader()?;
            Some(stream.copies.get(host).map_or(0, |copy| copy.state.last_seq))
        };
        self.streams().filter(|stream| stream.may_be_on(host)).map(own).sum()
    }

    /// Why `host` is not synced.
    pub fn why_not_synced(&self, host: &str) -> Option<String> {
        self.streams().find_map(|stream| {
            let name = stream.name;
            if stream.is_damaged(host) {
                Some(format!("its copy of the stream {name} has lost messages"))
            } else if stream.is_behind(host) {
                Some(format!("its copy of the stream {name} is behind"))
            } else {
                None
            }
        })
    }

    /// Whether every stream would keep its messages, and a majority, without that member's disk.
    pub fn can_spare(&self, host: &str) -> Result<(), EngineError> {
        let remedy = |name: &str| {
            format!(
                "Bring the absent members back, and try again once all are synced. A stream with a \
                 fixed count needs more replicas first: `nats stream edit {name} --replicas 3`. \
                 To give the stream up, run `nats stream rm {name}`"
            )
        };
        if let Some(name) = self.out_of_reach()?.first() {
            return Err(EngineError::WouldLose(format!(
                "no member here has a copy of the stream {name}. {}",
                remedy(name)
            )));
        }
        let is_damaged = self.streams().any(|stream| stream.is_damaged(host));
        for stream in self.streams().filter(|stream| stream.may_be_on(host)) {
            let name = stream.name;
            let size = stream.size();
            let others = stream.current_others(host);
            if 2 * others.len() <= size {
                return Err(EngineError::WouldLose(format!(
                    "the stream {name} would keep {} of its {size} replicas. {}",
                    others.len(),
                    remedy(name)
                )));
            }
            // The damaged members go first, each while a whole copy stays.
            let damaged: Vec<&str> =
                others.iter().copied().filter(|other| stream.is_damaged(other)).collect();
            let goes_first = is_damaged || !stream.copies.contains_key(host);
            if damaged.len() == others.len() || (!damaged.is_empty() && !goes_first) {
                return Err(EngineError::WouldLose(format!(
                    "the stream {name} has lost messages on {}. Try again once that has a new copy",
                    damaged.join(" and ")
                )));
            }
        }
        Ok(())
    }

    /// Whether an empty server may vote in the name of `host`.
    ///
    /// Say that A and B have acknowledged a write while C lags, and B's disk is replaced. If A is
    /// then cut off, B and C elect C, and the write is lost. So C must have caught up first.
    pub fn can_replace(&self, host: &str) -> Result<(), EngineError> {
        self.out_of_reach()?;
        // Of two replicas, each has every write, and neither wins an election alone.
        for stream in self.streams().filter(|stream| stream.may_be_on(host) && stream.size() > 2) {
            let name = stream.name;
            let size = stream.size();
            if 2 * stream.hosts().filter(|other| *other != host).count() <= size {
                return Err(EngineError::WouldLose(format!(
                    "the new {host} waits for a majority of the replicas of the stream {name}. \
                     Bring the absent members back. If they are lost for good, give the stream up \
                     with `nats stream rm {name}`"
                )));
            }
            let is_whole = stream.leader().is_some_and(|(leader, _)| !stream.is_damaged(leader));
            if !is_whole || 2 * stream.current_others(host).len() <= size {
                return Err(EngineError::WouldLose(format!(
                    "the new {host} waits until the stream {name} has a leader, and a majority has caught up"
                )));
            }
        }
        Ok(())
    }
}
