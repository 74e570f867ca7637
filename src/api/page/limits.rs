//! How often one address may ask for the page, and how often it may give a wrong password.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// Beyond this many addresses with something on their account, further ones must wait.
const MOST_ADDRESSES: usize = 1024;

/// It allows `burst` uses at once, and then one in each `interval`.
pub(super) struct Limit {
    interval: Duration,
    burst: u32,
    /// When each address will have its whole burst again.
    rested_at: HashMap<IpAddr, Instant>,
}

impl Limit {
    pub fn new(burst: u32, interval: Duration) -> Self {
        Self { interval, burst, rested_at: HashMap::new() }
    }

    pub fn allows(&mut self, address: IpAddr, now: Instant) -> bool {
        self.rested_at.retain(|_, rested_at| *rested_at > now);
        match self.rested_at.get(&address) {
            Some(rested_at) => *rested_at - now <= self.interval * (self.burst - 1),
            None => self.rested_at.len() < MOST_ADDRESSES,
        }
    }

    pub fn count(&mut self, address: IpAddr, now: Instant) {
        *self.rested_at.entry(address).or_insert(now) += self.interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_has_its_burst_and_then_its_rate() {
        let (mut limit, start) = (Limit::new(3, Duration::from_secs(10)), Instant::now());
        let mut allowed = |address: u32, second| {
            let (address, now) = (IpAddr::V4(address.into()), start + Duration::from_secs(second));
            (0..9)
                .take_while(|_| {
                    limit.allows(address, now).then(|| limit.count(address, now)).is_some()
                })
                .count()
        };
        assert_eq!([allowed(1, 0), allowed(2, 0), allowed(1, 9), allowed(1, 10)], [3, 3, 0, 1]);
        let served = (10..2000).filter(|address| allowed(*address, 100) > 0).count();
        assert_eq!(served, MOST_ADDRESSES);
    }
}
