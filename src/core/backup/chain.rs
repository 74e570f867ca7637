//! Putting the pieces of the log in order. Two keepers may have shipped the same stretch, a later
//! term replaces the end of an earlier one, and a piece may be missing.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Full, Holdings, Piece, Time};
use crate::core::ballot::LogPosition;

/// Pieces of one epoch with no gap between them.
pub(super) struct Chain<'a> {
    /// In the order of the log.
    pub pieces: Vec<&'a Piece>,
    /// The offsets that count in each term.
    terms: BTreeMap<u64, RangeInclusive<u64>>,
    /// It has every write from before this time.
    pub until: Time,
}

impl<'a> Chain<'a> {
    fn new(first: &'a Piece) -> Self {
        let terms = [(first.to.term, first.from.offset..=first.to.offset)].into();
        Self { pieces: vec![first], terms, until: first.time }
    }

    pub fn epoch(&self) -> &str {
        &self.pieces[0].epoch
    }

    pub fn end(&self) -> LogPosition {
        let (term, offsets) = self.terms.last_key_value().expect("a chain has a piece");
        LogPosition { term: *term, offset: *offsets.end() }
    }

    fn has(&self, position: LogPosition) -> bool {
        self.terms.get(&position.term).is_some_and(|offsets| offsets.contains(&position.offset))
    }

    /// Whether this chain can be applied to the backup. One with writes from after a fork is off it.
    pub fn continues(&self, full: &Full) -> bool {
        full.epoch == self.epoch() && full.position.is_some_and(|position| self.has(position))
    }

    fn extend(&mut self, piece: &'a Piece) {
        let Piece { from, to, .. } = *piece;
        if self.end().term < to.term {
            self.terms.retain(|term, _| *term <= from.term);
            self.terms.entry(from.term).and_modify(|old| *old = *old.start()..=from.offset);
        }
        let offsets = self.terms.entry(to.term).or_insert(from.offset..=to.offset);
        *offsets = *offsets.start()..=to.offset.max(*offsets.end());
        self.until = self.until.max(piece.time);
        self.pieces.push(piece);
    }
}

impl Holdings {
    pub(super) fn chains(&self) -> Vec<Chain<'_>> {
        let mut pieces: Vec<&Piece> = self.pieces.iter().collect();
        pieces.sort_by_key(|piece| (piece.to.term, piece.from, piece.to, piece.time));
        let mut chains: Vec<Chain> = Vec::new();
        for piece in pieces {
            let fits = |chain: &&mut Chain| chain.epoch() == piece.epoch && chain.has(piece.from);
            match chains.iter_mut().rev().find(fits) {
                Some(chain) => chain.extend(piece),
                None => chains.push(Chain::new(piece)),
            }
        }
        chains
    }

    pub(super) fn newest_chain(&self, epoch: &str) -> Option<Chain<'_>> {
        let chains = self.chains().into_iter().filter(|chain| chain.epoch() == epoch);
        chains.max_by_key(|chain| (chain.until, chain.end()))
    }

    /// Where the keeper goes on with this epoch's log, and the time that the log has reached.
    pub fn end_of_log(&self, epoch: &str) -> Option<(LogPosition, Time)> {
        self.newest_chain(epoch).map(|chain| (chain.end(), chain.until))
    }
}
