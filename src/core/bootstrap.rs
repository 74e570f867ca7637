//! Whether seats that never held a cluster's data may found one. A task that does not answer may
//! still have data, so its silence never permits a first start.

use std::collections::BTreeSet;

use super::rules::Rule;
use super::{Facts, Policy, Reason, SeatId, SeatState, Slot, TaskState, names};

const DEFAULT_EXPECT: u16 = 3;

impl Policy {
    /// Without slot numbers, any three of six tasks would pass for the three that are expected.
    pub fn expected(&self, slot: Option<&Slot>) -> Option<u16> {
        let guess = is_number(slot) || !Rule::NoGuessedCount.holds();
        self.expect.or(guess.then_some(DEFAULT_EXPECT))
    }
}

pub(super) fn expected(facts: &Facts) -> Option<u16> {
    facts.policy.expected(facts.me.slot.as_ref())
}

fn is_number(slot: Option<&Slot>) -> bool {
    matches!(slot, Some(Slot::Number(_)))
}

/// A restore goes by the count alone, since a scale-down can leave any slot numbers.
pub(super) fn too_few_tasks(facts: &Facts) -> Option<Reason> {
    let Some(expected) = expected(facts) else { return Some(Reason::ExpectUnset) };
    let here = facts.tasks().filter(|task| !task.seats.is_empty()).count();
    let unresolved = facts.unresolved.to_vec();
    (here < expected.into()).then_some(Reason::AwaitTasks { here, expected, unresolved })
}

/// The `adopted` seat if there is one, else the lowest slot's, once every expected task is here.
pub(super) fn founder<'a>(
    facts: &Facts<'a>,
    adopted: Option<&'a SeatState>,
    without: &BTreeSet<SeatId>,
) -> Result<&'a SeatState, Reason> {
    if !facts.policy.bootstrap && adopted.is_none() {
        return Err(Reason::BootstrapForbidden);
    }
    let expected = expected(facts).ok_or(Reason::ExpectUnset)?;
    let seated: Vec<&TaskState> = facts.tasks().filter(|task| !task.seats.is_empty()).collect();
    let unresolved = facts.unresolved.to_vec();
    if adopted.is_some() && facts.tasks().any(|task| task.orders.bootstrap) {
        too_few_tasks(facts).map_or(Ok(()), Err)?;
    } else if is_number(facts.me.slot.as_ref()) {
        let absent = |slot: &u32| !seated.iter().any(|task| task.slot == Some(Slot::Number(*slot)));
        let slots: Vec<u32> = (1..=expected.into()).filter(absent).collect();
        if !slots.is_empty() {
            return Err(Reason::AwaitSlots { slots, unresolved });
        }
    } else if seated.len() != usize::from(expected) {
        return Err(Reason::AwaitTasks { here: seated.len(), expected, unresolved });
    }
    if facts.policy.has_witness && !seated.iter().any(|task| task.seats[0].is_witness()) {
        return Err(Reason::NoWitness { here: names(seated.iter().map(|task| &task.seats[0])) });
    }
    let can_found = |seat: &SeatState| !without.contains(&seat.id) && !seat.is_witness();
    let candidates = seated.iter().filter(|task| can_found(&task.seats[0]));
    let lowest = candidates.min_by_key(|task| (&task.slot, task.seats[0].id));
    adopted.or(lowest.map(|task| &task.seats[0])).ok_or(Reason::BootstrapForbidden)
}
