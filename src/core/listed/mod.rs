//! Engines that keep a list of members and elect their own leader.
//!
//! Their own majorities keep the writes, for as long as no voter forgets what it has confirmed.
//! So a seat that is empty or stale never votes: the leader admits it as a new member, which
//! votes once it has caught up. The first start and a forced recovery are as for any engine.

mod leader;
#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::rules::Rule;
use super::voter_state;
use super::{
    Data, Decision, Delay, EngineId, EngineState, EngineView, Facts, Membership, Phase, Plan,
    Progress, Reason, Scheme, SeatId, SeatState, join, recover,
};
pub use leader::VoterChange;

pub(super) const OTHER_COPY: &str = "the cluster has been started again from another copy";
pub(super) const OLD_COPY: &str = "it is an old copy of this member's disk";

/// What a view has beyond its members, which here are all that are listed, present or not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VoterView {
    pub leads: bool,
    pub term: u64,
    /// The members that do not vote yet.
    pub learners: BTreeSet<EngineId>,
    /// What the engine calls its members. No roster has one without a vote, or one that a person added.
    pub names: BTreeMap<SeatId, String>,
}

impl EngineView {
    pub fn leads(&self) -> bool {
        self.list.as_ref().is_some_and(|list| list.leads)
    }

    pub(super) fn voters(&self) -> impl Iterator<Item = SeatId> {
        let learns = |engine| self.list.as_ref().is_some_and(|list| list.learners.contains(engine));
        self.members.iter().filter(move |(engine, _)| !learns(*engine)).map(|(_, seat)| *seat)
    }
}

impl<'a> Facts<'a> {
    /// The live member that leads, and its view.
    pub fn leader(&self) -> Option<(&'a SeatState, &'a EngineView)> {
        let leading = self.live().filter_map(|seat| {
            let view = seat.live_view()?;
            Some((view.list.as_ref().filter(|list| list.leads)?.term, seat, view))
        });
        leading.max_by_key(|(term, ..)| *term).map(|(_, seat, view)| (seat, view))
    }

    /// A live seat that shows the cluster to need no recovery.
    pub fn working(&self) -> Option<&'a SeatState> {
        match self.policy.scheme {
            Scheme::Sentinel => self.leader().map(|(seat, _)| seat).filter(|seat| seat.serves()),
            _ => self.live().next(),
        }
    }

    pub(super) fn is_here(&self, id: SeatId) -> bool {
        self.tasks().any(|task| task.seats.first().is_some_and(|seat| seat.id == id))
    }

    /// The seats of this epoch whose tasks are there to stay.
    pub(super) fn fellows(&self) -> impl Iterator<Item = &'a SeatState> {
        let working = self.peers.iter().filter(|task| !task.halted && !task.leaving);
        working.filter_map(|task| task.seats.first()).filter(|seat| seat.shares_epoch(self.seat()))
    }

    /// A stop removes nobody, since an update looks the same as a scale-down.
    pub(super) fn is_forgotten(&self, id: SeatId) -> bool {
        !self.is_here(id) && self.tasks().any(|task| task.orders.forget.contains(&id))
    }

    pub(super) fn is_given_up(&self, id: SeatId) -> bool {
        self.tasks().any(|task| task.orders.without.contains(&id))
    }

    pub(super) fn is_replaced(&self, id: SeatId) -> bool {
        let mut successors = self.fellows().chain([self.seat()]);
        !self.is_here(id) && successors.any(|seat| seat.membership.voter_state.replaces == Some(id))
    }
}

pub(super) fn running(facts: &Facts, phase: Phase, view: Option<&EngineView>) -> Decision {
    let me = facts.seat();
    if let Some(why) = outcast(facts).filter(|_| phase != Phase::Bootstrapping) {
        // The leader's report can be from before this member's admission.
        let delay = (!is_stale(facts, me)).then_some(Delay::Quorum);
        return Decision { plan: Plan::StopEngine, reason: Reason::SettingAside { why }, delay };
    }
    let quorate = view.filter(|view| view.quorum);
    let decision = match (quorate, phase) {
        (None, Phase::Bootstrapping) => Decision::wait(Reason::Starting),
        (None, _) if is_ordered(facts) => Decision::now(Plan::StopEngine, Reason::Stopping),
        (None, Phase::Joining) if facts.live().next().is_some() => {
            Decision::wait(Reason::CatchingUp)
        }
        (None, _) => Decision::wait(no_majority(facts, me)),
        (Some(_), Phase::Bootstrapping) => Decision::now(Plan::Open, Reason::Starting),
        (Some(view), Phase::Joining) if view.progress == Progress::CatchingUp => {
            Decision::wait(Reason::CatchingUp)
        }
        (Some(_), Phase::Joining) => Decision::now(Plan::Open, Reason::CatchingUp),
        (Some(view), Phase::Serving) => serve(facts, view),
    };
    match voter_state::update(facts, quorate.filter(|view| view.progress != Progress::CatchingUp)) {
        noted if noted == me.membership => decision,
        noted => Decision::now(Plan::Save(noted), decision.reason),
    }
}

pub(super) fn serving(facts: &Facts, view: &EngineView) -> Reason {
    let voters = &facts.seat().membership.roster;
    let here = 1 + voters.keys().filter(|id| facts.is_here(**id)).count();
    match (absent_names(facts), view.voters().count()) {
        (absent, members) if absent.is_empty() => Reason::Serving { members },
        // The engine takes some seconds to notice, and confirms no write meanwhile.
        (absent, _) if facts.policy.scheme == Scheme::Voters && 2 * here <= voters.len() + 1 => {
            Reason::NoMajority { absent }
        }
        (absent, members) => Reason::MembersAbsent { absent, members },
    }
}

fn serve(facts: &Facts, view: &EngineView) -> Decision {
    let reason = serving(facts, view);
    match leader::amendment(facts, view) {
        Some((amendment, delay)) => Decision { plan: Plan::ChangeVoters(amendment), reason, delay },
        None => Decision::now(Plan::Serve, reason),
    }
}

/// A cluster is live, and this seat's engine is stopped.
pub(super) fn join(facts: &Facts, live: &SeatState) -> Decision {
    let me = facts.seat();
    if let Some(reason) = join::mismatch(facts, live) {
        return Decision::halt(reason);
    }
    let Some((leader, view)) = facts.leader() else {
        return Decision::wait(Reason::AwaitAdmission);
    };
    let (empty, votes) = (me.data.is_empty(), view.voters().any(|seat| seat == me.id));
    let why = match me.data {
        Data::Lost => Some("its data is gone"),
        _ if empty && votes && Rule::EmptyNeverVotes.holds() => Some("its data is gone"),
        _ if empty => None,
        _ => outcast(facts),
    };
    if let Some(why) = why {
        return Decision::now(Plan::ReplaceSeat, Reason::SettingAside { why });
    }
    let application = voter_state::apply(facts, leader, view);
    if view.has(me.id) && (!empty || application == me.membership) {
        Decision::now(Plan::Join(application), Reason::Joining { live: super::names(facts.live()) })
    } else if application == me.membership {
        Decision::wait(Reason::AwaitAdmission)
    } else {
        Decision::now(Plan::Save(application), Reason::AwaitAdmission)
    }
}

/// No cluster is live, and this seat's engine is stopped.
pub(super) fn cold(facts: &Facts) -> Decision {
    let me = facts.seat();
    let Some(member) = member(facts).filter(|_| !is_ordered(facts)) else {
        return recover::decide(facts);
    };
    // One voter alone can do nothing, and another may know that this disk is an old copy.
    let knows_me = |seat: &SeatState| {
        me.membership.roster.contains_key(&seat.id) || seat.membership.roster.contains_key(&me.id)
    };
    let witnessed = me.membership.roster.is_empty() || facts.peer_seats().any(knows_me);
    let recovers = facts.peers.iter().any(|task| task.proposal.is_some());
    if can_vote(facts, me) && witnessed && !recovers {
        return Decision::now(Plan::Resume, Reason::Resuming);
    }
    let borrowed = facts.me.seats[1..].iter().any(|seat| seat.id == member.id);
    match me.data {
        Data::Empty if borrowed => Decision::now(Plan::Swap(member.id), Reason::Resuming),
        // It is founding the cluster, and this seat has promised.
        _ if matches!(member.engine, EngineState::Running { phase: Phase::Bootstrapping, .. }) => {
            Decision::wait(Reason::AwaitLeader { leader: member.name.clone() })
        }
        _ => Decision::wait(match no_majority(facts, member) {
            Reason::NoMajority { absent } if is_held_back(facts, me) => Reason::TornLog { absent },
            reason => reason,
        }),
    }
}

/// Why this seat's data cannot be that of a member.
fn outcast(facts: &Facts) -> Option<&'static str> {
    let me = facts.seat();
    match facts.leader() {
        _ if is_stale(facts, me) => Some(OLD_COPY),
        Some((leader, _)) if !me.shares_epoch(leader) => Some(OTHER_COPY),
        Some((_, view)) if !view.has(me.id) => Some("the cluster has gone on without this member"),
        _ => None,
    }
}

pub(super) fn is_stale(facts: &Facts, seat: &SeatState) -> bool {
    voter_state::known_generation(facts, seat.id) > seat.membership.voter_state.disk_generation
        && Rule::StaleNeverVotes.holds()
}

fn has_data(seat: &SeatState) -> bool {
    let has_files = seat.is_running() || matches!(seat.data, Data::Unchecked | Data::At { .. });
    has_files && seat.membership.history.current().is_some()
}

/// A seat that knows the voters: this one, if it can vote.
fn member<'a>(facts: &Facts<'a>) -> Option<&'a SeatState> {
    facts.seats().filter(|seat| has_data(seat)).min_by_key(|seat| !can_vote(facts, seat))
}

pub(super) fn can_vote(facts: &Facts, seat: &SeatState) -> bool {
    is_eligible(facts, seat) && !is_held_back(facts, seat)
}

/// Say that voter 1 lags, 2 and 3 confirm a write, all crash, and 3 loses the end of its log. Then 1
/// and 3 could elect a leader without that write, which would make 2 drop it.
///
/// So a seat with a torn log starts beside a live cluster. Otherwise it starts only once all voters
/// are here, and only if the whole logs are too few, so that each of those is part of the majority.
fn is_held_back(facts: &Facts, seat: &SeatState) -> bool {
    let is_torn = |seat: &SeatState| seat.membership.voter_state.torn;
    if !is_torn(seat) || facts.live().next().is_some() || !Rule::TornNeverTips.holds() {
        return false;
    }
    let others = &seat.membership.roster;
    let is_fellow =
        |other: &&SeatState| others.contains_key(&other.id) && is_eligible(facts, other);
    let here: Vec<&SeatState> = facts.seats().filter(is_fellow).collect();
    let go_first = here.iter().filter(|other| !is_torn(other) || other.id < seat.id).count();
    here.len() < others.len() || 2 * go_first > others.len() + 1
}

fn is_eligible(facts: &Facts, seat: &SeatState) -> bool {
    let Membership { history, roster, .. } = &seat.membership;
    // The seat that it has promised to may have begun a new epoch out of sight.
    let is_bound = seat.membership.highest_epoch() > history.number()
        && !roster.keys().all(|id| facts.is_here(*id))
        && Rule::PromiseBelongs.holds();
    has_data(seat) && !is_stale(facts, seat) && !is_bound && !is_superseded(facts, seat)
}

pub(super) fn is_superseded(facts: &Facts, seat: &SeatState) -> bool {
    let number = |seat: &SeatState| seat.membership.history.number();
    facts.seats().any(|other| !other.shares_epoch(seat) && number(other) >= number(seat))
}

/// The voters that cannot vote, if without them there is no majority.
fn lacking(facts: &Facts, member: &SeatState) -> Option<BTreeSet<SeatId>> {
    let mut voters: BTreeSet<SeatId> =
        member.membership.roster.keys().copied().chain([member.id]).collect();
    let all = voters.len();
    // Where the engine can compare its copies, an order is no ground to pass over one that is here.
    let is_excluded =
        |seat: &SeatState| facts.policy.options().is_some() && facts.is_given_up(seat.id);
    for seat in facts.seats().filter(|seat| can_vote(facts, seat) && !is_excluded(seat)) {
        voters.remove(&seat.id);
    }
    (2 * voters.len() >= all).then_some(voters)
}

/// The operator has given up on some members, and the rest cannot go on by the engine's own
/// rules. While they can, force could only lose writes.
pub(super) fn is_ordered(facts: &Facts) -> bool {
    let is_given = facts.tasks().any(|task| !task.orders.without.is_empty());
    let is_stuck = |member: &SeatState| {
        lacking(facts, member).is_some() || super::numbered::is_stranded(facts, member)
    };
    is_given && facts.working().is_none() && member(facts).is_none_or(is_stuck)
}

pub(super) fn no_majority(facts: &Facts, member: &SeatState) -> Reason {
    let only_waits = |id: &SeatId| {
        facts
            .seats()
            .any(|seat| seat.id == *id && is_eligible(facts, seat) && !can_vote(facts, seat))
    };
    let absent = lacking(facts, member).into_iter().flatten().filter(|id| !only_waits(id));
    Reason::NoMajority { absent: absent.map(|id| name_of(facts, member, id)).collect() }
}

impl Facts<'_> {
    /// Whether enough voters are here, with their data, for the engine to elect a leader unaided.
    pub fn can_elect(&self) -> bool {
        self.policy.scheme == Scheme::Voters
            && member(self).is_some_and(|member| lacking(self, member).is_none())
    }
}

pub(super) fn absent_names(facts: &Facts) -> Vec<String> {
    let absent = facts.seat().membership.members().into_keys().filter(|id| !facts.is_here(*id));
    absent.map(|id| name_of(facts, facts.seat(), id)).collect()
}

/// A wiped disk gets its old name again. Its id tells the two apart in a command.
fn name_of(facts: &Facts, member: &SeatState, id: SeatId) -> String {
    let name = member.membership.members().remove(&id).unwrap_or(&member.name);
    match facts.seats().any(|seat| seat.name == name && seat.id != id) {
        true => format!("{name}@{id}"),
        false => name.into(),
    }
}
