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
}

impl GaleraObserver {
    pub fn new(session: Session, address: IpAddr) -> Self {
        Self { session, address, client_fault: None, next_client_check: Instant::now() }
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
        let view = self.session.view().await?;
        Ok(Observation { client_fault: self.client_fault.clone(), ..view.into() })
    }
}
