//! Looks at a running server, over a session of its own.

use std::net::IpAddr;
use std::time::Instant;

use async_trait::async_trait;

use super::sql::Session;
use crate::core::timing;
use crate::engines::{Members, Observation, Observer};
use crate::error::EngineError;

pub(super) struct GaleraObserver {
    session: Session,
    address: IpAddr,
    client_fault: Option<String>,
    next_client_check: Instant,
    has_lost_an_applier: bool,
    next_applier_check: Instant,
}

impl GaleraObserver {
    pub fn new(session: Session, address: IpAddr) -> Self {
        Self {
            session,
            address,
            client_fault: None,
            next_client_check: Instant::now(),
            has_lost_an_applier: false,
            next_applier_check: Instant::now(),
        }
    }
}

#[async_trait(?Send)]
impl Observer for GaleraObserver {
    async fn observe(&mut self, members: &Members) -> Result<Observation, EngineError> {
        // Until the member is open, it turns its clients away on purpose.
        if members.is_open && Instant::now() >= self.next_client_check {
            self.client_fault = self.session.client_fault(self.address).await?;
            self.next_client_check = Instant::now() + timing::PROBE;
        }
        if Instant::now() >= self.next_applier_check {
            self.has_lost_an_applier = self.session.has_lost_an_applier().await?;
            self.next_applier_check = Instant::now() + timing::PROBE;
        }
        let view = self.session.view().await?;
        // A member that has left its group has no appliers, and is stopped for want of quorum.
        let may_hang = self.has_lost_an_applier && view.quorum;
        Ok(Observation { client_fault: self.client_fault.clone(), may_hang, ..view.into() })
    }
}
