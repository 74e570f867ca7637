//! The evidence for the promises that no real cluster can give: every order of events, and very
//! many random ones. Both run the shipped code against one fake engine.

mod engines;
mod model;
mod sim;

fn number(name: &str) -> Option<u64> {
    std::env::var(name)
        .ok()
        .map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}
