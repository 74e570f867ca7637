//! Whether a stopped seat and its data fit the cluster that is live.

use super::rules::Rule;
use super::seat::AsideCause;
use super::{Decision, Facts, Reason, SeatState, names};

/// Why this seat must stay away from `live`'s cluster until a person has chosen, if it must.
pub(super) fn mismatch(facts: &Facts, live: &SeatState) -> Option<Reason> {
    let me = facts.seat();
    let mine = &me.membership;
    let theirs = &live.membership;
    let replaced = me.gave_way_to(live);
    if let (Some(mine), Some(live)) = (mine.cluster, theirs.cluster)
        && mine != live
        && !replaced
        && Rule::ForeignHalts.holds()
    {
        return Some(Reason::Foreign { mine: mine.to_string(), live: live.to_string() });
    }
    // This seat's side of a fork was chosen over the live one, or has already replaced it.
    let mut given_up = mine.history.beyond(&theirs.history).iter().flat_map(|epoch| &epoch.without);
    let outdated = theirs.history.precedes(&mine.history)
        || given_up.any(|seat| facts.live().any(|live| live.id == *seat));
    outdated.then(|| Reason::OutdatedCluster { live: names(facts.live()) })
}

/// What must happen to this seat's data before it may join, if anything.
pub(super) fn compare(
    facts: &Facts,
    position: u64,
    doubtful: bool,
    live: &SeatState,
) -> Option<Decision> {
    let me = facts.seat();
    // A member forgets this seat's last engine only once it has made that engine's writes durable.
    let covers = |live: &SeatState| {
        let entry = live.membership.roster.get(&me.id);
        live.position() >= Some(position) && entry.is_none_or(|entry| entry.engines.is_empty())
    };
    let history = &me.membership.history;
    let fork = history.fork(&live.membership.history);
    if history.current().is_none() {
        Some(AsideCause::AdoptedInVain.set_aside())
    } else if position > fork && Rule::SetAsideDiverged.holds() {
        Some(AsideCause::Diverged { fork }.set_aside())
    } else if !facts.live().any(covers) && Rule::NoJoinWhileAhead.holds() {
        // A transfer could wipe the only durable copy of the last writes.
        Some(Decision::wait(Reason::Ahead { live: live.name.clone() }))
    } else if doubtful {
        Some(AsideCause::Doubtful.set_aside())
    } else {
        None
    }
}
