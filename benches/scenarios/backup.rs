//! Backups and restores beside pgBackRest, and beside a pipe of `mariadb-backup`, zstd and age.

use std::time::Duration;

use serde_json::json;

use super::stall::stall_in;
use super::{report, rounds, seconds, summary};
use crate::backups::{Kind, Protected, await_first_test};
use crate::common::{number, sh};
use crate::conformance::{Cluster, Engine, GALERA, POSTGRES};
use crate::lab::{Images, Task, project};

/// With its index, a batch has about 25 MB. Half of each row is random, and half repeats.
const BATCH: u64 = 50_000;
const ROW: &str = "CONCAT(MD5(CONCAT(seq, 'a')), MD5(CONCAT(seq, 'b')), MD5(CONCAT(seq, 'c')), \
    MD5(CONCAT(seq, 'd')), REPEAT(MD5(CONCAT(seq, 'e')), 10))";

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
    cluster.query("CREATE TABLE ballast (id bigint PRIMARY KEY, words text)");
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

fn report_memory(cluster: &Protected) {
    let (task, mut peak) = (cluster.primary(), 0.0);
    let mut backup = crate::lab::Lab::client(cluster, task.node);
    backup.args(["exec", &task.container, "slotinit", "backup"]);
    let said = std::thread::scope(|scope| {
        let backup = scope.spawn(|| crate::common::run(&mut backup).ok());
        while !backup.is_finished() {
            peak = memory(&task).max(peak);
            std::thread::sleep(Duration::from_millis(20));
        }
        backup.join().unwrap()
    });
    println!("\nFIGURE memory: {peak:.0} MiB; {}", said.lines().last().unwrap());
}

/// Fills the table in two stages, and reports a backup's memory after each. `numbers` gives the
/// column `seq` from one number to another.
fn fill(cluster: &Protected, numbers: fn(u64, u64) -> String) {
    let batches = number("BATCHES").unwrap_or(80);
    for stage in [0..batches / 10, batches / 10..batches] {
        for batch in stage {
            let numbers = numbers(batch * BATCH + 1, (batch + 1) * BATCH);
            cluster.query(&format!("INSERT INTO ballast SELECT seq, {ROW} FROM {numbers}"));
        }
        cluster.await_shipped();
        // The first backup after a load also writes out the engine's cache.
        own(cluster, "backup");
        report_memory(cluster);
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
    let backup = || drop(cluster.slotinit(&cluster.keeper(), "backup").ok());
    let stalls = summary((0..rounds(3)).map(|_| stall_in(cluster, backup)));
    println!("\nFIGURE {}, longest stall in a backup: {stalls} s", cluster.engine.image);
}

#[test]
#[ignore = "a benchmark"]
fn postgres() {
    let archive = "archive_command=/backups/backup-baselines pgbackrest_archive %p";
    let command = json!({"command": ["postgres", "-c", "archive_mode=on", "-c", archive]});
    let cluster = one_member(POSTGRES, "pgbackrest", command);
    // A vacuum of the new rows would fall into some runs and not others.
    cluster.query("ALTER TABLE ballast SET (autovacuum_enabled = off)");
    fill(&cluster, |first, last| format!("generate_series({first}, {last}) seq"));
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
    report("postgres, backup against pgBackRest", "s", &backups);
    report("postgres, restore against pgBackRest", "s", &restores);
    report_stall(&cluster);
}

#[test]
#[ignore = "a benchmark"]
fn galera() {
    let cluster = one_member(GALERA, "age,zstd", json!({}));
    fill(&cluster, |first, last| format!("seq_{first}_to_{last}"));
    let round = |_| {
        baseline(&cluster, "prepare");
        let pipe = baseline(&cluster, "backup");
        baseline(&cluster, "clean");
        (own(&cluster, "backup"), pipe)
    };
    let runs: Vec<_> = (0..rounds(3)).map(round).collect();
    report("galera, backup against mariadb-backup | zstd | age", "s", &runs);
    report_stall(&cluster);
}
