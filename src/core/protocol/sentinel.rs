//! Engines with one primary, which fail over while they run but cannot start unaided.
//!
//! An engine starts as a primary only by a recovery, and otherwise as the replica of a live one.
//! So an empty or restarted primary never gives its replicas anything to copy. Positions order by
//! term, with a term's primary ahead of its replicas. The primary's roster is the list of members.

use super::{Protocol, ProtocolTraits};
use crate::core::rules::Rule;
use crate::core::seat::AsideCause;
use crate::core::{
    Data, Decision, Delay, EngineView, Facts, Membership, Phase, Plan, Progress, Reason, SeatState,
    names, quorum, recovery, rejoin, voter_state,
};

pub struct Sentinel;

impl Protocol for Sentinel {
    fn traits(&self) -> ProtocolTraits {
        ProtocolTraits {
            keeps_absent_members: true,
            engine_elects: true,
            data_votes: false,
            keeps_registry: false,
        }
    }

    fn while_running(&self, facts: &Facts, phase: Phase, view: Option<&EngineView>) -> Decision {
        running(facts, phase, view)
    }

    fn beside_live_cluster(&self, facts: &Facts, live: &SeatState) -> Decision {
        join(facts, live)
    }

    fn without_live_cluster(&self, facts: &Facts) -> Decision {
        let me = facts.seat();
        // An old copy of a primary's disk would pass for the freshest of its term.
        if matches!(me.data, Data::At { .. }) && quorum::is_stale(facts, me) {
            return AsideCause::OldCopy.replace_seat();
        }
        recovery::decide(facts)
    }

    fn working<'a>(&self, facts: &Facts<'a>) -> Option<&'a SeatState> {
        facts.leader().map(|(seat, _)| seat).filter(|seat| seat.serves())
    }

    fn is_left_behind(&self, facts: &Facts) -> bool {
        is_left_behind(facts)
    }
}

fn running(facts: &Facts, phase: Phase, view: Option<&EngineView>) -> Decision {
    if is_left_behind(facts) || view.is_some_and(|view| is_deposed(facts, view)) {
        return Decision::now(Plan::StopEngine, Reason::Deposed);
    }
    if phase != Phase::Bootstrapping && forced_recovery_requested(facts) {
        return Decision::now(Plan::StopEngine, Reason::Stopping);
    }
    let decision = match (view.filter(|view| view.quorum), phase) {
        (None, Phase::Bootstrapping) => Decision::wait(Reason::Starting),
        (None, _) => lost_quorum(facts, view),
        (Some(_), Phase::Bootstrapping) => Decision::now(Plan::Open, Reason::Starting),
        (Some(view), _) if view.progress == Progress::CatchingUp => {
            Decision::wait(match view.leads() {
                true => Reason::AwaitReplicas { absent: quorum::absent_names(facts) },
                false => Reason::CatchingUp,
            })
        }
        (Some(_), Phase::Joining) => Decision::now(Plan::Open, Reason::CatchingUp),
        (Some(view), Phase::Serving) => Decision::now(Plan::Serve, quorum::serving(facts, view)),
    };
    decision.after_saving(facts.seat(), membership(facts))
}

/// It is a primary that takes no writes, and the others were recovered without it.
fn is_left_behind(facts: &Facts) -> bool {
    let me = facts.seat();
    let is_later = |live: &SeatState| me.membership.history.precedes(&live.membership.history);
    me.is_running() && !me.serves() && facts.live().any(is_later)
}

/// The operator has given up on a member that is absent.
fn forced_recovery_requested(facts: &Facts) -> bool {
    let mut given_up = facts.tasks().flat_map(|task| &task.orders.without);
    let is_missed = |id| {
        !facts.is_here(id)
            && facts
                .seats()
                .any(|seat| seat.is_running() && seat.membership.roster.contains_key(&id))
    };
    facts.working().is_none() && given_up.any(|id| is_missed(*id))
}

fn is_deposed(facts: &Facts, view: &EngineView) -> bool {
    let me = facts.seat();
    let is_ahead = |seat: &SeatState| seat.shares_epoch(me) && seat.position() > me.position();
    view.leads() && (!view.quorum || facts.peer_seats().any(is_ahead)) && Rule::DeposedStops.holds()
}

/// A replica without a primary may yet see a failover. It stops only if that leads somewhere.
fn lost_quorum(facts: &Facts, view: Option<&EngineView>) -> Decision {
    let absent = quorum::absent_names(facts);
    let whole = absent.is_empty();
    let no_primary = Reason::NoMajority { absent };
    match view {
        None => Decision::wait(Reason::EngineSilent),
        Some(_) if facts.leader().is_some() => {
            Decision::after(Delay::Turn, Plan::StopEngine, Reason::CatchingUp)
        }
        Some(_) if whole => Decision::after(Delay::Failover, Plan::StopEngine, no_primary),
        Some(_) => Decision::wait(no_primary),
    }
}

fn membership(facts: &Facts) -> Membership {
    let me = facts.seat();
    let mut membership = voter_state::update(facts, None);
    match facts.leader() {
        Some((leader, _)) if leader.id == me.id => {
            let admits = me.serves() || !Rule::MajorityAdmits.holds();
            let is_over = |seat| admits && (facts.is_forgotten(seat) || facts.is_replaced(seat));
            membership.roster.retain(|seat, _| !is_over(*seat));
            if admits {
                for seat in facts.same_epoch_peers() {
                    membership.enter(seat.id, Some(&seat.name));
                }
            }
        }
        Some((leader, _)) if leader.shares_epoch(me) => {
            membership.roster.retain(|seat, _| leader.membership.roster.contains_key(seat));
            membership.merge(me.id, &leader.membership);
            membership.enter(leader.id, Some(&leader.name));
        }
        _ => {}
    }
    let Membership { roster, voter_state, .. } = &mut membership;
    voter_state.others.retain(|seat, _| roster.contains_key(seat));
    voter_state.replaces.take_if(|seat| !roster.contains_key(seat));
    membership
}

/// A cluster is live, and this seat's engine is stopped.
fn join(facts: &Facts, live: &SeatState) -> Decision {
    let me = facts.seat();
    if let Some(reason) = rejoin::mismatch(facts, live) {
        return Decision::halt(reason);
    }
    let (leader, view) = match facts.leader() {
        Some(found) if !forced_recovery_requested(facts) => found,
        _ => return Decision::wait(Reason::AwaitAdmission),
    };
    let mut later = leader.membership.history.beyond(&me.membership.history).iter();
    let first = match me.data {
        // A replica's position is some seconds old after a crash.
        Data::At { .. } if later.any(|epoch| !epoch.without.is_empty()) => {
            Some(AsideCause::OtherCopy.set_aside())
        }
        Data::Unchecked => Some(Decision::now(Plan::Inspect(me.id), Reason::Inspecting)),
        Data::At { position, doubtful } => rejoin::compare(facts, position, doubtful, leader),
        _ => None,
    };
    let mut application = voter_state::apply(facts, leader, view);
    application.voter_state.disk_generation =
        application.voter_state.disk_generation.max(voter_state::known_generation(facts, me.id));
    first.unwrap_or(match view.has(me.id) {
        _ if application != me.membership => {
            Decision::now(Plan::Save(application), Reason::AwaitAdmission)
        }
        true => Decision::now(Plan::Join(application), Reason::Joining { live: names([leader]) }),
        false => Decision::wait(Reason::AwaitAdmission),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::protocol::samples::{leader, newcomer, plan_under, voter};
    use crate::core::rules::without;
    use crate::core::{EngineState, Scheme, SeatId, TaskState};

    fn plan(me: TaskState, peers: &[&TaskState]) -> (Plan, TaskState) {
        plan_under(Scheme::Sentinel, me, peers)
    }

    fn stopped_at(id: u64, position: u64) -> TaskState {
        let mut task = voter(id);
        task.seats[0].data = Data::At { position, doubtful: false };
        task
    }

    fn primary_with(change: impl FnOnce(&mut EngineView)) -> TaskState {
        let mut task = leader(&[1, 2, 3], &[]);
        let EngineState::Running { view: Some(view), .. } = &mut task.seats[0].engine else {
            panic!()
        };
        change(view);
        task
    }

    #[test]
    fn a_restarted_or_empty_primary_does_not_start_beside_its_replicas() {
        let mut replica = voter(2);
        replica.seats[0].engine = EngineState::Running { phase: Phase::Serving, view: None };
        for returned in [stopped_at(1, 9), newcomer(9, 1)] {
            assert_eq!(plan(returned, &[&replica, &stopped_at(3, 1)]).0, Plan::Wait);
        }
    }

    #[test]
    fn an_earlier_primary_waits_for_the_latest() {
        assert_eq!(plan(stopped_at(1, 3), &[&stopped_at(3, 2)]).0, Plan::Wait);
        assert_eq!(plan(stopped_at(1, 3), &[&stopped_at(2, 5), &stopped_at(3, 2)]).0, Plan::Wait);
        let (next, _) = plan(stopped_at(2, 5), &[&stopped_at(1, 3), &stopped_at(3, 2)]);
        assert!(matches!(next, Plan::Propose(..)));
    }

    #[test]
    fn a_primary_stops_when_a_peer_has_a_later_term() {
        let next = || plan(primary_with(|view| view.position = 3), &[&stopped_at(2, 4)]).0;
        assert_eq!((next(), without(Rule::DeposedStops, next)), (Plan::StopEngine, Plan::Serve));
    }

    #[test]
    fn a_primary_that_is_alone_gains_no_majority_from_an_empty_disk() {
        let lone = primary_with(|view| view.progress = Progress::CatchingUp);
        let (waits, applicant) = plan(newcomer(9, 3), &[&lone]);
        let roster = |primary: &TaskState| {
            let (_, noted) = plan(primary.clone(), &[&applicant]);
            noted.seats[0].membership.roster.keys().map(|SeatId(id)| *id).collect::<Vec<_>>()
        };
        assert_eq!((waits, roster(&lone)), (Plan::Wait, vec![2, 3]));
        assert_eq!(without(Rule::MajorityAdmits, || roster(&lone)), [2, 9]);
        assert_eq!(roster(&primary_with(|_| {})), [2, 9]);
    }

    #[test]
    fn a_primary_that_is_alone_forgets_nobody_and_stops_for_a_recovery() {
        let mut lone = primary_with(|view| view.progress = Progress::CatchingUp);
        lone.orders.forget.extend([SeatId(2), SeatId(3)]);
        assert_eq!(plan(lone.clone(), &[]).1.seats[0].membership.roster.len(), 2);
        lone.orders.without = lone.orders.forget.clone();
        assert_eq!(plan(lone, &[]).0, Plan::StopEngine);
    }

    #[test]
    fn an_old_copy_of_a_primarys_disk_does_not_lead() {
        let mut old = stopped_at(1, 3);
        old.seats[0].membership.voter_state.disk_generation = 4;
        let next = || plan(old.clone(), &[&stopped_at(2, 2), &stopped_at(3, 2)]).0;
        assert_eq!(next(), Plan::ReplaceSeat(AsideCause::OldCopy));
        assert!(matches!(without(Rule::StaleNeverVotes, next), Plan::Propose(..)));
    }
}
