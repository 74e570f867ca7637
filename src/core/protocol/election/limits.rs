//! Settings that must be no lower on a standby than on its primary, while Swarm updates in any order.
//!
//! A standby runs with the greatest value that any member wants or its primary has. A value so
//! rises on the standbys first. It falls at a promotion, and on the standbys afterwards.

use super::{Peer, members};
use crate::core::Facts;
use crate::core::replication::{Limits, Link, Standing};

fn greatest<'a>(all: impl Iterator<Item = &'a Limits>) -> Limits {
    let mut greatest = Limits::new();
    for (name, value) in all.flatten() {
        let top = greatest.entry(name.clone()).or_default();
        *top = (*top).max(*value);
    }
    greatest
}

fn links<'a>(facts: &Facts<'a>) -> impl Iterator<Item = (Standing, &'a Link)> {
    facts.tasks().filter_map(|task| Some((task.replica.standing, task.replica.link.as_ref()?)))
}

/// What a primary should run with.
pub fn for_primary(facts: &Facts) -> Limits {
    greatest(links(facts).map(|(_, link)| &link.wanted))
}

pub fn for_standby(facts: &Facts) -> Limits {
    let primaries =
        links(facts).filter(|(standing, _)| matches!(standing, Standing::Primary { .. }));
    greatest(primaries.map(|(_, link)| &link.limits).chain([&for_primary(facts)]))
}

/// Whether the engine runs with more than any member wants.
pub fn can_fall(facts: &Facts, link: &Link) -> bool {
    let wanted = for_primary(facts);
    link.limits.iter().any(|(name, value)| wanted.get(name).is_some_and(|wanted| wanted < value))
}

/// A restart for a limit's sake waits until it costs no majority, and until every wish is known.
fn are_all_synced(facts: &Facts) -> bool {
    let is_synced = |id| members(facts).any(|it| it.id() == id && it.seat.is_synced());
    facts.seat().membership.ballot().voters.data_seats().all(is_synced)
        && facts.tasks().all(|task| !task.leaving)
}

/// The standbys take turns, by their ids.
pub(super) fn standby_must_restart(facts: &Facts, primary: Peer) -> bool {
    if facts.me.replica.link.as_ref().is_none_or(|link| link.limits.is_empty()) {
        return false;
    }
    let target = for_standby(facts);
    let is_off =
        |it: &Peer| it.id() != primary.id() && it.link().is_some_and(|it| it.limits != target);
    are_all_synced(facts)
        && members(facts).filter(is_off).map(Peer::id).min() == Some(facts.seat().id)
}

pub(super) fn primary_must_step_down(facts: &Facts, link: &Link) -> bool {
    can_fall(facts, link) && are_all_synced(facts)
}
