//! What a task shows to the outside: its HTTP routes, its local socket, its status and its metrics.

pub mod local;
pub mod metrics;
pub mod routes;
pub mod status;
