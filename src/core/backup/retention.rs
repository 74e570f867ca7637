//! What is deleted from a repository.
//!
//! Only days that have a backup count, so neither a long outage nor a wrong clock empties it.

use std::collections::BTreeSet;

use super::{Full, Holdings, Time};
use crate::core::timing;

const DAY: u64 = 86_400;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    /// Every backup and the whole log stay for this many days before the newest.
    pub days: usize,
    /// The first backup of each of this many weeks stays too.
    pub weeks: usize,
    pub months: usize,
}

/// What may go, by its path.
#[derive(Debug, Default, PartialEq)]
pub struct Expired<'a> {
    pub fulls: Vec<&'a str>,
    pub objects: Vec<&'a str>,
    /// These have nothing left but their record.
    pub epochs: Vec<&'a str>,
}

impl Holdings {
    /// It keeps a backup that cannot be read, since that may only need another key.
    pub fn expired(&self, retention: Retention, own_epoch: &str, now: Time) -> Expired<'_> {
        let Some(first) = self.firsts(retention.days + 1, |time| time.0 / DAY).pop() else {
            return Expired::default();
        };
        let horizon = first.ended;
        // 1970 began on a Thursday, and a week begins on Monday.
        let mut kept = self.firsts(retention.weeks, |time| (time.0 / DAY + 3) / 7);
        kept.extend(self.firsts(retention.months, |time| {
            time.civil().year() as u64 * 12 + time.civil().month() as u64
        }));
        kept.extend(self.fulls.iter().rev().take(2));
        let proof = self.tests.iter().rfind(|test| test.failure.is_none());
        let (stay, go): (Vec<&Full>, Vec<&Full>) = self.fulls.iter().partition(|full| {
            full.ended >= horizon
                || kept.contains(full)
                || proof.is_some_and(|test| test.backup == full.path)
        });
        let abandoned = (self.unusable.iter())
            .filter(|it| it.fault.is_none() && it.began.plus(timing::ABANDONED) < now);

        // So the log of a backup that needs another key stays for as long as it would have.
        let unread = self.unusable.iter().filter(|it| it.fault.is_some()).map(|it| it.began);
        let mut times: Vec<Time> = self.fulls.iter().map(|it| it.ended).chain(unread).collect();
        times.sort();
        let days = times.chunk_by(|a, b| a.0 / DAY == b.0 / DAY).rev().take(retention.days + 1);
        let log_horizon = days.map(|times| times[0]).fold(horizon, Time::min);

        let recent = || stay.iter().filter(|full| full.ended >= horizon);
        // The keeper goes on from the log's end, which can still lie before the first backup.
        let end = self.end_of_log(own_epoch).map(|(position, _)| position);
        let (old_log, log): (Vec<_>, Vec<_>) = self.pieces.iter().partition(|piece| {
            let follows = |full: &&Full| {
                full.epoch == piece.epoch && full.position.is_some_and(|start| piece.to >= start)
            };
            let is_end = piece.epoch == own_epoch && Some(piece.to) == end;
            piece.time < log_horizon && !is_end && !recent().any(follows)
        });
        let old_tests = self.tests.iter().rev().skip(1).filter(|test| Some(*test) != proof);

        let mut used = BTreeSet::from([own_epoch]);
        used.extend(stay.iter().map(|full| full.epoch.as_str()));
        used.extend(log.iter().map(|piece| piece.epoch.as_str()));
        let is_unused = |epoch: &&str| {
            !used.contains(epoch) && !self.unusable.iter().any(|it| it.path.starts_with(epoch))
        };
        let fulls = go.iter().map(|full| &full.path).chain(abandoned.map(|it| &it.path));
        let objects = old_log.iter().map(|it| &it.path).chain(old_tests.map(|test| &test.path));
        Expired {
            fulls: fulls.map(String::as_str).collect(),
            objects: objects.map(String::as_str).collect(),
            epochs: self.epochs.iter().map(String::as_str).filter(is_unused).collect(),
        }
    }

    /// The first backup of each of the last `count` periods, newest first.
    fn firsts(&self, count: usize, period: impl Fn(Time) -> u64) -> Vec<&Full> {
        let periods = self.fulls.chunk_by(|a, b| period(a.ended) == period(b.ended));
        periods.rev().take(count).map(|fulls| &fulls[0]).collect()
    }
}
