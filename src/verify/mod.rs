//! The evidence for the promises that no real cluster can give: every order of some events, and
//! very many random ones.
//!
//! There is one [`world`] of hosts, volumes and [`fakes`] of engines, which carries out the steps of
//! the shipped nodes. One set of [`invariants`] judges it. The [`model`] check, the [`sim`]ulation
//! and the [`transcripts`] differ only in who chooses what happens next.

mod fakes;
pub mod fuzz;
mod invariants;
mod layout;
mod manual;
mod model;
mod sim;
mod transcripts;
mod world;

/// The simulation and the model check spend over a fifth of their time in the C library's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn number(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}
