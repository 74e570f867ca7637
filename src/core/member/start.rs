//! Starting the engine, and letting clients in.

use super::condition::{Run, RunState};
use super::next::Next;
use super::report::Heard;
use super::seats::prepare;
use super::{Member, Outcome, Turn};
use crate::core::engine::{Observation, Peer, StartMode, StartSpec};
use crate::core::notice::Notice;
use crate::core::protocol::election::limits;
use crate::core::record::Stage;
use crate::core::replication::{ReplicaStart, Standing};
use crate::core::step::{EngineOp, HookOp, Step, StepError};
use crate::core::timer::Timer;
use crate::core::{Data, Membership, Phase, Proposal, SeatState, seat};

impl Member {
    pub(super) fn start_epoch(
        &mut self,
        proposal: &Proposal,
        heard: &Heard,
        turn: &mut Turn,
    ) -> Outcome {
        let membership = self.next_epoch(proposal, heard);
        self.start(Phase::Bootstrapping, membership, Vec::new(), heard, turn)
    }

    pub(super) fn next_epoch(&mut self, proposal: &Proposal, heard: &Heard) -> Membership {
        let me = &heard.me.seats[0];
        let is_retry = self.own().record.stage == Stage::Founding;
        let mut membership = me.membership.clone();
        membership.found(proposal, me.position().unwrap_or(0), is_retry, self.new_id());
        self.protocol().begin_epoch(&heard.facts(), &mut membership, proposal);
        membership
    }

    pub(super) fn join(
        &mut self,
        membership: Membership,
        heard: &Heard,
        turn: &mut Turn,
    ) -> Outcome {
        let peers = heard.peers(SeatState::is_live);
        if peers.is_empty() {
            return Err(StepError::NoPeerAddress);
        }
        let own = self.own();
        if let Some(cause) = seat::objection_to_join(&own.record, &own.data, &membership) {
            turn.set_reason(cause.reason());
            self.check_room_for_a_copy(Next::SetAside(cause), turn);
            return Ok(());
        }
        self.wipe_scratch(turn);
        self.start(Phase::Joining, membership, peers, heard, turn)
    }

    /// A founding that was cut short is done again, as the engine may not have taken note of it.
    /// Once the other founders serve, it is over.
    pub(super) fn resume_engine(&mut self, heard: &Heard, turn: &mut Turn) -> Outcome {
        let record = &self.own().record;
        let peers = heard.peers(|other| self.protocol().resumes_beside(record.seat, other));
        let founds = record.stage == Stage::Founding && peers.is_empty();
        let phase = if founds { Phase::Bootstrapping } else { Phase::Joining };
        let membership = record.membership.clone();
        self.wipe_scratch(turn);
        self.start(phase, membership, peers, heard, turn)
    }

    fn start(
        &mut self,
        phase: Phase,
        mut membership: Membership,
        peers: Vec<Peer>,
        heard: &Heard,
        turn: &mut Turn,
    ) -> Outcome {
        let spec = self.start_spec(phase, &membership, peers, heard)?;
        let stage = self.stage_at_start(phase, &membership);
        let folder = self.own().folder.clone();
        self.borrowed.clear();
        prepare(&folder, turn);
        turn.run(Step::Hook(HookOp::BeforeStart(folder.clone())));
        if let Some(step) = self.hosts_step(&membership, heard) {
            turn.run(step);
        }
        if self.traits().keeps_absent_members {
            membership.voter_state.disk_generation += 1;
        }
        // A witness has no data that an older version could not open.
        let version =
            Some(self.config.engine.version).filter(|_| !membership.voter_state.is_witness);
        self.save(&folder, turn, |record| {
            record.stage = stage;
            record.membership = membership;
            record.engine_version = version;
        });
        turn.then(Next::Start(phase, spec.into()));
        Ok(())
    }

    /// Starts the engine on data that a step has just rewound or copied.
    pub(super) fn start_copied(
        &mut self,
        spec: Box<StartSpec>,
        standing: Standing,
        turn: &mut Turn,
    ) {
        let folder = self.own().folder.clone();
        self.borrowed.clear();
        self.set_data(&folder, Data::Unchecked, turn);
        turn.run(Step::Hook(HookOp::BeforeStart(folder)));
        turn.then(Next::StartAs(spec, standing));
    }

    fn stage_at_start(&self, phase: Phase, membership: &Membership) -> Stage {
        let traits = self.traits();
        match (phase, self.own().record.stage) {
            (Phase::Bootstrapping, _) => Stage::Founding,
            // The others have outrun their founder, which still owes the hook of a bootstrap.
            (_, Stage::Founding) if traits.keeps_registry && membership.history.0.len() == 1 => {
                Stage::Founding
            }
            // A voter's data is never half a copy, which could be wiped.
            (_, Stage::Member) if traits.data_votes => Stage::Member,
            _ => Stage::Joining,
        }
    }

    pub(super) fn start_spec(
        &self,
        phase: Phase,
        membership: &Membership,
        peers: Vec<Peer>,
        heard: &Heard,
    ) -> Result<StartSpec, StepError> {
        let facts = heard.facts();
        let me = facts.seat();
        let founds = phase == Phase::Bootstrapping;
        let mode = if founds && membership.history.0.len() > 1 {
            StartMode::Recover
        } else if founds && !self.protocol().may_be_established(&facts, membership) {
            StartMode::Bootstrap
        } else if me.data.is_empty() {
            StartMode::Join
        } else {
            StartMode::Resume
        };
        let leader = facts.leader();
        Ok(StartSpec {
            mode,
            seat: me.id,
            name: me.name.clone(),
            epoch: membership.history.current().expect("founding and joining give an epoch").id,
            history: membership.history.clone(),
            address: self.address.ok_or(StepError::NoAddress)?,
            position: membership.origin.clone().zip(me.position()),
            peers,
            leader: leader.map(|(seat, _)| seat.id),
            listed: leader.iter().flat_map(|(_, view)| view.members.values().copied()).collect(),
            registry: membership.voter_state.registry.clone(),
            empty: me.data.is_empty(),
            encrypts: self.may_encrypt(heard),
            replica: ReplicaStart { limits: limits::for_standby(&facts), ..Default::default() },
        })
    }

    /// The peers hear that the engine runs before it does.
    pub(super) fn launch(
        &mut self,
        phase: Phase,
        spec: Box<StartSpec>,
        standing: Standing,
        turn: &mut Turn,
    ) {
        let seen = Observation::default();
        let encrypts = spec.encrypts;
        if self.config.engine.agrees_on_encryption && !encrypts {
            turn.log(Notice::Unencrypted);
        }
        self.run = Some(Run {
            phase,
            seen,
            state: RunState::Starting,
            standing,
            encrypts,
            was_alone: false,
        });
        turn.ask(Step::Engine(EngineOp::Start(self.own().folder.clone(), spec)), Next::Started);
    }

    pub(super) fn note_start(&mut self, turn: &mut Turn) {
        turn.timers.restart(Timer::LastAnswer);
        if let Some(run) = &mut self.run {
            run.state = RunState::Watched;
        }
    }

    /// A group's member is saved as one before it takes a write. With voters, opening ends the
    /// founding, which must be done again if it is cut short. So there the save comes afterwards.
    pub(super) fn open(&mut self, turn: &mut Turn) {
        let Some(view) = self.run.as_ref().and_then(|run| run.seen.view.as_ref()) else { return };
        let origin = view.origin.clone();
        let founded = self.own().record.stage == Stage::Founding;
        if !self.traits().data_votes {
            self.save_as_member(origin.clone(), turn);
        }
        turn.ask(Step::Engine(EngineOp::Open), Next::Opened { origin, founded });
    }

    pub(super) fn finish_opening(&mut self, origin: String, founded: bool, turn: &mut Turn) {
        if self.traits().data_votes {
            self.save_as_member(origin, turn);
        }
        turn.then(Next::Serve { founded });
    }

    fn save_as_member(&mut self, origin: String, turn: &mut Turn) {
        let fingerprint = self.config.fingerprint.clone();
        let data_votes = self.traits().data_votes;
        let mut record = self.own().record.clone();
        record.stage = Stage::Member;
        record.served_with = Some(fingerprint);
        record.membership.origin = Some(origin);
        record.membership.voter_state.has_served = data_votes;
        record.membership.voter_state.torn = false;
        // An elected primary's clients wait for this, and it has nothing new to save as a rule.
        if record != self.own().record || !self.traits().agents_elect {
            self.save(&self.own().folder.clone(), turn, |saved| *saved = record);
        }
    }

    pub(super) fn begin_serving(&mut self, founded: bool, turn: &mut Turn) {
        if let Some(run) = &mut self.run {
            run.phase = Phase::Serving;
        }
        turn.timers.restart(Timer::Serving);
        // Until now, a transfer could still replace the data folder's content.
        turn.run(Step::Hook(HookOp::StartSidecars(self.own().folder.clone())));
        if founded && self.own().record.membership.history.0.len() == 1 {
            turn.run(Step::Hook(HookOp::AfterBootstrap));
        } else if founded {
            turn.log(Notice::Recovered);
        }
    }
}
