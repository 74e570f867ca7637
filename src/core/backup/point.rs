//! Which times can be restored, and from which objects.

use super::chain::Chain;
use super::{Full, Holdings, Piece, Time};
use crate::core::timing;

/// All that one restore reads.
#[derive(Debug)]
pub struct RestorePoint<'a> {
    pub full: &'a Full,
    /// In the order in which they are applied. They may overlap.
    pub pieces: Vec<&'a Piece>,
    /// The replay stops before the first write after this time. Without it, all is applied.
    pub stop_at: Option<Time>,
    /// The data then is as it was at this time.
    pub time: Time,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoPoint {
    #[error("the repository has no finished backup of this cluster")]
    NoBackup,
    #[error("{wanted} cannot be restored. These times can: {ranges}")]
    OutOfRange { wanted: Time, ranges: String },
    #[error(
        "the cluster ran until {ran}, and its log has a gap after {until}, so the writes in between \
         cannot be restored. To do without them, give --to {until}"
    )]
    Gap { until: Time, ran: Time },
    #[error("{fault}{}", .earlier.map_or(String::new(), |time| format!(". For an earlier backup, give --to {time}")))]
    Unusable { fault: String, earlier: Option<Time> },
}

impl Holdings {
    /// The stretches of time that can be restored, oldest first. A backup without a log is one instant.
    pub fn restorable(&self) -> Vec<(Time, Time)> {
        let chains = self.chains();
        let mut ranges: Vec<(Time, Time)> = Vec::new();
        for full in &self.fulls {
            let until = reach(full, &chains).0;
            match ranges.last_mut() {
                Some((_, end)) if full.ended <= *end => *end = until.max(*end),
                _ => ranges.push((full.ended, until)),
            }
        }
        ranges
    }

    /// Without `wanted`, it is the latest time. Nothing newer is ever passed over in silence.
    pub fn restore_point(&self, wanted: Option<Time>) -> Result<RestorePoint<'_>, NoPoint> {
        let chains = self.chains();
        let found = match wanted {
            Some(wanted) => self.point_at(wanted, &chains),
            None => self.latest_point(&chains),
        };
        let reached = found.as_ref().ok().map(|point| point.time);
        let is_missed = |began| Some(began) > reached && wanted.is_none_or(|it| began <= it);
        let mut missed = self.unusable.iter().rev().filter(|it| is_missed(it.began));
        if let Some(fault) = missed.find_map(|it| it.fault.clone()) {
            return Err(NoPoint::Unusable { fault, earlier: reached });
        }
        let point = found?;
        // An engine without a log writes only marks, which stand for no data.
        let has_log = self.fulls.iter().any(|full| full.position.is_some())
            || self.pieces.iter().any(|piece| !piece.is_mark());
        match chains.iter().map(|chain| chain.until).max() {
            Some(ran) if wanted.is_none() && has_log && ran > point.time => {
                Err(NoPoint::Gap { until: point.time, ran })
            }
            _ => Ok(point),
        }
    }

    /// What a test restore takes: the newest backup, and the log that follows it.
    pub fn point_to_test(&self) -> Result<RestorePoint<'_>, NoPoint> {
        let full = self.fulls.last().ok_or(NoPoint::NoBackup)?;
        Ok(point(full, &self.chains(), None))
    }

    fn latest_point<'a>(&'a self, chains: &[Chain<'a>]) -> Result<RestorePoint<'a>, NoPoint> {
        let full = self.fulls.iter().max_by_key(|full| reach(full, chains).0);
        Ok(point(full.ok_or(NoPoint::NoBackup)?, chains, None))
    }

    fn point_at<'a>(
        &'a self,
        wanted: Time,
        chains: &[Chain<'a>],
    ) -> Result<RestorePoint<'a>, NoPoint> {
        let mut earlier = self.fulls.iter().rev().filter(|full| full.ended <= wanted);
        let last = earlier.clone().next().filter(|full| full.position.is_none());
        match earlier.find(|full| reach(full, chains).0 >= wanted).or(last) {
            Some(full) => Ok(point(full, chains, Some(wanted))),
            None if self.fulls.is_empty() => Err(NoPoint::NoBackup),
            None => Err(NoPoint::OutOfRange { wanted, ranges: in_words(&self.restorable()) }),
        }
    }
}

/// The latest time that this backup leads to, and the chain that takes it there.
fn reach<'a, 'b>(full: &Full, chains: &'b [Chain<'a>]) -> (Time, Option<&'b Chain<'a>>) {
    let chain = chains.iter().filter(|chain| chain.continues(full)).max_by_key(|it| it.until);
    (chain.map_or(full.ended, |chain| chain.until.max(full.ended)), chain)
}

fn point<'a>(full: &'a Full, chains: &[Chain<'a>], wanted: Option<Time>) -> RestorePoint<'a> {
    let (until, chain) = reach(full, chains);
    // A write has the time of the member that took it, and a piece that of the keeper.
    let enough = wanted.map(|wanted| wanted.plus(timing::CLOCKS_DIFFER));
    let (mut pieces, mut reached) = (Vec::new(), full.position);
    for piece in chain.iter().flat_map(|chain| &chain.pieces) {
        if Some(piece.to) > reached {
            reached = Some(piece.to);
            pieces.push(*piece);
        }
        if enough.is_some_and(|enough| piece.time >= enough) {
            break;
        }
    }
    let stop_at = wanted.filter(|_| !pieces.is_empty());
    RestorePoint { full, pieces, stop_at, time: wanted.map_or(until, |wanted| wanted.min(until)) }
}

fn in_words(ranges: &[(Time, Time)]) -> String {
    let words = |(from, to): &(Time, Time)| {
        if from == to { from.to_string() } else { format!("{from} to {to}") }
    };
    ranges.iter().map(words).collect::<Vec<_>>().join(", ")
}
