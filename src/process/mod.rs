//! Spawning, signalling, reaping and switching user. The only `waitpid` and the only `unsafe`.
#![allow(unsafe_code)]

pub mod capabilities;
pub mod init;
#[cfg(not(test))]
mod no_nss;
mod reap;
pub mod reexec;
mod signals;
mod spawn;
mod supervisor;
mod tree;
mod user;

pub use reap::Exit;
pub use signals::{Signal, SignalPolicy, UnknownSignal, hold_signals, release_signals};
pub use spawn::{KillScope, Spawn, lower_priority, raise_file_limit};
pub use supervisor::{Child, Pause, RunError, Supervisor};
pub use user::{User, UserError};
