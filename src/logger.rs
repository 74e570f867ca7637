//! The log: one line an event on stderr, dropped rather than waited for.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::SystemTime;

use humantime::{format_rfc3339_micros, format_rfc3339_millis};
use log::{Level, LevelFilter, Log, Metadata, Record};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    Json,
}

/// Starts the log. Only the first call has an effect.
pub fn start(level: Level, format: Format) {
    let format = match format {
        Format::Text => &Format::Text,
        Format::Json => &Format::Json,
    };
    if log::set_logger(format).is_ok() {
        log::set_max_level(level.to_level_filter());
    }
}

pub fn has_started() -> bool {
    log::max_level() != LevelFilter::Off
}

#[derive(Serialize)]
struct JsonLine<'a> {
    timestamp: String,
    level: &'a str,
    message: &'a str,
}

impl Format {
    fn line(self, time: SystemTime, level: Level, message: &str) -> String {
        match self {
            // It names slotinit, since the engine writes to the same stream.
            Self::Text => {
                format!("{} slotinit {level} {}\n", format_rfc3339_millis(time), harmless(message))
            }
            Self::Json => {
                let timestamp = format_rfc3339_micros(time).to_string();
                let line = JsonLine { timestamp, level: level.as_str(), message };
                serde_json::to_string(&line).expect("a line is plain data") + "\n"
            }
        }
    }
}

/// A message can quote a user's text, which must not command the terminal that shows the log.
fn harmless(message: &str) -> String {
    let mut text = String::new();
    for letter in message.chars() {
        if letter.is_control() && !matches!(letter, '\n' | '\t') {
            text.extend(letter.escape_default());
        } else {
            text.push(letter);
        }
    }
    text
}

impl Log for Format {
    /// Libraries stay silent, since their messages can quote a request with its password.
    fn enabled(&self, about: &Metadata<'_>) -> bool {
        about.target().split(':').next() == Some(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let message = record.args().to_string();
            write_or_drop(&self.line(SystemTime::now(), record.level(), &message));
        }
    }

    fn flush(&self) {}
}

/// A full or closed log pipe must neither stall PID 1 nor kill it.
fn write_or_drop(line: &str) {
    let stderr = io::stderr();
    // A pipe that polls as writable takes PIPE_BUF bytes without blocking.
    for chunk in line.as_bytes().chunks(libc::PIPE_BUF) {
        let mut fds = [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)];
        if poll(&mut fds, PollTimeout::ZERO) != Ok(1) || (&stderr).write_all(chunk).is_err() {
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_lines_are_logged() {
        let is_logged = |target| Format::Text.enabled(&Metadata::builder().target(target).build());
        assert!(is_logged(module_path!()) && !is_logged("some_library::conn"));
    }

    #[test]
    fn a_line_has_its_time_and_level_and_no_command_for_a_terminal() {
        let line = |format: Format| format.line(SystemTime::UNIX_EPOCH, Level::Warn, "\"é\x1b[2J");
        assert_eq!(line(Format::Text), "1970-01-01T00:00:00.000Z slotinit WARN \"é\\u{1b}[2J\n");
        let json = r#"{"timestamp":"1970-01-01T00:00:00.000000Z","level":"WARN","message":"\"é\u001b[2J"}"#;
        assert_eq!(line(Format::Json), format!("{json}\n"));
    }
}
