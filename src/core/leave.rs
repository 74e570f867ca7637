//! Whether a member that was told to stop should first wait for the others.

use super::{Facts, Reason, listed, names};

/// The reason to wait, or `None` if it may go.
pub fn leave_guard(facts: &Facts) -> Option<Reason> {
    let me = facts.me.seats.first().filter(|seat| seat.is_live())?;
    // When all are leaving, there is no cluster to keep up.
    facts.peers.iter().find(|task| !task.leaving && !task.seats.is_empty())?;
    let in_the_way = facts.peers.iter().filter_map(|task| {
        let seat = task.seats.first()?;
        // Two that leave at once can cost the rest their quorum. A leaver whose turn is later
        // may have looked before this one began, and so be on its way out all the same.
        let goes_first = seat.is_running() && (seat.id < me.id || !task.holds_back);
        (if task.leaving { goes_first } else { !seat.is_synced() }).then_some(seat)
    });
    let mut awaited = names(in_the_way.chain(Some(me).filter(|me| !me.is_synced())));
    if facts.policy.keeps_absent() && !facts.can_do_without_me() {
        awaited.extend(listed::absent_names(facts));
    }
    (!awaited.is_empty()).then_some(Reason::AwaitOthers { seats: awaited })
}
