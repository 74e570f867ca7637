//! Every driver behind one type, so that the agent is compiled once.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use super::etcd::Etcd;
use super::galera::Galera;
use super::mongodb::MongoDb;
use super::nats::Nats;
use super::numbered::Numbered;
use super::patroni::Patroni;
use super::rabbitmq::RabbitMq;
use super::recipe::RecipeEngine;
use super::valkey::Valkey;
use super::{Capability, Context, Driver, Inspection, Kind, Peer, StartSpec, Upkeep};
use crate::core::listed::VoterChange;
use crate::core::registry::{Registry, RegistryChange};
use crate::core::{EngineId, EngineView, SeatId};
use crate::error::FatalError;
use crate::process::Exit;
use crate::storage::{SeatDir, Version};

pub enum AnyDriver {
    Galera(Box<Galera>),
    Etcd(Box<Etcd>),
    Valkey(Box<Valkey>),
    MongoDb(Box<MongoDb>),
    Nats(Box<Numbered<Nats>>),
    RabbitMq(Box<Numbered<RabbitMq>>),
    Patroni(Box<Numbered<Patroni>>),
    Recipe(Box<Numbered<RecipeEngine>>),
}

impl Kind {
    /// Checks the engine's own configuration, before any seat is touched.
    pub async fn prepare(self, context: Context) -> Result<AnyDriver, FatalError> {
        Ok(match self {
            Self::Galera => AnyDriver::Galera(Galera::prepare(context).await?.into()),
            Self::Etcd => AnyDriver::Etcd(Etcd::prepare(context).await?.into()),
            Self::Valkey | Self::Redis => AnyDriver::Valkey(Valkey::prepare(context).await?.into()),
            Self::MongoDb => AnyDriver::MongoDb(MongoDb::prepare(context).await?.into()),
            Self::Nats => AnyDriver::Nats(Nats::prepare(context).await?.into()),
            Self::RabbitMq => AnyDriver::RabbitMq(RabbitMq::prepare(context).await?.into()),
            Self::Patroni => AnyDriver::Patroni(Patroni::prepare(context).await?.into()),
            Self::Recipe(recipe) => {
                let cook = RecipeEngine::new(recipe, &context)?;
                AnyDriver::Recipe(Numbered::new(context, [0, 0], cook).into())
            }
        })
    }
}

macro_rules! pass_on {
    ($any:ident.$($call:tt)*) => {
        match $any {
            AnyDriver::Galera(driver) => driver.$($call)*,
            AnyDriver::Etcd(driver) => driver.$($call)*,
            AnyDriver::Valkey(driver) => driver.$($call)*,
            AnyDriver::MongoDb(driver) => driver.$($call)*,
            AnyDriver::Nats(driver) => driver.$($call)*,
            AnyDriver::RabbitMq(driver) => driver.$($call)*,
            AnyDriver::Patroni(driver) => driver.$($call)*,
            AnyDriver::Recipe(driver) => driver.$($call)*,
        }
    };
}

#[rustfmt::skip]
impl Driver for AnyDriver {
    type Seat = SeatDir;

    fn version(&self) -> Version { pass_on!(self.version()) }
    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, String> { pass_on!(self.inspect(seat).await) }
    async fn initialise(&mut self, seat: &SeatDir) -> Result<(), FatalError> { pass_on!(self.initialise(seat).await) }
    async fn start(&mut self, seat: &SeatDir, launch: &StartSpec) -> Result<(), String> { pass_on!(self.start(seat, launch).await) }
    fn exit(&self) -> Option<Exit> { pass_on!(self.exit()) }
    async fn look(&mut self, members: &BTreeSet<SeatId>) -> Option<EngineView> { pass_on!(self.look(members).await) }
    async fn open(&mut self) -> Result<(), String> { pass_on!(self.open().await) }
    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, String> { pass_on!(self.stop(limit).await) }
    fn cannot(&self, feat: Capability) -> Option<&'static str> { pass_on!(self.cannot(feat)) }
    async fn can_open(&mut self, seat: &SeatDir, folder: &Path, last: Option<Version>) -> Result<(), String> { pass_on!(self.can_open(seat, folder, last).await) }
    async fn is_log_whole(&mut self, seat: &SeatDir) -> Result<bool, String> { pass_on!(self.is_log_whole(seat).await) }
    fn needs_full_copy(&self) -> bool { pass_on!(self.needs_full_copy()) }
    async fn can_spare(&mut self, member: SeatId) -> Result<(), String> { pass_on!(self.can_spare(member).await) }
    fn client_fault(&self) -> Option<String> { pass_on!(self.client_fault()) }
    fn upkeep(&self) -> Option<&Upkeep> { pass_on!(self.upkeep()) }
    fn discounts_empty_votes(&self) -> bool { pass_on!(self.discounts_empty_votes()) }
    fn note_registry(&mut self, registry: &Registry) { pass_on!(self.note_registry(registry)) }
    async fn announce(&mut self, change: RegistryChange) -> Result<(), String> { pass_on!(self.announce(change).await) }
    async fn evict(&mut self, engines: &BTreeSet<EngineId>) -> Result<(), String> { pass_on!(self.evict(engines).await) }
    async fn pardon(&mut self) -> Result<(), String> { pass_on!(self.pardon().await) }
    async fn settle(&mut self) -> Result<EngineView, String> { pass_on!(self.settle().await) }
    fn host(&self, seat: SeatId, name: &str) -> Option<String> { pass_on!(self.host(seat, name)) }
    async fn amend(&mut self, amendment: &VoterChange) -> Result<(), String> { pass_on!(self.amend(amendment).await) }
    fn preferred_successor(&self) -> Option<SeatId> { pass_on!(self.preferred_successor()) }
    async fn prefer(&mut self, successor: &Peer) -> Result<(), String> { pass_on!(self.prefer(successor).await) }
    async fn hand_over(&mut self, successor: &Peer, others: &[Peer]) -> Result<(), String> { pass_on!(self.hand_over(successor, others).await) }
}
