//! The log: one line an event on stderr, dropped rather than waited for.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::SystemTime;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, format::Writer};
use tracing_subscriber::{prelude::*, registry::LookupSpan};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    Json,
}

/// Starts the log. Only the first call has an effect.
pub fn start(level: Level, format: Format) {
    // Libraries stay silent: their debug output can hold SQL, and so passwords.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let layer = tracing_subscriber::fmt::layer().with_writer(|| Stderr);
    let layer = match format {
        Format::Text => layer.event_format(Line).boxed(),
        Format::Json => layer.json().flatten_event(true).with_target(false).boxed(),
    };
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer).with(ours),
    );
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
