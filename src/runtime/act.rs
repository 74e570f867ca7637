//! Carrying out a plan. The record is always saved before the step that relies on it.

use std::time::Duration;

use super::engine::Condition;
use super::room::{need_room, room_for_a_copy};
use super::world::{Hands, Link, World};
use super::{Agent, Setback};
use crate::core::timing;
use crate::core::{
    Data, EngineState, EngineView, Membership, Phase, Plan, Proposal, SeatId, SeatState, numbered,
};
use crate::counters;
use crate::engines::{Driver, Peer, StartSpec};
use crate::net::PeerReports;
use crate::process::Exit;
use crate::storage::{Change, Record, Stage, Volume};

impl<W: World> Agent<W> {
    pub(super) async fn act(&mut self, plan: Plan, heard: &PeerReports) -> Result<(), Setback> {
        let to_itself = |membership: &Membership| {
            self.proposal
                .as_ref()
                .is_some_and(|proposal| membership.has_promised(proposal, self.config.run))
        };
        let goes_on_asking = match &plan {
            Plan::Inspect(_) => true,
            Plan::Promise(_, membership) => to_itself(membership),
            _ => false,
        };
        if !goes_on_asking {
            // Once a task does anything else, promises that were made to it are void.
            self.proposal = None;
        }
        match plan {
            Plan::Serve | Plan::Wait | Plan::Halt => Ok(()),
            Plan::Inspect(seat) => self.inspect(self.index_of(seat)).await,
            Plan::Adopt => self.adopt().await,
            Plan::Create => self.initialise().await,
            Plan::Swap(seat) => {
                let index = self.index_of(seat);
                self.volume.swap(&self.held[0].seat, &self.held[index].seat).await?;
                self.held.swap(0, index);
                Ok(())
            }
            Plan::Propose(proposal, membership) => {
                self.save(0, |record| record.membership = membership).await?;
                self.proposal = Some(proposal);
                Ok(())
            }
            Plan::Promise(seat, membership) => {
                self.save(self.index_of(seat), |record| record.membership = membership).await
            }
            Plan::StartEpoch(proposal) => self.found(&proposal, heard).await,
            Plan::Resume => self.resume(heard).await,
            Plan::ReplaceSeat => self.start_anew().await,
            Plan::ChangeVoters(amendment) => Ok(self.driver.amend(&amendment).await?),
            Plan::ApplyRegistryChange(change) => self.announce(change).await,
            Plan::SetAside => self.make_room_for_a_copy(self.held[0].record.clone()).await,
            Plan::Join(membership) => self.join(membership, heard).await,
            Plan::Save(membership) => self.note(membership).await,
            Plan::Drop { absent, evict, keep } => self.drop_absent(&absent, &evict, keep).await,
            Plan::Evict(engines) => Ok(self.driver.evict(&engines).await?),
            Plan::ClearEvictions => Ok(self.driver.pardon().await?),
            Plan::Open => self.open().await,
            Plan::StopEngine => {
                // An engine that answers nothing is unlikely to act on a signal.
                let is_hung = self.is_engine_silent() && self.held[0].facts().may_be_live();
                let limit = if is_hung { timing::STATEMENT } else { self.config.stop_timeout };
                Ok(self.stop_engine(limit).await.map(drop)?)
            }
        }
    }

    /// What this seat has seen of the others is true whether or not it is saved. On a full disk, a
    /// note of only that must not stand in the way of every other plan.
    async fn note(&mut self, membership: Membership) -> Result<(), Setback> {
        let saved = self.save(0, |record| record.membership = membership.clone()).await;
        let own = &mut self.held[0].record.membership;
        if saved.is_err() && own.differs_only_in_sightings(&membership) {
            *own = membership;
            return Ok(());
        }
        saved
    }

    fn index_of(&self, seat: SeatId) -> usize {
        self.held.iter().position(|held| held.record.seat == seat).expect("plans name held seats")
    }

    /// Nothing moves until it is known that the data is at rest, and that this engine can open it.
    async fn adopt(&mut self) -> Result<(), Setback> {
        let seat = &self.held[0].seat;
        let contents = self.volume.contents(seat).await?;
        let folder = contents.stray.unwrap_or(contents.folder);
        if let Err(why) = self.driver.can_open(seat, &folder, None).await {
            self.mark_unusable(0, why, timing::RECHECK);
            return Ok(());
        }
        self.volume.change(seat, Change::CheckStray).await?;
        if self.held[0].record.stage == Stage::Scratch {
            self.volume.change(&self.held[0].seat, Change::Wipe).await?;
        }
        self.save(0, |record| record.stage = Stage::Adopting).await?;
        self.survey(0).await
    }

    async fn initialise(&mut self) -> Result<(), Setback> {
        self.save(0, |record| (record.stage, record.membership.origin) = (Stage::Scratch, None))
            .await?;
        self.volume.change(&self.held[0].seat, Change::Wipe).await?;
        self.prepare(0).await?;
        self.driver.initialise(&self.held[0].seat).await.map_err(Setback::Fatal)?;
        self.volume.change(&self.held[0].seat, Change::Flush).await?;
        (self.held[0].data, self.held[0].recheck_at) = (Data::Prepared, None);
        Ok(())
    }

    /// Sets the data aside, if the full copy that follows fits beside it. The seat goes on as `record`.
    pub(super) async fn make_room_for_a_copy(&mut self, record: Record) -> Result<(), Setback> {
        let room = self.volume.room(&self.held[0].seat).await?;
        need_room(room_for_a_copy(&room), &room)?;
        let membership = self.held[0].record.membership.without_data();
        self.set_aside(Record { membership, ..record }).await
    }

    /// The seat goes on as `record`.
    pub(super) async fn set_aside(&mut self, record: Record) -> Result<(), Setback> {
        if self.held[0].record.stage != Stage::SettingAside {
            self.volume.change(&self.held[0].seat, Change::KeepRecord).await?;
        }
        self.save(0, |old| *old = Record { stage: Stage::SettingAside, ..record }).await?;
        self.condition = Condition::default();
        self.survey(0).await
    }

    async fn found(&mut self, proposal: &Proposal, heard: &PeerReports) -> Result<(), Setback> {
        let position = self.held[0].facts().position().unwrap_or(0);
        let mut membership = self.held[0].record.membership.clone();
        membership.found(
            proposal,
            position,
            self.held[0].record.stage == Stage::Founding,
            self.link.random(),
        );
        if let Some(options) = self.config.policy.options() {
            let Record { seat, name, .. } = &self.held[0].record;
            let registry =
                membership.voter_state.registry.founded(*seat, name, proposal, options.together);
            membership.take_registry(*seat, registry);
        }
        self.start(Phase::Bootstrapping, membership, Vec::new(), heard).await
    }

    async fn join(&mut self, membership: Membership, heard: &PeerReports) -> Result<(), Setback> {
        let peers = live_peers(heard);
        if peers.is_empty() {
            return Err("no live member has given its address".to_owned().into());
        }
        let record = &self.held[0].record;
        if record.stage == Stage::Scratch {
            self.volume.change(&self.held[0].seat, Change::Wipe).await?;
            self.held[0].data = Data::Empty;
        } else if record.membership.origin != membership.origin
            && self.held[0].facts().position().is_some()
        {
            // The engine would replace data of another origin without a word.
            return self.make_room_for_a_copy(record.clone()).await;
        }
        self.start(Phase::Joining, membership, peers, heard).await
    }

    pub(super) async fn start(
        &mut self,
        phase: Phase,
        mut membership: Membership,
        peers: Vec<Peer>,
        heard: &PeerReports,
    ) -> Result<(), Setback> {
        self.held.truncate(1);
        self.prepare(0).await?;
        self.hands.before_start(&self.held[0].seat).await?;
        let address = self.link.engine_address().ok_or("this task has no address".to_owned())?;
        let is_numbered = self.config.policy.options().is_some();
        let stage = match (phase, self.held[0].record.stage) {
            (Phase::Bootstrapping, _) => Stage::Founding,
            // The others have outrun their founder, which still owes the hook of a bootstrap.
            (_, Stage::Founding) if is_numbered && membership.history.0.len() == 1 => {
                Stage::Founding
            }
            // A voter's data is never half a copy, which could be wiped.
            (_, Stage::Member) if self.config.policy.has_voters() => Stage::Member,
            _ => Stage::Joining,
        };
        let (leader, listed) = self.with_facts(heard, |facts| {
            let leader = facts.leader();
            leader.map(|(seat, view)| (seat.id, view.members.values().copied().collect())).unzip()
        });
        if self.config.policy.keeps_absent() {
            self.name_members(&membership, heard)?;
            membership.voter_state.disk_generation += 1;
        }
        let version = Some(self.driver.version());
        self.save(0, |record| {
            (record.stage, record.membership, record.engine_version) = (stage, membership, version)
        })
        .await?;
        let may_be_established = self.with_facts(heard, numbered::may_be_established);
        let held = &mut self.held[0];
        let membership = &held.record.membership;
        let launch = StartSpec {
            seat: held.record.seat,
            name: held.record.name.clone(),
            epoch: membership.history.current().expect("founding and joining give an epoch").id,
            history: membership.history.clone(),
            position: membership.origin.clone().zip(held.facts().position()),
            address,
            join: (phase == Phase::Joining).then_some(peers),
            leader,
            listed: listed.unwrap_or_default(),
            registry: membership.voter_state.registry.clone(),
            recovers: membership.history.0.len() > 1,
            empty: held.data.is_empty(),
            may_be_established,
        };
        held.engine = EngineState::Running { phase, view: None };
        self.publish();
        if let Err(error) = self.driver.start(&self.held[0].seat, &launch).await {
            self.stop_engine(Duration::ZERO).await?;
            return Err(error.into());
        }
        Ok(())
    }

    async fn open(&mut self) -> Result<(), Setback> {
        let EngineState::Running { view: Some(view), .. } = &self.held[0].engine else {
            return Ok(());
        };
        let (view, founded): (EngineView, bool) =
            (view.clone(), self.held[0].record.stage == Stage::Founding);
        let origin = Some(view.origin.clone());
        let numbered = self.config.policy.options().is_some();
        let fingerprint = Some(self.config.fingerprint.clone());
        let as_member = |record: &mut Record| {
            record.served_with.clone_from(&fingerprint);
            (record.stage, record.membership.origin) = (Stage::Member, origin.clone());
            record.membership.voter_state.has_served = numbered;
            record.membership.voter_state.torn = false;
        };
        // With a list, this step ends the founding, which must be done again if it is cut short.
        let opens_first = self.config.policy.has_voters();
        if !opens_first {
            self.save(0, as_member).await?;
        }
        if let Err(error) = self.driver.open().await {
            // Whether clients got in is unknown, and only a stop makes it known.
            self.stop_engine(self.config.stop_timeout).await?;
            return Err(error.into());
        }
        if opens_first {
            self.save(0, as_member).await?;
        }
        self.held[0].engine = EngineState::Running { phase: Phase::Serving, view: Some(view) };
        self.condition.serving_since = Some(self.link.now());
        // Until now, a transfer could still replace the data folder's content.
        self.hands.engine_started(&self.held[0].seat);
        if founded && self.held[0].record.membership.history.0.len() == 1 {
            self.hands.bootstrapped();
        } else if founded {
            counters::RECOVERIES.add(1);
        }
        Ok(())
    }

    /// The engine counts as stopped only once its last descendant is gone.
    pub(super) async fn stop_engine(&mut self, limit: Duration) -> Result<Option<Exit>, String> {
        let runs = self.engine_runs();
        if let Some(EngineState::Running { view, .. }) =
            self.held.first_mut().map(|held| &mut held.engine)
        {
            // It must not pass for live while it shuts down.
            *view = view.take().map(|view| EngineView { quorum: false, ..view });
            self.publish();
        }
        // A peer begins the primary's duties once this engine has left its view.
        self.hands.resign().await;
        if runs && self.driver.exit().is_none() {
            tracing::info!("stopping the engine");
        }
        let exit = self.driver.stop(limit).await?;
        self.hands.engine_stopped().await?;
        self.note_end();
        if runs {
            let now = self.link.now();
            let held = &mut self.held[0];
            (held.engine, held.data, held.recheck_at) =
                (EngineState::Stopped, Data::Unchecked, Some(now));
        }
        Ok(exit)
    }
}

pub(super) fn live_peers(heard: &PeerReports) -> Vec<Peer> {
    peers(heard, SeatState::is_live)
}

pub(super) fn peers(heard: &PeerReports, fits: impl Fn(&SeatState) -> bool) -> Vec<Peer> {
    let peers = heard.reports.iter().filter_map(|(report, _)| {
        let seat = report.task.seats.first().filter(|seat| fits(seat))?;
        let (name, version) = (seat.name.clone(), report.engine_version);
        Some(Peer { seat: seat.id, name, address: report.address?, version })
    });
    peers.collect()
}
