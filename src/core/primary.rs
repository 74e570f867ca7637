//! Which member forwarded connections go to. No promise depends on it: in a group every member
//! takes writes, and any other engine has its own say. The role stays where it is until its holder
//! leaves, fails or is told to hand it over.

use serde::{Deserialize, Serialize};

use super::{Seat, SeatId, Task};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Role {
    /// The highest that this task has seen. Of two that lead, the higher term wins.
    pub term: u64,
    pub leads: bool,
    /// The seat that should lead in the next term.
    pub heir: Option<SeatId>,
    /// Its task runs what only the primary may, or has not stopped all of that yet.
    #[serde(default)]
    pub on_duty: bool,
}

/// A task that takes part. One of a version without forwarding does not.
#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub task: &'a Task,
    pub role: Role,
}

impl<'a> Runner<'a> {
    pub fn seat(&self) -> Option<&'a Seat> {
        self.task.seats.first().filter(|seat| seat.may_be_live())
    }

    pub fn id(&self) -> Option<SeatId> {
        self.seat().map(|seat| seat.id)
    }

    pub fn is_fit(&self) -> bool {
        !self.task.leaving && !self.task.halted && self.seat().is_some_and(Seat::serves)
    }
}

pub fn leader<'a>(runners: &[Runner<'a>]) -> Option<Runner<'a>> {
    let leading = runners.iter().filter(|runner| runner.role.leads && runner.seat().is_some());
    leading.max_by_key(|runner| (runner.role.term, runner.id())).copied()
}

/// Where new connections go. In a group, the heir can take them at once. Elsewhere they wait.
pub fn destination<'a>(runners: &[Runner<'a>]) -> Option<Runner<'a>> {
    let leader = leader(runners)?;
    let (seat, heir) = (leader.seat()?, heir(runners, leader.role.term));
    match seat.live_view().is_some_and(|view| view.list.is_some()) {
        true => (heir.is_none() && seat.serves()).then_some(leader),
        false => heir.or(Some(leader)),
    }
}

/// The best member to take the role: one that is not busy as a donor, and then the lowest.
pub fn fittest<'a>(runners: &[Runner<'a>]) -> Option<Runner<'a>> {
    let fit = runners.iter().filter(|runner| runner.is_fit());
    fit.min_by_key(|runner| (!runner.seat().is_some_and(Seat::is_synced), runner.id())).copied()
}

pub fn heir<'a>(runners: &[Runner<'a>], term: u64) -> Option<Runner<'a>> {
    let named =
        runners.iter().filter(|runner| runner.role.term == term).filter_map(|it| it.role.heir);
    let heirs: Vec<SeatId> = named.collect();
    let is_heir = |runner: &&Runner| runner.id().is_some_and(|id| heirs.contains(&id));
    fittest(&runners.iter().filter(is_heir).copied().collect::<Vec<_>>())
}

/// This task's role from now on. A role that nobody holds is taken only with `may_take`.
pub fn next_role(me: Runner, peers: &[Runner], may_take: bool) -> Role {
    let view = me.seat().and_then(Seat::live_view);
    let in_view = |peer: &&Runner| view.is_none_or(|view| peer.id().is_some_and(|id| view.has(id)));
    let fellows: Vec<Runner> = peers.iter().filter(in_view).copied().collect();
    let all = [fellows.as_slice(), &[me]].concat();
    let term = peers.iter().fold(me.role.term, |top, peer| top.max(peer.role.term));
    let is_me = |runner: Runner| runner.task.run == me.task.run;
    let taken = Role { term: term.saturating_add(1), leads: true, ..Role::default() };
    let Some(leader) = leader(&all) else {
        // One whose report is from an earlier term may have taken the role since.
        let is_current = |peer: &Runner| !peer.is_fit() || peer.role.term == term;
        return if may_take && fellows.iter().all(is_current) && fittest(&all).is_some_and(is_me) {
            taken
        } else {
            Role { term, ..Role::default() }
        };
    };
    if heir(&all, leader.role.term).is_some_and(is_me) && !is_me(leader) {
        return taken;
    }
    let is_fit = |id: &SeatId| all.iter().any(|runner| runner.id() == Some(*id) && runner.is_fit());
    let heir =
        me.role.heir.filter(|id| me.role.term == term && is_fit(id) && leader.id() != Some(*id));
    let parting = (is_me(leader) && me.task.leaving).then(|| fittest(&fellows)?.id()).flatten();
    Role { term, leads: is_me(leader), heir: heir.or(parting), on_duty: false }
}

/// The same where the engine elects its own leader, which is then the primary. An engine that is only
/// slow to answer has not said that it leads no more, so it keeps the role until another claims it.
pub fn engines_role(me: Runner, peers: &[Runner]) -> Role {
    let Some(list) = me.seat().and_then(Seat::live_view).and_then(|view| view.list.as_ref()) else {
        let stays = me.seat().is_some() && leader(peers).is_none();
        return Role { term: me.role.term, leads: me.role.leads && stays, ..Role::default() };
    };
    let is_fit = |id: &SeatId| {
        peers.iter().chain([&me]).any(|runner| runner.id() == Some(*id) && runner.is_fit())
    };
    let term = if list.term > 0 { list.term } else { counted_term(me, peers, list.leads) };
    let heir = me.role.heir.filter(|id| me.role.term == term && is_fit(id));
    let parting = (list.leads && me.task.leaving).then(|| fittest(peers)?.id()).flatten();
    Role { term, leads: list.leads, heir: heir.or(parting), on_duty: false }
}

/// For an engine that names no term. Of two that lead, the one that began later has the higher.
fn counted_term(me: Runner, peers: &[Runner], leads: bool) -> u64 {
    let top = peers.iter().fold(me.role.term, |top, peer| top.max(peer.role.term));
    match (leads, me.role.leads) {
        (true, false) => top.saturating_add(1),
        (true, true) if peers.iter().any(|peer| peer.role.leads) => me.role.term,
        _ => top,
    }
}

/// Whether the primary may begin its duties: each member has seen its term, and has ended its own.
/// `peers` must have every member of its view.
pub fn may_begin_duty(me: Runner, peers: &[Runner]) -> bool {
    let agrees = |peer: &Runner| {
        peer.seat().is_none() || (peer.role.term >= me.role.term && !peer.role.leads)
    };
    peers.iter().all(|peer| !peer.role.on_duty && agrees(peer))
}
