//! Everything outside an agent. The simulation puts fakes behind these traits.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::commands::{Command, Reply};
use crate::config::companions::HookPoint;
use crate::core::Slot;
use crate::engines::Driver;
use crate::net::{PeerReports, Report};
use crate::storage::{Vanished, Volume};

pub trait World {
    type Seat;
    type Volume: Volume<Seat = Self::Seat>;
    type Driver: Driver<Seat = Self::Seat>;
    type Link: Link;
    type Hands: Hands<Self::Seat>;
}

/// The clock, the peers and the operator.
pub trait Link {
    /// Monotonic time since the task began.
    fn now(&self) -> Duration;
    fn random(&self) -> u64;
    fn heard(&self) -> PeerReports;
    /// Makes `report` this task's answer to peers and to the health check.
    fn publish(&self, report: Report);
    /// The address for the engine. It does not change afterwards.
    fn engine_address(&self) -> Option<IpAddr>;
    /// Looks for peers at these addresses too.
    fn ask_at(&self, _: &[IpAddr]) {}
    /// Why a connection that is forwarded to this task would be refused, if it would.
    fn closed_target(&self) -> Option<String> {
        None
    }
    /// Makes these names resolve in this task. One without an address must lead nowhere.
    fn name_hosts(&self, hosts: &BTreeMap<String, Option<IpAddr>>) -> std::io::Result<()>;
    /// Waits for news from a peer or for a command, and at most for `limit`.
    async fn idle(&mut self, limit: Duration);
    /// Lets forwarded connections to this task's engine end. The peers need `notice` to know.
    async fn drain(&self, notice: Duration);
    /// The next command, which must get its reply before another is taken.
    fn command(&mut self) -> Option<Command>;
    fn reply(&mut self, reply: Reply);
}

/// What a task's children are told of it.
pub struct ChildEnv<'a> {
    pub name: &'a str,
    pub slot: Option<&'a Slot>,
    pub role: &'static str,
    pub peers: Vec<IpAddr>,
}

/// The user's hooks and sidecars.
pub trait Hands<Seat> {
    fn describe(&self, briefing: ChildEnv);
    async fn before_start(&self, seat: &Seat) -> Result<(), String>;
    fn engine_started(&self, seat: &Seat);
    fn bootstrapped(&self);
    /// Runs a hook whose failure holds nothing up.
    async fn announce(&self, moment: HookPoint);
    /// Ends all else that uses the seat.
    async fn engine_stopped(&self) -> Result<(), String>;
    /// Returns whether anything runs, or still runs, that only the primary may run.
    fn set_primary(&self, primary: bool) -> bool;
    /// Returns once nothing of that kind runs.
    async fn resign(&self);
    /// Whether there is a fence hook.
    fn fences(&self) -> bool;
    async fn fence(&self, vanished: &Vanished) -> Result<(), String>;
}
