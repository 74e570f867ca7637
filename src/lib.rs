//! slotinit: a container init that makes stateful programs safe on Docker Swarm.

mod api;
mod cli;
mod config;
mod core;
mod counters;
mod engines;
mod error;
mod formats;
mod hooks;
mod log;
mod net;
mod process;
mod random;
mod runtime;
mod storage;
mod ticks;
#[cfg(test)]
mod verify;

/// Does what the command line asks for, and returns the exit code.
pub fn run() -> u8 {
    // This comes first, so that a stop signal during the start is not lost.
    process::hold_signals();
    cli::dispatch(std::env::args_os().collect()).unwrap_or_else(|failure| {
        cli::complain(&failure);
        failure.exit_code()
    })
}
