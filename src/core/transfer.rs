//! How far a long step has come, and how long the rest will take.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;

/// A rate says little until it has been seen for this long.
const LEAST_SPAN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub done_bytes: u64,
    /// It is an estimate, and `None` once that has proved too low.
    pub total_bytes: Option<u64>,
    pub seconds_left: Option<u64>,
}

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ByteSize(self.done_bytes).fmt(f)?;
        if let Some(total) = self.total_bytes {
            write!(f, " of about {}", ByteSize(total))?;
        }
        if let Some(seconds) = self.seconds_left {
            let rounded =
                if seconds > 120 { seconds.saturating_add(59) / 60 * 60 } else { seconds };
            write!(f, ", {} left", humantime::format_duration(Duration::from_secs(rounded)))?;
        }
        Ok(())
    }
}

/// Follows one transfer, and expects its mean rate to last.
#[derive(Default)]
pub struct Estimator {
    /// The time and the bytes of the first measurement.
    first: (Duration, u64),
    last: Option<Transfer>,
}

impl Estimator {
    /// `now` is on any monotonic clock. The answer changes only when `done_bytes` does.
    pub fn note(&mut self, now: Duration, done_bytes: u64, total_bytes: u64) -> Transfer {
        match self.last {
            Some(last) if last.done_bytes == done_bytes => return last,
            Some(last) if last.done_bytes < done_bytes => {}
            // It has begun, or begun again.
            _ => self.first = (now, done_bytes),
        }
        let (span, moved) = (now - self.first.0, done_bytes - self.first.1);
        let total_bytes = Some(total_bytes).filter(|total| *total >= done_bytes);
        // Once a copy is all but whole, its member replays the log, and that takes its own time.
        let can_tell = |total: &u64| span >= LEAST_SPAN && total - done_bytes > total / 100;
        let seconds_left = total_bytes.filter(can_tell).map(|total| {
            (span.as_secs_f64() * (total - done_bytes) as f64 / moved as f64).ceil() as u64
        });
        *self.last.insert(Transfer { done_bytes, total_bytes, seconds_left })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_from_the_rate_and_is_unknown_without_one() {
        let mut estimator = Estimator::default();
        let mut at = |seconds, mib: u64| {
            estimator.note(Duration::from_secs(seconds), mib << 20, 1000 << 20).to_string()
        };
        assert_eq!(at(50, 100), "100.0 MiB of about 1000.0 MiB");
        assert_eq!(at(60, 200), "200.0 MiB of about 1000.0 MiB, 1m 20s left");
        assert_eq!(at(70, 10), "10.0 MiB of about 1000.0 MiB");
        assert_eq!(at(80, 20), "20.0 MiB of about 1000.0 MiB, 17m left");
        assert_eq!(at(85, 995), "995.0 MiB of about 1000.0 MiB");
        assert_eq!(at(90, 1001), "1001.0 MiB");
    }
}
