//! The scenarios that are the same for every engine.

use std::collections::BTreeSet;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::json;

use super::cluster::{Cluster, Engine, is_ready};
use crate::common::{get, sh, throughout, until};
use crate::lab::{Images, ROOT_PASSWORD, SECRET, Task};

pub fn name(task: &Task) -> String {
    task.member()["name"].as_str().unwrap().into()
}

fn addresses(tasks: &[Task]) -> BTreeSet<String> {
    tasks.iter().map(|task| task.member()["address"].to_string()).collect()
}

pub fn first_start(engine: Engine) {
    Cluster::running(engine, 3);
}

pub fn first_start_and_outage(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let shown: String = cluster.tasks().iter().map(Task::command_lines).collect();
    cluster.crash(1..=3);
    [3, 1, 2].into_iter().for_each(|node| cluster.boot(node));
    let before = cluster.audit(3);
    let old = addresses(&before);
    until("the timeline has outlived the outage", || {
        cluster.slotinit(&before[0], "events").ok().contains("began a new cluster")
    });

    cluster.remove_stack();
    cluster.numbers().for_each(|node| cluster.label(node, false));
    cluster.subnet.set(Some("10.9.8.0/24"));
    cluster.deploy(json!({"deploy": {"replicas": 1}}));
    for slot in 1..=3 {
        let node = before[slot % 3].node;
        cluster.label(node, true);
        cluster.scale(slot);
        assert_eq!(cluster.slot(slot as u32).node, node);
    }
    assert!(addresses(&cluster.audit(3)).is_disjoint(&old));
    cluster.assert_never_said("is set aside");
    let shown = shown + &cluster.log();
    assert!(!shown.contains(SECRET) && !shown.contains(&ROOT_PASSWORD[..7]));
}

pub fn update_and_lost_primary(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    cluster.numbers().for_each(|node| cluster.label(node, false));
    cluster.deploy(json!({}));
    for node in [3, 1] {
        cluster.label(node, true);
        until("the task is healthy", || cluster.task_on(node).is_healthy());
        throughout(10, "no engine starts", || cluster.count("[starting]") == 0);
    }
    cluster.label(2, true);
    cluster.audit(3);

    let old = cluster.primary();
    cluster.roll(|| cluster.update("--force"));
    let log = cluster.log_of(&old);
    let (before, _) = log.rsplit_once("stopping the engine").unwrap();
    // A primary that the agents have elected hands over by stopping.
    let moved = if super::elected::is_elected(engine) {
        "handing the primary role over"
    } else {
        "is no longer the primary"
    };
    assert!(before.rfind(moved) > before.rfind("is now the primary"), "{log}");
    for trouble in ["is set aside", "out of time to wait", "cannot hand the primary role over"] {
        cluster.assert_never_said(trouble);
    }

    // First the engine alone, which is back at once, and then its whole task.
    let primary = cluster.primary();
    primary.signal_engine(Signal::SIGKILL);
    until("it is noticed", || cluster.log_of(&primary).contains("the engine ended with"));
    cluster.audit(3);
    let primary = cluster.primary();
    primary.signal(Signal::SIGKILL);
    until("it is gone", || !cluster.tasks().contains(&primary));
    cluster.audit(3);

    // Node 1 is Swarm's manager.
    let (primary, heir) =
        (cluster.primary(), |primary: &Task| if primary.node == 2 { 3 } else { 2 });
    let heir = cluster.task_on(heir(&primary));
    cluster.slotinit(&cluster.task_on(1), &format!("handover {}", name(&heir))).ok();
    until("the role has moved", || cluster.primary() == heir);
    cluster.audit(3);
    cluster.cut(heir.node);
    until("the others choose a primary", || {
        let mut others = cluster.tasks().into_iter().filter(|task| task.node != heir.node);
        others.any(|task| task.get("/primary").is_some_and(|(code, _)| code == 200))
    });
    cluster.await_writes();
    until("the lone member serves no more", || !is_ready(&heir));
    cluster.heal(heir.node);
    cluster.audit(3);
}

pub fn empty_and_old_disks(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let after_a_crash = |node, change: &dyn Fn()| {
        cluster.crash([node]);
        change();
        cluster.boot(node);
        cluster.audit(3);
    };
    let node = cluster.slot(1).node;
    after_a_crash(node, &|| cluster.wipe(node));
    let node = cluster.primary().node;
    after_a_crash(node, &|| cluster.wipe(node));

    let (old, volume) = (cluster.dir.join("old"), cluster.volume(3));
    after_a_crash(3, &|| drop(sh(r#"cp -a "$1" "$2""#, &[&volume, &old])));
    after_a_crash(3, &|| {
        cluster.wipe(3);
        sh(r#"cp -a "$1/." "$2""#, &[&old, &volume]);
    });

    // A safe write may be on only the two disks that are about to be lost.
    cluster.remove_writers();
    cluster.await_copies();
    cluster.crash(1..=3);
    let starts = cluster.count("[starting]");
    let waits = |seconds| {
        throughout(seconds, "no cluster starts", || {
            cluster.count("[starting]") == starts && !cluster.tasks().iter().any(is_ready)
        })
    };
    for node in [1, 2] {
        cluster.wipe(node);
        cluster.boot(node);
    }
    [1, 2].into_iter().for_each(|node| drop(cluster.await_reason(node, "await-slots")));
    waits(20);
    // A node that returns just as the manager gives up on it stays down for good.
    until("Swarm gives up on the third node", || {
        cluster.docker(1, "node inspect --format {{.Status.State}} node3").out.trim() == "down"
    });
    cluster.boot(3);
    let remedy = get("the third says what ends the wait", || {
        let reason = cluster.task_on(3).reason()?;
        let remedy = reason.split_once("`slotinit ")?.1.split_once('`')?.0.to_owned();
        (remedy.matches('@').count() == 2).then_some(remedy)
    });
    waits(10);
    cluster.slotinit(&cluster.task_on(3), &remedy).fails(1, "--yes");
    cluster.slotinit(&cluster.task_on(3), &format!("{remedy} --yes")).ok();
    cluster.deploy(json!({}));
    cluster.audit(3);
}

pub fn new_disks_and_scaling(engine: Engine) {
    let cluster = Cluster::new(engine, 5);
    // With a spare node, Swarm would move a task there rather than wait for the new disk.
    [4, 5].into_iter().for_each(|node| cluster.label(node, false));
    cluster.deploy(json!({}));
    cluster.audit(3);
    for node in cluster.tasks().iter().map(|task| task.node) {
        cluster.crash([node]);
        cluster.wipe(node);
        cluster.boot(node);
        cluster.audit(3);
    }
    [4, 5].into_iter().for_each(|node| cluster.label(node, true));
    cluster.scale(5);
    cluster.audit(5);
    cluster.scale(3);
    until("two have left", || cluster.tasks().len() == 3);
    cluster.await_writes();
    // A group drops its absent members by itself.
    let task = cluster.primary();
    cluster.forget_absent(&task, 3);
    cluster.audit(3);
    cluster.scale(5);
    cluster.audit(5);
}

pub fn update_from_the_release_and_back(engine: Engine) {
    let cluster = Cluster::with_images(engine, 3, Images::WithRelease(engine.image));
    let released = json!({"image": format!("{}:released", cluster.image())});
    // The release need not give later members a copy of what clients made before those had joined.
    cluster.deploy_with(released.clone(), json!({"entrypoint": ["sleep", "infinity"]}));
    cluster.await_synced(3);
    cluster.deploy_with(released, json!({"environment": {"RELEASED": "1"}}));
    cluster.audit(3);
    cluster.roll(|| cluster.update(&format!("--image {}", cluster.image())));
    cluster.roll(|| cluster.roll_back());
    assert_eq!(cluster.count("is set aside") + cluster.count("[strangers]"), 0);
}

/// Makes a folder take no new file, as a full disk would, while the engine's files below it still work.
struct Unwritable(PathBuf);

impl Unwritable {
    fn new(folder: PathBuf) -> Self {
        sh(r#"chattr +i "$1""#, &[&folder]);
        Self(folder)
    }
}

impl Drop for Unwritable {
    fn drop(&mut self) {
        sh(r#"chattr -i "$1""#, &[&self.0]);
    }
}

pub fn hang_full_disk_and_hasty_discard(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let hung = cluster.primary();
    hung.signal_engine(Signal::SIGSTOP);
    until("it is neither ready nor primary", || !is_ready(&hung) && cluster.primary() != hung);
    until("its engine is restarted", || cluster.log_of(&hung).contains("stopping the engine"));
    cluster.audit(3);

    let full = cluster.primary();
    let seat = cluster.volume(full.node).join("slotinit.seats").join(name(&full));
    let unwritable = Unwritable::new(seat);
    until("its peers know", || {
        let mut others = cluster.tasks().into_iter().filter(|task| *task != full);
        others.all(|task| cluster.log_of(&task).contains("[record-unsaved]"))
    });
    cluster.slotinit(&full, "handover").ok();
    until("the role has moved", || cluster.primary() != full);
    drop(unwritable);

    cluster.crash([3]);
    cluster.await_reason(2, "members-absent");
    cluster.slotinit(&cluster.task_on(2), "discard --yes").fails(1, "too few members are synced");
    cluster.await_writes();
}

/// The new tasks have their first health check after an hour, so DNS lists none of them.
pub fn outage_without_dns(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let old = cluster.tasks();
    cluster.update("--health-interval 1h --update-parallelism 0");
    until("new tasks serve", || {
        let tasks = cluster.tasks();
        tasks.len() == 3 && tasks.iter().all(|task| !old.contains(task) && task.sees_synced(3))
    });
    for task in cluster.tasks() {
        let line = format!("inspect --format {{{{.State.Health.Status}}}} {}", task.container);
        assert_eq!(cluster.docker(task.node, &line).ok(), "starting");
    }
}
