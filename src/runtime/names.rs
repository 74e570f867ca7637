//! The members' host names, for an engine that stores them.

use std::collections::BTreeMap;

use super::world::{Link, World};
use super::{Agent, Setback};
use crate::core::{Membership, SeatId, SeatState};
use crate::engines::{Driver, host_name};
use crate::net::PeerReports;
use crate::storage::{Opened, Record, Stage};

impl<W: World> Agent<W> {
    /// Swarm's own names come late and go early, and a lookup that fails can stall an engine.
    pub(super) fn name_members(
        &self,
        membership: &Membership,
        heard: &PeerReports,
    ) -> Result<(), Setback> {
        let own = &self.held[0].record;
        let present =
            heard.reports.iter().map(|(report, _)| (report.task.seats.first(), report.address));
        let mut present: Vec<_> =
            present.filter_map(|(seat, address)| Some((seat?, address))).collect();
        // Of two seats with one name, the member is the one that runs.
        present.sort_by_key(|(seat, _)| seat.is_running());
        let rosters = present.iter().flat_map(|(seat, _)| &seat.membership.roster);
        // In a recovery, the engine still looks for those that only the saved roster has.
        let rosters = rosters.chain(&own.membership.roster).chain(&membership.roster);
        let listed = rosters.map(|(id, entry)| (*id, &entry.name, None));
        let seats = listed
            .chain(present.iter().map(|(seat, address)| (seat.id, &seat.name, *address)))
            .chain([(own.seat, &own.name, self.link.engine_address())]);
        let registry = &membership.voter_state.registry;
        let host = |id, name| registry.number_of(id).map(host_name).or(self.driver.host(id, name));
        // The engine may still look for a member that has been removed.
        let numbered = (1..=registry.last).map(|number| (host_name(number), None));
        let named = seats.filter_map(|(id, name, address)| Some((host(id, name)?, address)));
        // A member without a vote is on no roster, and only its id is known while it is absent.
        let running = self.held[0].facts();
        let views = present.iter().map(|(seat, _)| *seat).chain([&running]);
        let views = views.filter_map(SeatState::live_view);
        let unnamed = views.flat_map(|view| view.members.values()).filter_map(|id| {
            Some((self.driver.host(*id, "").filter(|host| !host.is_empty())?, None))
        });
        let hosts: BTreeMap<_, _> = numbered.chain(unnamed).chain(named).collect();
        if hosts.is_empty() { Ok(()) } else { Ok(self.link.name_hosts(&hosts)?) }
    }

    /// A second seat of one host name gets a number after it. Where the engine sends its clients to
    /// the seats' names, they would find no task under the second name, and both under the first.
    ///
    /// The seat is given back, and the claim is tried again. Swarm can start a task on a node before
    /// another slot's task there has stopped, and the first seat is then about to be free.
    pub(super) fn refuse_name_clash(&self, opened: &Opened<W::Seat>) -> Result<(), String> {
        let (seat, task) = (&opened.name, &self.config.name);
        let is_blank = |record: &Option<Record>| record.iter().all(|it| it.stage == Stage::Blank);
        let number = seat.strip_prefix(task).and_then(|rest| rest.strip_prefix('-'));
        let is_second = number.is_some_and(|number| number.parse::<u32>().is_ok());
        let is_for_clients = self.driver.host(SeatId(0), seat) == Some(seat.to_lowercase());
        if is_second && is_for_clients && opened.record.as_ref().is_ok_and(is_blank) {
            return Err(format!(
                "another member has this task's host name, {task}, and clients find each member by \
                 its name. Set `max_replicas_per_node: 1`, or put {{{{.Task.Slot}}}} in `hostname`"
            ));
        }
        Ok(())
    }
}
