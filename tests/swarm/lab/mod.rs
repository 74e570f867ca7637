//! A real Docker Swarm on one machine. Node 1 is the manager.

pub mod capture;
mod disk;
pub mod guest;
mod host;
mod images;
mod kubernetes;
mod load;
mod logs;
mod node;
mod stack;
mod storage;
mod task;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::Signal;

use crate::common::{Ran, get, run, sh, until};
pub use host::{Host, Job};
pub use images::{CURRENT, Images, OLD, outside_cargo};
pub use kubernetes::{Kubernetes, POD_IMAGE};
pub use node::address;
use node::{Machine, Switch};
pub use stack::{ROOT_PASSWORD, SECRET, SERVICE};
pub use storage::{FileSystem, Storage};
pub use task::{Task, command_line, query, signal};

/// A folder on GlusterFS, on each node of a lab that has it.
pub const SHARED: &str = "/run/gluster/data";

pub struct Lab {
    pub dir: PathBuf,
    size: usize,
    nodes: RefCell<BTreeMap<usize, Machine>>,
    /// The server of [`SHARED`].
    gluster: Option<Host>,
    /// The service that was deployed last.
    pub service: Cell<&'static str>,
    /// For the engine's network, in place of Swarm's choice.
    pub subnet: Cell<Option<&'static str>>,
    switch: Switch,
    /// The Swarm secret that each of the stack's secrets stands for.
    secrets: RefCell<BTreeMap<String, String>>,
}

pub fn project() -> &'static Path {
    env!("CARGO_MANIFEST_DIR").as_ref()
}

/// The path must be short, as it holds sockets, and on a file system that overlay2 accepts.
fn scratch() -> PathBuf {
    std::env::var_os("LAB").map_or("/var/tmp/slotinit-lab".into(), PathBuf::from)
}

/// Also removes the folders of runs that have ended.
fn new_folder() -> PathBuf {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    for old in fs::read_dir(scratch()).into_iter().flatten().flatten().filter(|_| count == 0) {
        let owner = old
            .file_name()
            .to_str()
            .and_then(|name| name.strip_prefix("run")?.split('-').next()?.parse::<u32>().ok());
        if owner.is_some_and(|pid| !Path::new(&format!("/proc/{pid}")).exists()) {
            let _ = fs::remove_dir_all(old.path());
        }
    }
    let dir = scratch().join(format!("run{}-{count}", std::process::id()));
    fs::create_dir_all(&dir).unwrap();
    dir
}

impl Lab {
    /// A Swarm whose nodes have the image, and the label that the stack asks for.
    pub fn swarm(size: usize) -> Self {
        Self::with_images(size, Images::Engine("galera")).joined()
    }

    /// Machines with Docker and the images, and no Swarm.
    pub fn with_images(size: usize, set: Images) -> Self {
        Self::new(size, |disk| images::install(disk, set))
    }

    pub fn new(size: usize, fill: impl Fn(&Path)) -> Self {
        let lab = Self {
            dir: new_folder(),
            size,
            nodes: RefCell::default(),
            gluster: None,
            service: SERVICE.into(),
            subnet: None.into(),
            switch: Switch::new(),
            secrets: RefCell::default(),
        };
        for number in lab.numbers() {
            fs::create_dir(lab.disk(number)).unwrap();
            fill(&lab.disk(number));
            lab.boot(number);
        }
        lab
    }

    pub fn joined(self) -> Self {
        let manager = format!("{}:2377", node::address(1));
        self.docker(1, &format!("swarm init --advertise-addr {manager}")).ok();
        let token = self.docker(1, "swarm join-token --quiet worker").ok();
        for number in self.numbers().skip(1) {
            self.docker(number, &format!("swarm join --token {token} {manager}")).ok();
        }
        self.numbers().for_each(|number| self.label(number, true));
        self
    }

    pub fn numbers(&self) -> std::ops::RangeInclusive<usize> {
        1..=self.size
    }

    fn disk(&self, number: usize) -> PathBuf {
        self.dir.join(format!("node{number}"))
    }

    fn name(&self) -> &str {
        self.dir.file_name().unwrap().to_str().unwrap()
    }

    fn cgroup(&self, number: usize) -> String {
        format!("/slotinit-lab/{}/{number}", self.name())
    }

    pub fn docker_host(&self, number: usize) -> String {
        node::host(&self.disk(number))
    }

    pub fn client(&self, number: usize) -> Command {
        node::docker(&self.disk(number))
    }

    pub fn docker(&self, number: usize, line: &str) -> Ran {
        run(self.client(number).args(line.split(' ')))
    }

    /// Says whether the stack may use a node.
    pub fn label(&self, number: usize, fit: bool) {
        until("the node is labelled", || {
            self.docker(1, &format!("node update --label-add db={fit} node{number}")).code == 0
        });
    }

    pub fn boot(&self, number: usize) {
        self.idle_image(number);
        let node =
            Machine::with_docker(&self.switch, number, &self.disk(number), &self.cgroup(number));
        self.nodes.borrow_mut().insert(number, node);
        self.gluster.iter().for_each(|_| self.mount_gluster(number));
    }

    /// A further machine on the nodes' network. It must be dropped before the lab.
    pub fn host(&self, number: usize) -> Host {
        Host::boot(&self.switch, number, &self.dir, false)
    }

    pub fn with_gluster(mut self) -> Self {
        self.gluster = Some(FileSystem::Gluster.serve(&self.switch, &self.dir));
        self.numbers().for_each(|number| self.mount_gluster(number));
        self
    }

    fn mount_gluster(&self, number: usize) {
        self.on_node(
            number,
            &format!("{}; mkdir -p {SHARED}", FileSystem::Gluster.mount("/run/gluster")),
        );
    }

    /// Kills every process of these nodes at once.
    pub fn crash(&self, numbers: impl IntoIterator<Item = usize> + Clone) {
        self.keep_logs();
        for number in numbers.clone() {
            task::signal(self.nodes.borrow()[&number].init, Signal::SIGKILL);
        }
        numbers.into_iter().for_each(|number| drop(self.nodes.borrow_mut().remove(&number)));
    }

    pub fn cut(&self, number: usize) {
        self.switch.cut(number);
    }

    pub fn heal(&self, number: usize) {
        self.switch.heal(number);
    }

    /// Runs a script among a node's mounts.
    pub fn on_node(&self, number: usize, script: &str) -> String {
        let init = self.nodes.borrow()[&number].init.to_string();
        sh(r#"nsenter --target "$1" --mount --net --pid --uts sh -ec "$2""#, &[&init, &script])
    }

    /// Runs `job` in a node's network.
    pub fn inside_node<T: Send>(&self, number: usize, job: impl FnOnce() -> T + Send) -> T {
        self.nodes.borrow()[&number].inside(job)
    }

    /// The service's volume on a node, which is made if it is not there.
    pub fn volume(&self, number: usize) -> PathBuf {
        let service = self.service.get();
        let path = self.disk(number).join(format!("data/volumes/{service}/_data"));
        if !path.exists() {
            self.docker(number, &format!("volume create {service}")).ok();
        }
        path
    }

    pub fn wipe(&self, number: usize) {
        sh(r#"find "$1" -mindepth 1 -delete"#, &[&self.volume(number)]);
    }

    /// A file that every node can mount.
    pub fn file(&self, name: &str, text: &str) -> String {
        let path = self.dir.join("files").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    /// The service's running tasks, by slot.
    pub fn tasks(&self) -> Vec<Task> {
        self.keep_logs();
        task::find(self.name())
    }

    pub fn task_on(&self, number: usize) -> Task {
        get("the node has a task", || self.tasks().into_iter().find(|task| task.node == number))
    }

    pub fn slot(&self, slot: u32) -> Task {
        get("the slot has a task", || self.tasks().into_iter().find(|task| task.slot == slot))
    }

    pub fn slotinit(&self, task: &Task, line: &str) -> Ran {
        self.docker(task.node, &format!("exec {} slotinit {line}", task.container))
    }

    /// Waits until exactly `count` tasks run, all in one cluster and open to clients.
    #[track_caller]
    pub fn await_cluster(&self, count: usize) -> Vec<Task> {
        get(&format!("{count} members are synced"), || {
            let tasks = self.tasks();
            let whole = |task: &Task| task.cluster_size() == Some(count) && task.is_settled(count);
            (tasks.len() == count && tasks.iter().all(whole)).then_some(tasks)
        })
    }

    /// Waits until a task gives this reason, and returns its words.
    #[track_caller]
    pub fn await_reason(&self, number: usize, code: &str) -> String {
        get(&format!("node {number} says {code}"), || {
            let reasons = self.tasks().into_iter().filter(|task| task.node == number);
            reasons
                .filter_map(|task| task.reason())
                .find(|reason| reason.starts_with(&format!("[{code}]")))
        })
    }

    pub fn no_engine_runs(&self) -> bool {
        self.tasks().iter().all(|task| {
            task.process("mariadbd").is_none_or(|pid| !task::command_line(pid).contains("gcomm://"))
        })
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.save_logs();
        }
        self.nodes.borrow_mut().clear();
        self.gluster = None;
        let groups = format!("*/slotinit-lab/{}*", self.name());
        run(Command::new("find").args([
            "/sys/fs/cgroup",
            "-depth",
            "-type",
            "d",
            "-path",
            &groups,
            "-delete",
        ]));
        let _ = fs::remove_dir_all(&self.dir);
    }
}
