//! Deploying the shipped examples, with a scenario's changes laid over it.

use serde_json::{Value, json};

use super::images::outside_cargo;
use super::{Lab, SHARED, Task, project};
use crate::common::{feed, get, run, sh, until};

const RELEASE: &str = "772a434457dc415602027c6b129fcad9283f913a";
pub const SERVICE: &str = "galera_db";
pub const SECRET: &str = "the cluster's first secret";
/// With what SQL, shells and config files give a meaning to.
pub const ROOT_PASSWORD: &str = r#"r00t 'p\"$(ä);#"#;

impl Lab {
    /// Makes a new version of a secret, for the next deploy.
    pub fn secret(&self, name: &str, text: &str) {
        let version = format!("{name}-{}", fastrand::u32(..));
        feed(self.client(1).args(["secret", "create", &version, "-"]), text).ok();
        self.secrets.borrow_mut().insert(name.into(), version);
    }

    pub fn secret_version(&self, name: &str) -> String {
        self.secrets.borrow()[name].clone()
    }

    /// `changes` are to the service.
    pub fn deploy(&self, changes: Value) {
        self.deploy_engine(SERVICE, json!({"db": changes}));
    }

    /// `service` begins with the example's name.
    pub fn deploy_engine(&self, service: &'static str, services: Value) {
        let example = format!("{}/stack.yml", service.trim_end_matches("_db"));
        self.deploy_example(service, &example, services);
    }

    /// The last release's example for PostgreSQL, with its etcd.
    pub fn deploy_patroni(&self, service: &'static str, mut services: Value) {
        let script = r#"git -c safe.directory="$1" -C "$1" show "$2:examples/patroni/stack.yml""#;
        let example = self.file("patroni.yml", &sh(script, &[&project(), &RELEASE]));
        services["etcd"] = json!({"environment": {"ETCD_BCRYPT_COST": "4"}});
        self.deploy_example(service, &example, services);
    }

    fn deploy_example(&self, service: &'static str, example: &str, services: Value) {
        for (name, text) in
            [("slotinit", SECRET), ("db_root", ROOT_PASSWORD), ("etcd_root", ROOT_PASSWORD)]
        {
            if !self.secrets.borrow().contains_key(name) {
                self.secret(name, &format!("{text}\r\n"));
            }
        }
        let mut stack = json!({"services": services, "networks": {"apps": {"driver": "overlay"}}});
        if let Some(subnet) = self.subnet.get() {
            stack["networks"]["db"] = json!({"ipam": {"config": [{"subnet": subnet}]}});
        }
        for (name, version) in self.secrets.borrow().iter() {
            stack["secrets"][name] = json!({"external": true, "name": version});
        }
        let files = [example, "galera/few-nodes.yml"];
        self.deploy_stack(service, &files[..if self.size < 3 { 2 } else { 1 }], stack);
    }

    /// Lays `stack` over files from `examples/`. `service` is the one that runs slotinit.
    pub fn deploy_stack(&self, service: &'static str, files: &[&str], mut stack: Value) {
        self.service.set(service);
        stack["version"] = "3.8".into();
        let mut command = self.client(1);
        command.current_dir(project().join("examples")).env_remove("IMAGE");
        command.envs([("SHARED", SHARED), ("NFS_SERVER", "unused"), ("NFS_PATH", "/unused")]);
        command.args([
            "stack",
            "deploy",
            "--resolve-image",
            "never",
            service.split_once('_').unwrap().0,
        ]);
        command.args(files.iter().flat_map(|file| ["-c", file]));
        command.args(["-c", &self.file("changes.yml", &stack.to_string().replace('$', "$$"))]);
        self.change_service(&mut command);
    }

    /// Runs `examples/up` or `examples/down`, and returns what it says.
    pub fn example(&self, script: &str, name: &str) -> String {
        let mut command = std::process::Command::new(project().join("examples").join(script));
        outside_cargo(&mut command).arg(name).env("DOCKER_HOST", self.docker_host(1));
        run(command.envs([("BASE", "debian:trixie"), ("SHARED", SHARED)])).ok()
    }

    /// Swarm refuses a change if it has just made one itself, as when it notes an update's progress.
    fn change_service(&self, command: &mut std::process::Command) {
        get("Swarm takes the change", || {
            Some(run(command)).filter(|ran| !ran.err.contains("out of sequence"))
        })
        .ok();
    }

    /// Three synced members.
    pub fn galera(changes: Value) -> Self {
        let lab = Self::swarm(3);
        lab.deploy(changes);
        lab.await_cluster(3);
        lab
    }

    /// `docker service update` with these options.
    pub fn update(&self, options: &str) {
        let line =
            format!("service update --detach --no-resolve-image {options} {}", self.service.get());
        self.change_service(self.client(1).args(line.split(' ')));
    }

    pub fn roll_back(&self) {
        self.change_service(self.client(1).args([
            "service",
            "rollback",
            "--detach",
            self.service.get(),
        ]));
    }

    pub fn scale(&self, replicas: usize) {
        self.update(&format!("--replicas {replicas}"));
    }

    pub fn update_state(&self) -> String {
        self.docker(
            1,
            &format!("service inspect --format {{{{.UpdateStatus.State}}}} {}", self.service.get()),
        )
        .out
        .trim()
        .into()
    }

    /// [`Self::replace_in_turn`], and then waits until Swarm is done too.
    #[track_caller]
    pub fn roll(&self, change: impl FnOnce()) {
        self.replace_in_turn(change);
        until("Swarm has finished", || self.update_state().ends_with("completed"));
    }

    /// Makes a change that replaces every task, and waits until the cluster is whole again.
    /// Meanwhile, at most one member is ever out.
    #[track_caller]
    pub fn replace_in_turn(&self, change: impl FnOnce()) -> Vec<Task> {
        let old = self.tasks();
        change();
        until("every task is replaced", || {
            let tasks = self.tasks();
            let serving = tasks.iter().filter(|task| task.serves()).count();
            assert!(serving + 1 >= old.len(), "only {serving} members serve");
            serving == old.len() && tasks.iter().all(|task| !old.contains(task))
        });
        self.await_cluster(old.len())
    }

    pub fn remove_stack(&self) {
        let service = self.service.get();
        self.example("down", service.split_once('_').unwrap().0);
        until("the tasks are gone", || self.tasks().is_empty());
        for number in self.nodes.borrow().keys() {
            until("the network is gone", || {
                self.docker(*number, &format!("network inspect {service}")).code != 0
            });
        }
    }
}
