//! The benchmarks. They share the scenarios' Swarm, and `benches/run` runs them one at a time.

mod agent;
mod backup;
mod ballast;
mod by_hand;
mod chart;
mod copy;
mod failover;
mod figures;
mod forwarding;
mod galera;
mod haproxy;
mod takeover;
mod throughput;
mod witness;
mod writer;

use std::time::{Instant, SystemTime};

use crate::common::sh;
use crate::conformance::{Cluster, Engine};
use crate::lab::{Images, Lab, Task, project};

/// The node of Swarm's manager and of the clients, which no fault strikes.
const OUTSIDE: usize = 1;
const MEMBERS: [usize; 3] = [2, 3, 4];

/// Those four nodes, with the engine's image of this tag and the benchmarks' clients.
fn machines(engine: Engine, tag: &str) -> Cluster {
    let images =
        if tag == "released" { Images::WithRelease(engine.image) } else { engine.with_python() };
    let cluster = Cluster::with_images(engine, MEMBERS.len() + 1, images);
    cluster.label(OUTSIDE, false);
    sh(r#"cp "$1"/benches/clients/* "$2/files/clients""#, &[&project(), &cluster.dir]);
    cluster
}

fn rounds(usual: u64) -> u64 {
    crate::common::number("ROUNDS").unwrap_or(usual)
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn time_of(text: &str) -> f64 {
    let time = humantime::parse_rfc3339(text.trim()).unwrap();
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64()
}

/// `StartedAt` or `FinishedAt`, by Docker's word.
fn moment(lab: &Lab, task: &Task, field: &str) -> f64 {
    time_of(
        &lab.docker(
            task.node,
            &format!("inspect --format {{{{.State.{field}}}}} {}", task.container),
        )
        .ok(),
    )
}

/// When slotinit first said these words in a task.
fn said(lab: &Lab, task: &Task, words: &str) -> f64 {
    crate::common::get(&format!("it says {words}"), || {
        let log = lab.log_of(task);
        let line = log.lines().find(|line| line.contains("Z slotinit ") && line.contains(words))?;
        Some(time_of(line.split(' ').nth(1)?))
    })
}

/// From the start of the last container until the last task serves.
fn time_to_serve(lab: &Lab, tasks: &[Task]) -> f64 {
    let last = |time: &dyn Fn(&Task) -> f64| tasks.iter().map(time).fold(0.0, f64::max);
    last(&|task| said(lab, task, "] Serving")) - last(&|task| moment(lab, task, "StartedAt"))
}

/// Prints what the agents said from shortly before `start` until `end`, which shows where the time went.
fn show_agents(lab: &Lab, start: f64, end: f64) {
    println!("{:.2} s, in which the agents said:", end - start);
    for (time, line) in lab.timed_log() {
        let time = time_of(&time);
        if line.contains("Z slotinit ") && (start - 2.0..end + 0.2).contains(&time) {
            print!("{:6.2} {line}", time - start);
        }
    }
}
