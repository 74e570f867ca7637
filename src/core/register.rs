//! The list of members that slotinit keeps for an engine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Ask, Membership, SeatId};

/// Of two in one epoch, the greater holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Register {
    pub edition: u64,
    /// By the number that the engine knows the member by.
    pub places: BTreeMap<u32, Place>,
    /// The last number given out. Only a member's replacement gets one a second time.
    pub last: u32,
    /// What the engine has yet to be told.
    pub pending: Option<Turnover>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    pub seat: SeatId,
    pub name: String,
    /// The place counts towards a majority. A new one does once its member has served.
    pub counts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turnover {
    Add(u32),
    Remove(u32),
    /// An empty seat has taken the place.
    Replace(u32),
}

impl Register {
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn number_of(&self, seat: SeatId) -> Option<u32> {
        self.places.iter().find(|(_, place)| place.seat == seat).map(|(number, _)| *number)
    }

    pub(super) fn add(&mut self, seat: SeatId, name: &str, counts: bool) -> u32 {
        self.last += 1;
        self.places.insert(self.last, Place { seat, name: name.into(), counts });
        self.last
    }

    /// The next edition.
    pub fn changed(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = Self { edition: self.edition + 1, ..self.clone() };
        change(&mut next);
        next
    }

    /// The next edition with a change that the engine is to be told of. It is a proposal, which
    /// has an odd number, until the next edition confirms it.
    pub(super) fn proposed(&self, change: impl FnOnce(&mut Self) -> Turnover) -> Self {
        self.changed(|next| {
            next.edition |= 1;
            next.pending = Some(change(next));
        })
    }

    pub(super) fn is_proposal(&self) -> bool {
        self.pending.is_some() && self.edition % 2 == 1
    }

    /// The register of the epoch that `founder` begins. Members that found `together` keep their
    /// places. Any other engine begins with one member.
    pub fn founded(&self, founder: SeatId, name: &str, ask: &Ask, together: bool) -> Self {
        self.changed(|next| {
            next.pending = None;
            next.places.retain(|_, place| {
                place.counts = place.seat == founder || ask.seats.contains_key(&place.seat);
                together || place.seat == founder
            });
            if next.number_of(founder).is_none() {
                next.add(founder, name, true);
            }
            for (seat, name) in ask.seats.iter().filter(|_| together && self.is_empty()) {
                next.add(*seat, name, true);
            }
        })
    }
}

impl Membership {
    /// The roster, and every place, also one that does not count.
    pub fn members(&self) -> BTreeMap<SeatId, &str> {
        let places = self.notes.register.places.values().map(|place| (place.seat, &*place.name));
        places.chain(self.roster.iter().map(|(seat, entry)| (*seat, &*entry.name))).collect()
    }

    /// The roster becomes the other places that count.
    pub fn take_register(&mut self, me: SeatId, register: Register) {
        self.roster.clear();
        for place in register.places.values().filter(|place| place.counts && place.seat != me) {
            self.enter(place.seat, Some(&place.name));
        }
        self.notes.others.retain(|seat, _| self.roster.contains_key(seat));
        self.notes.register = register;
    }
}
