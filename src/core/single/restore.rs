//! Replacing the volume's content by a backup, which the holder has ready in its seat.

use super::next::Next;
use super::{Single, Turn};
use crate::core::commands::{Refusal, confirm};
use crate::core::node::Lifecycle;
use crate::core::step::{DiskOp, Marker, Step};
use crate::core::{Reason, backup, seat};

/// `single` has no epochs, so all its backups are in one folder of the repository.
const EPOCH: &str = "1-0000000000000000";

impl Single {
    /// It comes twice: before the backup is fetched, and with `is_ready` once that is done.
    pub(super) fn order_restore(
        &mut self,
        what: &str,
        is_ready: bool,
        yes: bool,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        if self.holding.is_none() {
            return Err(Refusal::NoSeat);
        } else if self.program().is_none() && turn.peers.server().is_some() {
            return Err(Refusal::RunsElsewhere);
        } else if self.is_restoring {
            return Err(Refusal::RestoreUnderWay);
        }
        let stake = format!(
            "This restores {what}.\nThe program then stops, and all that is on its volume is set aside."
        );
        confirm(yes, stake)?;
        (self.is_restoring, self.has_restored) = (is_ready, false);
        let doing = if is_ready { "starting the program on" } else { "fetching" };
        turn.reply(format!("{doing} {what}"));
        Ok(())
    }

    /// If a step fails, the task ends, and the seat's next holder finishes the move.
    pub(super) fn take_restored(&mut self, turn: &mut Turn) {
        self.stop_program(turn);
        turn.run(seat::take_restored(&self.seat()));
        for marker in [Marker::Used, Marker::Served] {
            turn.run(Step::Disk(self.seat(), DiskOp::SetMarker(marker, true)));
        }
        turn.then(Next::Restored);
    }

    pub(super) fn end_restore(&mut self) {
        self.holding().refused_for = None;
        (self.is_restoring, self.is_stopping, self.is_on_trial) = (false, false, false);
        (self.is_used, self.trusts_volume, self.has_restored) = (true, true, true);
    }

    fn awaits_first_start(&self) -> bool {
        self.holding
            .as_ref()
            .is_some_and(|holding| holding.is_known && holding.refused_for.is_none())
            && !(self.is_used || self.trusts_volume || self.is_restoring)
    }

    pub(super) fn objection_of_repository(&self, turn: &Turn) -> Option<Reason> {
        turn.peers.repository.objection().filter(|_| self.awaits_first_start())
    }

    pub fn backup_duty(&self) -> backup::BackupDuty {
        let serves = self.wants_primary_jobs() && !self.is_restoring;
        backup::BackupDuty {
            folder: self.folder().filter(|_| self.end.is_none()).map(Into::into),
            epoch: serves.then(|| EPOCH.into()),
            is_ready: serves,
            is_keeper: serves,
            awaits_first_start: self.awaits_first_start(),
            is_first: true,
            is_restoring: self.is_restoring,
            has_restored: self.has_restored,
            ..Default::default()
        }
    }
}
