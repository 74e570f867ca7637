//! Starting an engine again as the member that it was.

use super::act::peers;
use super::world::World;
use super::{Agent, Setback};
use crate::core::{Gate, Seat, numbered};
use crate::net::Heard;
use crate::storage::{Change, Stage, Volume};

impl<W: World> Agent<W> {
    /// A founding that was cut short is done again, as the engine may not have taken note of it.
    /// Once the other founders serve, it is over.
    pub(super) async fn resume(&mut self, heard: &Heard) -> Result<(), Setback> {
        let record = &self.held[0].record;
        let hosts = |seat: &Seat| {
            seat.is_live() || (seat.is_running() && numbered::is_second_to(record.seat, seat))
        };
        let peers = self.config.policy.manner().map(|_| peers(heard, hosts)).unwrap_or_default();
        let founds = record.stage == Stage::Founding && peers.is_empty();
        let gate = if founds { Gate::Founding } else { Gate::Joining };
        let membership = record.membership.clone();
        if record.stage == Stage::Scratch {
            self.volume.change(&self.held[0].seat, Change::Wipe).await?;
        }
        self.start(gate, membership, peers, heard).await
    }
}
