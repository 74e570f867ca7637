//! Finding the other tasks, and hearing what they say of themselves.

pub mod address;
mod directory;
pub mod dns;
mod exchange;
pub mod forward;
pub mod hosts;
pub mod http;
mod neighbours;
#[cfg(test)]
pub mod tests;
pub mod wire;

pub use crate::core::report::{PeerReports, Report};
pub use exchange::Exchange;
