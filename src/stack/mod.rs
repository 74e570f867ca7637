//! Stack files: `slotinit new` writes one, and `slotinit check` finds the mistakes in one.
//!
//! `yaml` has the tree, and `file` and `service` read it as Docker does. `new` turns a draft into a
//! cluster's stack. That draft is empty, or `moving_in` has made it from a Compose `project`, with
//! the help of `to_swarm`.

mod check;
mod draft;
mod file;
mod moving_in;
mod new;
mod project;
mod service;
mod to_swarm;
mod yaml;

pub use check::check;
pub use new::{Wishes, new};
