//! No cluster is live: who may begin an epoch, and with whose promises.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::rules::Rule;
use super::seat_names::{unique, unique_each};
use super::{
    Data, Decision, Delay, Facts, Membership, Plan, Proposal, Reason, SeatId, SeatState, TaskState,
    bootstrap, names, quorum,
};

/// The outcome of comparing the seats. Every task that sees the same seats gets the same one.
struct Election<'a> {
    leader: &'a SeatState,
    /// The seats that must promise, the leader among them.
    needed: Vec<&'a SeatState>,
    without: BTreeSet<SeatId>,
}

pub(super) fn decide(facts: &Facts) -> Decision {
    if !facts.unverified_peers.is_empty() && Rule::StrangersBlock.holds() {
        return Decision::wait(Reason::Strangers { addresses: facts.unverified_peers.to_vec() });
    }
    let running = names(facts.seats().filter(|seat| seat.is_running()));
    if !running.is_empty() {
        return Decision::wait(Reason::AwaitEngines { seats: running });
    }
    if let Some(decision) = grant(facts) {
        return decision;
    }
    let without: BTreeSet<SeatId> =
        facts.tasks().flat_map(|task| &task.orders.without).copied().collect();
    // Voters get here only by an order, or for their first start, and the order is then the reason.
    // Elsewhere it is a last resort: a seat that came back meanwhile is better used than given up.
    let excluded = if facts.traits().data_votes { without.clone() } else { BTreeSet::new() };
    let election = elect(facts, excluded).or_else(|blocked| {
        let for_good =
            matches!(blocked.reason, Reason::Missing { .. }) || blocked.plan == Plan::Halt;
        if for_good && !without.is_empty() { elect(facts, without) } else { Err(blocked) }
    });
    election.map_or_else(|blocked| *blocked, |election| lead(facts, &election))
}

/// Waits, where the voters that are here make a new epoch needless. They do not start while any
/// task asks for one, so a request that this task made before they came must go first.
pub(super) fn wait_for_voters(facts: &Facts, reason: Reason) -> Decision {
    match facts.me.proposal {
        Some(_) => Decision::now(Plan::Withdraw, reason),
        None => Decision::wait(reason),
    }
}

/// The asker judges freshness and rosters by the very report that carries the promise, so the
/// seat that promises has nothing to check but the number.
fn grant(facts: &Facts) -> Option<Decision> {
    facts.peers.iter().find_map(|task| {
        let proposal = task.proposal.as_ref()?;
        let asker = task.seats.first()?;
        let mut asked = facts.me.seats.iter().filter(|seat| proposal.seats.contains_key(&seat.id));
        let seat = asked.find(|seat| proposal.epoch > seat.membership.highest_epoch())?;
        let reason = Reason::AwaitLeader { leader: asker.name.clone() };
        Some(Decision::now(promise(seat, proposal, task), reason))
    })
}

fn promise(seat: &SeatState, proposal: &Proposal, to: &TaskState) -> Plan {
    let mut membership = seat.membership.clone();
    let asker = &to.seats[0];
    membership.promise(proposal, to.run, Some((asker.id, &asker.name)));
    Plan::Promise(seat.id, membership)
}

fn elect<'a>(facts: &Facts<'a>, without: BTreeSet<SeatId>) -> Result<Election<'a>, Box<Decision>> {
    let seats: Vec<&SeatState> = facts.seats().filter(|seat| !without.contains(&seat.id)).collect();
    if let Some(reason) = confusion(facts, &seats) {
        return Err(Decision::halt(reason).into());
    }
    if let Some(decision) = inspect(facts, &seats, &without) {
        return Err(decision.into());
    }
    let freshest = freshest(facts, &seats).map_err(Decision::halt)?;
    if let Some(reason) = freshest.and_then(|seat| rival_primary(facts, seat, &seats)) {
        return Err(Decision::halt(reason).into());
    }
    let recovery = freshest.filter(|seat| seat.membership.history.current().is_some());
    let needed = match recovery {
        Some(leader) => closure(facts, vec![leader], &seats, &without),
        None if Rule::PromiseBelongs.holds() => closure(facts, seats.clone(), &seats, &without),
        None => Ok(seats.clone()),
    };
    let needed = needed.map_err(Decision::wait)?;
    if let Some(reason) = unfit(facts, &needed, freshest.is_none() && without.is_empty()) {
        return Err(Decision::halt(reason).into());
    }
    let leader = match recovery {
        Some(leader) => leader,
        None => bootstrap::founder(facts, freshest, &without).map_err(Decision::wait)?,
    };
    Ok(Election { leader, needed, without })
}

fn confusion(facts: &Facts, seats: &[&SeatState]) -> Option<Reason> {
    let mut ids = BTreeSet::new();
    if let Some(twin) = seats.iter().find(|seat| !ids.insert(seat.id)) {
        return Some(Reason::Twin { seat: twin.name.clone() });
    }
    let members = seats.iter().copied().filter(|seat| {
        seat.membership.cluster.is_some() && !seats.iter().any(|other| seat.gave_way_to(other))
    });
    let first = members.clone().min_by_key(|seat| &seat.name)?.membership.cluster;
    let (one, other): (Vec<&SeatState>, Vec<&SeatState>) =
        members.partition(|seat| seat.membership.cluster == first);
    (!other.is_empty()).then(|| Reason::MixedClusters {
        one: unique_each(facts, one),
        other: unique_each(facts, other),
    })
}

/// A seat that is still alone may be another cluster's, which must stay untouched. So it gives
/// its peers time to appear before it lets the engine write to it.
fn inspect(facts: &Facts, seats: &[&SeatState], without: &BTreeSet<SeatId>) -> Option<Decision> {
    let unchecked = || seats.iter().copied().filter(|seat| seat.data == Data::Unchecked);
    let Some(mine) = unchecked().find(|seat| facts.me.seats.iter().any(|own| own.id == seat.id))
    else {
        let seats = names(unchecked());
        return (!seats.is_empty()).then(|| Decision::wait(Reason::AwaitInspection { seats }));
    };
    let plan = Plan::Inspect(mine.id);
    Some(match closure(facts, vec![mine], seats, without) {
        Err(missing) if seats.len() == 1 => Decision::after(Delay::Stragglers, plan, missing),
        _ if seats.len() == 1 => patiently(facts, plan, Reason::Inspecting),
        _ => Decision::now(plan, Reason::Inspecting),
    })
}

/// The seat that every other seat with data yields to. Where the engine gives no positions, all do,
/// and an old, a torn or a removed copy must then not be the one.
fn freshest<'a>(facts: &Facts, seats: &[&'a SeatState]) -> Result<Option<&'a SeatState>, Reason> {
    let holders = || seats.iter().copied().filter(|seat| seat.position().is_some());
    let leaders = holders().filter(|leader| {
        !Rule::FreshestLeads.holds() || holders().all(|seat| yields(seat, leader))
    });
    let sound = |seat: &SeatState| matches!(seat.data, Data::At { doubtful: false, .. });
    let rank = |seat: &&SeatState| {
        let Membership { history, voter_state, .. } = &seat.membership;
        let is_current = !quorum::is_stale(facts, seat) && !is_removed(seat, seats);
        let is_whole = voter_state.has_served && !voter_state.torn;
        let standing = (is_whole, voter_state.has_served, voter_state.registry.version);
        // The task that took an order to upgrade can withdraw it if that fails.
        let has_order =
            facts.tasks().any(|task| task.orders.upgrade.is_some() && task.seats.contains(seat));
        (sound(seat), history.number(), is_current, has_order, standing, Reverse(seat.id))
    };
    match leaders.max_by_key(rank) {
        None if holders().next().is_some() => {
            Err(Reason::Forked { seats: unique_each(facts, holders()) })
        }
        leader => Ok(leader),
    }
}

/// Adopted copies of an engine with one primary are `doubtful` if they were standbys. Another
/// manager can give two primaries the same term, so positions alone do not show a fork among them.
fn rival_primary(facts: &Facts, freshest: &SeatState, seats: &[&SeatState]) -> Option<Reason> {
    let is_adopted = |seat: &SeatState| seat.membership.history.current().is_none();
    let is_rival = |seat: &&SeatState| {
        seat.id != freshest.id && matches!(seat.data, Data::At { doubtful: false, .. })
    };
    let holders = seats.iter().filter_map(|seat| {
        let position = seat.position()?;
        Some(format!("{} (at {position})", unique(facts, seat.id, &seat.name)))
    });
    (facts.traits().agents_elect && is_adopted(freshest) && seats.iter().any(is_rival))
        .then(|| Reason::Forked { seats: holders.collect() })
}

/// Whether the newest registry of this seat's epoch has gone on without it.
fn is_removed(seat: &SeatState, seats: &[&SeatState]) -> bool {
    let same_epoch = seats.iter().filter(|other| other.shares_epoch(seat));
    let newest = same_epoch.map(|other| &other.membership.voter_state.registry).max();
    newest.is_some_and(|registry| !registry.is_empty() && registry.number_of(seat.id).is_none())
}

/// Whether `leader` has all of `seat`'s writes, or a later epoch has already left them behind.
fn yields(seat: &SeatState, leader: &SeatState) -> bool {
    let mine = &seat.membership;
    let theirs = &leader.membership;
    let fork = Some(mine.history.fork(&theirs.history));
    match (mine.history.current(), theirs.history.current()) {
        (Some(_), None) => false,
        (None, Some(_)) => true,
        (None, None) => {
            let related = mine.origin.is_some() && mine.origin == theirs.origin;
            seat.id == leader.id || (related && seat.position() <= leader.position())
        }
        (Some(_), Some(_)) => {
            let superseded = mine.history.precedes(&theirs.history) && leader.position() >= fork;
            superseded || seat.position() <= leader.position().min(fork)
        }
    }
}

/// `needed`, the seats on their rosters, and so on. Fails if one of them is not in `seats`.
fn closure<'a>(
    facts: &Facts,
    mut needed: Vec<&'a SeatState>,
    seats: &[&'a SeatState],
    without: &BTreeSet<SeatId>,
) -> Result<Vec<&'a SeatState>, Reason> {
    let roots = needed.len();
    let mut missing = BTreeMap::new();
    let mut next = 0;
    while next < needed.len() && (next < roots || Rule::RostersOfRosters.holds()) {
        for (id, entry) in &needed[next].membership.roster {
            match seats.iter().find(|seat| seat.id == *id) {
                Some(seat) if !needed.iter().any(|have| have.id == *id) => needed.push(seat),
                None if !without.contains(id) => drop(missing.insert(*id, entry.name.clone())),
                _ => {}
            }
        }
        next += 1;
    }
    if missing.is_empty() || (!Rule::WholeRoster.holds() && needed.len() > missing.len()) {
        return Ok(needed);
    }
    missing.iter_mut().for_each(|(id, name)| *name = unique(facts, *id, name));
    Err(Reason::Missing { seats: missing, unresolved: facts.unresolved.to_vec() })
}

/// A seat that cannot say what it holds may hold the last writes. Before a `bootstrap`, so may
/// one that belonged to a cluster.
fn unfit(facts: &Facts, needed: &[&SeatState], bootstrap: bool) -> Option<Reason> {
    let seats = || needed.iter().copied();
    let stray = names(seats().filter(|seat| seat.data == Data::Stray));
    let is_broken = |seat: &&SeatState| {
        matches!(seat.data, Data::Lost | Data::Unusable { .. })
            || (bootstrap && seat.membership.cluster.is_some())
    };
    let broken = unique_each(facts, seats().filter(is_broken));
    match (stray.is_empty(), broken.is_empty()) {
        (false, _) => Some(Reason::Unadopted { seats: stray }),
        (true, false) => Some(Reason::Blocked { seats: broken }),
        (true, true) => None,
    }
}

fn lead(facts: &Facts, election: &Election) -> Decision {
    let me = facts.seat();
    let leader = election.leader;
    let reason = match leader.position() {
        Some(position) => Reason::Recovering { position },
        None => Reason::Bootstrapping,
    };
    if leader.id != me.id {
        return if facts.me.seats.iter().any(|seat| seat.id == leader.id) {
            Decision::now(Plan::Swap(leader.id), reason)
        } else {
            Decision::wait(Reason::AwaitLeader { leader: leader.name.clone() })
        };
    }
    if me.data == Data::Empty {
        return Decision::now(Plan::Create, reason);
    }
    let Some(proposal) =
        facts.me.proposal.as_ref().filter(|proposal| stands(facts, proposal, election))
    else {
        let highest = facts.seats().map(|seat| seat.membership.highest_epoch()).max();
        let proposal = Proposal {
            epoch: highest.unwrap_or(0).saturating_add(1),
            seats: election.others().map(|seat| (seat.id, seat.name.clone())).collect(),
            without: election.without.clone(),
        };
        let mut membership = me.membership.clone();
        membership.promise(&proposal, facts.me.run, None);
        let plan = Plan::Propose(proposal, membership);
        return if election.without.is_empty() {
            patiently(facts, plan, reason)
        } else {
            Decision::now(plan, reason)
        };
    };
    let unpromised = |seat: &&SeatState| !seat.membership.has_promised(proposal, facts.me.run);
    let mut borrowed = facts.me.seats.iter().filter(|seat| proposal.seats.contains_key(&seat.id));
    if let Some(seat) = borrowed.find(unpromised) {
        return Decision::now(promise(seat, proposal, facts.me), reason);
    }
    let pending = names(election.others().filter(unpromised));
    if pending.is_empty() || !Rule::AwaitPromises.holds() {
        Decision::now(Plan::StartEpoch(proposal.clone()), reason)
    } else {
        Decision::wait(Reason::AwaitPromises { seats: pending })
    }
}

/// Whether `proposal` is for this election, and each seat has promised it or still can.
fn stands(facts: &Facts, proposal: &Proposal, election: &Election) -> bool {
    let open = |seat: &&SeatState| {
        seat.membership.has_promised(proposal, facts.me.run)
            || seat.membership.highest_epoch() < proposal.epoch
    };
    let others: BTreeSet<SeatId> = election.others().map(|seat| seat.id).collect();
    proposal.seats.keys().eq(&others)
        && proposal.without == election.without
        && election.needed.iter().all(open)
}

/// A seat that an operator gave up on has no record of that, so it must learn it from the peers
/// that are starting.
fn patiently(facts: &Facts, plan: Plan, reason: Reason) -> Decision {
    let here = facts.tasks().count();
    let expected = bootstrap::expected(facts).map_or(1, usize::from);
    if here < expected {
        Decision::after(Delay::Stragglers, plan, Reason::AwaitStragglers { here, expected })
    } else {
        Decision::now(plan, reason)
    }
}

impl Election<'_> {
    fn others(&self) -> impl Iterator<Item = &SeatState> {
        self.needed.iter().copied().filter(|seat| seat.id != self.leader.id)
    }
}
