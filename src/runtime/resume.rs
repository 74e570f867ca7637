//! Starting an engine again as the member that it was.

use super::act::peers;
use super::world::World;
use super::{Agent, Setback};
use crate::core::{Phase, SeatState, numbered};
use crate::net::PeerReports;
use crate::storage::{Change, Stage, Volume};

impl<W: World> Agent<W> {
    /// A founding that was cut short is done again, as the engine may not have taken note of it.
    /// Once the other founders serve, it is over.
    pub(super) async fn resume(&mut self, heard: &PeerReports) -> Result<(), Setback> {
        let record = &self.held[0].record;
        let hosts = |seat: &SeatState| {
            seat.is_live() || (seat.is_running() && numbered::is_second_to(record.seat, seat))
        };
        let peers = self.config.policy.options().map(|_| peers(heard, hosts)).unwrap_or_default();
        let founds = record.stage == Stage::Founding && peers.is_empty();
        let phase = if founds { Phase::Bootstrapping } else { Phase::Joining };
        let membership = record.membership.clone();
        if record.stage == Stage::Scratch {
            self.volume.change(&self.held[0].seat, Change::Wipe).await?;
        }
        self.start(phase, membership, peers, heard).await
    }
}
