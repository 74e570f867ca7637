//! Turning a plan into steps. The record is always saved before the step that relies on it.

use std::collections::BTreeSet;

use super::next::{IfUnsaved, Next};
use super::report::Heard;
use super::seats::prepare;
use super::{Condition, Member, Outcome, Turn};
use crate::core::record::{Record, Stage};
use crate::core::registry::RegistryChange;
use crate::core::rules::Rule;
use crate::core::seat::{self, AsideCause, Need};
use crate::core::step::{
    DiskOp, EngineOp, GroupOp, Label, LeaseOp, NetOp, Step, StepError, StepResult,
};
use crate::core::{Data, EngineId, EngineView, Membership, Plan, SeatId, timing};
use crate::error::FatalError;

impl Member {
    pub(super) fn carry_out(&mut self, plan: Plan, heard: &Heard, turn: &mut Turn) -> Outcome {
        let starts =
            matches!(plan, Plan::StartEpoch(_) | Plan::Join(_) | Plan::Resume | Plan::Replica(_));
        if starts && self.address.is_none() {
            // The next round comes at once, and decides the same.
            turn.ask(Step::Net(NetOp::PinAddress), Next::AddressPinned);
            return Ok(());
        }
        if let (Plan::StartEpoch(proposal), Some(upgrade)) = (&plan, heard.facts().upgrade()) {
            self.convert(proposal, upgrade, heard, turn);
            return Ok(());
        }
        if !self.serves_own_proposal(&plan) {
            // Once a task does anything else, promises that were made to it are void.
            self.proposal = None;
        }
        let own = self.own().folder.clone();
        let engine = Step::Engine;
        match plan {
            Plan::Serve | Plan::Wait | Plan::Halt | Plan::Withdraw => {}
            Plan::Inspect(seat) => self.inspect(self.folder_of(seat), turn),
            Plan::Adopt => {
                let stray = !self.is_predecessors(&self.own().record);
                turn.ask(
                    engine(EngineOp::CanOpen { folder: own, stray, last: None }),
                    Next::StrayChecked,
                )
            }
            Plan::Create => self.create(own, turn),
            Plan::Swap(seat) => {
                let borrowed = self.folder_of(seat);
                turn.run(Step::Lease(LeaseOp::Label(borrowed.clone(), Label::Borrowed(false))));
                turn.run(Step::Lease(LeaseOp::Label(own, Label::Borrowed(true))));
                turn.then(Next::Swapped(borrowed));
            }
            Plan::Propose(proposal, membership) => {
                self.save(&own, turn, |record| record.membership = membership);
                turn.then(Next::Proposed(proposal));
            }
            Plan::Promise(seat, membership) => {
                self.save(&self.folder_of(seat), turn, |record| record.membership = membership)
            }
            Plan::Save(membership) => self.save_membership(&own, membership, turn),
            Plan::SetAside(cause) => self.check_room_for_a_copy(Next::SetAside(cause), turn),
            Plan::ReplaceSeat(cause) if self.config.policy.is_witness => {
                turn.then(Next::ReplaceSeat(cause))
            }
            Plan::ReplaceSeat(cause) => self.check_room_for_a_copy(Next::ReplaceSeat(cause), turn),
            Plan::StartEpoch(proposal) => self.start_epoch(&proposal, heard, turn)?,
            Plan::Join(membership) => self.join(membership, heard, turn)?,
            Plan::Resume => self.resume_engine(heard, turn)?,
            Plan::Replica(plan) => self.carry_out_replica_plan(plan, heard, turn)?,
            Plan::Restore(plan) => self.carry_out_restore(plan, turn),
            Plan::FinishStart => turn.ask(engine(EngineOp::FinishStart), Next::Changed),
            Plan::Open => self.open(turn),
            Plan::Drop { absent, evict, keep } => drop_absent(absent, evict, keep, turn),
            Plan::Evict(engines) => turn.run(engine(EngineOp::Group(GroupOp::Evict(engines)))),
            Plan::ClearEvictions => turn.run(engine(EngineOp::Group(GroupOp::ClearEvictions))),
            Plan::ChangeVoters(change) => turn.ask(engine(EngineOp::Voters(change)), Next::Changed),
            Plan::ApplyRegistryChange(RegistryChange::Unknown) => {
                return Err(StepError::NeedsNewerVersion);
            }
            Plan::ApplyRegistryChange(change) => {
                turn.ask(engine(EngineOp::Registry(change)), Next::RegistryChanged)
            }
            Plan::StopEngine => {
                // An engine that answers nothing is unlikely to act on a signal.
                let is_hung = self.is_engine_silent(turn) && heard.me.seats[0].may_be_live();
                self.stop_engine(
                    if is_hung { timing::STATEMENT } else { self.config.stop_timeout },
                    turn,
                );
            }
        }
        Ok(())
    }

    fn serves_own_proposal(&self, plan: &Plan) -> bool {
        match (plan, &self.proposal) {
            (Plan::Inspect(_), _) => true,
            (Plan::Promise(_, membership), Some(proposal)) => {
                membership.has_promised(proposal, self.config.run)
            }
            _ => false,
        }
    }

    /// What this seat has seen of the others is true whether or not it is saved. On a full disk, a
    /// save of only that must not stand in the way of every other plan.
    fn save_membership(&mut self, folder: &str, membership: Membership, turn: &mut Turn) {
        let is_minor = self.own().record.membership.differs_only_in_sightings(&membership);
        let if_failed = if is_minor { IfUnsaved::KeepInMemory } else { IfUnsaved::Fail };
        self.save_or(if_failed, folder, turn, |record| record.membership = membership);
    }

    /// Nothing moves until it is known that this engine can open the data, and that it is at rest.
    pub(super) fn adopt_if_it_opens(&mut self, result: StepResult, turn: &mut Turn) {
        let folder = self.own().folder.clone();
        if let Err(error) = result {
            return self.mark_unusable(&folder, error.to_string(), turn);
        }
        if self.is_predecessors(&self.own().record) {
            return self.adopt_predecessors_seat(folder, turn);
        }
        turn.run(Step::Disk(folder.clone(), DiskOp::CheckStray));
        self.wipe_scratch(turn);
        self.save(&folder, turn, |record| record.stage = Stage::Adopting);
        turn.then(Next::Scan(folder));
    }

    pub(super) fn wipe_scratch(&self, turn: &mut Turn) {
        if let Some(wipe) = seat::wipe_scratch(&self.own().folder, &self.own().record) {
            turn.run(wipe);
            turn.then(Next::SetData(self.own().folder.clone(), Data::Empty));
        }
    }

    fn create(&mut self, folder: String, turn: &mut Turn) {
        let mut scratch = Record { stage: Stage::Scratch, ..self.own().record.clone() };
        scratch.membership.origin = None;
        let wipe = seat::wipe_scratch(&folder, &scratch);
        self.save(&folder, turn, |record| *record = scratch);
        if let Some(wipe) = wipe {
            turn.run(wipe);
        }
        prepare(&folder, turn);
        turn.ask(Step::Engine(EngineOp::Create(folder.clone())), Next::Created);
        turn.run(Step::Disk(folder.clone(), DiskOp::Flush));
        turn.then(Next::SetData(folder, Data::Prepared));
    }

    /// Data is set aside only if the full copy that follows fits beside it.
    pub(super) fn check_room_for_a_copy(&self, then: Next, turn: &mut Turn) {
        let measure = Step::Disk(self.own().folder.clone(), DiskOp::Measure);
        turn.ask(measure, Next::Measured(Need::Copy));
        turn.then(then);
    }

    pub(super) fn make_way_for_a_copy(
        &mut self,
        cause: AsideCause,
        as_new_seat: bool,
        turn: &mut Turn,
    ) {
        let old = self.own().record.clone();
        let membership = old.membership.without_data();
        let next = if as_new_seat { self.new_record(old.name) } else { old };
        self.set_aside(Record { membership, ..next }, cause.note(), turn);
    }

    /// The seat goes on as `next`, and `note` says why.
    pub(super) fn set_aside(&mut self, next: Record, note: String, turn: &mut Turn) {
        let folder = self.own().folder.clone();
        let (keep_record, next) = seat::begin_set_aside(&folder, &self.own().record, next, note);
        if let Some(step) = keep_record {
            turn.run(step);
        }
        self.save(&folder, turn, |record| *record = next);
        turn.then(Next::SetAsideSaved);
    }

    pub(super) fn move_aside(&mut self, turn: &mut Turn) {
        self.condition = Condition::default();
        self.own_mut().await_scan(Data::Unchecked);
        self.scan(&self.own().folder.clone(), turn);
    }

    pub(super) fn shorten_roster(
        &mut self,
        absent: &BTreeSet<EngineId>,
        keep: Option<SeatId>,
        view: EngineView,
        turn: &mut Turn,
    ) {
        let folder = self.own().folder.clone();
        self.save(&folder, turn, |record| {
            record.membership.drop_absent(record.seat, absent, &view, keep)
        });
        // A joiner that reads the shorter roster must find the evictions beside it.
        self.evictions.note_view(&view);
        if let Some(run) = &mut self.run {
            run.seen.view = Some(view);
        }
    }

    pub(super) fn confirm_registry_change(&mut self, turn: &mut Turn) {
        self.save(&self.own().folder.clone(), turn, |record| {
            let registry = &mut record.membership.voter_state.registry;
            *registry = registry.applied();
        });
    }
}

/// A seat leaves the roster only once its engine cannot come back, and its writes are durable here.
fn drop_absent(
    absent: BTreeSet<EngineId>,
    evict: BTreeSet<EngineId>,
    keep: Option<SeatId>,
    turn: &mut Turn,
) {
    if Rule::EvictBeforeDrop.holds() {
        turn.run(Step::Engine(EngineOp::Group(GroupOp::Evict(evict))));
    }
    let must_flush = keep.is_none() && Rule::DurableBeforeDrop.holds();
    let look = if must_flush { GroupOp::FlushAndView } else { GroupOp::View };
    turn.ask(Step::Engine(EngineOp::Group(look)), Next::ViewTaken { absent, keep });
}

pub(super) fn no_first_data(why: &StepError) -> StepError {
    FatalError::Settings(format!("cannot make the first data: {why}. Nothing needs cleaning up"))
        .into()
}
