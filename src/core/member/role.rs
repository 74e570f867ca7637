//! Taking, keeping and handing over the primary role. `primary` has the rules.

use super::next::Next;
use super::report::Heard;
use super::{Member, Turn};
use crate::core::commands::Refusal;
use crate::core::engine::Peer;
use crate::core::notice::Notice;
use crate::core::primary::{self, Candidate, Role};
use crate::core::step::{EngineOp, HookOp, NetOp, Step, StepError, StepResult};
use crate::core::timer::Timer;
use crate::core::{SeatId, SeatState, timing};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct RoleState {
    pub now: Role,
    pub wants_primary_jobs: bool,
    /// The steps that are lined up need the primary's jobs to stay stopped.
    pub has_resigned: bool,
    /// The engine is preparing a handover, and takes writes meanwhile.
    is_preparing: bool,
    hands_over_parts: bool,
    /// The member that it has stepped down for, until it has a part in the next term.
    pub heir: Option<SeatId>,
}

impl RoleState {
    /// New connections wait from the moment that the peers hear of a successor.
    pub fn shown(&self) -> Role {
        let successor = self.now.successor.filter(|_| !self.is_preparing);
        Role { successor, hands_over_parts: self.hands_over_parts, ..self.now }
    }
}

impl Member {
    pub(super) fn update_role(&mut self, heard: &Heard, turn: &mut Turn) {
        self.update_successor(turn);
        let peers = heard.candidates();
        let me = Candidate { task: &heard.me, role: self.role.now };
        // A member that the engine sees, and that is slow to answer, may well be the primary.
        let is_heard = |id| me.id() == Some(id) || heard.peer_seats().any(|seat| seat.id == id);
        let view = me.seat().and_then(SeatState::live_view);
        let all_heard = view.is_some_and(|view| view.members.values().copied().all(is_heard));
        let has_waited =
            turn.timers.has_stood(Timer::MemberUnheard, !all_heard, timing::REPORT_AGE)
                || all_heard;

        let traits = self.traits();
        // A view that keeps absent members says nothing for one that is silent. Clients then need
        // not wait as long for another primary as its jobs do.
        let may_take = has_waited
            || (traits.keeps_absent_members
                && turn.timers.has_lasted(&Timer::MemberUnheard, timing::SILENT_PRIMARY));
        let old = self.role.now;
        let mut role = if traits.keeps_absent_members && self.is_engine_silent(turn) {
            // The members of a group need no such rule: they take the role from one that has left.
            Role { term: old.term, ..Role::default() }
        } else if traits.engine_elects {
            primary::engines_role(me, &peers)
        } else {
            // Members that resume together open together, and must first hear of that.
            let is_new = traits.keeps_absent_members
                && !peers.iter().all(Candidate::is_fit)
                && !turn.timers.has_lasted(&Timer::Serving, timing::JUST_OPENED);
            primary::next_role(me, &peers, may_take && !is_new)
        };
        if self.config.engine.cannot_hand_over.is_some() {
            role.successor = None;
        }
        if role.leads != old.leads {
            turn.log(Notice::Primary { leads: role.leads });
        }

        let me = Candidate { role, ..me };
        let stays = old.runs_primary_jobs && old.leads && old.term == role.term;
        let may_miss_some = traits.keeps_absent_members && (traits.engine_elects || has_waited);
        let begins =
            (all_heard || may_miss_some) && me.is_fit() && primary::may_begin_duty(me, &peers);
        let wants =
            role.leads && role.successor.is_none() && (stays || begins) && !self.role.has_resigned;
        self.role.wants_primary_jobs = wants;
        self.role.now = Role { runs_primary_jobs: wants || turn.runs_primary_jobs, ..role };
    }

    fn update_successor(&mut self, turn: &Turn) {
        // Connections wait for as long as a successor is named, so a wish that fails must lapse.
        if self.traits().engine_elects
            && !turn.timers.is_within(&Timer::Successor, timing::HANDOVER)
        {
            self.role.now.successor = None;
        }
    }

    pub(super) fn resign(&mut self, turn: &mut Turn) {
        self.role.wants_primary_jobs = false;
        self.role.has_resigned = true;
        self.role.is_preparing = false;
        self.role.hands_over_parts = false;
        turn.run(Step::Hook(HookOp::Resign));
    }

    /// Has an engine that leads give its leadership to the member that is named as successor.
    pub(super) fn follow_successor(&mut self, heard: &Heard, turn: &mut Turn) {
        self.role.is_preparing = false;
        let role = self.role.now;
        if !role.leads || !self.traits().engine_elects {
            return;
        }
        let mut all = heard.candidates();
        all.push(Candidate { task: &heard.me, role });
        let Some(id) = primary::successor(&all, role.term).and_then(|successor| successor.id())
        else {
            return;
        };
        let mut others = heard.peers(SeatState::is_live);
        let Some(index) = others.iter().position(|peer| peer.seat == id) else { return };
        let successor = others.remove(index);
        if self.traits().agents_elect {
            return self.prepare_to_step_down(successor, turn);
        }
        turn.log(Notice::HandingOver { to: successor.name.clone() });
        self.role.is_preparing = true;
        let prefer = Step::Engine(EngineOp::Prefer(successor.clone()));
        turn.ask(prefer, Next::Preferred(EngineOp::HandOver { successor, others }.into()));
    }

    /// An elected primary hands over by stopping, so a task that is leaving first waits for the others.
    fn prepare_to_step_down(&mut self, successor: Peer, turn: &mut Turn) {
        if self.shutdown.as_ref().is_some_and(|shutdown| !shutdown.is_winding_down()) {
            return;
        }
        turn.log(Notice::HandingOver { to: successor.name.clone() });
        let heir = successor.seat;
        turn.ask(Step::Engine(EngineOp::Prefer(successor)), Next::Prepared(heir));
    }

    pub(super) fn step_down_for(&mut self, heir: SeatId, prepared: StepResult, turn: &mut Turn) {
        if let Err(error) = prepared {
            return self.note_failed_handover(error, turn);
        }
        self.resign(turn);
        turn.then(Next::NameHeir(heir));
    }

    /// New connections wait from the moment that the peers hear of the heir.
    pub(super) fn name_heir(&mut self, heir: SeatId, turn: &mut Turn) {
        self.role.heir = Some(heir);
        turn.run(Step::Net(NetOp::AwaitLastRequests));
        if self.shutdown.is_none() {
            turn.then(Next::StepDown);
        }
    }

    pub(super) fn hand_over(&mut self, step: EngineOp, turn: &mut Turn) {
        self.resign(turn);
        turn.run(Step::Net(NetOp::AwaitLastRequests));
        turn.ask(Step::Engine(step), Next::HandedOver);
    }

    /// A member that is about to stop holds new connections back while its parts get other leaders.
    pub(super) fn hand_over_parts(&mut self, turn: &mut Turn) {
        if !self.is_out_of_time(turn) && primary::fittest(&self.hear(turn).candidates()).is_some() {
            self.role.hands_over_parts = true;
            turn.run(Step::Net(NetOp::AwaitLastRequests));
            turn.ask(Step::Engine(EngineOp::HandOverParts), Next::PartsHandedOver);
        }
    }

    pub(super) fn note_parts_handed_over(&mut self, handed: StepResult, turn: &mut Turn) {
        self.role.hands_over_parts = false;
        if let Err(error) = handed {
            turn.log(Notice::PassedOver { error });
        }
    }

    pub(super) fn note_failed_handover(&mut self, error: StepError, turn: &mut Turn) {
        self.role.is_preparing = false;
        turn.log(Notice::HandoverFailed { error });
    }

    /// Without a name, the primary gives the role away and any other member takes it.
    pub(super) fn name_successor(
        &mut self,
        name: Option<&str>,
        turn: &mut Turn,
    ) -> Result<String, Refusal> {
        let heard = self.hear(turn);
        let peers = heard.candidates();
        let me = Candidate { task: &heard.me, role: self.role.now };
        let all = [peers.as_slice(), &[me]].concat();
        let name_of = |candidate: &Candidate| {
            candidate.seat().map(|seat| seat.name.clone()).unwrap_or_default()
        };
        let leader = primary::leader(&all).ok_or(Refusal::NoPrimary)?;
        let successor = match name {
            Some(name) => all.iter().copied().find(|it| name_of(it).eq_ignore_ascii_case(name)),
            None if leader.id() == me.id() => primary::fittest(&peers),
            None => Some(me),
        };
        let Some(successor) = successor.filter(Candidate::is_fit) else {
            let fit: Vec<String> = all.iter().filter(|it| it.is_fit()).map(name_of).collect();
            return Err(Refusal::NoSuccessor(fit.join(", ")));
        };
        if successor.id() == leader.id() {
            return Ok(format!("{} is the primary already", name_of(&successor)));
        }
        self.role.now.successor = successor.id();
        self.role.is_preparing = self.role.now.leads && self.traits().engine_elects;
        turn.timers.restart(Timer::Successor);
        Ok(format!("moving the primary role to {}", name_of(&successor)))
    }
}
