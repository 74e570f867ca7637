//! A major upgrade: every member stops, and the freshest begins an epoch on a converted copy.
//!
//! The conversion changes no member's data, so the old epoch goes on if it fails. Once the new epoch
//! has begun, each member sets its old data aside, which is the way back.

use super::next::Next;
use super::report::Heard;
use super::{Member, Outcome, Turn};
use crate::core::commands::{Refusal, confirm};
use crate::core::record::Stage;
use crate::core::replication::ReplicaOp;
use crate::core::seat::Need;
use crate::core::step::{DiskOp, EngineOp, Step, StepResult};
use crate::core::{Data, Membership, Proposal, Reason, SeatState, TaskState, Upgrade};

impl Member {
    pub(super) fn check_upgrade(
        &mut self,
        undo: bool,
        yes: bool,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        if !self.traits().agents_elect {
            return Err(Refusal::NoUpgrade);
        }
        let heard = self.hear(turn);
        let facts = heard.facts();
        if facts.working().is_none_or(|primary| primary.id != facts.seat().id) {
            return Err(Refusal::NotThePrimary);
        }
        let newest = |task: &TaskState| task.replica.link.as_ref().map(|link| link.newest_major);
        let is_synced = |id| facts.seats().any(|seat| seat.id == id && seat.is_synced());
        let has_data = |task: &&&TaskState| !task.seats.iter().any(SeatState::is_witness);
        let voters = &facts.seat().membership.ballot().voters;
        if !voters.data_seats().all(is_synced)
            || !voters.witness.is_none_or(|witness| facts.is_here(witness))
            || !heard.all_have_version(self.config.engine.version)
            || facts.peers.iter().filter(has_data).any(|task| newest(task) != newest(facts.me))
        {
            return Err(Refusal::NotAllAlike);
        }
        let folder = self.own().folder.clone();
        turn.ask(Step::Disk(folder.clone(), DiskOp::Measure), Next::Measured(Need::Copy));
        let plan = Step::Engine(EngineOp::Replica(ReplicaOp::PlanUpgrade { folder, undo }));
        turn.ask(plan, Next::UpgradePlanned { undo, yes });
        Ok(())
    }

    pub(super) fn order_upgrade(
        &mut self,
        (old, new): (u32, u32),
        undo: bool,
        yes: bool,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        let outlook = if undo {
            "That is the data from before the upgrade, so every write since then will be missing."
        } else {
            "`slotinit upgrade --undo` goes back to the old data until you prune it."
        };
        let stake = format!(
            "This stops the cluster on version {old}, and starts it on version {new}. Clients wait until \
             the members have taken full copies, and each member sets its present data aside.\n{outlook}"
        );
        confirm(yes, stake)?;
        let epoch = self.own().record.membership.history.current();
        self.orders.upgrade = epoch.map(|epoch| Upgrade { from: epoch.id, undo });
        self.reply_to_order(format!("moving from version {old} to {new}"), turn);
        Ok(())
    }

    /// The proposal stays in the report meanwhile, since it alone keeps the others from an election.
    pub(super) fn convert(
        &mut self,
        proposal: &Proposal,
        upgrade: Upgrade,
        heard: &Heard,
        turn: &mut Turn,
    ) {
        let mut membership = self.next_epoch(proposal, heard);
        membership.origin = None;
        turn.set_reason(Reason::Upgrading);
        let op =
            ReplicaOp::PrepareUpgrade { folder: self.own().folder.clone(), undo: upgrade.undo };
        turn.ask(Step::Engine(EngineOp::Replica(op)), Next::Converted(membership.into()));
    }

    pub(super) fn begin_upgraded_epoch(
        &mut self,
        membership: Membership,
        converted: StepResult,
        turn: &mut Turn,
    ) -> Outcome {
        self.orders.upgrade = None;
        self.own_mut().await_scan(Data::Unchecked);
        converted.inspect_err(|_| self.proposal = None)?;
        let folder = self.own().folder.clone();
        turn.run(Step::Disk(
            folder.clone(),
            DiskOp::KeepRecord { note: "`slotinit upgrade` has replaced it".into() },
        ));
        self.save(&folder, turn, |record| {
            record.stage = Stage::Upgrading;
            record.membership = membership;
        });
        Ok(())
    }
}
