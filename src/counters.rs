//! What this task has counted since its start, for `/metrics`.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

pub struct Counter(AtomicI64);

pub static FREEZES: Counter = Counter::new();
pub static RECOVERIES: Counter = Counter::new();
pub static ENGINE_RESTARTS: Counter = Counter::new();
pub static SIDECAR_RESTARTS: Counter = Counter::new();
pub static FORWARDED: Counter = Counter::new();
pub static TURNED_AWAY: Counter = Counter::new();
pub static OPEN: Counter = Counter::new();
pub static WAITING: Counter = Counter::new();

/// Counts as one for as long as it lives.
pub struct GaugeGuard(&'static Counter);

impl Counter {
    const fn new() -> Self {
        Self(AtomicI64::new(0))
    }

    pub fn add(&self, count: i64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }

    pub fn enter(&'static self) -> GaugeGuard {
        self.add(1);
        GaugeGuard(self)
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.add(-1);
    }
}
