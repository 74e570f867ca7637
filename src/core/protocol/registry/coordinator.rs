//! Changes to the registry. One member makes them, one at a time.

use super::{RegistryOptions, is_empty};
use crate::core::registry::{Registry, RegistryChange, RegistryEntry};
use crate::core::rules::Rule;
use crate::core::{Delay, Facts, Plan, SeatState, TaskState, quorum};

/// The coordinator is the live member with the lowest id that is not leaving.
pub(super) fn change(facts: &Facts, options: RegistryOptions) -> Option<(Plan, Option<Delay>)> {
    let live = facts.tasks().filter(|task| task.seats.first().is_some_and(SeatState::is_live));
    let coordinator = live.min_by_key(|task| (task.leaving, task.seats[0].id))?;
    if coordinator.run != facts.me.run {
        return None;
    }
    let registry = &facts.seat().membership.voter_state.registry;
    if !is_copied(facts, options) {
        return None;
    }
    // An earlier coordinator may have saved another proposal, and crashed before anyone saw it. That
    // one has the same version, and could win once its disk returns. The confirmation outranks it.
    if registry.is_proposal() {
        return Some((noting(facts, registry.changed(|_| {})), None));
    }
    if let Some(change) = registry.pending {
        return Some((Plan::ApplyRegistryChange(change), None));
    }
    let find = |fits: &dyn Fn(&RegistryEntry) -> bool| {
        registry.entries.iter().find(|(_, entry)| fits(entry)).map(|(number, _)| *number)
    };
    let note = |next: Registry, delay| Some((noting(facts, next), delay));
    // A newcomer may have got its vote just now. A lone member then has no majority without it, and
    // must still be able to name it to the operator. So that entry stays until the engine is told.
    let is_alone = options.majority && facts.seat().membership.roster.is_empty();
    let remove = |number| {
        registry.proposed(|next| {
            if !is_alone || options.together {
                next.entries.remove(&number);
            }
            RegistryChange::Remove(number)
        })
    };
    let serves = |entry: &RegistryEntry| facts.live().any(|seat| seat.id == entry.seat);
    if let Some(number) = find(&|entry| !entry.counts && serves(entry)) {
        let count = |next: &mut Registry| {
            next.entries.entry(number).and_modify(|entry| entry.counts = true);
        };
        return note(registry.changed(count), None);
    }
    if let Some(number) = find(&|entry| facts.is_forgotten(entry.seat)) {
        return note(remove(number), None);
    }
    // Two empty members could outvote one that has the data.
    let is_on_its_way = |seat: &SeatState| {
        registry.number_of(seat.id).is_some() && !seat.membership.voter_state.has_served
    };
    if staying(facts).any(|task| is_on_its_way(&task.seats[0])) && Rule::OneNewcomer.holds() {
        return None;
    }
    if let Some((seat, vacated)) = applicant(facts, options, registry)
        && !facts.me.leaving
    {
        // The new seat may vote at once, and has forgotten what the old one confirmed. So those
        // writes must first be on a majority without it.
        let takes_a_vote = vacated.is_some_and(|number| registry.entries[&number].counts);
        if options.majority && takes_a_vote && !synced_are_a_majority(facts) {
            return None;
        }
        let admit = |next: &mut Registry| match vacated {
            Some(number) => {
                take(next, number, seat);
                RegistryChange::Replace(number)
            }
            None => RegistryChange::Add(next.add(seat.id, &seat.name, false)),
        };
        return note(registry.proposed(admit), None);
    }
    // A fixed list counts such an entry all the same, and changes only on an operator's word.
    let abandoned = find(&|entry| !entry.counts && !facts.is_here(entry.seat) && !options.together);
    note(remove(abandoned?), Some(Delay::Turn))
}

fn synced_are_a_majority(facts: &Facts) -> bool {
    let me = facts.seat();
    quorum::is_majority(quorum::synced_others(facts) + usize::from(me.is_synced()), me)
        || !Rule::MajorityBeforeReplace.holds()
}

/// Whether the next coordinator is sure to find this registry: a majority has saved it. An engine
/// that serves without a majority makes do with the members that run.
fn is_copied(facts: &Facts, options: RegistryOptions) -> bool {
    let me = facts.seat();
    let registry = &me.membership.voter_state.registry;
    let is_member = |seat: &&SeatState| me.membership.roster.contains_key(&seat.id);
    let others = || facts.peer_seats().filter(is_member).filter(|seat| seat.shares_epoch(me));
    let has_it = |seat: &&SeatState| seat.membership.voter_state.registry == *registry;
    let is_majority = 2 * (others().filter(has_it).count() + 1) > me.membership.roster.len() + 1;
    let mut running = others().filter(|seat| seat.is_running());
    is_majority || (!options.majority && running.all(|seat| has_it(&seat)))
}

/// Members that found together cannot serve short of a majority. So a recovery fills it up with
/// empty seats, but only so far that each member with data must be part of it. An engine that
/// discounts empty votes sees to that itself, and needs every entry filled.
pub(super) fn fill_up(facts: &Facts, options: RegistryOptions) -> Option<Plan> {
    let registry = &facts.seat().membership.voter_state.registry;
    let is_newcomer = |seat: &SeatState| is_empty(seat) || seat.shares_epoch(facts.seat());
    let is_filled = |entry: &&RegistryEntry| {
        let mut seats = facts.peer_seats();
        entry.counts || seats.any(|seat| seat.id == entry.seat && is_newcomer(seat))
    };
    let filled = registry.entries.values().filter(is_filled).count();
    let is_enough = 2 * filled > registry.entries.len() && !facts.policy.discounts_empty_votes;
    if is_enough && Rule::OneNewcomer.holds() {
        return None;
    }
    let (seat, vacated) = applicant(facts, options, registry)?;
    let number = vacated.filter(|number| !registry.entries[number].counts)?;
    Some(noting(facts, registry.changed(|next| take(next, number, seat))))
}

fn noting(facts: &Facts, registry: Registry) -> Plan {
    let mut membership = facts.seat().membership.clone();
    membership.take_registry(facts.seat().id, registry);
    Plan::Save(membership)
}

fn take(registry: &mut Registry, number: u32, seat: &SeatState) {
    let entry = registry.entries.entry(number);
    entry.and_modify(|entry| (entry.seat, entry.name) = (seat.id, seat.name.clone()));
}

fn staying<'a>(facts: &Facts<'a>) -> impl Iterator<Item = &'a TaskState> {
    let peers = facts.peers.iter().copied();
    peers.filter(|task| !task.halted && !task.leaving && !task.seats.is_empty())
}

/// An empty seat without an entry, and the absent member's entry that it takes: by name, else by
/// slot, else one that does not count.
fn applicant<'a>(
    facts: &Facts<'a>,
    options: RegistryOptions,
    registry: &Registry,
) -> Option<(&'a SeatState, Option<u32>)> {
    let applies = |task: &&TaskState| {
        let seat = &task.seats[0];
        is_empty(seat)
            && seat.membership.voter_state.disk_generation == 0
            && registry.number_of(seat.id).is_none()
    };
    let by_slot = !options.only_copies;
    let known = &facts.seat().membership.voter_state.others;
    let claim = |task: &TaskState| {
        let absent = registry.entries.iter().filter(|(_, entry)| !facts.is_here(entry.seat));
        let ranked = absent.filter_map(|(number, entry)| {
            let slot = known.get(&entry.seat).and_then(|known| known.slot.as_ref());
            let had_slot = by_slot && slot.is_some() && slot == task.slot.as_ref();
            let grounds = [entry.name == task.seats[0].name, had_slot, !entry.counts];
            Some((grounds.iter().position(|holds| *holds)?, *number))
        });
        ranked.min()
    };
    let claims = staying(facts).filter(applies).map(|task| (claim(task), task));
    let (claim, task) = claims.min_by_key(|(claim, task)| (claim.is_none(), *claim, &task.slot))?;
    Some((&task.seats[0], claim.map(|(_, number)| number)))
}
