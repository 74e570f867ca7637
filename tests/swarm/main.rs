//! Scenarios on a real Swarm with real MariaDB. They need root and Docker: `tests/run` runs them.
//! Those whose names begin with `long_` run only with `--long`.

#[path = "../common/mod.rs"]
mod common;
mod lab;

mod chaos;
mod doors;
mod first_start;
mod operator;
mod outage;
mod readme;
mod repair;
mod updates;
