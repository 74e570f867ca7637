//! Which absent members may be removed without a command, as after a scale-down.
//!
//! A stop alone removes nobody, since an update looks the same. A member that was lost may be back
//! with writes that matter, so only one that was last seen stopping in good order is removed.

use super::{Facts, SeatId, voter_state};

/// A timer never leaves fewer members, since they could not lose one more.
const FEWEST_MEMBERS: usize = 3;

/// The absent members whose latest sighting, by any seat, was of a task that was stopping.
pub(super) fn departed(facts: &Facts) -> Vec<SeatId> {
    let has_left = |id: &SeatId| {
        let latest = voter_state::known_generation(facts, *id);
        let mut sightings = facts.seats().filter_map(|it| it.membership.voter_state.others.get(id));
        sightings.any(|known| known.has_left && known.disk_generation == latest)
    };
    let is_absent = |id: &SeatId| facts.seats().all(|seat| seat.id != *id);
    facts.seat().membership.roster.keys().copied().filter(is_absent).filter(has_left).collect()
}

/// Whether nothing else is under way, and enough synced members would be left.
pub(super) fn can_shrink(facts: &Facts) -> bool {
    let is_at_rest = facts.tasks().all(|task| {
        task.orders.forget.is_empty()
            && !task.leaving
            && task.seats.first().is_some_and(|seat| seat.is_synced() || seat.is_witness())
    });
    let roster = &facts.seat().membership.roster;
    let others = facts.synced_peers().filter(|seat| roster.contains_key(&seat.id)).count();
    is_at_rest && others + 1 >= FEWEST_MEMBERS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::protocol::samples::{leader, voter};
    use crate::core::{Known, Policy, Scheme, TaskState};

    fn with<T>(me: &TaskState, peers: &[&TaskState], ask: impl Fn(&Facts) -> T) -> T {
        let policy = Policy::new(Scheme::Voters);
        ask(&Facts { me, peers, unverified_peers: &[], unresolved: &[], policy })
    }

    fn synced(id: u64) -> TaskState {
        let mut task = voter(id);
        task.seats[0].engine = leader(&[1, 2, 3], &[]).seats[0].engine.clone();
        task
    }

    fn having_seen(mut task: TaskState, disk_generation: u64, has_left: bool) -> TaskState {
        let known = Known { disk_generation, has_left, ..Known::default() };
        task.seats[0].membership.voter_state.others.insert(SeatId(3), known);
        task
    }

    #[test]
    fn only_the_latest_sighting_says_whether_a_member_has_left() {
        let me = having_seen(synced(1), 7, false);
        let departed_by = |peer| with(&me, &[&peer], departed);
        assert_eq!(departed_by(having_seen(synced(2), 7, true)), [SeatId(3)]);
        assert_eq!(departed_by(having_seen(synced(2), 6, true)), []);
        assert_eq!(with(&having_seen(synced(1), 7, true), &[&voter(3)], departed), []);
    }

    #[test]
    fn three_synced_members_must_be_left() {
        let (me, second, mut third) = (synced(1), synced(2), synced(3));
        assert!(with(&me, &[&second, &third], can_shrink));
        assert!(!with(&me, &[&second], can_shrink));
        assert!(!with(&me, &[&second, &voter(3)], can_shrink));
        third.leaving = true;
        assert!(!with(&me, &[&second, &third], can_shrink));
    }
}
