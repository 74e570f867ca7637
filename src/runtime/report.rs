//! What a member says of itself, to its peers and to the health check.

use super::Agent;
use super::seats::Held;
use super::world::{Link, World};
use crate::core::{Reason, SeatState, TaskState};
use crate::engines::{Driver, Risk, Upkeep};
use crate::net::Report;
use crate::storage::Volume;

/// A report has a limit to its size, and a database can have thousands of tables.
const MOST_RISKS: usize = 20;

impl<W: World> Agent<W> {
    pub(super) fn task(&self) -> TaskState {
        TaskState {
            run: self.config.run,
            slot: self.config.slot.clone(),
            seats: self.held.iter().map(Held::facts).collect(),
            proposal: self.proposal.clone(),
            orders: self.orders.clone(),
            halted: self.halted,
            leaving: self.leaving,
            holds_back: matches!(self.voice.reason, Reason::AwaitOthers { .. }),
            gone: self.group.gone.clone(),
        }
    }

    pub(super) fn tell(&mut self, reason: Reason) {
        self.voice.tell(reason, self.link.now());
        self.publish();
    }

    pub(super) fn publish(&self) {
        let task = self.task();
        let is_cut_off =
            matches!(self.voice.reason, Reason::NoMajority { .. } | Reason::Unreachable { .. });
        let serves = task.seats.first().is_some_and(SeatState::serves);
        self.link.publish(Report {
            task,
            address: None,
            engine_version: self.driver.version(),
            reason: self.voice.explanation.clone(),
            healthy: self.health.is_healthy() || self.yielded,
            ready: serves && !is_cut_off && !self.halted && !self.leaving,
            stored: Vec::new(),
            role: self.role,
            lease: self.held.first().map(|own| self.volume.number(&own.seat)),
            risks: self.risks(),
        });
    }

    fn risks(&self) -> Vec<Risk> {
        let mut risks = self.driver.upkeep().and_then(Upkeep::risks).unwrap_or_default();
        if risks.len() > MOST_RISKS {
            let more = risks.split_off(MOST_RISKS);
            risks.push(Risk {
                code: more[0].code.clone(),
                text: format!("{} more are at risk", more.len()),
                remedy: "Mend those that are named, and the next are listed".into(),
            });
        }
        risks.extend(self.unsaved.iter().map(|why| Risk {
            code: "record-unsaved".into(),
            text: format!("The seat's record cannot be saved: {why}"),
            remedy: "Free space on the volume, or mend its disk".into(),
        }));
        risks
    }
}
