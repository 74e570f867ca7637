//! A witness is a seat with a record and a vote, and no data. Two data members beside it keep a
//! majority when any one of the three is lost.
//!
//! The settings say which task is to be the witness, and a seat's record says whether it is one.
//! The rules here bring the two together. Each protocol has its own for what a witness then does.

use super::seat::AsideCause;
use super::{Data, Decision, Facts, Plan, Reason, rejoin};

/// What must happen first if this task's seat has another role than the settings give the task.
pub(super) fn change_role(facts: &Facts) -> Option<Decision> {
    let (me, is_wanted) = (facts.seat(), facts.policy.is_witness);
    if me.is_witness() == is_wanted {
        return None;
    }
    if me.data.is_empty() && me.membership.history.current().is_none() {
        let mut membership = me.membership.clone();
        membership.voter_state.is_witness = is_wanted;
        return Some(Decision::now(Plan::Save(membership), Reason::Looking));
    }
    let live = facts.working()?;
    let is_unsound = matches!(me.data, Data::Stray | Data::Unusable { .. });
    if is_unsound || rejoin::mismatch(facts, live).is_some() {
        return None;
    }
    let can_be_spared = facts.protocol().can_spare_me(facts);
    if is_wanted {
        let has_two_copies = facts.synced_peers().count() >= 2;
        (can_be_spared && has_two_copies).then(|| AsideCause::BecomesWitness.replace_seat())
    } else {
        (can_be_spared || !me.is_voting_witness()).then(|| AsideCause::WasWitness.replace_seat())
    }
}

/// The witness's task forwards the engine's own ports, so no engine can run on data there.
pub(super) fn keep_engine_off(facts: &Facts, decision: Decision) -> Decision {
    let uses_data = match decision.plan {
        Plan::Adopt | Plan::Create | Plan::Swap(_) | Plan::Propose(..) | Plan::StartEpoch(_) => {
            true
        }
        Plan::Resume | Plan::Replica(_) | Plan::Join(_) | Plan::SetAside(_) => {
            !facts.seat().is_witness()
        }
        _ => false,
    };
    if facts.policy.is_witness && uses_data {
        return Decision::wait(Reason::WitnessHasData);
    }
    decision
}
