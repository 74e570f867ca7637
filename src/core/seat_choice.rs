//! Which of a volume's seats a task takes.

use super::lease::{Holder, LeaseStatus};
use super::record::Record;
use crate::core::Slot;

pub struct Candidate {
    pub name: String,
    pub record: Option<Record>,
    pub state: State,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Free,
    /// It counts as free, but its borrower must be asked.
    Borrowed,
    /// Free, and a task that asked its holder for it is about to take it.
    Promised,
    HeldByMySlot,
    /// Held by a task of another slot, which is stopping.
    Leaving,
    HeldByOther,
    /// Its holder is of another slot, and is not known to be alive.
    Silent,
}

impl State {
    /// For a seat that is not free.
    pub fn of(holder: &Holder, status: LeaseStatus, my_slot: Option<&Slot>) -> Self {
        let alive = matches!(status, LeaseStatus::Held | LeaseStatus::Opaque);
        match holder {
            Holder { borrowed: true, .. } if alive => Self::Borrowed,
            Holder { borrowed: false, slot: Some(slot), .. } if Some(slot) == my_slot => {
                Self::HeldByMySlot
            }
            _ if !alive => Self::Silent,
            Holder { leaving: true, .. } => Self::Leaving,
            _ => Self::HeldByOther,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Choice {
    Take(usize),
    Reclaim(usize),
    Succeed(usize),
    Wait(usize),
    Create,
}

impl Candidate {
    fn epoch(&self) -> Option<u64> {
        self.record.as_ref().map(|record| record.membership.history.number())
    }

    fn is_a_members(&self) -> bool {
        self.epoch() > Some(0)
    }
}

pub fn choose(seats: &[Candidate], name: &str, slot: Option<&Slot>, may_share: bool) -> Choice {
    let find = |state| seats.iter().position(|seat| seat.state == state);
    if let Some(index) = find(State::HeldByMySlot) {
        return Choice::Succeed(index);
    }
    // Whose it will be is not known yet, and it may be this slot's.
    if let Some(index) = find(State::Promised) {
        return Choice::Wait(index);
    }
    let free = seats
        .iter()
        .enumerate()
        .filter(|(_, seat)| matches!(seat.state, State::Free | State::Borrowed));
    let best = free.rev().max_by_key(|(_, seat)| {
        let record = seat.record.as_ref();
        let my_slot = slot.is_some() && record.and_then(|record| record.slot.as_ref()) == slot;
        // Two tasks that meet on a node for a moment leave a blank seat. It would join as a new
        // member, and the cluster would go on counting the old one.
        (seat.is_a_members(), my_slot, seat.name == name, seat.epoch())
    });
    // Swarm can start a task on a node before it tells the one that it replaces there to stop.
    let neighbour =
        seats.iter().position(|seat| seat.state == State::HeldByOther && seat.is_a_members());
    if let Some(index) = neighbour
        && !may_share
        && best.is_none_or(|(_, seat)| !seat.is_a_members())
    {
        return Choice::Wait(index);
    }
    match best {
        Some((index, seat)) if seat.state == State::Borrowed => Choice::Reclaim(index),
        Some((index, _)) => Choice::Take(index),
        None => find(State::Leaving).or(find(State::Silent)).map_or(Choice::Create, Choice::Wait),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::history::Epoch;
    use crate::core::record::Stage;
    use crate::core::{EpochId, Membership, SeatId};

    fn free(name: &str, slot: u32, epochs: u64) -> Candidate {
        let mut membership = Membership::default();
        membership.history.0.extend((1..=epochs).map(|number| Epoch {
            number,
            id: EpochId(number),
            start: 0,
            without: Default::default(),
            named_keys: true,
            unknown: Default::default(),
        }));
        let record = Record {
            seat: SeatId(slot.into()),
            name: name.into(),
            slot: Some(Slot::Number(slot)),
            driver: String::new(),
            cluster_name: String::new(),
            stage: if epochs > 0 { Stage::Member } else { Stage::Blank },
            engine_version: None,
            membership,
            peers: Vec::new(),
            served_with: None,
            last_engine: None,
            unknown: Default::default(),
        };
        Candidate { name: name.into(), record: Some(record), state: State::Free }
    }

    #[test]
    fn a_slot_takes_its_own_seat_unless_that_is_blank_beside_a_members() {
        let choice = |epochs| {
            let seats = [free("db", 1, 1), free("db-2", 2, epochs)];
            choose(&seats, "db", Some(&Slot::Number(2)), false)
        };
        assert_eq!([choice(1), choice(0)], [Choice::Take(1), Choice::Take(0)]);
    }

    #[test]
    fn a_new_member_shares_a_disk_only_once_the_member_there_has_had_time_to_leave() {
        let held = |epochs| Candidate { state: State::HeldByOther, ..free("db", 1, epochs) };
        let choice =
            |seats: &[Candidate], may_share| choose(seats, "db", Some(&Slot::Number(2)), may_share);
        assert_eq!(choice(&[held(1)], false), Choice::Wait(0));
        assert_eq!(choice(&[held(1), free("db-2", 2, 0)], false), Choice::Wait(0));
        assert_eq!(choice(&[held(1)], true), Choice::Create);
        // A first start and a member's return do not wait.
        assert_eq!(choice(&[held(0)], false), Choice::Create);
        assert_eq!(choice(&[held(1), free("db-2", 2, 1)], false), Choice::Take(1));
    }
}
