//! Engines that store a list of voters and elect their own leader.
//!
//! A seat that is empty or stale never votes. The leader admits it as a new member, which gets its
//! vote once it has caught up. The first start and a forced recovery are as for any engine.

mod leader;
#[cfg(test)]
mod tests;

use super::{Protocol, ProtocolTraits};
use crate::core::rules::Rule;
use crate::core::seat::AsideCause;
use crate::core::{
    Data, Decision, Delay, EngineView, Facts, Phase, Plan, Progress, Reason, SeatState, names,
    quorum, rejoin, voter_state,
};
pub use leader::VoterChange;

pub struct Voters;

impl Protocol for Voters {
    fn traits(&self) -> ProtocolTraits {
        ProtocolTraits {
            keeps_absent_members: true,
            engine_elects: true,
            data_votes: true,
            keeps_registry: false,
            agents_elect: false,
        }
    }

    fn while_running(&self, facts: &Facts, phase: Phase, view: Option<&EngineView>) -> Decision {
        let me = facts.seat();
        if phase != Phase::Bootstrapping
            && let Some(cause) = why_not_a_member(facts)
        {
            return match cause {
                AsideCause::OldCopy => Decision::now(Plan::StopEngine, cause.reason()),
                // The leader's report can be from before this member's admission.
                _ => Decision::after(Delay::Quorum, Plan::StopEngine, cause.reason()),
            };
        }
        let quorate = view.filter(|view| view.quorum);
        let decision = match (quorate, phase) {
            (None, Phase::Bootstrapping) => Decision::wait(Reason::Starting),
            (None, _) if quorum::forced_recovery_requested(facts) => {
                Decision::now(Plan::StopEngine, Reason::Stopping)
            }
            (None, Phase::Joining) if facts.live().next().is_some() => {
                Decision::wait(Reason::CatchingUp)
            }
            (None, _) => Decision::wait(quorum::no_majority(facts, me)),
            (Some(_), Phase::Bootstrapping) => Decision::now(Plan::Open, Reason::Starting),
            (Some(view), Phase::Joining) if view.progress == Progress::CatchingUp => {
                Decision::wait(Reason::CatchingUp)
            }
            (Some(_), Phase::Joining) => Decision::now(Plan::Open, Reason::CatchingUp),
            (Some(view), Phase::Serving) => serve(facts, view),
        };
        let current = quorate.filter(|view| view.progress != Progress::CatchingUp);
        decision.after_saving(me, voter_state::update(facts, current))
    }

    fn beside_live_cluster(&self, facts: &Facts, live: &SeatState) -> Decision {
        let me = facts.seat();
        if let Some(reason) = rejoin::mismatch(facts, live) {
            return Decision::halt(reason);
        }
        let Some((leader, view)) = facts.leader() else {
            return Decision::wait(Reason::AwaitAdmission);
        };
        let is_empty = me.data.is_empty();
        // A seat whose engine has run may have got its vote since the leader's report.
        let may_vote = view.voters().any(|seat| seat == me.id)
            || me.membership.voter_state.disk_generation > 0;
        if me.data == Data::Lost || (is_empty && may_vote && Rule::EmptyNeverVotes.holds()) {
            return AsideCause::Lost.replace_seat();
        }
        if !is_empty && let Some(cause) = why_not_a_member(facts) {
            return cause.replace_seat();
        }
        let application = voter_state::apply(facts, leader, view);
        if view.has(me.id) && (!is_empty || application == me.membership) {
            return Decision::now(
                Plan::Join(application),
                Reason::Joining { live: names(facts.live()) },
            );
        }
        Decision::wait(Reason::AwaitAdmission).after_saving(me, application)
    }

    fn without_live_cluster(&self, facts: &Facts) -> Decision {
        quorum::resume_or_recover(facts)
    }

    fn elects_unaided(&self, facts: &Facts) -> bool {
        quorum::can_elect(facts)
    }
}

fn serve(facts: &Facts, view: &EngineView) -> Decision {
    let me = facts.seat();
    let others_here = me.membership.roster.keys().filter(|id| facts.is_here(**id)).count();
    let reason = match quorum::serving(facts, view) {
        // The engine takes some seconds to notice, and confirms no write meanwhile.
        Reason::MembersAbsent { absent, .. } if !quorum::is_majority(others_here + 1, me) => {
            Reason::NoMajority { absent }
        }
        reason => reason,
    };
    match leader::next_change(facts, view) {
        Some((change, delay)) => {
            let membership = leader::note_before(&change, me, view);
            Decision { plan: Plan::ChangeVoters(change), reason, delay }
                .after_saving(me, membership)
        }
        None => Decision::now(Plan::Serve, reason),
    }
}

/// Why this seat's data cannot be that of a member.
fn why_not_a_member(facts: &Facts) -> Option<AsideCause> {
    let me = facts.seat();
    if quorum::is_stale(facts, me) {
        return Some(AsideCause::OldCopy);
    }
    let (leader, view) = facts.leader()?;
    if !me.shares_epoch(leader) {
        Some(AsideCause::OtherCopy)
    } else if !view.has(me.id) {
        Some(AsideCause::Removed)
    } else {
        None
    }
}
