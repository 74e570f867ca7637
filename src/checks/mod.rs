//! The evidence for the promises that no real cluster can give: every order of events, and very
//! many random ones. Both run the shipped code against one fake engine.

mod engines;
mod model;
pub mod samples;
mod sim;
