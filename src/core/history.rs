//! The chain of epochs. It tells two forks apart, which an engine's position alone cannot do.

use std::collections::BTreeSet;

use super::rules::Rule;
use super::{EpochId, SeatId, Unknown};

/// One bootstrap or recovery.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Epoch {
    pub number: u64,
    pub id: EpochId,
    /// The founder's position. Anything later in an older epoch is not part of this one.
    pub start: u64,
    /// The seats that an operator gave up on.
    pub without: BTreeSet<SeatId>,
    /// Set in a cluster's first epoch if its engines' keys depend on the cluster's name.
    pub named_keys: bool,
    pub unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct History(pub Vec<Epoch>);

impl History {
    pub fn current(&self) -> Option<&Epoch> {
        self.0.last()
    }

    pub fn number(&self) -> u64 {
        self.current().map_or(0, |epoch| epoch.number)
    }

    /// A cluster keeps the kind of keys that it was founded with. Members that knew only the other
    /// kind could not talk to the rest during an update or a rollback.
    pub fn has_named_keys(&self) -> bool {
        self.0.first().is_some_and(|first| first.named_keys)
    }

    /// The epochs here that follow the part shared with `other`.
    pub fn beyond(&self, other: &Self) -> &[Epoch] {
        let same = |(a, b): &(&Epoch, &Epoch)| {
            if Rule::EpochsById.holds() { a.id == b.id } else { a.number <= b.number }
        };
        &self.0[self.0.iter().zip(&other.0).take_while(same).count()..]
    }

    /// The last position that means the same in both histories.
    pub fn fork(&self, other: &Self) -> u64 {
        let apart = self.beyond(other).iter().chain(other.beyond(self));
        apart.map(|epoch| epoch.start).min().unwrap_or(u64::MAX)
    }

    /// Whether `other` is this history with further epochs.
    pub fn precedes(&self, other: &Self) -> bool {
        self.beyond(other).is_empty() && !other.beyond(self).is_empty()
    }
}
