//! The log: one line an event on stderr, dropped rather than waited for.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::SystemTime;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, format::Writer};
use tracing_subscriber::{prelude::*, registry::LookupSpan};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    Json,
}

/// Starts the log. Only the first call has an effect.
pub fn start(level: Level, format: Format) {
    let _ =
        tracing::subscriber::set_global_default(Log { level, format, printer: OnceLock::new() });
}

struct Log {
    level: Level,
    format: Format,
    /// Made for the first line, which a plain init mostly never has.
    printer: OnceLock<Box<dyn Subscriber + Send + Sync>>,
}

impl Subscriber for Log {
    /// Libraries stay silent: their debug output can hold SQL, and so passwords.
    fn enabled(&self, about: &Metadata<'_>) -> bool {
        let is_ours = about.target().split(':').next() == Some(env!("CARGO_CRATE_NAME"));
        is_ours && *about.level() <= self.level
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level.into())
    }

    fn event(&self, event: &Event<'_>) {
        let printer = self.printer.get_or_init(|| {
            let layer = tracing_subscriber::fmt::layer().with_writer(|| Stderr);
            Box::new(tracing_subscriber::registry().with(match self.format {
                Format::Text => layer.event_format(Line).boxed(),
                Format::Json => layer.json().flatten_event(true).with_target(false).boxed(),
            }))
        });
        printer.event(event);
    }

    // slotinit has no spans.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Names slotinit on each line, since the engine writes to the same stream.
struct Line;

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        write!(out, "{now} slotinit {} ", event.metadata().level())?;
        context.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}

/// A full or closed log pipe must neither stall PID 1 nor kill it.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let stderr = io::stderr();
        // A pipe that polls as writable takes PIPE_BUF bytes without blocking.
        for chunk in line.chunks(libc::PIPE_BUF) {
            let mut fds = [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)];
            if poll(&mut fds, PollTimeout::ZERO) != Ok(1) || (&stderr).write_all(chunk).is_err() {
                break;
            }
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_lines_at_the_chosen_level_are_logged() {
        let log = Log { level: Level::DEBUG, format: Format::Text, printer: OnceLock::new() };
        tracing::subscriber::with_default(log, || {
            assert!(tracing::enabled!(Level::DEBUG));
            assert!(!tracing::enabled!(Level::TRACE));
            assert!(!tracing::enabled!(target: "some_library::conn", Level::ERROR));
        });
    }
}
