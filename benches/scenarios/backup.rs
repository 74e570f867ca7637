//! Backups and restores beside pgBackRest, and beside a pipe of `mariadb-backup`, zstd and age.

use std::time::Duration;

use serde_json::json;

use super::ballast::{self, BATCHES};
use super::failover::title;
use super::figures::{Target, report, report_alone};
use super::{rounds, seconds, time_of};
use crate::backups::{Kind, Protected, await_first_test};
use crate::common::{number, sh};
use crate::conformance::{Cluster, Engine, GALERA, POSTGRES};
use crate::lab::{Images, Task, project};

/// One member without a writer, so that both tools read the same files with the same cores.
fn one_member(engine: Engine, packages: &'static str, mut changes: serde_json::Value) -> Protected {
    let cluster = Cluster::with_images(engine, 3, Images::With(engine.image, packages));
    let cluster = Protected::of(cluster, Kind::Folder);
    sh(r#"cp -p "$1/benches/backup-baselines" "$2""#, &[&project(), &cluster.repository.folder]);
    changes["environment"] = json!({"SLOTINIT_BOOTSTRAP_EXPECT": "1"});
    changes["deploy"] = json!({"replicas": 1});
    let writer = json!({
        "environment": {"PACE": "0.05", "FORWARDED": "1"}, "deploy": {"mode": "replicated", "replicas": 0},
    });
    cluster.deploy_with(cluster.repository.added_to(changes), writer);
    await_first_test(&cluster);
    cluster.client(&cluster.primary(), "put 0");
    cluster
}

/// The memory in MiB of the backup's processes and of the engine's tool, with the one that ships the log.
fn memory(task: &Task) -> f64 {
    let of = |pid: i32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let line = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        line.split('\0').next()?.ends_with("backup").then_some(())?;
        status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<f64>().ok()
    };
    task.processes().into_iter().filter_map(of).sum::<f64>() / 1024.0
}

fn peak_memory(cluster: &Protected) -> f64 {
    let (task, mut peak) = (cluster.primary(), 0.0);
    let mut backup = crate::lab::Lab::client(cluster, task.node);
    backup.args(["exec", &task.container, "slotinit", "backup"]);
    std::thread::scope(|scope| {
        let backup = scope.spawn(|| crate::common::run(&mut backup).ok());
        while !backup.is_finished() {
            peak = memory(&task).max(peak);
            std::thread::sleep(Duration::from_millis(20));
        }
        backup.join().unwrap()
    });
    peak
}

/// Fills the table in two stages, and reports a backup's memory after each.
fn fill(cluster: &Protected) {
    let batches = number("BATCHES").unwrap_or(BATCHES);
    let mut statements = ballast::statements(cluster.engine, batches);
    for (size, count) in [("200 MB", 1 + batches / 10), ("2 GB", batches)] {
        statements
            .by_ref()
            .take(count as usize)
            .for_each(|statement| drop(cluster.query(&statement)));
        cluster.await_shipped();
        // The first backup after a load also writes out the engine's cache.
        own(cluster, "backup");
        let what = format!("{}, memory in a backup of {size}", title(cluster.engine));
        report_alone(&what, "MiB", &[peak_memory(cluster)], Target::AtMost(160.0));
    }
}

fn baseline(cluster: &Protected, step: &str) -> f64 {
    let line = format!("/backups/backup-baselines {}_{step}", cluster.engine.image);
    let task = cluster.primary();
    sh("sync", &[]);
    seconds(|| drop(cluster.shell(&task, &line).ok()))
}

fn own(cluster: &Protected, command: &str) -> f64 {
    let task = cluster.primary();
    sh("sync", &[]);
    let time = seconds(|| drop(cluster.slotinit(&task, command).ok()));
    println!("{command}: {time:.2} s");
    time
}

/// Three members, of which the keeper takes the backups.
fn report_stall(cluster: &Protected) {
    cluster.scale(3);
    cluster.await_synced(3);
    let writer = cluster.engine.service.replace("_db", "_writer");
    cluster.docker(1, &format!("service scale --detach {writer}=1")).ok();
    let times = || {
        cluster.await_writes();
        let writes =
            cluster.timed_log().into_iter().filter(|(_, line)| line.contains(" acknowledged "));
        writes.map(|(time, _)| time_of(&time)).collect::<Vec<_>>()
    };
    let stall = |_| {
        let before = times().len() - 1;
        cluster.slotinit(&cluster.keeper(), "backup").ok();
        times()[before..].windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max)
    };
    let what = format!("{}, the longest stall in a backup", title(cluster.engine));
    report_alone(&what, "s", &(0..rounds(3)).map(stall).collect::<Vec<_>>(), Target::AtMost(1.0));
}

#[test]
#[ignore = "a benchmark"]
fn postgres() {
    let archive = "archive_command=/backups/backup-baselines pgbackrest_archive %p";
    let command = json!({"command": ["postgres", "-c", "archive_mode=on", "-c", archive]});
    let cluster = one_member(POSTGRES, "pgbackrest", command);
    fill(&cluster);
    let round = |_| {
        baseline(&cluster, "prepare");
        let (backup, restore) = (baseline(&cluster, "backup"), baseline(&cluster, "restore"));
        baseline(&cluster, "clean");
        let runs = ((own(&cluster, "backup"), backup), (own(&cluster, "restore --yes"), restore));
        own(&cluster, "prune --yes");
        // A restore is followed by a backup of its own, which this one waits for.
        cluster.await_shipped();
        own(&cluster, "backup");
        runs
    };
    let (backups, restores): (Vec<_>, Vec<_>) = (0..rounds(3)).map(round).unzip();
    report("PostgreSQL, a backup", "s", &backups, Target::RatioAtMost(1.0));
    report("PostgreSQL, a restore", "s", &restores, Target::RatioAtMost(1.0));
    report_stall(&cluster);
}

#[test]
#[ignore = "a benchmark"]
fn galera() {
    let cluster = one_member(GALERA, "age,zstd", json!({}));
    fill(&cluster);
    let round = |_| {
        baseline(&cluster, "prepare");
        let pipe = baseline(&cluster, "backup");
        baseline(&cluster, "clean");
        (own(&cluster, "backup"), pipe)
    };
    let runs: Vec<_> = (0..rounds(3)).map(round).collect();
    report("Galera, a backup", "s", &runs, Target::RatioAtMost(1.05));
    report_stall(&cluster);
}
