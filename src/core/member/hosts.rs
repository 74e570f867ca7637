//! What a running member keeps up to date where absent members stay listed: their host names, and
//! its own disk's generation.

use std::collections::BTreeMap;

use super::next::{IfUnsaved, Next};
use super::report::Heard;
use super::{Member, Turn};
use crate::core::engine::{HostNames, numbered_host};
use crate::core::step::{NetOp, Step};
use crate::core::timer::Timer;
use crate::core::{Membership, SeatId, SeatState, timing};

impl Member {
    /// A failure here, as on a full disk, must not keep the task from deciding.
    pub(super) fn update_lists(&mut self, turn: &mut Turn) {
        if self.traits().keeps_absent_members && self.run.is_some() {
            let heard = self.hear(turn);
            let is_due = self.is_generation_due(&heard, turn) | self.note_company();
            if let Some(step) = self.hosts_step(&self.own().record.membership, &heard) {
                // A lasting failure is logged only as often as the generation rises.
                turn.ask(step, if is_due { Next::WarnIfFailed } else { Next::Ignore });
            }
            if is_due {
                turn.timers.restart(Timer::Generation);
                self.save_or(IfUnsaved::Warn, &self.own().folder.clone(), turn, |record| {
                    record.membership.voter_state.disk_generation += 1;
                });
            }
            self.follow_successor(&heard, turn);
        }
        turn.then(Next::Decide);
    }

    /// Returns whether this member has just ceased to be the only voter. A copy of its disk from
    /// before would elect itself, so the generation must show such a copy at once.
    fn note_company(&mut self) -> bool {
        let is_alone = self.own().record.membership.roster.is_empty();
        let was_alone =
            self.run.as_mut().map(|run| std::mem::replace(&mut run.was_alone, is_alone));
        was_alone == Some(true) && !is_alone
    }

    /// Each rise changes every member's report, so a member that sees a peer's follows it early.
    /// The members so fall into step.
    fn is_generation_due(&self, heard: &Heard, turn: &mut Turn) -> bool {
        let known = &self.own().record.membership.voter_state.others;
        let has_risen = |seat: &SeatState| {
            known.get(&seat.id).is_some_and(|known| {
                known.disk_generation < seat.membership.voter_state.disk_generation
            })
        };
        let pause = if heard.peer_seats().any(has_risen) {
            timing::GENERATION / 2
        } else {
            timing::GENERATION
        };
        turn.timers.has_stood(Timer::Generation, true, pause)
    }

    /// Swarm's own names come late and go early, and a lookup that fails can stall an engine. So
    /// every name that the engine may look for gets a line, with an address if its member is here.
    pub(super) fn hosts_step(&self, membership: &Membership, heard: &Heard) -> Option<Step> {
        let names = self.config.engine.host_names;
        if names == HostNames::None {
            return None;
        }
        let registry = &membership.voter_state.registry;
        let host = |id: SeatId, name: Option<&str>| match names {
            HostNames::None => None,
            HostNames::BySeatId(domain) => Some(format!("{id}.{domain}")),
            HostNames::BySeatName => name.map(str::to_lowercase),
            HostNames::ByNumber => registry.number_of(id).map(numbered_host),
        };
        let me = &heard.me.seats[0];
        let mut present: Vec<_> = heard
            .reports
            .iter()
            .filter_map(|report| Some((report.task.seats.first()?, report.address)))
            .collect();
        // Of two seats with one name, the member is the one that runs, which must come last.
        present.sort_by_key(|(seat, _)| seat.is_running());
        present.push((me, self.address));

        // The engine may still look for a member that has been removed.
        let mut hosts: BTreeMap<_, _> =
            (1..=registry.last).map(|number| (numbered_host(number), None)).collect();
        // A member without a vote is on no roster, and only its id is known while it is absent.
        for view in present.iter().filter_map(|(seat, _)| seat.live_view()) {
            hosts.extend(view.members.values().filter_map(|id| Some((host(*id, None)?, None))));
        }
        // In a recovery, the engine still looks for those that only the saved roster has.
        let rosters =
            present.iter().flat_map(|(seat, _)| &seat.membership.roster).chain(&membership.roster);
        hosts.extend(rosters.filter_map(|(id, entry)| Some((host(*id, Some(&entry.name))?, None))));
        hosts.extend(
            present
                .iter()
                .filter_map(|(seat, address)| Some((host(seat.id, Some(&seat.name))?, *address))),
        );
        Some(Step::Net(NetOp::Hosts(hosts)))
    }
}
