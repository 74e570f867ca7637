//! What a task shows to the outside: its HTTP routes, its local socket, its status and its metrics.

pub mod advice;
pub mod local;
pub mod metrics;
pub mod page;
pub mod routes;
mod server;
pub mod status;
pub mod summary;
