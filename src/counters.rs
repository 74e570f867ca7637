//! What this task has counted since its start, for `/metrics`.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

pub struct Tally(AtomicI64);

pub static FREEZES: Tally = Tally::new();
pub static RECOVERIES: Tally = Tally::new();
pub static ENGINE_RESTARTS: Tally = Tally::new();
pub static SIDECAR_RESTARTS: Tally = Tally::new();
pub static FORWARDED: Tally = Tally::new();
pub static TURNED_AWAY: Tally = Tally::new();
pub static OPEN: Tally = Tally::new();
pub static WAITING: Tally = Tally::new();

/// Counts as one for as long as it lives.
pub struct Present(&'static Tally);

impl Tally {
    const fn new() -> Self {
        Self(AtomicI64::new(0))
    }

    pub fn add(&self, count: i64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }

    pub fn enter(&'static self) -> Present {
        self.add(1);
        Present(self)
    }
}

impl Drop for Present {
    fn drop(&mut self) {
        self.0.add(-1);
    }
}
