//! What a member's report must say beyond what its node knows: that the volume holds the task up,
//! or that a copy stands still.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::core::primary::Role;
use crate::core::report::Report;
use crate::core::volume::Kind;
use crate::core::{Reason, ReasonCode, timing};

pub(super) struct Progress {
    pub reported: Instant,
    /// When the seat last gained anything, or was last not catching up.
    pub gained: Instant,
    /// What the seat had then.
    mib: u64,
    position: Option<u64>,
}

impl Progress {
    pub fn new() -> Self {
        Self { reported: Instant::now(), gained: Instant::now(), mib: 0, position: None }
    }

    pub fn note(&mut self, report: &Report) {
        self.reported = Instant::now();
        let seat = report.task.seats.first();
        let mut stored = report.stored.iter().filter(|stored| stored.kind == Kind::Seat);
        let own = stored.find(|stored| seat.is_some_and(|seat| seat.name == stored.name));
        let mib = own.map_or(0, |own| own.bytes >> 20);
        let position = seat.and_then(|seat| seat.position());
        // A full copy begins by deleting, so a sharp fall is progress too.
        let has_gained = mib > self.mib || mib < self.mib / 2 || position > self.position;
        if has_gained || report.reason.code != ReasonCode::CatchingUp {
            *self = Self { gained: self.reported, mib, position, ..*self };
        }
    }
}

/// `hindrance` is what the volume's side of the task is doing, if that holds the node up.
pub(super) fn correct(
    last: Arc<Report>,
    hindrance: Option<Reason>,
    since_gain: Duration,
) -> Arc<Report> {
    let reason = match hindrance {
        Some(reason) => reason,
        None if since_gain > timing::STALL && last.reason.code == ReasonCode::CatchingUp => {
            Reason::Stalled
        }
        None => return last,
    };
    let mut report = Report { reason: reason.explain(), ..Report::clone(&last) };
    // A frozen task speaks for no seat, since another task may have them by now.
    if reason == Reason::Frozen {
        report.task.seats.clear();
        report.task.proposal = None;
        report.lease = None;
        report.ready = false;
        report.role = Role { term: report.role.term, ..Role::default() };
    }
    report.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::volume::Stored;
    use crate::net::tests::at_rest;

    #[test]
    fn a_copy_that_stands_still_says_so() {
        let code = |seconds| {
            let copying =
                Report { ready: false, reason: Reason::CatchingUp.explain(), ..at_rest(1) };
            correct(copying.into(), None, Duration::from_secs(seconds)).reason.code.clone()
        };
        assert_eq!((code(60), code(200)), (ReasonCode::CatchingUp, ReasonCode::Stalled));
    }

    #[test]
    fn a_copy_is_stalled_only_if_nothing_has_arrived() {
        let copying = |mib: u64| {
            let report = at_rest(1);
            let (name, path) = (report.task.seats[0].name.clone(), String::new());
            let stored = vec![Stored {
                kind: Kind::Seat,
                name,
                path,
                bytes: mib << 20,
                changed: 0,
                why: None,
            }];
            Report { ready: false, reason: Reason::CatchingUp.explain(), stored, ..report }
        };
        let long_after_200_mib = |mib| {
            let mut progress = Progress::new();
            progress.note(&copying(200));
            progress.gained -= 2 * timing::STALL;
            progress.note(&copying(mib));
            correct(copying(mib).into(), None, progress.gained.elapsed()).reason.code.clone()
        };
        assert_eq!(long_after_200_mib(200), ReasonCode::Stalled);
        assert_eq!(long_after_200_mib(199), ReasonCode::Stalled);
        assert_eq!(long_after_200_mib(201), ReasonCode::CatchingUp);
        // A full copy has begun again.
        assert_eq!(long_after_200_mib(1), ReasonCode::CatchingUp);
    }
}
