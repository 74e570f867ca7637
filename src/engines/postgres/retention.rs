//! Keeping the WAL that an absent member or the repository of backups will need.
//!
//! Every member has one slot that nobody streams from, so any of them can feed the others after a
//! failover. The slot stands still while a member or the repository is away, up to
//! `max_slot_wal_keep_size`.

use std::path::PathBuf;

use super::wal::lsn;
use super::wire::Client;
use crate::core::timing;
use crate::engines::Upkeep;
use crate::engines::support::upkeep::Round;

const RENEW: [&str; 2] = [
    "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots \
     WHERE slot_name = 'slotinit' AND wal_status = 'lost'",
    "SELECT pg_create_physical_replication_slot('slotinit', true) \
     WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = 'slotinit')",
];

/// A rewind needs the log from the last checkpoint that the two members share.
fn advance(backups_need: Option<u64>) -> String {
    let wanted =
        backups_need.map_or("redo_lsn".into(), |it| format!("least(redo_lsn, '{}')", lsn(it)));
    format!(
        "SELECT pg_replication_slot_advance(slot_name, {wanted}) \
         FROM pg_replication_slots, pg_control_checkpoint() \
         WHERE slot_name = 'slotinit' AND restart_lsn < {wanted}"
    )
}

pub(super) fn start(socket: PathBuf) -> Upkeep {
    Upkeep::start(move |duty| {
        let mut client = Client::new(socket.clone());
        async move {
            let advance = advance(duty.log_needed_from);
            for sql in RENEW.into_iter().chain(duty.all_synced.then_some(&*advance)) {
                client.rows_within(sql, timing::STATEMENT).await?;
            }
            Ok(Round { risks: Vec::new(), pause: timing::RETENTION })
        }
    })
}
