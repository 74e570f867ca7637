//! Scenarios on a real Swarm, and on real shared storage. They need root and Docker: `tests/run` runs them.
//! Those whose names begin with `long_` run only with `--long`.

#[path = "../common/mod.rs"]
mod common;
mod lab;

// Its macros serve the modules below.
#[macro_use]
mod conformance;

mod backups;
#[path = "../../benches/scenarios/mod.rs"]
mod benchmark;
mod chaos;
mod companions;
mod compose;
mod doctor;
mod doors;
mod first_start;
mod golden;
mod kubernetes;
mod manual;
mod newcomer;
mod old_files;
mod operator;
mod outage;
mod page;
mod placement;
mod readme;
mod recipes;
mod repair;
mod single;
mod storage;
mod updates;
mod virtual_ips;
mod web;
