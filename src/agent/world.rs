//! Everything outside an agent. The simulation puts fakes behind these traits.

use std::net::IpAddr;
use std::time::Duration;

use super::commands::{Command, Reply};
use crate::drivers::Driver;
use crate::peers::{Heard, Report};
use crate::volume::Volume;

pub trait World {
    type Seat;
    type Volume: Volume<Seat = Self::Seat>;
    type Driver: Driver<Seat = Self::Seat>;
    type Link: Link;
}

/// The clock, the peers and the operator.
pub trait Link {
    /// Monotonic time since the task began.
    fn now(&self) -> Duration;
    fn random(&self) -> u64;
    fn heard(&self) -> Heard;
    /// Makes `report` this task's answer to peers and to the health check.
    fn publish(&self, report: Report);
    /// The address for the engine. It does not change afterwards.
    fn engine_address(&self) -> Option<IpAddr>;
    /// Waits for news from a peer or for a command, and at most for `limit`.
    async fn idle(&mut self, limit: Duration);
    /// Lets forwarded connections to this task's engine end. The peers need `notice` to know.
    async fn drain(&self, notice: Duration);
    /// The next command, which must get its reply before another is taken.
    fn command(&mut self) -> Option<Command>;
    fn reply(&mut self, reply: Reply);
}
