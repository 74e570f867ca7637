//! Runs a node of the core in the real world. Nothing here chooses anything.
//!
//! `run` is the one loop, and `execute` has one match arm for each step. `member` and `single`
//! connect a lifecycle to its peers and its servers. `plain` is the init without a driver, and
//! `backups` runs the backup process beside the loop. `events` keeps the timeline.

mod about;
pub mod backups;
mod context;
mod events;
mod execute;
pub mod member;
mod observer;
pub mod plain;
mod progress;
mod reminders;
pub mod retired;
mod run;
pub mod servers;
pub mod single;

pub use context::TaskContext;
pub use servers::LOCK_PROBE_PATH;
