//! Deploying the shipped example, with a scenario's changes laid over it.

use serde_json::{Value, json};

use super::{Lab, project};
use crate::common::{feed, get, run, until};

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

    /// `changes` are to the service.
    pub fn deploy(&self, changes: Value) {
        for (name, text) in [("slotinit", SECRET), ("db_root", ROOT_PASSWORD)] {
            if !self.secrets.borrow().contains_key(name) {
                self.secret(name, &format!("{text}\r\n"));
            }
        }
        let mut stack = json!({"version": "3.8", "services": {"db": changes}, "networks": {"apps": {"driver": "overlay"}}});
        for (name, version) in self.secrets.borrow().iter() {
            stack["secrets"][name] = json!({"external": true, "name": version});
        }
        let mut command = self.client(1);
        command.current_dir(project().join("examples/galera")).env_remove("IMAGE");
        command.args(["stack", "deploy", "--resolve-image", "never", "galera", "-c", "stack.yml"]);
        if self.size < 3 {
            command.args(["-c", "few-nodes.yml"]);
        }
        command.args(["-c", &self.file("changes.yml", &stack.to_string().replace('$', "$$"))]);
        self.change_service(&mut command);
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
        let line = format!("service update --detach --no-resolve-image {options} {SERVICE}");
        self.change_service(self.client(1).args(line.split(' ')));
    }

    pub fn roll_back(&self) {
        self.change_service(self.client(1).args(["service", "rollback", "--detach", SERVICE]));
    }

    pub fn scale(&self, replicas: usize) {
        self.update(&format!("--replicas {replicas}"));
    }

    pub fn update_state(&self) -> String {
        self.docker(1, &format!("service inspect --format {{{{.UpdateStatus.State}}}} {SERVICE}"))
            .out
            .trim()
            .into()
    }

    /// Makes a change that replaces every task, and waits until the cluster is whole again.
    /// Meanwhile, at most one member is ever out.
    #[track_caller]
    pub fn roll(&self, change: impl FnOnce()) {
        let old = self.tasks();
        change();
        until("every task is replaced", || {
            let tasks = self.tasks();
            let serving = tasks.iter().filter(|task| task.serves()).count();
            assert!(serving + 1 >= old.len(), "only {serving} members serve");
            serving == old.len() && tasks.iter().all(|task| !old.contains(task))
        });
        self.await_cluster(old.len());
        until("Swarm has finished", || self.update_state().ends_with("completed"));
    }

    pub fn remove_stack(&self) {
        let mut down = std::process::Command::new(project().join("examples/down"));
        run(down.arg("galera").env("DOCKER_HOST", self.docker_host(1))).ok();
        until("the tasks are gone", || self.tasks().is_empty());
        for number in self.nodes.borrow().keys() {
            until("the network is gone", || {
                self.docker(*number, &format!("network inspect {SERVICE}")).code != 0
            });
        }
    }
}
