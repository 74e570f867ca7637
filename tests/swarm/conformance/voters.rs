//! What the scenarios of etcd and MongoDB share.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::json;

use super::cluster::{Cluster, Engine, is_ready};
use super::moving_in::standalone;
use crate::common::{sh, throughout, until};

/// The data folder of the example's seat on a node.
pub fn data(cluster: &Cluster, node: usize) -> PathBuf {
    cluster.volume(node).join(format!("slotinit.seats/db-node{node}/data"))
}

/// A member's log, which is the newest file that fits a pattern.
struct Log(fs::File);

impl Log {
    fn open(cluster: &Cluster, node: usize, pattern: &str) -> Self {
        let path = sh(r#"cd "$1"; realpath $2 | tail -1"#, &[&data(cluster, node), &pattern]);
        Self(fs::File::options().read(true).write(true).open(path).unwrap())
    }

    /// The file is made at its full size, and a scenario fills only its start.
    fn used(&self) -> u64 {
        let mut start = vec![0; 8 << 20];
        self.0.read_exact_at(&mut start, 0).unwrap();
        start.iter().rposition(|byte| *byte != 0).unwrap() as u64
    }
}

/// Only members 2 and 3 have the last writes, and 3 loses them with the end of its log. If 1 and 3
/// elected a leader, that would overwrite 2.
///
/// Then one log is garbled beside a healthy majority, at `header`. In other places the engine may
/// take that for a crash's work, and mend it.
pub fn damaged_logs(engine: Engine, pattern: &str, header: u64) {
    let cluster = Cluster::running(engine, 3);
    cluster.task_on(1).signal_all(Signal::SIGSTOP);
    cluster.await_writes();
    let log = Log::open(&cluster, 3, pattern);
    let before = log.used();
    cluster.await_writes();
    cluster.crash(1..=3);
    assert!(before < log.used());
    log.0.set_len(before).unwrap();

    [1, 3].into_iter().for_each(|node| cluster.boot(node));
    until("both tasks are up", || {
        cluster.tasks().iter().filter(|task| task.is_healthy()).count() == 2
    });
    let writes = cluster.acknowledged().len();
    throughout(30, "they elect nobody", || {
        cluster.acknowledged().len() == writes && !cluster.tasks().iter().any(is_ready)
    });
    cluster.boot(2);
    cluster.audit(3);

    cluster.crash([2]);
    Log::open(&cluster, 2, pattern).0.write_all_at(b"????", header).unwrap();
    cluster.boot(2);
    until("its data is set aside", || cluster.volume(2).join("slotinit.aside").exists());
    cluster.audit(3);
}

/// A standalone server's data is made to look like that of another version, by putting `other` in
/// the place of `own` in its files. `adopt` must then move nothing, and say `refusal`.
pub fn distant_data(engine: Engine, [own, other]: [&str; 2], refusal: &str) {
    let cluster = Cluster::new(engine, 1);
    standalone(&cluster, 1);
    let replace = |old: &str, new: &str| {
        let files = r#"\( -name db -o -name 'collection*' \)"#;
        let script = format!(r#"find "$1" {files} -exec perl -0777pi -e "s/$2/$3/g" {{}} +"#);
        sh(&script, &[&cluster.volume(1), &old, &new]);
    };
    replace(own, other);
    let environment = json!({"SLOTINIT_BOOTSTRAP_EXPECT": "1"});
    cluster.deploy(json!({"environment": environment, "deploy": {"replicas": 1}}));
    cluster.await_reason(1, "unadopted");
    let listing = || sh(r#"ls "$1""#, &[&cluster.volume(1)]);
    let before = listing();
    cluster.slotinit(&cluster.task_on(1), "adopt");
    until("it names the version to use", || cluster.count(refusal) > 0);
    assert_eq!(listing(), before);

    replace(other, own);
    until("the data is adopted", || {
        let task = cluster.task_on(1);
        cluster.slotinit(&task, "adopt");
        is_ready(&task)
    });
    let task = cluster.audit(1).remove(0);
    assert!(cluster.client(&task, "keys").ok().lines().any(|key| key == "adopted"));
}
