//! What the agent itself costs: at rest, and in a large cluster.

use std::fs::read_to_string;
use std::time::Duration;

use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use serde_json::json;

use super::figures::{Target, report, report_alone};
use super::{rounds, time_to_serve};
use crate::common::{feed, number, throughout, until};
use crate::conformance::GALERA;
use crate::lab::{Images, Lab, SECRET, Task, command_line};

/// The agent and its helper.
fn agents(task: &Task) -> impl Iterator<Item = i32> {
    let is_ours = |pid: &i32| *pid == task.pid || command_line(*pid).starts_with("slotinit-");
    task.processes().into_iter().filter(is_ours)
}

pub fn private_mebibytes(task: &Task) -> f64 {
    let kibibytes = |pid: i32| {
        let memory = read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        memory.split_once("Pss_Anon:")?.1.split_whitespace().next()?.parse::<f64>().ok()
    };
    agents(task).filter_map(kibibytes).sum::<f64>() / 1024.0
}

fn seconds_on_a_core(task: &Task) -> f64 {
    let of = |pid| clock_gettime(clock_getcpuclockid(Pid::from_raw(pid)).unwrap()).unwrap();
    agents(task).map(|pid| Duration::from(of(pid)).as_secs_f64()).sum()
}

#[test]
#[ignore = "a benchmark"]
fn an_idle_agent() {
    let lab = Lab::with_images(3, GALERA.with_python()).joined();
    lab.deploy(json!({}));
    let (tasks, span) = (lab.await_cluster(3), number("IDLE").unwrap_or(600));
    let before: Vec<_> = tasks.iter().map(seconds_on_a_core).collect();
    throughout(span, "the agents run", || tasks.iter().all(|task| !task.processes().is_empty()));
    let share = |(task, before)| (seconds_on_a_core(task) - before) / span as f64 * 100.0;
    let shares: Vec<_> = tasks.iter().zip(before).map(share).collect();
    let memory: Vec<_> = tasks.iter().map(private_mebibytes).collect();
    report_alone("An idle agent's private memory", "MiB", &memory, Target::AtMost(2.0));
    report_alone("An idle agent's share of a core", "%", &shares, Target::AtMost(0.2));
}

/// The engine does nothing, and the probe asks the agent's own port.
const TRIVIAL: &str =
    "format = 1\nmajority = true\ntogether = true\n[probes]\nready = { tcp = 7468 }";

/// The seconds to form, and one agent's bytes a second once all is quiet.
fn cluster_of(lab: &Lab, members: usize) -> (f64, f64) {
    let app = json!({
        "command": ["sleep", "infinity"], "volumes": [format!("{}:/trivial.toml", lab.file("trivial.toml", TRIVIAL))],
        "environment": {"SLOTINIT_DRIVER": "/trivial.toml", "SLOTINIT_BOOTSTRAP_EXPECT": members.to_string()},
        "deploy": {"replicas": members},
    });
    lab.deploy_stack("in-turn_app", &["in-turn/stack.yml"], json!({"services": {"app": app}}));
    until("all have served", || {
        let tasks = lab.tasks();
        tasks.len() == members && tasks.iter().all(|task| lab.log_of(task).contains("] Serving"))
    });
    let tasks = lab.tasks();
    until("all is quiet", || tasks[0].sees_synced(members));
    let bytes = || {
        let table = read_to_string(format!("/proc/{}/net/dev", tasks[0].pid)).unwrap();
        let counts = table.lines().find_map(|line| line.trim().strip_prefix("eth0:")).unwrap();
        counts.split_whitespace().step_by(8).flat_map(str::parse::<f64>).sum::<f64>()
    };
    let before = bytes();
    throughout(15, "the agents run", || !tasks[0].processes().is_empty());
    let traffic = (bytes() - before) / 15_000.0;
    let figures = (time_to_serve(lab, &tasks), traffic);
    lab.example("down", "in-turn");
    lab.wipe(1);
    figures
}

#[test]
#[ignore = "a benchmark"]
fn thirty_members_against_three() {
    let lab = Lab::with_images(1, Images::Engine("python")).joined();
    feed(lab.client(1).args(["secret", "create", "slotinit", "-"]), SECRET).ok();
    let runs: Vec<_> =
        (0..rounds(2)).map(|_| (cluster_of(&lab, 30), cluster_of(&lab, 3))).collect();
    let (times, traffic): (Vec<_>, Vec<_>) =
        runs.iter().map(|(many, few)| ((many.0, few.0), (many.1, few.1))).unzip();
    report("The time to form", "s", &times, Target::RatioAtMost(10.0));
    report("One agent's traffic at rest", "kB/s", &traffic, Target::RatioAtMost(10.0));
}
