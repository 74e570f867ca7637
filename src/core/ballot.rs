//! What a seat keeps on its disk where the agents elect the primary.

use std::collections::{BTreeMap, BTreeSet};

use super::{Membership, RunId, SeatId, Unknown};

/// A member that was last in an older term than these has its data repaired, which is never wrong.
const MOST_TERMS: usize = 32;

/// The end of a log. Positions compare as Raft's do: by the term of the last entry, and then by length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogPosition {
    pub term: u64,
    /// It is in the engine's own unit, and goes on counting from one term to the next.
    pub offset: u64,
}

impl LogPosition {
    /// One number with the same order, for offsets below 2^44 and terms below 2^20.
    pub fn rank(self) -> u64 {
        const OFFSET_BITS: u32 = 44;
        self.term.saturating_mul(1 << OFFSET_BITS) | self.offset.min((1 << OFFSET_BITS) - 1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ballot {
    /// The highest term that this seat has promised or followed. It never follows a lower one.
    pub term: u64,
    /// The task that may lead in that term.
    pub promised_to: Option<RunId>,
    pub voters: VoterList,
    /// The terms in the log of the last primary that this seat followed or was.
    pub terms: TermEnds,
    /// Its data is being rewound or copied. Meanwhile it confirms no write, and has no vote.
    pub is_copying: bool,
    pub unknown: Unknown,
}

/// Who counts in the majorities. Only a primary changes it, by one seat at a time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VoterList {
    /// The term of the primary that saved it last. Two primaries can each write the same edition.
    pub term: u64,
    pub edition: u64,
    /// Each voter has its name.
    pub seats: BTreeMap<SeatId, String>,
    /// The cluster is new, and stays shut until its expected voters are in.
    pub is_founding: bool,
    /// The one of these seats that votes and has no data. There are then at most two others.
    pub witness: Option<SeatId>,
    /// It has its default unless there is a witness.
    pub holders: Holders,
    pub unknown: Unknown,
}

/// Which of the two data voters beside a witness have every confirmed write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Holders {
    /// Each commit waits for both.
    #[default]
    Both,
    /// This primary commits alone.
    Only(SeatId),
    /// This primary's commits wait for the other again, which has yet to confirm a barrier.
    Regaining(SeatId),
}

impl VoterList {
    /// The later list has the greater version.
    pub fn version(&self) -> (u64, u64) {
        (self.term, self.edition)
    }

    pub fn has(&self, seat: SeatId) -> bool {
        self.seats.contains_key(&seat)
    }

    /// Whether more than half of the voters are among these seats.
    pub fn is_majority(&self, seats: impl IntoIterator<Item = SeatId>) -> bool {
        let seats: Vec<SeatId> = seats.into_iter().collect();
        2 * self.seats.keys().filter(|voter| seats.contains(voter)).count() > self.seats.len()
    }

    /// The voters that have data.
    pub fn data_seats(&self) -> impl Iterator<Item = SeatId> {
        self.seats.keys().copied().filter(|seat| Some(*seat) != self.witness)
    }

    /// The voters whose confirmations count for the commits of `primary`.
    pub fn standbys(&self, primary: SeatId) -> impl Iterator<Item = SeatId> {
        let is_alone = matches!(self.holders, Holders::Only(_));
        self.data_seats().filter(move |seat| *seat != primary && !is_alone)
    }

    /// Whether `primary` can commit while these seats follow it.
    pub fn can_commit(&self, primary: SeatId, followers: &BTreeSet<SeatId>) -> bool {
        match self.witness {
            Some(_) => self.standbys(primary).all(|seat| followers.contains(&seat)),
            None => self.is_majority(followers.iter().copied().chain([primary])),
        }
    }

    /// Whether this voter may be the one through which a majority has every confirmed write.
    pub fn is_holder(&self, seat: SeatId) -> bool {
        match self.holders {
            Holders::Both => self.data_seats().any(|voter| voter == seat),
            Holders::Only(holder) | Holders::Regaining(holder) => holder == seat,
        }
    }

    /// The next edition.
    pub fn changed(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = Self { edition: self.edition + 1, ..self.clone() };
        change(&mut next);
        next
    }
}

/// The offset at which each term ends in one log. The last term has no end yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TermEnds(pub BTreeMap<u64, u64>);

impl TermEnds {
    pub const OPEN: u64 = u64::MAX;

    /// Whether a log that ends at `position` is the beginning of this one.
    pub fn contains(&self, position: LogPosition) -> bool {
        position == LogPosition::default()
            || self.0.get(&position.term).is_some_and(|end| position.offset <= *end)
    }

    /// A log that ends at `position`, and that this one does not contain, parts from it here or before.
    pub fn latest_fork(&self, position: LogPosition) -> u64 {
        let shared = self.0.range(..=position.term).next_back();
        shared.map_or(0, |(_, end)| position.offset.min(*end))
    }

    /// The terms of a log that ends at `position`, once `term` has begun there.
    pub fn continued(&self, position: LogPosition, term: u64) -> Self {
        let mut ends = if self.contains(position) { self.0.clone() } else { BTreeMap::new() };
        ends.retain(|earlier, _| *earlier < position.term);
        ends.extend([(position.term, position.offset), (term, Self::OPEN)]);
        while ends.len() > MOST_TERMS {
            ends.pop_first();
        }
        Self(ends)
    }
}

impl Membership {
    pub fn ballot(&self) -> &Ballot {
        &self.voter_state.ballot
    }

    pub fn ballot_mut(&mut self) -> &mut Ballot {
        &mut self.voter_state.ballot
    }

    /// The roster becomes the other voters.
    pub fn take_voters(&mut self, me: SeatId, voters: VoterList) {
        self.roster.retain(|seat, _| voters.has(*seat));
        for (seat, name) in voters.seats.iter().filter(|(seat, _)| **seat != me) {
            self.enter(*seat, Some(name));
        }
        self.voter_state.others.retain(|seat, _| voters.has(*seat));
        self.voter_state.replaces.take_if(|seat| !voters.has(*seat));
        self.ballot_mut().voters = voters;
    }

    /// Whether the seat was a member before the agents elected its engine's primary.
    pub fn predates_elections(&self) -> bool {
        self.history.current().is_some() && self.ballot().voters.seats.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(term: u64, offset: u64) -> LogPosition {
        LogPosition { term, offset }
    }

    #[test]
    fn a_log_contains_only_what_came_before_each_later_term() {
        let log = TermEnds::default().continued(at(1, 10), 2).continued(at(2, 20), 4);
        assert!([at(0, 0), at(1, 10), at(2, 15), at(4, 99)].iter().all(|it| log.contains(*it)));
        assert!(![at(1, 11), at(2, 21), at(3, 20)].iter().any(|it| log.contains(*it)));
    }

    #[test]
    fn a_winner_keeps_only_the_terms_that_its_own_log_has() {
        let followed = TermEnds::default().continued(at(1, 10), 2).continued(at(2, 20), 4);
        let behind = followed.continued(at(2, 15), 5);
        assert!(behind.contains(at(1, 10)) && !behind.contains(at(2, 16)));
        assert!(!behind.contains(at(4, 20)));
        assert!(!followed.continued(at(3, 30), 5).contains(at(2, 20)));
    }
}
