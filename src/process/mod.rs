//! Spawning, signalling, reaping and switching user. The only `waitpid` and the only `unsafe`.
#![allow(unsafe_code)]

pub mod capabilities;
pub mod indirect;
pub mod init;
mod reap;
mod signals;
mod spawn;
mod supervisor;
mod tree;
mod user;

pub use reap::Exit;
pub use signals::{Relay, Signal, hold_signals, release_signals};
pub use spawn::{Spawn, Tie, raise_file_limit};
pub use supervisor::{Child, Supervisor};
pub use user::User;
