//! A member's last report, corrected for what has happened since. The agent reports between its
//! steps, and a step can take minutes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::core::primary::Role;
use crate::core::timing;
use crate::core::{EngineState, Reason, ReasonCode};
use crate::net::Report;
use crate::storage::Kind;

/// When the agent last reported, and when its seat last gained anything.
#[derive(Clone, Copy)]
pub(super) struct Clocks {
    reported: Instant,
    gained: Instant,
    /// The most that the seat has had since it began to catch up: its MiB, and its position.
    progress: (u64, Option<u64>),
}

/// What is known at this moment, without the agent.
pub(super) struct Present {
    pub engine_runs: bool,
    /// What the volume's side of the task is doing, if it holds the agent up.
    pub hindrance: Option<Reason>,
    pub since_report: Duration,
    pub since_gain: Duration,
}

impl Clocks {
    pub fn new() -> Self {
        Self { reported: Instant::now(), gained: Instant::now(), progress: (0, None) }
    }

    pub fn note(&mut self, report: &Report) {
        self.reported = Instant::now();
        let seat = report.task.seats.first();
        let mut stored = report.stored.iter().filter(|stored| stored.kind == Kind::Seat);
        let own = stored.find(|stored| seat.is_some_and(|seat| seat.name == stored.name));
        let mib = own.map_or(0, |own| own.bytes >> 20);
        let position = seat.and_then(|seat| seat.position());
        // A full copy begins by deleting, so a sharp fall is progress too.
        let (most_mib, last_position) = self.progress;
        if !is_catching_up(report)
            || mib > most_mib
            || mib < most_mib / 2
            || position > last_position
        {
            (self.gained, self.progress) = (self.reported, (mib, position));
        }
    }

    pub fn present(&self, engine_runs: bool, hindrance: Option<Reason>) -> Present {
        let (since_report, since_gain) = (self.reported.elapsed(), self.gained.elapsed());
        Present { engine_runs, hindrance, since_report, since_gain }
    }
}

fn is_catching_up(report: &Report) -> bool {
    report.reason.code == ReasonCode::CatchingUp
}

pub(super) fn correct(last: Arc<Report>, present: &Present) -> Arc<Report> {
    let is_live = last.task.seats.first().is_some_and(|seat| seat.is_live());
    let reason = match &present.hindrance {
        Some(reason) => reason.clone(),
        None if is_live && !present.engine_runs => Reason::EngineEnded,
        None if present.since_gain > timing::STALL && is_catching_up(&last) => Reason::Stalled,
        None => return last,
    };
    let mut report = Report { reason: reason.explain(), ..Report::clone(&last) };
    let resigned = Role { term: report.role.term, ..Role::default() };
    match reason {
        // A frozen task speaks for no seat, since another task may have them by now.
        Reason::Frozen => {
            (report.task.seats, report.task.proposal, report.lease) = (Vec::new(), None, None);
            (report.ready, report.role) = (false, resigned);
        }
        Reason::EngineEnded => {
            if let EngineState::Running { view: Some(view), .. } = &mut report.task.seats[0].engine
            {
                view.quorum = false;
            }
            report.ready = false;
            report.role.leads = false;
        }
        _ => {}
    }
    report.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::tests::at_rest;

    fn after(seconds: u64, engine_runs: bool, last: Report) -> Arc<Report> {
        let time = Duration::from_secs(seconds);
        let present =
            Present { engine_runs, hindrance: None, since_report: time, since_gain: time };
        correct(last.into(), &present)
    }

    #[test]
    fn a_busy_agent_does_not_vouch_for_its_engine() {
        let shown = |seconds, engine_runs| {
            let report = after(seconds, engine_runs, Report { ready: true, ..at_rest(1) });
            (report.ready, report.task.seats[0].is_live())
        };
        assert_eq!(shown(1, true), (true, true));
        assert_eq!(shown(1, false), (false, false));
    }

    #[test]
    fn a_copy_that_stands_still_says_so() {
        let copying =
            || Report { ready: false, reason: Reason::CatchingUp.explain(), ..at_rest(1) };
        let code = |seconds| after(seconds, true, copying()).reason.code.clone();
        assert_eq!((code(60), code(200)), ("catching-up".into(), "stalled".into()));
    }
}
