//! The benchmarks. They share the scenarios' Swarm, and `benches/run` runs them one at a time.

mod agent;
mod backup;
mod election;
mod forwarding;
mod galera;
mod stall;

use std::time::{Instant, SystemTime};

use crate::lab::{Lab, Task};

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

/// The median, and in brackets the least and the greatest.
fn summary(values: impl IntoIterator<Item = f64>) -> String {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let median = (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0;
    let digits = if median < 100.0 { 2 } else { 0 };
    format!("{median:.digits$} ({:.digits$} to {:.digits$})", values[0], values[values.len() - 1])
}

/// Each run is slotinit's figure, and its baseline's from just before or after.
fn report(what: &str, unit: &str, runs: &[(f64, f64)]) {
    let column = |value: fn(&(f64, f64)) -> f64| summary(runs.iter().map(value));
    println!(
        "\nFIGURE {what}: ratio {}; {} against {} {unit}; {} runs",
        column(|run| run.0 / run.1),
        column(|run| run.0),
        column(|run| run.1),
        runs.len()
    );
}
