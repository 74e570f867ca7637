//! Some engines cannot talk to a member that differs from them on encryption. Such an engine starts
//! with it unless a peer goes without, so a rolling update from a release that had none works.

use super::report::Heard;
use super::{Member, Turn};
use crate::core::SeatState;
use crate::core::notice::Notice;
use crate::core::report::{Encryption, Report};

impl Member {
    pub(super) fn encryption(&self) -> Encryption {
        match &self.run {
            _ if !self.config.engine.agrees_on_encryption => Encryption::Fixed,
            None => Encryption::Undecided,
            Some(run) if run.encrypts => Encryption::On,
            Some(_) => Encryption::Off,
        }
    }

    /// Whether an engine that starts now encrypts.
    pub(super) fn may_encrypt(&self, heard: &Heard) -> bool {
        let can = |it: &&Report| matches!(it.encryption, Encryption::Undecided | Encryption::On);
        self.config.engine.agrees_on_encryption && heard.reports.iter().all(can)
    }

    /// A peer may have started without encryption before it heard of this member.
    pub(super) fn restart_if_alone_in_encrypting(
        &mut self,
        heard: &Heard,
        turn: &mut Turn,
    ) -> bool {
        let goes_without = |it: &&Report| {
            matches!(it.encryption, Encryption::Fixed | Encryption::Off)
                && it.task.seats.iter().any(SeatState::is_running)
                && !it.task.leaving
        };
        let differs = self.encryption() == Encryption::On && heard.reports.iter().any(goes_without);
        if differs {
            turn.log(Notice::Unencrypted);
            self.stop_engine(self.config.stop_timeout, turn);
        }
        differs
    }
}
