//! The list of members that slotinit keeps for an engine.

use std::collections::BTreeMap;

use super::{Membership, SeatId, Unknown};

/// Registries are ordered. Where two of one epoch differ, the members go by the greater.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Registry {
    pub version: u64,
    /// The key is the number by which the engine knows the member.
    pub entries: BTreeMap<u32, RegistryEntry>,
    /// The last number given out. Only a member's replacement gets one a second time.
    pub last: u32,
    /// What the engine has yet to be told.
    pub pending: Option<RegistryChange>,
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RegistryEntry {
    pub seat: SeatId,
    pub name: String,
    /// The entry counts towards a majority. A new one does once its member has served.
    pub counts: bool,
    pub unknown: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RegistryChange {
    Add(u32),
    Remove(u32),
    /// An empty seat has taken the entry.
    Replace(u32),
    /// A change of a newer slotinit. It stays pending, since only that version can apply it.
    Unknown,
}

impl Registry {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn number_of(&self, seat: SeatId) -> Option<u32> {
        self.entries.iter().find(|(_, entry)| entry.seat == seat).map(|(number, _)| *number)
    }

    /// The same, unless the entry is about to be removed.
    pub(super) fn lasting_number_of(&self, seat: SeatId) -> Option<u32> {
        self.number_of(seat).filter(|number| self.pending != Some(RegistryChange::Remove(*number)))
    }

    /// The next version, in which the engine has been told of the pending change.
    pub(super) fn applied(&self) -> Self {
        self.changed(|next| {
            if let Some(RegistryChange::Remove(number)) = next.pending.take() {
                next.entries.remove(&number);
            }
        })
    }

    pub(super) fn add(&mut self, seat: SeatId, name: &str, counts: bool) -> u32 {
        self.last += 1;
        self.entries.insert(
            self.last,
            RegistryEntry { seat, name: name.into(), counts, unknown: Unknown::default() },
        );
        self.last
    }

    /// The next version.
    pub fn changed(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = Self { version: self.version + 1, ..self.clone() };
        change(&mut next);
        next
    }

    /// The next version with a change that the engine is to be told of. It is a proposal, which
    /// has an odd number, until the next version confirms it.
    pub(super) fn proposed(&self, change: impl FnOnce(&mut Self) -> RegistryChange) -> Self {
        self.changed(|next| {
            next.version |= 1;
            next.pending = Some(change(next));
        })
    }

    pub(super) fn is_proposal(&self) -> bool {
        self.pending.is_some() && self.version % 2 == 1
    }

    /// The registry of the epoch that `founder` begins. Members that found `together` keep their
    /// entries, of which those of `others` count. Any other engine begins with one member.
    pub fn founded(
        &self,
        founder: SeatId,
        name: &str,
        others: &BTreeMap<SeatId, String>,
        together: bool,
    ) -> Self {
        self.changed(|next| {
            match next.pending.take() {
                // Its member has not started, and the engine may never have heard of it.
                Some(RegistryChange::Add(number)) => _ = next.entries.remove(&number),
                Some(change @ RegistryChange::Remove(_)) if together => next.pending = Some(change),
                _ => {}
            }
            next.entries.retain(|_, entry| {
                entry.counts = entry.seat == founder || others.contains_key(&entry.seat);
                together || entry.seat == founder
            });
            if next.number_of(founder).is_none() {
                next.add(founder, name, true);
            }
            if together && self.is_empty() {
                for (seat, name) in others {
                    next.add(*seat, name, true);
                }
            }
        })
    }
}

impl Membership {
    /// The roster, and every entry, also one that does not count.
    pub fn members(&self) -> BTreeMap<SeatId, &str> {
        let entries =
            self.voter_state.registry.entries.values().map(|entry| (entry.seat, &*entry.name));
        entries.chain(self.roster.iter().map(|(seat, entry)| (*seat, &*entry.name))).collect()
    }

    /// The roster becomes the other entries that count.
    pub fn take_registry(&mut self, me: SeatId, registry: Registry) {
        self.roster.retain(|seat, _| {
            registry.entries.values().any(|entry| entry.counts && entry.seat == *seat)
        });
        for entry in registry.entries.values().filter(|entry| entry.counts && entry.seat != me) {
            self.enter(entry.seat, Some(&entry.name));
        }
        self.voter_state.others.retain(|seat, _| self.roster.contains_key(seat));
        self.voter_state.registry = registry;
    }
}
