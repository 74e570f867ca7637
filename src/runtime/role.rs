//! Taking, keeping and handing over the primary role.

use super::Agent;
use super::commands::Reply;
use super::world::{ChildEnv, Hands, Link, World};
use crate::core::SeatState;
use crate::core::primary::{
    Candidate, Role, engines_role, fittest, leader, may_begin_duty, next_role,
};
use crate::core::timing;
use crate::engines::{Capability, Driver};
use crate::net::PeerReports;

impl<W: World> Agent<W> {
    pub(super) fn tend_role(&mut self, heard: &PeerReports) {
        let (task, now) = (self.task(), self.link.now());
        // Connections wait for as long as an heir is named, so a wish that fails must lapse.
        self.role.successor.take_if(|_| {
            self.config.policy.elects() && now - self.heir_named_at > timing::HANDOVER
        });
        if self.leaving && self.role.leads {
            self.role.successor = self.role.successor.or(self.driver.preferred_successor());
        }
        let (me, peers) = (Candidate { task: &task, role: self.role }, heard.candidates());
        // A member that the engine sees, and that is slow to answer, may well be the primary.
        let heard_of = |id| {
            me.id() == Some(id)
                || heard.tasks().iter().any(|it| it.seats.iter().any(|seat| seat.id == id))
        };
        let all_heard = me
            .seat()
            .and_then(SeatState::live_view)
            .is_some_and(|view| view.members.values().copied().all(heard_of));
        if all_heard {
            self.all_heard_at = now;
        }
        let mut role = match self.config.policy.elects() {
            // The members of a group take the role from one that has left their view.
            _ if self.config.policy.keeps_absent() && self.is_engine_silent() => {
                Role { term: self.role.term, ..Role::default() }
            }
            true => engines_role(me, &peers),
            false => {
                // Members that resume together open together, and must first hear of that.
                let is_new = self.config.policy.keeps_absent()
                    && self
                        .condition
                        .serving_since
                        .is_none_or(|since| now - since < timing::STEADY);
                let has_waited = all_heard || now - self.all_heard_at > timing::REPORT_AGE;
                next_role(me, &peers, has_waited && !is_new)
            }
        };
        role.successor.take_if(|_| self.driver.cannot(Capability::HandOver).is_some());
        if role.leads != self.role.leads {
            tracing::info!(
                "this member is {} the primary",
                if role.leads { "now" } else { "no longer" }
            );
        }
        let me = Candidate { role, ..me };
        let stays = self.role.runs_primary_jobs && self.role.leads && self.role.term == role.term;
        let begins = (all_heard || self.config.policy.keeps_absent())
            && me.is_fit()
            && may_begin_duty(me, &peers);
        let primary = role.leads && role.successor.is_none() && (stays || begins);
        self.hands.describe(ChildEnv {
            name: task.seats.first().map_or(&self.config.name, |seat| &seat.name),
            slot: task.slot.as_ref(),
            role: if primary {
                "primary"
            } else if task.seats.is_empty() {
                "standby"
            } else {
                "member"
            },
            peers: heard.reports.iter().filter_map(|(report, _)| report.address).collect(),
        });
        self.role = Role { runs_primary_jobs: self.hands.set_primary(primary), ..role };
    }

    /// Without a name, the primary gives the role away and any other member takes it.
    pub(super) fn hand_over(&mut self, name: Option<&str>) -> Reply {
        let (task, heard) = (self.task(), self.hear());
        let (me, peers) = (Candidate { task: &task, role: self.role }, heard.candidates());
        let all = [peers.as_slice(), &[me]].concat();
        let name_of = |candidate: &Candidate| {
            candidate.seat().map(|seat| seat.name.clone()).unwrap_or_default()
        };
        let leader = leader(&all).ok_or("no member is the primary just now")?;
        let successor = match name {
            Some(name) => {
                all.iter().copied().find(|candidate| name_of(candidate).eq_ignore_ascii_case(name))
            }
            None if leader.id() == me.id() => fittest(&peers),
            None => Some(me),
        };
        let Some(successor) = successor.filter(Candidate::is_fit) else {
            let fit: Vec<String> =
                all.iter().filter(|candidate| candidate.is_fit()).map(name_of).collect();
            return Err(format!(
                "there is no such member to take the role. These serve: {}",
                fit.join(", ")
            ));
        };
        if successor.id() == leader.id() {
            return Ok(format!("{} is the primary already", name_of(&successor)));
        }
        (self.role.successor, self.heir_named_at) = (successor.id(), self.link.now());
        Ok(format!("moving the primary role to {}", name_of(&successor)))
    }
}
