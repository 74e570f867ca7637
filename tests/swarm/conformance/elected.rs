//! What the engines share whose primary the agents elect.

use std::fs;
use std::os::unix::fs::FileExt;

use nix::sys::signal::Signal;
use serde_json::json;

use super::History;
use super::cluster::{Cluster, Engine, is_ready};
use super::faults::name;
use super::voters::data;
use crate::common::{get, sh, throughout, until};
use crate::lab::{Images, Task};

pub fn is_elected(engine: Engine) -> bool {
    ["postgres", "valkey", "redis"].contains(&engine.image)
}

/// The name of the engine's process.
pub fn server_of(engine: Engine) -> String {
    match engine.image {
        "galera" => "mariadbd".into(),
        "mongodb" => "mongod".into(),
        "rabbitmq" => "beam.smp".into(),
        "postgres" | "etcd" => engine.image.into(),
        other => format!("{other}-server"),
    }
}

pub fn standbys(cluster: &Cluster) -> [Task; 2] {
    let primary = cluster.primary();
    get("there are two standbys", || {
        cluster
            .tasks()
            .into_iter()
            .filter(|task| *task != primary)
            .collect::<Vec<_>>()
            .try_into()
            .ok()
    })
}

/// Makes a node's member the primary. Node 1 is Swarm's manager, which most scenarios spare.
pub fn lead_on(cluster: &Cluster, node: usize) -> Task {
    let heir = cluster.task_on(node);
    if cluster.primary() != heir {
        cluster.slotinit(&heir, &format!("handover {}", name(&heir))).ok();
        until("the role has moved", || cluster.primary() == heir);
        cluster.await_synced(3);
    }
    heir
}

/// The file that a member appends to, and how much of it is used.
fn open_log(cluster: &Cluster, node: usize) -> (fs::File, u64) {
    let script = r#"cd "$1"; realpath "$(ls -t pg_wal/0*[0-9A-F] appendonlydir/*.incr.aof 2>/dev/null | sed -n 1p)""#;
    let path = sh(script, &[&data(cluster, node)]);
    let used = fs::read(&path).unwrap().iter().rposition(|byte| *byte != 0).unwrap();
    (fs::File::options().write(true).open(path).unwrap(), used as u64)
}

/// The last writes are on the primary and on one standby, when all three lose power. The primary's
/// disk then has an older copy, a log that is cut short, or one that is garbled.
pub fn damaged_primary(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    cluster.deploy_with(json!({}), History::writers(20, "forwarded"));
    cluster.audit(3);
    let history = History::of(&cluster);
    let outage = |before: &dyn Fn(&Task)| {
        let (primary, [lagging, whole]) = (cluster.primary(), standbys(&cluster));
        lagging.signal_engine(Signal::SIGSTOP);
        before(&primary);
        history.await_more();
        cluster.crash(1..=3);
        (primary.node, lagging.node, whole.node)
    };

    let old = cluster.dir.join("old");
    let (primary, ..) = outage(&|primary| {
        primary.signal_all(Signal::SIGSTOP);
        sh(r#"cp -a "$1" "$2""#, &[&cluster.volume(primary.node), &old]);
        primary.signal_all(Signal::SIGCONT);
    });
    cluster.wipe(primary);
    sh(r#"cp -a "$1/." "$2""#, &[&old, &cluster.volume(primary)]);
    cluster.numbers().for_each(|node| cluster.boot(node));
    cluster.audit(3);

    let (primary, lagging, whole) = outage(&|_| {});
    let (log, used) = open_log(&cluster, primary);
    // Half a record is left, however long the records are.
    log.set_len(used - 1).unwrap();
    cluster.boot(1);
    [primary, lagging].into_iter().filter(|node| *node != 1).for_each(|node| cluster.boot(node));
    if whole != 1 {
        until("the cut is noticed", || cluster.count("log is cut short") > 0);
        throughout(35, "the two elect nobody", || !cluster.tasks().iter().any(is_ready));
        cluster.boot(whole);
    }
    cluster.audit(3);

    let (primary, ..) = outage(&|_| {});
    let (log, used) = open_log(&cluster, primary);
    log.write_all_at(&vec![b'?'; used as usize], 0).unwrap();
    cluster.numbers().for_each(|node| cluster.boot(node));
    until("the damage is named", || {
        cluster.count("This seat cannot be used: ") + cluster.count("cannot work from it") > 0
    });
    cluster.audit(3);
    assert!(super::rival_terms(&history.operations()).is_empty());
}

/// A primary that is cut off takes a write, and acknowledges nothing. After that, any two members
/// are enough to come back from an outage.
pub fn unconfirmed_write_and_any_majority(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let old = lead_on(&cluster, 2);
    cluster.cut(old.node);
    assert_ne!(cluster.client(&old, "put_here orphan").code, 0);
    until("another leads", || !is_ready(&old) && cluster.primary() != old);
    cluster.await_writes();
    cluster.heal(old.node);
    for task in cluster.audit(3) {
        assert!(!cluster.client(&task, "keys").ok().contains("orphan"));
    }
    sh(r#"grep -rq orphan "$1/slotinit.aside""#, &[&cluster.volume(old.node)]);
    cluster.assert_never_said("the data is set aside");

    let last = lead_on(&cluster, 3);
    cluster.crash(1..=3);
    [1, 2].into_iter().for_each(|node| cluster.boot(node));
    cluster.await_writes();
    cluster.await_copies();
    cluster.boot(last.node);
    cluster.audit(3);
}

/// The released cluster is Patroni's or Sentinel's.
pub fn move_from_the_release(engine: Engine) {
    let cluster = Cluster::with_images(engine, 3, Images::WithRelease(engine.image));
    cluster.deploy(json!({"image": format!("{}:released", cluster.image())}));
    cluster.await_synced(3);
    cluster.await_writes();

    // A rolling update stops at its first task, and can be rolled back.
    let old = cluster.tasks();
    cluster.update(&format!("--image {}", cluster.image()));
    let first = get("a new task prints the steps", || {
        let mut new = cluster.tasks().into_iter().filter(|task| !old.contains(task));
        new.find(|task| {
            task.reason().is_some_and(|reason| reason.contains("scale the service to zero"))
        })
    });
    let files = || {
        sh(
            r#"cd "$1/.."; find seat.json data -type f -exec md5sum {} + | sort"#,
            &[&data(&cluster, first.node)],
        )
    };
    let before = files();
    cluster.await_writes();
    throughout(20, "it stays starting", || !first.is_healthy() && cluster.tasks().contains(&first));
    assert_eq!(files(), before);
    cluster.roll_back();
    until("it is gone", || !cluster.tasks().contains(&first));
    cluster.await_synced(3);

    // Sentinel may lose the writes of a handover, which is not what this test is about.
    cluster.await_writes();
    cluster.remove_writers();
    let keys = cluster.client(&cluster.primary(), "keys").ok();
    cluster.scale(0);
    until("all have stopped", || cluster.tasks().is_empty());
    cluster.deploy(json!({}));
    if engine.image == "postgres" {
        cluster.numbers().for_each(|node| drop(cluster.await_reason(node, "unadopted")));
        until("all three are in sight", || {
            cluster.task_on(1).status().is_some_and(|it| {
                it["members"].as_array().unwrap().iter().all(|it| it["state"] == "halted")
            })
        });
        cluster.slotinit(&cluster.task_on(1), "adopt").ok();
    }
    cluster.await_synced(3);
    for task in cluster.tasks() {
        let now = cluster.client(&task, "keys").ok();
        assert!(
            keys.lines().count() > 20 && keys.lines().all(|key| now.lines().any(|it| it == key))
        );
    }
    cluster.await_writes();
    cluster.roll(|| cluster.update("--force"));
}
