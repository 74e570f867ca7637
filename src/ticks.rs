//! The one rhythm that all regular work follows.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// The time to the next multiple of `pace`. A wake-up costs an idle task more than its work does,
/// so all that is regular shares one.
pub fn until_tick(pace: Duration) -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    pace - Duration::from_nanos((START.elapsed().as_nanos() % pace.as_nanos()) as u64)
}
