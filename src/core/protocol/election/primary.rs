//! The primary opens after a barrier, changes the voters one at a time, and steps down in time.

use super::{Peer, current_membership, latest_primary, limits, members, witness};
use crate::core::ballot::{Holders, VoterList};
use crate::core::replication::{Link, ReplicaPlan, Standing};
use crate::core::rules::Rule;
use crate::core::{Decision, Delay, Facts, Phase, Plan, Reason, SeatId, bootstrap, quorum};

pub(super) fn decide(facts: &Facts, phase: Phase, term: u64, confirmed: Option<u64>) -> Decision {
    let me = facts.seat();
    let voters = &me.membership.ballot().voters;
    let is_later = |other: Peer| {
        (other.seat.shares_epoch(me) && other.term() > term)
            || me.membership.history.precedes(&other.seat.membership.history)
    };
    if latest_primary(facts).is_some_and(is_later) {
        return Decision::now(Plan::Replica(ReplicaPlan::Abort), Reason::Deposed);
    }
    let link = facts.me.replica.link.as_ref();
    let streaming = || link.into_iter().flat_map(|link| &link.followers).copied().chain([me.id]);
    let has_majority = voters.can_commit(me.id, &streaming().collect());
    // The witness or the standby must know of a list before any commit goes by it.
    let awaits_save = voters.witness.is_some()
        && confirmed != Some(voters.edition)
        && !is_saved_by_a_majority(facts, voters)
        && Rule::WitnessKnowsFirst.holds();
    // A stop in good order sends the standbys the rest of the log.
    let leave =
        Plan::Replica(if has_majority { ReplicaPlan::StepDown } else { ReplicaPlan::Abort });
    // Such a member can never follow this term.
    if members(facts).any(|other| other.term() > term) {
        return Decision::now(leave, Reason::Deposed);
    }
    if facts.upgrade().is_some() {
        return Decision::now(Plan::Replica(ReplicaPlan::StepDown), Reason::Upgrading);
    }
    let decision = match link {
        None => Decision::wait(Reason::EngineSilent),
        Some(link) if link.needs_restart => Decision::now(leave, Reason::SettingsChanged),
        Some(_) if !has_majority => witness::go_on_alone(facts)
            .unwrap_or_else(|| without_majority(facts, voters, streaming())),
        Some(_) if awaits_save => await_save(facts, voters, streaming()),
        Some(link) => lead(facts, phase, link, confirmed),
    };
    if decision.plan.takes_steps() && decision.delay.is_none() {
        return decision;
    }
    decision.after_saving(me, current_membership(facts))
}

/// Commits wait meanwhile, so stepping down only limits stale reads. It is not done while enough voters
/// are about to follow. One that takes a copy could not even vote without this primary.
fn without_majority(
    facts: &Facts,
    voters: &VoterList,
    streaming: impl Iterator<Item = SeatId>,
) -> Decision {
    let reason = Reason::AwaitReplicas { absent: quorum::absent_names(facts) };
    let is_on_its_way = |it: &Peer| {
        it.seat.membership.ballot().is_copying
            || (it.seat.is_witness() && !it.task.leaving)
            || (it.seat.is_running()
                && matches!(it.standing(), Standing::Unfenced | Standing::Fenced(_)))
            || matches!(it.standing(), Standing::Following { .. })
                && it.link().is_some_and(|link| link.streams && !link.is_current)
    };
    let coming = members(facts).filter(is_on_its_way).map(Peer::id);
    if voters.is_majority(streaming.chain(coming)) {
        return Decision::wait(reason);
    }
    let are_here = voters.is_majority(members(facts).map(Peer::id));
    let delay = if are_here { Delay::Quorum } else { Delay::Notice };
    Decision::after(delay, Plan::Replica(ReplicaPlan::Abort), reason)
}

/// The commits go by the last list meanwhile.
fn await_save(
    facts: &Facts,
    voters: &VoterList,
    streaming: impl Iterator<Item = SeatId>,
) -> Decision {
    let decision = without_majority(facts, voters, streaming);
    match (facts.seat().live_view(), voters.holders) {
        _ if decision.plan != Plan::Wait => decision,
        (Some(view), Holders::Both | Holders::Regaining(_)) => {
            Decision::wait(quorum::serving(facts, view))
        }
        (_, Holders::Only(_)) => Decision::wait(Reason::GoingAlone),
        (None, _) => decision,
    }
}

fn lead(facts: &Facts, phase: Phase, link: &Link, confirmed: Option<u64>) -> Decision {
    let me = facts.seat();
    let voters = &me.membership.ballot().voters;
    let reason = match me.live_view() {
        Some(view) => quorum::serving(facts, view),
        None if voters.is_founding => awaiting_voters(facts, voters),
        None => Reason::AwaitReplicas { absent: Vec::new() },
    };
    let save = |next: VoterList| {
        let mut membership = me.membership.clone();
        membership.take_voters(me.id, next);
        Plan::Save(membership)
    };
    // The log may hold writes of earlier terms that only a minority has. A later primary could drop
    // those, until a majority has an entry of this term after them.
    let may_skip = match confirmed {
        None => phase != Phase::Serving && !Rule::BarrierBeforeOpen.holds(),
        Some(_) => !Rule::SettleBeforeChange.holds() && next_list(facts, link).is_some(),
    };
    if confirmed != Some(voters.edition) && !may_skip {
        return Decision::now(Plan::Replica(ReplicaPlan::Confirm), reason);
    }
    if phase != Phase::Serving && !voters.is_founding {
        return Decision::now(Plan::Open, reason);
    }
    if let Some(next) = witness::regain_standby(facts, link) {
        return Decision::now(save(next), reason);
    }
    if is_saved_by_a_majority(facts, voters)
        && let Some(next) = next_list(facts, link)
    {
        return Decision::now(save(next), reason);
    }
    if voters.is_founding {
        return finish_founding(facts, voters, save(voters.changed(|it| it.is_founding = false)));
    }
    if limits::primary_must_step_down(facts, link) {
        return Decision::now(Plan::Replica(ReplicaPlan::StepDown), Reason::SettingsChanged);
    }
    Decision::now(Plan::Serve, reason)
}

/// Majorities of two lists are sure to overlap only if the lists differ by one seat. So the list
/// before this one must be unable to elect anyone, before there is a list after it.
fn is_saved_by_a_majority(facts: &Facts, voters: &VoterList) -> bool {
    let has_it = |it: &Peer| it.voters().version() == voters.version() && it.term() == voters.term;
    voters.is_majority(members(facts).filter(has_it).map(Peer::id))
        || !Rule::SettleBeforeChange.holds()
}

/// A voter whose disk was replaced is removed only once its successor is ready to be added.
fn next_list(facts: &Facts, link: &Link) -> Option<VoterList> {
    let me = facts.seat();
    let voters = &me.membership.ballot().voters;
    let ready: Vec<Peer> = members(facts).filter(|it| is_ready(facts, *it, link)).collect();
    let is_replaced = |id: SeatId| {
        // A new witness may have asked for admission before the last one was listed.
        let replaces = |it: &Peer| {
            it.seat.membership.voter_state.replaces == Some(id)
                || (it.seat.is_witness() && voters.witness == Some(id))
        };
        !facts.is_here(id) && ready.iter().any(replaces)
    };
    let is_gone = |id: &SeatId| facts.is_forgotten(*id) || is_replaced(*id);
    if let Some(gone) = voters.seats.keys().copied().find(is_gone) {
        return witness::remove(voters, me.id, gone);
    }
    let mut newcomers: Vec<&Peer> = ready.iter().filter(|it| !voters.has(it.id())).collect();
    newcomers.sort_by_key(|it| (it.seat.is_witness(), it.id()));
    match newcomers.first() {
        Some(newcomer) => witness::add(voters, me.id, newcomer.seat),
        // Beside one data voter, a witness would only be one more that can be missed.
        None if voters.seats.len() == 2 => witness::remove(voters, me.id, voters.witness?),
        None => None,
    }
}

/// Whether the seat has all that it needs to be a voter.
pub(super) fn is_ready(facts: &Facts, peer: Peer, link: &Link) -> bool {
    let follows = if peer.seat.is_witness() {
        peer.term() == facts.seat().membership.ballot().term
    } else {
        link.followers.contains(&peer.id()) && peer.seat.is_live()
    };
    follows && !peer.task.leaving
}

/// The first commits must be on a majority too. One member that is slow holds nobody up for long.
fn finish_founding(facts: &Facts, voters: &VoterList, open: Plan) -> Decision {
    let (here, expected) = (voters.seats.len(), expected_voters(facts));
    let reason = awaiting_voters(facts, voters);
    if here >= expected {
        Decision::now(open, reason)
    } else if 2 * here > expected {
        Decision::after(Delay::Stragglers, open, reason)
    } else {
        Decision::wait(reason)
    }
}

fn expected_voters(facts: &Facts) -> usize {
    bootstrap::expected(facts).map_or(1, usize::from)
}

fn awaiting_voters(facts: &Facts, voters: &VoterList) -> Reason {
    Reason::AwaitVoters { here: voters.seats.len(), expected: expected_voters(facts) }
}
