//! One run of the server, as a replica and then perhaps as the primary.

use std::net::IpAddr;
use std::sync::Arc;

use tokio::time::{Instant, sleep, timeout};

use super::barrier::Barrier;
use super::gate::{Gate, Mode};
use super::resp::{Client, Login};
use super::tunnel::{Entrance, Identity, Pulse, Tunnel};
use super::{Valkey, marker};
use crate::core::replication::{LogEnd, Quorum, Source};
use crate::core::{SeatId, timing};
use crate::engines::StartSpec;
use crate::error::EngineError;
use crate::random;
use crate::storage::SeatDir;

pub(super) struct Server {
    pub seat: SeatDir,
    login: Login,
    client: Client,
    gate: Gate,
    pub entrance: Entrance,
    pub identity: Identity,
    pub tunnel: Tunnel,
    pub pulse: Arc<Pulse>,
    pub address: Option<IpAddr>,
    /// Only a founder's data may have no marker yet.
    may_lack_marker: bool,
    holds_replies: bool,
    /// The count in the marker when the server was last fenced.
    count: u64,
    barrier: Option<Barrier>,
}

impl Server {
    /// Without a spec, it is only there to read the position.
    pub fn new(
        driver: &Valkey,
        seat: &SeatDir,
        spec: Option<&StartSpec>,
    ) -> Result<Self, EngineError> {
        let keys = spec.map(|spec| driver.context.passwords("slotinit valkey tunnel", spec.epoch));
        let identity = Identity {
            seat: spec.map_or(SeatId(0), |it| it.seat),
            keys: keys.unwrap_or_default(),
            token: random::text(),
            connector: driver.connector.clone(),
        };
        let pulse = Arc::default();
        let source = spec.and_then(|spec| spec.replica.source.as_ref());
        Ok(Self {
            seat: seat.clone(),
            login: driver.login.clone(),
            client: Client::new(&driver.login),
            gate: driver.gate.clone(),
            entrance: driver.entrance.clone(),
            tunnel: Tunnel::open(&identity, source, &pulse)?,
            identity,
            pulse,
            address: spec.map(|spec| spec.address),
            may_lack_marker: spec.is_none_or(|spec| spec.mode.begins_epoch()),
            holds_replies: !driver.options.allows_unsafe,
            count: 0,
            barrier: None,
        })
    }

    /// A new address makes the server close its old link, drop what it has not applied from that,
    /// and connect at once.
    pub async fn point_at(&mut self, source: Option<&Source>) -> Result<(), EngineError> {
        let tunnel = Tunnel::open(&self.identity, source, &self.pulse)?;
        self.call_once_loaded(&["REPLICAOF", "127.0.0.1", &tunnel.port.to_string()]).await?;
        self.tunnel = tunnel;
        Ok(())
    }

    /// Loading may take any time, but the server answers meanwhile.
    async fn call_once_loaded(&mut self, command: &[&str]) -> Result<Vec<String>, EngineError> {
        let mut answered = Instant::now();
        loop {
            match self.client.call(command).await {
                Err(EngineError::Refused { code, .. }) if code == "LOADING" => {
                    answered = Instant::now()
                }
                Err(EngineError::Unreachable(_)) if answered.elapsed() < timing::HANG => {}
                answer => return answer,
            }
            sleep(timing::ROUND_URGENT).await;
        }
    }

    pub async fn fence(&mut self) -> Result<LogEnd, EngineError> {
        self.gate.set(Mode::Shut);
        self.point_at(None).await?;
        // After a full copy, the data is on the disk only once the log has been written anew.
        let began = Instant::now();
        let info = loop {
            let info = self.client.info().await?;
            let rewrites = info.number("aof_rewrite_in_progress")? > 0;
            if info.is_durable()? && !(rewrites && self.pulse.may_lack_log()) {
                break info;
            } else if !rewrites && began.elapsed() > timing::PROBE {
                return Err(EngineError::NotYet);
            }
            sleep(timing::POLL).await;
        };
        // A client can flush the marker, or swap an older one in.
        let found =
            marker::read(&mut self.client).await?.max(marker::last_in_log(&self.seat).await?);
        let position = found.or(self.may_lack_marker.then(Default::default)).ok_or_else(|| {
            EngineError::BadData("its log has no position, so it is cut short".into())
        })?;
        self.count = position.offset;
        Ok(LogEnd { position, surplus: info.number("master_repl_offset")? })
    }

    pub async fn promote(&mut self, quorum: &Quorum) -> Result<(), EngineError> {
        self.entrance.admit(Some((quorum.term, self.identity.keys.clone())));
        self.client.call(&["REPLICAOF", "NO", "ONE"]).await?;
        let client = Client::new(&self.login);
        let barrier = Barrier::start(
            client,
            quorum,
            self.count,
            self.entrance.followers(),
            self.holds_replies,
        );
        // A replica that takes a full copy must find this term's marker in it.
        let written = timeout(timing::PROBE, barrier.first_marker()).await;
        self.barrier = Some(barrier);
        written.map_err(|_| EngineError::Unreachable("the server takes no write".into()))
    }

    pub async fn confirm(&mut self, quorum: &Quorum) -> Result<(), EngineError> {
        let barrier = self.barrier.as_ref().ok_or(EngineError::NotYet)?;
        timeout(timing::PROBE, barrier.pass_under(quorum)).await.map_err(|_| EngineError::NotYet)
    }

    /// `rules` is a command that gives the clients' account its rights.
    pub async fn open(&mut self, rules: Option<Vec<Vec<u8>>>) -> Result<(), EngineError> {
        if let Some(rules) = rules {
            self.client.call(&rules).await?;
        }
        self.gate.set(match &self.barrier {
            Some(barrier) => Mode::Primary(barrier.tickets()),
            None => Mode::Replica,
        });
        Ok(())
    }

    /// Before a primary stops, every replica gets the same log. None of them then needs a full copy.
    pub async fn send_the_rest(&mut self) {
        self.gate.set(Mode::Shut);
        if let Some(barrier) = &self.barrier {
            barrier.pass_on_all().await;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.gate.set(Mode::Shut);
        self.entrance.admit(None);
    }
}
