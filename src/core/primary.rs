//! Which member forwarded connections go to. No promise depends on it: in a group every member
//! takes writes, and any other engine has its own say. The role stays where it is until its holder
//! leaves, fails or is told to hand it over.

use super::replication::Standing;
use super::{SeatId, SeatState, TaskState};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Role {
    /// The highest term that this task has seen. Of two that lead, the one with the higher term
    /// wins.
    pub term: u64,
    pub leads: bool,
    /// The seat that should lead in the next term.
    pub successor: Option<SeatId>,
    /// Its task runs what only the primary may, or has not stopped all of that yet.
    pub runs_primary_jobs: bool,
    /// Its engine is handing over the parts of the data that it leads, and refuses writes to
    /// those meanwhile. New connections wait for the end of that.
    pub hands_over_parts: bool,
}

/// A task that takes part.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub task: &'a TaskState,
    pub role: Role,
}

impl<'a> Candidate<'a> {
    pub fn seat(&self) -> Option<&'a SeatState> {
        self.task.seats.first().filter(|seat| seat.may_be_live())
    }

    pub fn id(&self) -> Option<SeatId> {
        self.seat().map(|seat| seat.id)
    }

    pub fn is_fit(&self) -> bool {
        !self.task.leaving && !self.task.halted && self.seat().is_some_and(SeatState::serves)
    }
}

pub fn leader<'a>(candidates: &[Candidate<'a>]) -> Option<Candidate<'a>> {
    let leading =
        candidates.iter().filter(|candidate| candidate.role.leads && candidate.seat().is_some());
    leading.max_by_key(|candidate| (candidate.role.term, candidate.id())).copied()
}

/// Where new connections go. In a group, the successor can take them at once. Elsewhere they wait.
pub fn destination<'a>(candidates: &[Candidate<'a>]) -> Option<Candidate<'a>> {
    if candidates.iter().any(|candidate| candidate.role.hands_over_parts) {
        return None;
    }
    let leader = leader(candidates)?;
    let seat = leader.seat()?;
    // An elected primary takes new connections until it is about to stop.
    if leader.task.replica.standing != Standing::Unfenced {
        return (seat.serves() && leader.task.replica.heir.is_none()).then_some(leader);
    }
    let successor = successor(candidates, leader.role.term);
    match seat.live_view().is_some_and(|view| view.list.is_some()) {
        true => (successor.is_none() && seat.serves()).then_some(leader),
        false => successor.or(Some(leader)),
    }
}

/// The members that have caught up with the primary, and are there to stay.
pub fn standbys<'a>(candidates: &[Candidate<'a>]) -> impl Iterator<Item = Candidate<'a>> {
    let is_current = |it: &Candidate| it.is_fit() && it.seat().is_some_and(SeatState::is_synced);
    candidates.iter().copied().filter(is_current).filter(|it| !it.role.leads)
}

/// The best member to take the role: one that is not busy as a donor, and then the lowest.
pub fn fittest<'a>(candidates: &[Candidate<'a>]) -> Option<Candidate<'a>> {
    let fit = candidates.iter().filter(|candidate| candidate.is_fit());
    fit.min_by_key(|candidate| {
        (!candidate.seat().is_some_and(SeatState::is_synced), candidate.id())
    })
    .copied()
}

pub fn successor<'a>(candidates: &[Candidate<'a>], term: u64) -> Option<Candidate<'a>> {
    let named = candidates
        .iter()
        .filter(|candidate| candidate.role.term == term)
        .filter_map(|it| it.role.successor);
    let successors: Vec<SeatId> = named.collect();
    let is_successor =
        |candidate: &&Candidate| candidate.id().is_some_and(|id| successors.contains(&id));
    fittest(&candidates.iter().filter(is_successor).copied().collect::<Vec<_>>())
}

/// This task's role from now on. A role that nobody holds is taken only with `may_take`.
pub fn next_role(me: Candidate, peers: &[Candidate], may_take: bool) -> Role {
    let view = me.seat().and_then(SeatState::live_view);
    let in_view =
        |peer: &&Candidate| view.is_none_or(|view| peer.id().is_some_and(|id| view.has(id)));
    let members: Vec<Candidate> = peers.iter().filter(in_view).copied().collect();
    let all = [members.as_slice(), &[me]].concat();
    let term = peers.iter().fold(me.role.term, |top, peer| top.max(peer.role.term));
    let is_me = |candidate: Candidate| candidate.task.run == me.task.run;
    let taken = Role { term: term.saturating_add(1), leads: true, ..Role::default() };
    let Some(leader) = leader(&all) else {
        // One whose report is from an earlier term may have taken the role since.
        let is_current = |peer: &Candidate| !peer.is_fit() || peer.role.term == term;
        return if may_take && members.iter().all(is_current) && fittest(&all).is_some_and(is_me) {
            taken
        } else {
            Role { term, ..Role::default() }
        };
    };
    if successor(&all, leader.role.term).is_some_and(is_me) && !is_me(leader) {
        return taken;
    }
    let is_fit =
        |id: &SeatId| all.iter().any(|candidate| candidate.id() == Some(*id) && candidate.is_fit());
    let successor = me
        .role
        .successor
        .filter(|id| me.role.term == term && is_fit(id) && leader.id() != Some(*id));
    let parting = (is_me(leader) && me.task.leaving).then(|| fittest(&members)?.id()).flatten();
    Role { term, leads: is_me(leader), successor: successor.or(parting), ..Role::default() }
}

/// This task's role where the engine elects its own leader, which is then the primary. An engine
/// that is only slow to answer has not said that it leads no more, so it keeps the role until
/// another claims it.
pub fn engines_role(me: Candidate, peers: &[Candidate]) -> Role {
    let Some(list) = me.seat().and_then(SeatState::live_view).and_then(|view| view.list.as_ref())
    else {
        let stays = me.seat().is_some() && leader(peers).is_none();
        return Role { term: me.role.term, leads: me.role.leads && stays, ..Role::default() };
    };
    let is_fit = |id: &SeatId| {
        peers.iter().chain([&me]).any(|candidate| candidate.id() == Some(*id) && candidate.is_fit())
    };
    let term = if list.term > 0 { list.term } else { counted_term(me, peers, list.leads) };
    let successor = me.role.successor.filter(|id| me.role.term == term && is_fit(id));
    let parting = (list.leads && me.task.leaving).then(|| fittest(peers)?.id()).flatten();
    Role { term, leads: list.leads, successor: successor.or(parting), ..Role::default() }
}

/// Makes up a term for an engine that names none. Of two that lead, the one that began later has
/// the higher term.
fn counted_term(me: Candidate, peers: &[Candidate], leads: bool) -> u64 {
    let top = peers.iter().fold(me.role.term, |top, peer| top.max(peer.role.term));
    match (leads, me.role.leads) {
        (true, false) => top.saturating_add(1),
        (true, true) if peers.iter().any(|peer| peer.role.leads) => me.role.term,
        _ => top,
    }
}

/// Whether the primary may begin its duties: each member has seen its term, and has ended its own.
/// `peers` must have every member of its view.
pub fn may_begin_duty(me: Candidate, peers: &[Candidate]) -> bool {
    let agrees = |peer: &Candidate| {
        peer.seat().is_none() || (peer.role.term >= me.role.term && !peer.role.leads)
    };
    peers.iter().all(|peer| !peer.role.runs_primary_jobs && agrees(peer))
}
