//! The tasks that have asked for this one's report. Swarm's DNS lists no task that is refused or
//! still starting, so its questions are the only sign of it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::time::Instant;

use crate::core::timing;

const MOST_CALLERS: usize = 32;

#[derive(Clone, Default)]
pub(super) struct Callers(Arc<Mutex<BTreeMap<IpAddr, Instant>>>);

impl Callers {
    pub fn note(&self, address: IpAddr) {
        let mut callers = self.recent();
        if callers.len() < MOST_CALLERS || callers.contains_key(&address) {
            callers.insert(address, Instant::now());
        }
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.recent().keys().copied().collect()
    }

    fn recent(&self) -> MutexGuard<'_, BTreeMap<IpAddr, Instant>> {
        let mut callers = self.0.lock().expect("a panic ends the process");
        callers.retain(|_, called| called.elapsed() <= timing::REPORT_AGE);
        callers
    }
}
