//! Changes to the register. One member makes them, one at a time.

use super::{Manner, is_empty};
use crate::core::register::{Place, Register, Turnover};
use crate::core::rules::Rule;
use crate::core::{Delay, Facts, Plan, Seat, Task};

/// The steward is the live member with the lowest id that is not leaving.
pub(super) fn change(facts: &Facts, manner: Manner) -> Option<(Plan, Option<Delay>)> {
    let live = facts.tasks().filter(|task| task.seats.first().is_some_and(Seat::is_live));
    let steward = live.min_by_key(|task| (task.leaving, task.seats[0].id))?;
    if steward.run != facts.me.run {
        return None;
    }
    let register = &facts.seat().membership.notes.register;
    if !is_copied(facts, manner) {
        return None;
    }
    // An earlier steward may have saved another proposal, and crashed before anyone saw it. That
    // one has the same edition, and could win once its disk returns. The confirmation outranks it.
    if register.is_proposal() {
        return Some((noting(facts, register.changed(|_| {})), None));
    }
    if let Some(turnover) = register.pending {
        return Some((Plan::Announce(turnover), None));
    }
    let find = |fits: &dyn Fn(&Place) -> bool| {
        register.places.iter().find(|(_, place)| fits(place)).map(|(number, _)| *number)
    };
    let note = |next: Register, delay| Some((noting(facts, next), delay));
    let remove = |number| {
        register.proposed(|next| {
            next.places.remove(&number);
            Turnover::Remove(number)
        })
    };
    let serves = |place: &Place| facts.live().any(|seat| seat.id == place.seat);
    if let Some(number) = find(&|place| !place.counts && serves(place)) {
        let count = |next: &mut Register| {
            next.places.entry(number).and_modify(|place| place.counts = true);
        };
        return note(register.changed(count), None);
    }
    if let Some(number) = find(&|place| facts.is_forgotten(place.seat)) {
        return note(remove(number), None);
    }
    // Two empty members could outvote one that has the data.
    let is_on_its_way =
        |seat: &Seat| register.number_of(seat.id).is_some() && !seat.membership.notes.has_served;
    if staying(facts).any(|task| is_on_its_way(&task.seats[0])) && Rule::OneNewcomer.holds() {
        return None;
    }
    if let Some((seat, vacated)) = applicant(facts, register).filter(|_| !facts.me.leaving) {
        let admit = |next: &mut Register| match vacated {
            Some(number) => {
                take(next, number, seat);
                Turnover::Replace(number)
            }
            None => Turnover::Add(next.add(seat.id, &seat.name, false)),
        };
        return note(register.proposed(admit), None);
    }
    // A fixed list counts such a place all the same, and changes only on an operator's word.
    let abandoned = find(&|place| !place.counts && !facts.is_here(place.seat) && !manner.together);
    note(remove(abandoned?), Some(Delay::Turn))
}

/// Whether the next steward is sure to find this register: a majority has saved it. An engine
/// that serves without a majority makes do with the members that run.
fn is_copied(facts: &Facts, manner: Manner) -> bool {
    let me = facts.seat();
    let register = &me.membership.notes.register;
    let is_member = |seat: &&Seat| me.membership.roster.contains_key(&seat.id);
    let others = || facts.peer_seats().filter(is_member).filter(|seat| seat.shares_epoch(me));
    let has_it = |seat: &&Seat| seat.membership.notes.register == *register;
    let is_majority = 2 * (others().filter(has_it).count() + 1) > me.membership.roster.len() + 1;
    let mut running = others().filter(|seat| seat.is_running());
    is_majority || (!manner.majority && running.all(|seat| has_it(&seat)))
}

/// Members that found together cannot serve short of a majority. So a recovery fills it up with
/// empty seats, but only so far that each member with data must be part of it. An engine that
/// discounts empty votes sees to that itself, and needs every place filled.
pub(super) fn fill_up(facts: &Facts) -> Option<Plan> {
    let register = &facts.seat().membership.notes.register;
    let is_newcomer = |seat: &Seat| is_empty(seat) || seat.shares_epoch(facts.seat());
    let is_filled = |place: &&Place| {
        let mut seats = facts.peer_seats();
        place.counts || seats.any(|seat| seat.id == place.seat && is_newcomer(seat))
    };
    let filled = register.places.values().filter(is_filled).count();
    let is_enough = 2 * filled > register.places.len() && !facts.policy.discounts_empty_votes;
    if is_enough && Rule::OneNewcomer.holds() {
        return None;
    }
    let (seat, vacated) = applicant(facts, register)?;
    let number = vacated.filter(|number| !register.places[number].counts)?;
    Some(noting(facts, register.changed(|next| take(next, number, seat))))
}

fn noting(facts: &Facts, register: Register) -> Plan {
    let mut membership = facts.seat().membership.clone();
    membership.take_register(facts.seat().id, register);
    Plan::Note(membership)
}

fn take(register: &mut Register, number: u32, seat: &Seat) {
    let place = register.places.entry(number);
    place.and_modify(|place| (place.seat, place.name) = (seat.id, seat.name.clone()));
}

fn staying<'a>(facts: &Facts<'a>) -> impl Iterator<Item = &'a Task> {
    let peers = facts.peers.iter().copied();
    peers.filter(|task| !task.halted && !task.leaving && !task.seats.is_empty())
}

/// An empty seat without a place, and the absent member's that it takes: by name, else by slot,
/// else one that does not count.
fn applicant<'a>(facts: &Facts<'a>, register: &Register) -> Option<(&'a Seat, Option<u32>)> {
    let applies = |task: &&Task| {
        let seat = &task.seats[0];
        is_empty(seat) && seat.membership.notes.beat == 0 && register.number_of(seat.id).is_none()
    };
    let by_slot = facts.policy.manner().is_some_and(|manner| !manner.only_copies);
    let known = &facts.seat().membership.notes.others;
    let claim = |task: &Task| {
        let absent = register.places.iter().filter(|(_, place)| !facts.is_here(place.seat));
        let ranked = absent.filter_map(|(number, place)| {
            let slot = known.get(&place.seat).and_then(|known| known.slot.as_ref());
            let had_slot = by_slot && slot.is_some() && slot == task.slot.as_ref();
            let grounds = [place.name == task.seats[0].name, had_slot, !place.counts];
            Some((grounds.iter().position(|holds| *holds)?, *number))
        });
        ranked.min()
    };
    let claims = staying(facts).filter(applies).map(|task| (claim(task), task));
    let (claim, task) = claims.min_by_key(|(claim, task)| (claim.is_none(), *claim, &task.slot))?;
    Some((&task.seats[0], claim.map(|(_, number)| number)))
}
