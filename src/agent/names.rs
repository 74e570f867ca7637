//! The members' host names, for an engine that stores them.

use std::collections::BTreeMap;

use super::world::{Link, World};
use super::{Agent, Setback};
use crate::decide::Membership;
use crate::drivers::{Driver, host_name};
use crate::peers::Heard;

impl<W: World> Agent<W> {
    /// Swarm's own names come late and go early, and a lookup that fails can stall an engine.
    pub(super) fn name_members(
        &self,
        membership: &Membership,
        heard: &Heard,
    ) -> Result<(), Setback> {
        let own = &self.held[0].record;
        let present =
            heard.reports.iter().map(|(report, _)| (report.task.seats.first(), report.address));
        let mut present: Vec<_> =
            present.filter_map(|(seat, address)| Some((seat?, address))).collect();
        // Of two seats with one name, the member is the one that runs.
        present.sort_by_key(|(seat, _)| seat.is_running());
        let rosters = present.iter().flat_map(|(seat, _)| &seat.membership.roster);
        let listed = rosters.chain(&membership.roster).map(|(id, entry)| (*id, &entry.name, None));
        let seats = listed
            .chain(present.iter().map(|(seat, address)| (seat.id, &seat.name, *address)))
            .chain([(own.seat, &own.name, self.link.engine_address())]);
        let register = &membership.notes.register;
        let host = |id, name| register.number_of(id).map(host_name).or(self.driver.host(id, name));
        // The engine may still look for a member that has been removed.
        let numbered = (1..=register.last).map(|number| (host_name(number), None));
        let named = seats.filter_map(|(id, name, address)| Some((host(id, name)?, address)));
        let hosts: BTreeMap<_, _> = numbered.chain(named).collect();
        if hosts.is_empty() { Ok(()) } else { Ok(self.link.name_hosts(&hosts)?) }
    }
}
