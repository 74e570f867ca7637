//! What the agent itself costs: at rest, and in a large cluster.

use std::fs::read_to_string;

use serde_json::json;

use super::{report, rounds, summary, time_to_serve};
use crate::common::{feed, number, throughout, until};
use crate::lab::{Images, Lab, SECRET, Task, command_line};

/// The agent and its helper: their private KiB, and their hundredths of a second on a core.
fn usage(task: &Task) -> (f64, f64) {
    let is_ours = |pid: &i32| *pid == task.pid || command_line(*pid).starts_with("slotinit-");
    let each = |pid: i32| {
        let memory = read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        let private = memory.lines().find_map(|line| line.strip_prefix("Pss_Anon:"))?;
        let stat = read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let ticks =
            stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2).flat_map(str::parse::<f64>);
        Some((private.trim().trim_end_matches(" kB").parse::<f64>().ok()?, ticks.sum::<f64>()))
    };
    let all = task.processes().into_iter().filter(is_ours).filter_map(each);
    all.fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
}

#[test]
#[ignore = "a benchmark"]
fn an_idle_agent() {
    let lab = Lab::with_images(3, Images::Engine("galera")).joined();
    lab.deploy(json!({}));
    let (tasks, third) = (lab.await_cluster(3), number("IDLE").unwrap_or(1800) / 3);
    for part in 1..=3 {
        let before: Vec<_> = tasks.iter().map(usage).collect();
        throughout(third, "the agents run", || {
            tasks.iter().all(|task| !task.processes().is_empty())
        });
        let after: Vec<_> = tasks.iter().map(usage).collect();
        let memory = summary(after.iter().map(|(kib, _)| kib / 1024.0));
        let core =
            summary(after.iter().zip(before).map(|(now, then)| (now.1 - then.1) / third as f64));
        println!("\nFIGURE idle agent, after {} s: {memory} MiB, {core} % of a core", part * third);
    }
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
    report(
        "30 members, time to form",
        "s",
        &runs.iter().map(|(many, few)| (many.0, few.0)).collect::<Vec<_>>(),
    );
    report(
        "30 members, one agent's traffic",
        "kB/s",
        &runs.iter().map(|(many, few)| (many.1, few.1)).collect::<Vec<_>>(),
    );
}
