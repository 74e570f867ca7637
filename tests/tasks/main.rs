//! Whole tasks without Docker, each a real PID 1. They need root: `tests/run` runs them.

#[path = "../common/mod.rs"]
mod common;
mod task;

mod crew;
mod formats;
mod forwarding;
mod green;
mod hang;
mod hardened;
mod page;
mod recipes;
mod single;
mod stacks;
mod tools;
mod wait;
