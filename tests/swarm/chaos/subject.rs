//! What the faults strike: an engine with backups on three nodes, and the clients that write to it.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::verdict::{self, Finding, Keys};
use crate::backups::{Kind, Protected};
use crate::common::{get, until};
use crate::conformance::{Cluster, Engine, History, Operation, Outcome, witness};
use crate::lab::{Lab, Task};
use crate::single::await_holder;

/// The writes a second on each of the three nodes.
const RATE: u32 = 80;
const NODE_OF_SINGLE: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Three,
    /// Node 1 has no data.
    Witness,
    /// Two tasks share one volume, and one of them runs a plain Valkey server.
    Single,
}

pub struct Subject {
    cluster: Protected,
    pub layout: Layout,
}

impl Deref for Subject {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// A script that starts Valkey with the clients' password.
pub fn plain_server(options: &str) -> String {
    let hash = r"tr -d '\r\n' </run/secrets/db_root | sha256sum | cut -c -64";
    format!(
        r#"echo "user default on #$({hash}) ~* +@all" >/tmp/users; exec valkey-server /tmp/users {options}"#
    )
}

impl Subject {
    pub fn new(engine: Engine, layout: Layout) -> Self {
        let cluster = Cluster::on(Lab::with_own_disks(3, engine.with_python()), engine);
        Self { cluster: Protected::of(cluster, Kind::Folder), layout }
    }

    pub fn start(&self) {
        match self.layout {
            Layout::Three => self.deploy_under_writes(json!({})),
            Layout::Witness => self.deploy_under_writes(witness::with_witness()),
            Layout::Single => self.deploy_under_writes(self.single("always")),
        }
    }

    /// `syncs` is the server's `appendfsync`.
    pub fn single(&self, syncs: &str) -> Value {
        let server = plain_server(&format!("--dir /data --appendonly yes --appendfsync {syncs}"));
        json!({
            "command": ["sh", "-c", server], "hostname": "db-{{.Task.Slot}}",
            "environment": {
                "SLOTINIT_DRIVER": "single", "SLOTINIT_VOLUME": "/data", "SLOTINIT_STORAGE": "local",
                "SLOTINIT_FORWARD": "6380:6379",
            },
            "deploy": {"replicas": 2, "placement": {
                "max_replicas_per_node": 2, "constraints": [format!("node.hostname == node{NODE_OF_SINGLE}")],
            }},
        })
    }

    /// Some writers go to a member's own port, so that a primary which is cut off is still asked.
    pub fn deploy_under_writes(&self, changes: Value) {
        let routes = match (self.layout, self.engine.image) {
            (Layout::Single, _) => "single single",
            (_, "valkey" | "redis") => "forwarded member sentinel",
            _ => "forwarded member forwarded member",
        };
        self.deploy_with(self.cluster.repository.added_to(changes), History::writers(RATE, routes));
        self.await_whole();
    }

    pub fn only_node(&self) -> Option<usize> {
        (self.layout == Layout::Single).then_some(NODE_OF_SINGLE)
    }

    /// If a node registers just as its last heartbeat lapses, Swarm's manager can go on listing it as
    /// down, and starts no task there. Only a new registration ends that.
    fn await_nodes(&self) {
        let mut since = Instant::now();
        until("Swarm lists no node as down", || {
            let list = self.docker(1, "node ls --format {{.Hostname}}={{.Status}}").out;
            let down: Vec<usize> =
                self.numbers().filter(|node| list.contains(&format!("node{node}=Down"))).collect();
            if since.elapsed() > Duration::from_secs(60) {
                eprintln!("Swarm lists these running nodes as down, so they start again: {down:?}");
                self.crash(down.clone());
                down.iter().for_each(|node| self.boot(*node));
                since = Instant::now();
            }
            down.is_empty()
        });
    }

    pub fn await_whole(&self) {
        self.await_nodes();
        self.await_members();
        History::of(self).await_more();
    }

    pub fn await_end_of_update(&self) {
        if self.update_state() == "updating" {
            until("the update has ended", || self.update_state() != "updating");
            self.await_whole();
        }
    }

    /// Returns those that have the data.
    fn await_members(&self) -> Vec<Task> {
        match self.layout {
            Layout::Three => self.await_synced(3),
            Layout::Witness => witness::await_whole(self),
            Layout::Single => return vec![await_holder(self, 2)],
        }
        let has_data = |task: &Task| self.layout == Layout::Three || task.node != 1;
        self.tasks().into_iter().filter(has_data).collect()
    }

    /// Waits until every member answers, and returns what each says.
    fn ask_each(&self, word: &str) -> Vec<Keys> {
        let ask = |task: &Task| {
            let ran =
                self.client_with(task, &format!("SLOTINIT_DRIVER={}", self.engine.image), word);
            let keys = ran.out.lines().filter(|line| !line.is_empty()).map(Into::into);
            (ran.code == 0).then(|| keys.collect())
        };
        get("each member answers", || self.await_members().iter().map(ask).collect())
    }

    /// Returns the keys of all its messages.
    fn empty_the_queue(&self) -> Keys {
        let (task, mut keys) = (self.task_on(1), Keys::new());
        while self.client(&task, "length").ok().trim() != "0" {
            until("the queue gives more messages, or is empty", || {
                let taken = self.client(&task, "take_keys").ok();
                keys.extend(taken.lines().map(Into::into));
                !taken.is_empty() || self.client(&task, "length").ok().trim() == "0"
            });
        }
        keys
    }

    /// Compares what the writers were told with what the members have. They must have stopped.
    pub fn judge(&self) -> (Vec<Operation>, Vec<Finding>) {
        let history = History::of(self).operations();
        // A queue's replicas can only be counted, and its messages only be taken.
        let is_queue = self.engine.image == "rabbitmq";
        let mut last = Vec::new();
        until("the members have applied all that they will", || {
            let copies = self.ask_each(if is_queue { "length" } else { "keys" });
            std::mem::replace(&mut last, copies) == last
        });
        let mut findings = Vec::from_iter(verdict::difference(&last));
        if is_queue {
            last = vec![self.empty_the_queue()];
        }
        let reads_are_current = ["galera", "etcd"].contains(&self.engine.image);
        findings.extend(verdict::of_history(&history, &last, reads_are_current));
        (history, findings)
    }

    pub fn assert_a_restore_brings_back(&self, history: &[Operation]) {
        // MongoDB takes none on its primary.
        until("a backup is taken", || {
            self.tasks()
                .iter()
                .any(|task| self.slotinit(task, "backup").out.contains("took the backup"))
        });
        self.crash(self.numbers());
        self.numbers().for_each(|node| self.replace_disk(node));
        self.numbers().for_each(|node| self.boot(node));
        self.await_reason(2, "backups-exist");
        // Under `single`, two tasks share that node, and only the holder of the lease restores.
        until("the restore is done", || {
            let mut tasks = self.tasks().into_iter().filter(|task| task.node == 2);
            tasks.any(|task| self.slotinit(&task, "restore --yes").code == 0)
        });

        // Only the definitions of a broker are in its backup.
        let (word, wanted): (_, BTreeSet<String>) = if self.engine.image == "rabbitmq" {
            ("quorum_queues", ["writes".into()].into())
        } else {
            let acknowledged = history.iter().filter(|it| it.outcome == Outcome::Acknowledged);
            ("keys", acknowledged.map(|it| it.key.clone()).collect())
        };
        until("each member has what was backed up", || {
            self.ask_each(word).iter().all(|copy| copy.is_superset(&wanted))
        });
    }
}
