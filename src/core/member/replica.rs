//! Turning the election's plans into steps, and keeping track of the engine's standing.
//!
//! A report must never claim too little. So a standing that can confirm or take writes is shown
//! before its step begins, and `Fenced` only once its step has ended.

use super::next::Next;
use super::report::Heard;
use super::seats::prepare;
use super::{Member, Outcome, Turn};
use crate::core::ballot::Ballot;
use crate::core::engine::{StartMode, StartSpec};
use crate::core::protocol::election::{self, limits, witness};
use crate::core::record::Stage;
use crate::core::replication::{Quorum, Replica, ReplicaOp, ReplicaPlan, Source, Standing};
use crate::core::seat::{self, Need};
use crate::core::step::{DiskOp, EngineOp, Step, StepError};
use crate::core::timer::Timer;
use crate::core::{Data, Membership, Phase, SeatId, SeatState, timing};
use crate::error::EngineError;

fn step(op: ReplicaOp) -> Step {
    Step::Engine(EngineOp::Replica(op))
}

impl Member {
    pub(super) fn replica(&self) -> Replica {
        let run = self.run.as_ref();
        Replica {
            standing: run.map_or(self.witness_standing, |run| run.standing),
            link: run.and_then(|run| run.seen.link.clone()),
            heir: self.role.heir,
            has_served: self.has_served,
        }
    }

    pub(super) fn watch_election(&mut self, heard: &Heard, turn: &mut Turn) {
        if self.traits().agents_elect {
            self.has_served |= self.serves() || self.verdict.is_witnessing;
            let is_witness = heard.me.seats.first().is_some_and(SeatState::is_witness);
            self.witness_standing = if is_witness && self.shutdown.is_none() {
                witness::standing(&heard.facts())
            } else {
                Standing::Unfenced
            };
            let is_under_way = heard.facts().working().is_none();
            turn.timers.run_while(Timer::Election, is_under_way);
            let follows = matches!(heard.me.replica.standing, Standing::Following { .. });
            turn.timers.run_while(Timer::CatchingUp, follows && !is_witness && !self.serves());
        }
    }

    /// Makes the view from what the last look has found.
    pub(super) fn derive_view(&mut self, turn: &Turn) {
        let heard = self.hear(turn);
        let view = election::view(&heard.facts(), &heard.me.replica);
        if let Some(run) = &mut self.run {
            run.seen.view = view;
        }
    }

    /// The engine must be opened anew under each standing but the first that it has as a primary.
    pub(super) fn set_standing(&mut self, standing: Standing) {
        let Some(run) = &mut self.run else { return };
        let stays_primary = matches!(run.standing, Standing::Primary { .. });
        if run.phase == Phase::Serving && !stays_primary {
            run.phase = Phase::Joining;
        }
        if matches!(standing, Standing::Following { .. } | Standing::Primary { .. })
            && !stays_primary
        {
            self.role.heir = None;
        }
        run.standing = standing;
    }

    pub(super) fn carry_out_replica_plan(
        &mut self,
        plan: ReplicaPlan,
        heard: &Heard,
        turn: &mut Turn,
    ) -> Outcome {
        match plan {
            ReplicaPlan::Fence => {
                self.set_standing(Standing::Unfenced);
                turn.ask(step(ReplicaOp::Fence), Next::Fenced);
            }
            ReplicaPlan::Follow(primary, membership) => {
                let (source, standing) = source(primary, membership.ballot(), true, heard)?;
                self.save_if_changed(membership, turn);
                turn.then(Next::Stand(standing));
                turn.ask(step(ReplicaOp::Follow(source)), Next::StopIfFailed);
            }
            ReplicaPlan::Rewind(primary, membership) => {
                self.rewind(primary, membership, heard, turn)?
            }
            // The next round finds the engine stopped, and makes the copy.
            ReplicaPlan::Copy(_, membership) if self.run.is_some() => {
                self.stop_engine(timing::STATEMENT, turn);
                turn.then(Next::BeginCopy(membership.into()));
            }
            ReplicaPlan::Copy(primary, membership) => {
                let start = self.copying_start(primary, &membership, heard)?;
                self.wipe_scratch(turn);
                self.begin_copy(membership, turn);
                turn.then(Next::Copy(start.0.into(), start.1));
            }
            ReplicaPlan::FinishCopy => self.save(&self.own().folder.clone(), turn, |record| {
                record.stage = Stage::Member;
                record.membership.ballot_mut().is_copying = false;
            }),
            ReplicaPlan::Promote(membership) => self.promote(membership, heard, turn)?,
            ReplicaPlan::Confirm => {
                let ballot = self.own().record.membership.ballot();
                let edition = ballot.voters.edition;
                turn.ask(step(ReplicaOp::Confirm(self.quorum(ballot))), Next::Confirmed(edition));
            }
            ReplicaPlan::StepDown => self.stop_engine(self.config.stop_timeout, turn),
            ReplicaPlan::Abort => self.stop_engine(std::time::Duration::ZERO, turn),
        }
        Ok(())
    }

    fn save_if_changed(&mut self, membership: Membership, turn: &mut Turn) {
        if membership != self.own().record.membership {
            self.save(&self.own().folder.clone(), turn, |record| record.membership = membership);
        }
    }

    fn quorum(&self, ballot: &Ballot) -> Quorum {
        let standbys = ballot.voters.standbys(self.own().record.seat).collect();
        Quorum { term: ballot.term, standbys }
    }

    fn promote(&mut self, membership: Membership, heard: &Heard, turn: &mut Turn) -> Outcome {
        let quorum = self.quorum(membership.ballot());
        let term = quorum.term;
        let facts = heard.facts();
        let must_restart =
            heard.me.replica.link.as_ref().is_some_and(|link| limits::can_fall(&facts, link));
        let mut spec = self.start_spec(Phase::Joining, &membership, Vec::new(), heard)?;
        self.save_if_changed(membership, turn);
        turn.then(Next::Stand(Standing::Promoting { term }));
        if must_restart {
            spec.replica.limits = limits::for_primary(&facts);
            spec.replica.is_heir = true;
            turn.then(Next::RestartAsHeir(spec.into(), term));
        }
        turn.ask(step(ReplicaOp::Promote(quorum)), Next::StopIfFailed);
        turn.then(Next::Stand(Standing::Primary { term, confirmed: None }));
        Ok(())
    }

    /// The engine has no source, so its log is the same afterwards and its promises still hold.
    pub(super) fn restart_as_heir(&mut self, spec: Box<StartSpec>, term: u64, turn: &mut Turn) {
        if let Some(run) = &mut self.run {
            run.await_restart();
        }
        turn.ask(Step::Stop(self.config.stop_timeout), Next::Stopped);
        turn.then(Next::StartAs(spec, Standing::Promoting { term }));
    }

    pub(super) fn note_barrier(&mut self, edition: u64) {
        if let Some(Standing::Primary { term, .. }) = self.run.as_ref().map(|run| run.standing) {
            self.set_standing(Standing::Primary { term, confirmed: Some(edition) });
        }
    }

    /// What the rewind drops is kept before the record allows that.
    fn rewind(
        &mut self,
        primary: SeatId,
        membership: Membership,
        heard: &Heard,
        turn: &mut Turn,
    ) -> Outcome {
        let Standing::Fenced(end) = heard.me.replica.standing else {
            return Err(StepError::Mismatch);
        };
        let folder = self.own().folder.clone();
        if self.config.engine.never_rewinds {
            turn.ask(Step::Disk(folder, DiskOp::Measure), Next::Measured(Need::Copy));
            self.stop_engine(timing::STATEMENT, turn);
            turn.then(Next::SetAsideForCopy(membership.into()));
            return Ok(());
        }
        let (spec, standing) = self.copying_start(primary, &membership, heard)?;
        let terms = membership.ballot().terms.clone();
        let link = heard.reports.iter().map(|report| &report.task).find_map(|task| {
            task.replica
                .link
                .as_ref()
                .filter(|_| task.seats.first().is_some_and(|it| it.id == primary))
        });
        let is_in_reach = link.is_some_and(|link| link.oldest <= terms.latest_fork(end.position));
        turn.run(step(ReplicaOp::KeepExcess { own: end.position, primary: terms }));
        self.stop_engine(self.config.stop_timeout, turn);
        turn.then(Next::BeginCopy(membership.into()));
        // Otherwise the next round makes a full copy, as it does after a rewind that has failed.
        if is_in_reach {
            prepare(&folder, turn);
            turn.run(step(ReplicaOp::Rewind(folder, spec.clone().into())));
            turn.then(Next::StartCopied(spec.into(), standing));
        }
        Ok(())
    }

    /// From this save on, the seat has no vote, and its data may be deleted.
    pub(super) fn begin_copy(&mut self, mut membership: Membership, turn: &mut Turn) {
        membership.ballot_mut().is_copying = true;
        let version = Some(self.config.engine.version);
        self.save(&self.own().folder.clone(), turn, |record| {
            record.stage = Stage::Joining;
            record.membership = membership;
            record.engine_version = version;
        });
    }

    /// The seat keeps its id and its promises, so the voters need not change.
    pub(super) fn set_aside_for_copy(&mut self, mut membership: Membership, turn: &mut Turn) {
        membership.ballot_mut().is_copying = true;
        let mut record = self.own().record.clone();
        record.membership = membership;
        self.set_aside(record, "it has unconfirmed writes that the primary lacks".into(), turn);
    }

    pub(super) fn copy(&mut self, spec: Box<StartSpec>, standing: Standing, turn: &mut Turn) {
        let folder = self.own().folder.clone();
        if let Some(wipe) = seat::wipe_for_copy(&folder, &self.own().record) {
            turn.run(wipe);
            turn.then(Next::SetData(folder.clone(), Data::Empty));
        }
        prepare(&folder, turn);
        turn.run(step(ReplicaOp::Copy(folder, spec.clone())));
        turn.then(Next::StartCopied(spec, standing));
    }

    fn copying_start(
        &self,
        primary: SeatId,
        membership: &Membership,
        heard: &Heard,
    ) -> Result<(StartSpec, Standing), StepError> {
        let (source, standing) = source(primary, membership.ballot(), false, heard)?;
        let mut spec = self.start_spec(Phase::Joining, membership, Vec::new(), heard)?;
        spec.mode = StartMode::Join;
        spec.replica.source = Some(source);
        Ok((spec, standing))
    }

    /// Only a stop makes the engine's standing known after a step has failed.
    pub(super) fn stop_after_failure(&mut self, error: StepError, turn: &mut Turn) -> Outcome {
        match error {
            // The next round clears up after the engine, and counts its crash.
            StepError::EngineEnded(_) => return Err(error),
            StepError::Engine(EngineError::NotYet) => self.stop_engine(timing::STATEMENT, turn),
            StepError::Engine(EngineError::BadData(why)) => {
                self.stop_engine(timing::STATEMENT, turn);
                turn.then(Next::Damaged(why));
            }
            error => self.stop_and_fail(timing::STATEMENT, error, turn),
        }
        Ok(())
    }
}

fn source(
    primary: SeatId,
    ballot: &Ballot,
    confirms: bool,
    heard: &Heard,
) -> Result<(Source, Standing), StepError> {
    let peer = heard.peers(|seat| seat.id == primary).pop().ok_or(StepError::NoPeerAddress)?;
    let seat = heard.peer_seats().find(|seat| seat.id == primary);
    let goal = seat.and_then(|seat| seat.position()).unwrap_or_default();
    let term = ballot.term;
    Ok((Source { peer, term, confirms }, Standing::Following { term, goal, confirms }))
}
