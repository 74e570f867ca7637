//! What a member's report must say beyond what its node knows: that the volume holds the task up,
//! how far a copy has come, or that it stands still.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::core::primary::Role;
use crate::core::report::{PeerReports, Report};
use crate::core::transfer::{Estimator, Transfer};
use crate::core::{Reason, ReasonCode, timing};

pub(super) struct Progress {
    pub reported: Instant,
    /// When the seat last gained anything, or was last not catching up.
    pub gained: Instant,
    /// What the seat had then.
    mib: u64,
    position: Option<u64>,
    /// The full copy that is under way, and when it was first seen.
    copy: Option<(Instant, Estimator)>,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            reported: Instant::now(),
            gained: Instant::now(),
            mib: 0,
            position: None,
            copy: None,
        }
    }

    pub fn note(&mut self, report: &Report) {
        self.reported = Instant::now();
        let mib = report.seat_bytes().unwrap_or(0) >> 20;
        let position = report.task.seats.first().and_then(|seat| seat.position());
        // A full copy begins by deleting, so a sharp fall is progress too.
        let has_gained = mib > self.mib || mib < self.mib / 2 || position > self.position;
        if has_gained || report.reason.code != ReasonCode::CatchingUp {
            (self.gained, self.mib, self.position) = (self.reported, mib, position);
        }
    }

    /// No engine says in advance how large a full copy is, so the smallest seat that serves stands
    /// for it. A seat that begins with over half of that only takes the writes that it has missed.
    pub fn copy(&mut self, report: &Report, peers: &PeerReports) -> Option<Transfer> {
        if !report.reason.is_catching_up() {
            self.copy = None;
            return None;
        }
        let serving =
            peers.reports.iter().filter(|(peer, _)| peer.task.seats.iter().any(|it| it.serves()));
        let total = serving.filter_map(|(peer, _)| peer.seat_bytes()).min()?;
        let done = report.seat_bytes()?;
        if done < total / 2 {
            self.copy.get_or_insert_with(|| (Instant::now(), Estimator::default()));
        }
        let (began, estimator) = self.copy.as_mut()?;
        Some(estimator.note(began.elapsed(), done, total))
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
    use crate::core::volume::{Kind, Stored};
    use crate::net::tests::at_rest;

    fn with_mib(mib: u64) -> Report {
        let serving = include_str!("../../tests/formats/released-1/recipe/answer.json");
        let answer: crate::net::wire::Answer = serde_json::from_str(serving).unwrap();
        let report = Report::clone(&answer.report);
        let (name, path) = (report.task.seats[0].name.clone(), String::new());
        let stored =
            Stored { kind: Kind::Seat, name, path, bytes: mib << 20, changed: 0, why: None };
        Report { stored: vec![stored], ..report }
    }

    fn copying(mib: u64) -> Report {
        Report { ready: false, reason: Reason::CatchingUp.explain(), ..with_mib(mib) }
    }

    #[test]
    fn only_a_full_copy_shows_its_bytes() {
        let reports = vec![(with_mib(900).into(), Duration::ZERO)];
        let peers = PeerReports { reports, ..PeerReports::default() };
        let mut progress = Progress::new();
        let mut shown = |report| progress.copy(&report, &peers).map(|it| it.done_bytes >> 20);
        assert_eq!(shown(copying(800)), None);
        assert_eq!([shown(copying(10)), shown(copying(800))], [Some(10), Some(800)]);
        assert_eq!([shown(with_mib(900)), shown(copying(800))], [None, None]);
    }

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
