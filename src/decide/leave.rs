//! Whether a member that was told to stop should first wait for the others.

use super::{Facts, Reason, Seat, names};

/// The reason to wait, or `None` if it may go.
pub fn leave_guard(facts: &Facts) -> Option<Reason> {
    let me = facts.me.seats.first().filter(|seat| seat.is_live())?;
    let seats = |leaving: bool| {
        let tasks = facts.peers.iter().filter(move |task| task.leaving == leaving);
        tasks.filter_map(|task| task.seats.first())
    };
    // When all are leaving, there is no cluster to keep up.
    seats(false).next()?;
    let unsynced = seats(false).chain([me]).filter(|seat| !seat.is_synced());
    let earlier = seats(true).filter(|seat| seat.id < me.id && seat.is_running());
    let awaited: Vec<&Seat> = unsynced.chain(earlier).collect();
    (!awaited.is_empty()).then(|| Reason::AwaitOthers { seats: names(awaited) })
}
