//! What a serving member's upkeep may do to the cluster.

use super::engine::Peer;
use super::registry::Registry;
use super::{Facts, SeatState};

#[derive(Clone, Debug, PartialEq)]
pub struct Duty {
    /// This member does the work that only one should do.
    pub is_coordinator: bool,
    /// Every member that has data is present and synced.
    pub all_synced: bool,
    /// Every member is present, and all run the same release series of the engine.
    pub one_version: bool,
    /// This member is the primary, and no task in sight has been given other passwords.
    pub sets_passwords: bool,
    /// The other members whose engines run.
    pub peers: Vec<Peer>,
    /// Empty unless slotinit keeps the engine's list of members.
    pub registry: Registry,
    /// The backups need the engine's log from this offset on. `None` if there are none.
    pub log_needed_from: Option<u64>,
}

/// `None` unless this member serves. `same_versions` says whether the tasks that answer all have
/// this task's release series.
pub fn duty(facts: &Facts, same_versions: bool) -> Option<Duty> {
    let me = facts.me.seats.first().filter(|seat| seat.serves() && !facts.me.leaving)?;
    let members = me.membership.members();
    let live = facts.tasks().filter(|task| task.seats.first().is_some_and(SeatState::is_live));
    let coordinator = live.min_by_key(|task| (task.leaving, task.seats[0].id))?;
    let is_synced = |id| {
        me.membership.ballot().voters.witness == Some(id)
            || facts.seats().any(|seat| seat.id == id && seat.is_synced())
    };
    Some(Duty {
        is_coordinator: coordinator.run == facts.me.run,
        all_synced: me.is_synced() && members.keys().all(|id| is_synced(*id)),
        one_version: same_versions && members.keys().all(|id| facts.is_here(*id)),
        sets_passwords: false,
        peers: Vec::new(),
        registry: me.membership.voter_state.registry.clone(),
        log_needed_from: None,
    })
}
