//! Replacing a cluster's data by a backup, once one task has that ready beside its own.
//!
//! Every engine stops, and every seat is set aside and made blank. The task then adopts the restored
//! data, and an ordinary first start follows. A crash at any point so leaves what wiped disks would
//! leave, and the operator can run the restore again.

use super::commands::Refusal;
use super::{Data, Decision, Delay, Facts, Membership, Plan, Reason, SeatState, bootstrap, names};

#[derive(Clone, Debug, PartialEq)]
pub enum RestorePlan {
    /// Set the data aside, and go on as a seat that has never been in a cluster.
    Reset,
    /// Set a free seat aside, which would otherwise pass for the freshest.
    Retire(super::SeatId),
    /// Adopt the restored data.
    Take,
}

/// How far a task has come with the restored data that it has last had ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Taken {
    #[default]
    No,
    /// The order must not lapse now, since the folder would then be deleted as it is moved.
    UnderWay,
    Yes,
}

/// `None` unless some task has ordered a restore.
pub(super) fn decide(facts: &Facts) -> Option<Decision> {
    facts.tasks().find(|task| task.orders.restore)?;
    let reason = Reason::Restoring { what: "Every member stops, and sets its data aside".into() };
    let me = facts.seat();
    let running = names(facts.seats().filter(|seat| seat.is_running()));
    Some(if me.is_running() {
        Decision::now(Plan::StopEngine, reason)
    } else if !running.is_empty() {
        Decision::wait(Reason::AwaitEngines { seats: running })
    } else if let Some(obstacle) = obstacle(facts) {
        Decision::wait(obstacle)
    } else if !is_blank(me) {
        Decision::now(Plan::Restore(RestorePlan::Reset), reason)
    } else if let Some(free) = facts.me.seats.iter().find(|seat| !is_blank(seat)) {
        Decision::now(Plan::Restore(RestorePlan::Retire(free.id)), reason)
    } else if facts.me.orders.restore && facts.seats().all(is_blank) {
        // A task looks at the free seats on its volume only once its own is blank.
        Decision::after(Delay::Notice, Plan::Restore(RestorePlan::Take), reason)
    } else {
        Decision::wait(reason)
    })
}

/// A restore that could not end in a cluster must not stop the one that there is.
pub(super) fn check(facts: &Facts) -> Result<(), Refusal> {
    if facts.policy.is_witness {
        return Err(Refusal::IsWitness);
    }
    if facts.tasks().any(|task| task.orders.restore) {
        return Err(Refusal::RestoreUnderWay);
    }
    obstacle(facts).map_or(Ok(()), |reason| Err(Refusal::NotNow(reason.explain().to_string())))
}

fn obstacle(facts: &Facts) -> Option<Reason> {
    let stray = names(facts.seats().filter(|seat| seat.data == Data::Stray));
    if !facts.unverified_peers.is_empty() {
        Some(Reason::Strangers { addresses: facts.unverified_peers.to_vec() })
    } else if !stray.is_empty() {
        Some(Reason::Unadopted { seats: stray })
    } else {
        bootstrap::too_few_tasks(facts)
    }
}

fn is_blank(seat: &SeatState) -> bool {
    let mut blank = Membership::default();
    blank.voter_state.is_witness = seat.is_witness();
    !seat.is_running() && seat.data.is_empty() && seat.membership == blank
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::protocol::samples::{leader, newcomer, voter};
    use crate::core::{Policy, Scheme, TaskState};

    fn with<T>(me: &TaskState, peers: &[&TaskState], ask: impl Fn(&Facts) -> T) -> T {
        let policy = Policy::new(Scheme::Voters);
        ask(&Facts { me, peers, unverified_peers: &[], unresolved: &[], policy })
    }

    fn ordering(mut task: TaskState) -> TaskState {
        task.orders.restore = true;
        task
    }

    fn plan(me: &TaskState, peers: &[&TaskState]) -> Option<Plan> {
        with(me, peers, decide).map(|decision| decision.plan)
    }

    #[test]
    fn no_data_is_set_aside_while_an_engine_runs_or_a_task_is_missing() {
        let (live, second, third) = (leader(&[1, 2, 3], &[]), ordering(voter(2)), voter(3));
        assert_eq!(plan(&live, &[&voter(2), &third]), None);
        assert_eq!(plan(&live, &[&second, &third]), Some(Plan::StopEngine));
        assert_eq!(plan(&third, &[&live, &second]), Some(Plan::Wait));
        assert_eq!(plan(&third, &[&second]), Some(Plan::Wait));
        assert_eq!(plan(&third, &[&voter(1), &second]), Some(Plan::Restore(RestorePlan::Reset)));
        assert!(with(&third, &[&live], check).is_err());
        assert!(with(&third, &[&live, &second], check).is_err());
        assert!(with(&third, &[&live, &voter(2)], check).is_ok());
    }

    #[test]
    fn the_restored_data_is_taken_only_once_every_seat_is_blank() {
        let (me, second) = (ordering(newcomer(7, 1)), newcomer(8, 2));
        assert_eq!(plan(&me, &[&second, &voter(3)]), Some(Plan::Wait));
        assert_eq!(plan(&me, &[&second, &newcomer(9, 3)]), Some(Plan::Restore(RestorePlan::Take)));
        assert_eq!(plan(&second, &[&me, &newcomer(9, 3)]), Some(Plan::Wait));
    }
}
