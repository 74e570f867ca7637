//! The clock by which a holder counts its lease.
//!
//! The usual monotonic clock stands still while the host is suspended, and the contenders' do not.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use crate::core::timing;

/// The time since the host's boot, with its suspends.
pub(super) fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has this clock").into()
}

/// Timers stand still in a suspend too, so it reads the clock whenever the holder is awake anyway.
pub(super) async fn reach(time: Duration, now: impl Fn() -> Duration) {
    while let Some(rest) = time.checked_sub(now()) {
        tokio::time::sleep(rest.min(crate::ticks::until_tick(timing::REQUESTS))).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_wait_ends_soon_after_the_clock_has_leapt_past_its_end() {
        let (hour, clock) = (Duration::from_secs(3600), Cell::new(Duration::ZERO));
        let wait = reach(hour, || clock.replace(2 * hour));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async { tokio::time::timeout(hour / 60, wait).await }).unwrap();
    }

    /// It runs itself again in a time namespace, which looks like a host that has slept for ten years.
    #[test]
    fn the_clock_counts_a_suspend() {
        let slept = Duration::from_secs(10 * 365 * 86_400);
        if std::env::var_os("HAS_SLEPT").is_some() {
            return assert!(now() >= slept);
        }
        let ran = std::process::Command::new("unshare")
            .args([
                "--map-root-user",
                "--fork",
                "--time",
                "--boottime",
                &slept.as_secs().to_string(),
            ])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", "storage::clock::tests::the_clock_counts_a_suspend"])
            .env("HAS_SLEPT", "yes")
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&ran.stdout).contains("ok. 1 passed"), "{ran:?}");
    }
}
