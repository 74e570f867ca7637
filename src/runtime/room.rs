//! How much free space a step needs.

use super::Setback;
use crate::core::Reason;
use crate::storage::Room;

/// Room that the engine needs for its logs, beyond its data.
pub(super) const RESERVE_BYTES: u64 = 32 << 20;
/// A tenth of a large disk would keep a small database from mending itself.
const LARGEST_TENTH: u64 = 2 << 30;

/// A full copy, and as much again or a tenth of the volume. Set-aside data so never fills a volume
/// that live members or Docker itself use too.
pub(super) fn room_for_a_copy(room: &Room) -> u64 {
    room.data + room.data.max((room.total / 10).min(LARGEST_TENTH)).max(RESERVE_BYTES)
}

pub(super) fn need_room(needed: u64, room: &Room) -> Result<(), Setback> {
    if room.free >= needed {
        return Ok(());
    }
    Err(Setback::Retry(Reason::NoRoom {
        needed_mib: needed.div_ceil(1 << 20),
        free_mib: room.free >> 20,
        can_prune: room.has_aside,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_leaves_its_own_size_free_or_a_tenth_of_the_volume() {
        let needed_mib = |data: u64, total: u64| {
            room_for_a_copy(&Room { data: data << 20, total: total << 20, ..Room::default() }) >> 20
        };
        assert_eq!(needed_mib(300, 1000), 600);
        assert_eq!(needed_mib(10, 1000), 110);
        assert_eq!(needed_mib(10, 1_000_000), 2058);
    }

    #[test]
    fn pruning_is_advised_only_where_something_is_set_aside() {
        let advises = |has_aside| match need_room(1, &Room { has_aside, ..Room::default() }) {
            Err(Setback::Retry(reason)) => reason.explain().remedy.unwrap().contains("prune"),
            _ => panic!("there is no room"),
        };
        assert_eq!((advises(false), advises(true)), (false, true));
    }
}
