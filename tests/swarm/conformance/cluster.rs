//! One engine's example on a Swarm, with a writer on each node.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Deref;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::{Ran, get, until};
use crate::lab::{Images, Lab, Task, project};

/// All that the suite knows of an engine is its script in `clients/`, which takes one word:
///
/// - `write` goes on for ever, and prints `acknowledged KEY` for each write that is safe.
///   `PACE` is its pause in seconds, and with `FORWARDED` it uses only the forwarded port.
///   With `DIRECT` it never does. With `RELEASED`, it does what the last release's manual asks.
/// - `keys` prints the keys in the copy of the member that it runs in.
/// - `identity` prints that member's count of voters, and the engine's id for its cluster.
/// - `plain` logs in with the client's defaults, and `verified FILE` over TLS with that authority.
///
/// `PASSWORD_FILE` gives any of them another password than the task's.
#[derive(Clone, Copy)]
pub struct Engine {
    pub image: &'static str,
    /// It begins with the name of the example and of the script.
    pub service: &'static str,
    /// The newest version that can be had runs, in place of Debian 13's.
    pub is_newest: bool,
    /// What follows the image's name, if the set has several: a colon and a tag.
    pub tag: &'static str,
}

impl Engine {
    pub const fn new(image: &'static str, service: &'static str) -> Self {
        Self { image, service, is_newest: false, tag: "" }
    }

    pub const fn newest(self) -> Self {
        Self { is_newest: true, ..self }
    }

    /// Its image, with what `clients/sessions.py` needs.
    pub fn with_python(self) -> Images {
        match self.image {
            image if self.is_newest => Images::Newest(image),
            "galera" => Images::With("galera", "python3-pymysql"),
            "etcd" => Images::With("etcd", "bash,python3"),
            "redis" => Images::With("redis", "python3-redis"),
            other => Images::Engine(other),
        }
    }
}

pub struct Cluster {
    lab: Lab,
    pub engine: Engine,
    identity: RefCell<Option<String>>,
}

impl Deref for Cluster {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

pub fn is_ready(task: &Task) -> bool {
    task.get("/ready").is_some_and(|(code, _)| code == 200)
}

impl Cluster {
    /// Nothing is deployed yet.
    pub fn new(engine: Engine, nodes: usize) -> Self {
        let images = if engine.is_newest { Images::Newest } else { Images::Engine };
        Self::with_images(engine, nodes, images(engine.image))
    }

    pub fn with_images(engine: Engine, nodes: usize, images: Images) -> Self {
        Self::on(Lab::with_images(nodes, images), engine)
    }

    pub fn on(machines: Lab, engine: Engine) -> Self {
        let lab = machines.joined();
        lab.service.set(engine.service);
        lab.file("clients/none", "");
        let copy = r#"cp "$1"/tests/swarm/conformance/clients/* "$2/files/clients""#;
        crate::common::sh(copy, &[&project(), &lab.dir]);
        Self { lab, engine, identity: None.into() }
    }

    /// Three members that take writes.
    pub fn running(engine: Engine, nodes: usize) -> Self {
        let cluster = Self::new(engine, nodes);
        cluster.deploy(json!({}));
        cluster.audit(3);
        cluster
    }

    pub fn image(&self) -> String {
        format!("slotinit/{}{}", self.engine.image, self.engine.tag)
    }

    pub fn mount(&self) -> String {
        format!("{}/files/clients:/clients", self.dir.display())
    }

    pub fn script(&self) -> String {
        format!("/clients/{}", self.engine.service.trim_end_matches("_db"))
    }

    /// `changes` are to the engine's service.
    pub fn deploy(&self, changes: Value) {
        self.deploy_with(changes, json!({}));
    }

    /// `writers` has keys of their service that replace the usual ones.
    pub fn deploy_with(&self, mut changes: Value, writers: Value) {
        if changes["image"].is_null() {
            changes["image"] = self.image().into();
        }
        // At its usual cost, each login would take a tenth of a second of a core.
        changes["environment"]["ETCD_BCRYPT_COST"] = "4".into();
        let volumes = changes["volumes"].as_array().into_iter().flatten().cloned();
        changes["volumes"] = volumes.chain([self.mount().into()]).collect();
        let mut writer = json!({
            "image": self.image(), "entrypoint": [self.script(), "write"], "healthcheck": {"disable": true},
            "volumes": [self.mount()], "secrets": ["db_root"], "networks": ["db"], "stop_signal": "SIGKILL",
            "deploy": {"mode": "global", "restart_policy": {"delay": "1s"}},
        });
        writer.as_object_mut().unwrap().extend(writers.as_object().unwrap().clone());
        let services = json!({"db": changes, "writer": writer});
        if services["db"]["image"] == "slotinit/postgres:released" {
            return self.deploy_patroni(self.engine.service, services);
        }
        self.deploy_engine(self.engine.service, services);
    }

    pub fn client(&self, task: &Task, word: &str) -> Ran {
        self.docker(task.node, &format!("exec {} {} {word}", task.container, self.script()))
    }

    /// The same with variables, such as `A=1 B=2`.
    pub fn client_with(&self, task: &Task, variables: &str, word: &str) -> Ran {
        let variables: String = variables.split(' ').map(|it| format!("--env {it} ")).collect();
        self.docker(
            task.node,
            &format!("exec {variables}{} {} {word}", task.container, self.script()),
        )
    }

    pub fn writer_service(&self) -> String {
        self.engine.service.replace("_db", "_writer")
    }

    pub fn acknowledged(&self) -> BTreeSet<String> {
        let log = self.log();
        let keys =
            log.lines().filter_map(|line| line.split_once(' ')?.1.strip_prefix("acknowledged "));
        keys.map(Into::into).chain(super::History::of(self).keys()).collect()
    }

    #[track_caller]
    pub fn await_writes(&self) {
        let before = self.acknowledged().len();
        until("writes are acknowledged", || self.acknowledged().len() >= before + 10);
    }

    pub fn remove_writers(&self) {
        self.docker(1, &format!("service rm {}", self.writer_service())).ok();
        until("the writers are gone", || {
            let writers = |node| self.docker(node, "ps --quiet --filter name=_writer").ok();
            self.numbers().all(|node| writers(node).is_empty())
        });
    }

    /// Kills a task's engine, and waits until its agent knows. Before that, it still seems synced.
    #[track_caller]
    pub fn kill_engine(&self, task: &Task) {
        let ends = || self.log_of(task).matches("the engine ended with").count();
        let before = ends();
        task.signal_each(&super::elected::server_of(self.engine), Signal::SIGKILL);
        until("the engine's end is noticed", || ends() > before);
    }

    /// Runs a line of bash in a task.
    pub fn shell(&self, task: &Task, line: &str) -> Ran {
        crate::common::run(self.lab.client(task.node).args([
            "exec",
            &task.container,
            "bash",
            "-c",
            line,
        ]))
    }

    /// Has `task` forget the absent members, until `count` are left.
    pub fn forget_absent(&self, task: &Task, count: usize) {
        until("the absent are forgotten", || {
            let status = get("it answers", || task.status());
            let members = status["members"].as_array().unwrap();
            for member in members.iter().filter(|member| member["state"] == "absent") {
                self.slotinit(task, &format!("forget {} --yes", member["name"].as_str().unwrap()));
            }
            members.len() == count
        });
    }

    pub fn primary(&self) -> Task {
        get("there is one primary", || {
            let mut tasks = self.tasks();
            tasks.retain(|task| task.get("/primary").is_some_and(|(code, _)| code == 200));
            (tasks.len() == 1).then(|| tasks.remove(0))
        })
    }

    fn synced(&self, count: usize) -> Option<Vec<Task>> {
        Some(self.tasks())
            .filter(|tasks| tasks.len() == count && tasks.iter().all(|it| it.sees_synced(count)))
    }

    pub fn await_synced(&self, count: usize) {
        get("the members are synced", || self.synced(count));
    }

    /// Waits for `count` synced members that take writes. By the engine's own word, they must be
    /// the same cluster as ever, have that many voters, and each hold every acknowledged write.
    #[track_caller]
    pub fn audit(&self, count: usize) -> Vec<Task> {
        self.await_writes();
        let (tasks, identity) = get(&format!("{count} members are synced, and vote"), || {
            let tasks = self.synced(count)?;
            let said: BTreeSet<String> =
                tasks.iter().map(|task| self.client(task, "identity").out).collect();
            let identity = said.first()?.trim().strip_prefix(&format!("{count} "))?.to_owned();
            (said.len() == 1).then_some((tasks, identity))
        });
        assert_eq!(*self.identity.borrow_mut().get_or_insert(identity.clone()), identity);
        self.await_copies();
        self.primary();
        tasks
    }

    #[track_caller]
    pub fn await_copies(&self) {
        self.await_copies_on(self.tasks().iter().map(|task| task.node));
    }

    #[track_caller]
    pub fn await_copies_on(&self, nodes: impl IntoIterator<Item = usize>) {
        let acknowledged = self.acknowledged();
        for node in nodes {
            let mut shown = 0;
            until(&format!("node {node} has every acknowledged write"), || {
                let keys = self.client(&self.task_on(node), "keys").out;
                let keys: BTreeSet<String> = keys.lines().map(Into::into).collect();
                let lacking: Vec<_> = acknowledged.difference(&keys).collect();
                if std::mem::replace(&mut shown, lacking.len()) != lacking.len() {
                    eprintln!(
                        "node {node} lacks {} writes, such as {:?}",
                        lacking.len(),
                        lacking.first()
                    );
                }
                lacking.is_empty()
            });
        }
        eprintln!("audit: every member has all {} acknowledged writes", acknowledged.len());
    }

    #[track_caller]
    pub fn roll(&self, change: impl FnOnce()) {
        self.replace_each(change);
        self.audit(self.tasks().len());
    }

    /// Makes a change that replaces every task, with at most one member out at a time.
    #[track_caller]
    pub fn replace_each(&self, change: impl FnOnce()) {
        let old = self.tasks();
        change();
        until("every task is replaced", || {
            let tasks = self.tasks();
            let back = tasks.iter().filter(|task| !old.contains(task) && task.is_healthy()).count();
            let gone = old.len() - tasks.iter().filter(|task| old.contains(task)).count();
            assert!(gone <= back + 1, "{gone} members are gone, and {back} are back");
            back == old.len() && gone == back
        });
        until("Swarm has finished", || self.update_state().ends_with("completed"));
    }
}
