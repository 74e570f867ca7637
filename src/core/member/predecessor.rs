//! Taking over the seats of the driver that ran an engine before the agents elected its primary.
//!
//! Such a seat counts as data to adopt. Its record stays as it is until then, so that a rollback
//! finds it unchanged.

use super::next::Next;
use super::report::Heard;
use super::{Member, Turn};
use crate::core::record::{Record, Stage};
use crate::core::{Data, Decision, Membership, Plan, Reason};

impl Member {
    pub(super) fn is_predecessors(&self, record: &Record) -> bool {
        self.config.engine.predecessor.is_some_and(|old| old.driver == record.driver)
            && record.cluster_name == self.config.cluster
            && (record.stage != Stage::Blank || record.membership != Membership::default())
            && (record.driver != self.config.driver || record.membership.predates_elections())
    }

    /// The old tasks sign their reports with other keys, so they show as peers that cannot be verified.
    pub(super) fn about_predecessor(&self, heard: &Heard) -> Option<Decision> {
        let old = self.config.engine.predecessor?;
        let facts = heard.facts();
        let record = &self.own().record;
        let is_old = self.is_predecessors(record);
        if !facts.unverified_peers.is_empty() && (is_old || record.membership.cluster.is_none()) {
            return Some(Decision::halt(Reason::Predecessor { steps: old.steps }));
        }
        let are_all_here =
            record.membership.roster.keys().all(|id| facts.seats().any(|seat| seat.id == *id));
        let is_due = is_old && self.own().data == Data::Stray && are_all_here;
        (is_due && !old.needs_order).then(|| Decision::now(Plan::Adopt, Reason::Adopting))
    }

    /// The roster stays, so the new cluster waits for every seat that may have the last writes.
    pub(super) fn adopt_predecessors_seat(&mut self, folder: String, turn: &mut Turn) {
        self.save(&folder, turn, |record| {
            let roster = std::mem::take(&mut record.membership.roster);
            record.membership = Membership { roster, ..Membership::default() };
            if matches!(record.stage, Stage::Founding | Stage::Joining | Stage::Member) {
                record.stage = Stage::Adopting;
            }
        });
        turn.then(Next::Scan(folder));
    }
}
