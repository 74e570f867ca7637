//! Rules that rest on what only the task itself knows. They come before those of its engine's protocol.

use super::backup::Finding;
use super::protocol::decide;
use super::rules::Rule;
use super::seat::AsideCause;
use super::{
    Data, Decision, Delay, EngineState, Facts, Phase, Plan, Reason, SeatState, rejoin, restore,
    witness,
};

/// What a task knows of its own seat beyond its report.
#[derive(Clone, Copy, Default)]
pub struct Insight<'a> {
    /// The data has served before, and now the engine cannot work from it.
    pub is_broken: bool,
    /// The engine has failed on it lately, and the data may be the cause.
    pub has_failed: bool,
    /// Every task that answers has this task's release series of the engine.
    pub same_versions: bool,
    /// An entry in the volume's root that could be somebody's data.
    pub clutter: Option<&'a str>,
    /// This task has seen a cluster serve.
    pub remembers_cluster: bool,
    /// The engine has a part of its start left to do, and is ready for that.
    pub awaits_finish: bool,
    pub repository: Option<&'a Finding>,
}

/// Decides as [`decide`] does, and applies the safeguards.
pub fn decide_with(facts: &Facts, insight: Insight) -> Decision {
    let first = restore::decide(facts)
        .or_else(|| witness::change_role(facts))
        .or_else(|| bar_first_start(facts, insight))
        .or_else(|| replace_broken_data(facts, insight));
    if let Some(decision) = first {
        return decision;
    }
    let decision = witness::keep_engine_off(facts, decide(facts));
    // An engine that starts by itself only ends on damaged data. An inspection names the damage.
    let is_unchecked = facts.seat().data == Data::Unchecked;
    if decision.plan == Plan::Resume
        && is_unchecked
        && insight.has_failed
        && facts.traits().agents_elect
    {
        return Decision::now(Plan::Inspect(facts.seat().id), Reason::Inspecting);
    }
    // A change of members may need what the rest of the start sets up, such as slotinit's account.
    let can_wait = matches!(decision.plan, Plan::Wait | Plan::Serve | Plan::ChangeVoters(_));
    if can_wait && insight.awaits_finish {
        return Decision::now(Plan::FinishStart, decision.reason);
    }
    let is_silent =
        facts.seat().engine == EngineState::Running { phase: Phase::Serving, view: None };
    // A group throws a hung member out, which is the sign that its own rule goes by.
    if decision.plan == Plan::Wait
        && is_silent
        && facts.traits().keeps_absent_members
        && facts.protocol().can_spare_me(facts)
    {
        return Decision::after(Delay::Hang, Plan::StopEngine, Reason::EngineSilent);
    }
    decision
}

/// A first start needs the promise of every seat, so one task that objects is enough.
fn bar_first_start(facts: &Facts, insight: Insight) -> Option<Decision> {
    let is_blank = |seat: &SeatState| {
        seat.data.is_empty() && !seat.is_running() && seat.membership.cluster.is_none()
    };
    if !facts.seats().all(is_blank) {
        return None;
    }
    if let Some(entry) = insight.clutter {
        return Some(Decision::halt(Reason::Cluttered { entry: entry.to_owned() }));
    }
    if facts.tasks().any(|task| task.orders.bootstrap) {
        return None;
    }
    if let Some(reason) = insight.repository.and_then(Finding::objection) {
        return Some(Decision::wait(reason));
    }
    let has_consent = facts.tasks().any(|task| !task.orders.without.is_empty());
    (insight.remembers_cluster && !has_consent).then(|| Decision::halt(Reason::ClusterVanished))
}

/// Beside another version, the fault may be this task's image, which a rollback mends.
fn replace_broken_data(facts: &Facts, insight: Insight) -> Option<Decision> {
    let me = facts.seat();
    let live = facts.peer_seats().find(|seat| seat.is_synced())?;
    if !insight.is_broken || !insight.same_versions || rejoin::mismatch(facts, live).is_some() {
        return None;
    }
    if !facts.protocol().can_spare_me(facts) && Rule::MajorityBeforeRepair.holds() {
        return None;
    }
    Some(if me.is_running() {
        Decision::now(Plan::StopEngine, AsideCause::Broken.reason())
    } else if facts.traits().data_votes {
        AsideCause::Broken.replace_seat()
    } else {
        AsideCause::Broken.set_aside()
    })
}

#[cfg(test)]
mod tests {
    use super::super::{Policy, Scheme, SeatId, TaskState};
    use super::*;
    use crate::core::protocol::samples::{leader, newcomer, voter};
    use crate::core::rules::without;

    fn decision(me: &TaskState, peers: &[&TaskState], insight: Insight) -> Decision {
        let policy = Policy::new(Scheme::Voters);
        decide_with(&Facts { me, peers, unverified_peers: &[], unresolved: &[], policy }, insight)
    }

    /// Voters 1 and 3, which serve.
    fn others() -> (TaskState, TaskState) {
        let (first, mut third) = (leader(&[1, 2, 3], &[]), voter(3));
        third.seats[0].engine = first.seats[0].engine.clone();
        (first, third)
    }

    #[test]
    fn broken_data_is_replaced_only_beside_a_synced_majority_of_its_own_version() {
        let (first, third) = others();
        let broken = Insight { is_broken: true, same_versions: true, ..Insight::default() };
        let replaces = |peers: &[&TaskState], insight| {
            decision(&voter(2), peers, insight).plan == Plan::ReplaceSeat(AsideCause::Broken)
        };
        assert!(replaces(&[&first, &third], broken));
        assert!(!replaces(&[&first, &third], Insight { same_versions: false, ..broken }));
        assert!(!replaces(&[&first, &third], Insight { is_broken: false, ..broken }));
        assert!(!replaces(&[&first], broken));
        assert!(without(Rule::MajorityBeforeRepair, || replaces(&[&first], broken)));
    }

    #[test]
    fn a_hung_engine_is_restarted_if_the_others_are_a_majority() {
        let ((first, third), mut hung) = (others(), voter(2));
        hung.seats[0].engine = EngineState::Running { phase: Phase::Serving, view: None };
        let Decision { plan, delay, .. } = decision(&hung, &[&first, &third], Insight::default());
        assert_eq!((plan, delay), (Plan::StopEngine, Some(Delay::Hang)));
        assert_eq!(decision(&hung, &[&first], Insight::default()).plan, Plan::Wait);
    }

    #[test]
    fn unknown_files_or_the_memory_of_a_cluster_forbid_a_first_start_and_nothing_else() {
        let (mut me, second, third) = (newcomer(7, 1), newcomer(8, 2), newcomer(9, 3));
        let cluttered = Insight { clutter: Some("db"), ..Insight::default() };
        let remembers = Insight { remembers_cluster: true, ..Insight::default() };
        assert_eq!(decision(&me, &[&second, &third], Insight::default()).plan, Plan::Create);
        for insight in [cluttered, remembers] {
            assert_eq!(decision(&me, &[&second, &third], insight).plan, Plan::Halt);
            assert_ne!(decision(&me, &[&others().0], insight).plan, Plan::Halt);
        }
        me.orders.without.insert(SeatId(1));
        assert_eq!(decision(&me, &[&second, &third], remembers).plan, Plan::Create);
    }

    #[test]
    fn only_a_repository_that_is_known_to_be_empty_or_an_operator_allows_a_first_start() {
        let (me, second, mut third) = (newcomer(7, 1), newcomer(8, 2), newcomer(9, 3));
        let plan = |finding: &Finding, third: &TaskState| {
            let insight = Insight { repository: Some(finding), ..Insight::default() };
            decision(&me, &[&second, third], insight).plan
        };
        let knows = Finding::Knows { offer: String::new() };
        assert_eq!(plan(&Finding::Nothing, &third), Plan::Create);
        for finding in [&Finding::NotAsked, &Finding::Fails { why: String::new() }, &knows] {
            assert_eq!(plan(finding, &third), Plan::Wait);
        }
        third.orders.bootstrap = true;
        assert_eq!(plan(&knows, &third), Plan::Create);
    }
}
