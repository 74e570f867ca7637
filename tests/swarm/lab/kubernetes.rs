//! Kubernetes on a lab's three nodes, with containerd, CoreDNS and kube-proxy. The control plane has a host of its own.

use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{CURRENT, Host, Lab, address, logs, project};
use crate::common::{Ran, feed, run, sh, until};

/// [`CURRENT`] under a tag that Kubernetes does not try to pull.
pub const POD_IMAGE: &str = "slotinit/galera:lab";
const CONTROL_PLANE: usize = 4;

pub struct Kubernetes {
    control_plane: Host,
    lab: Lab,
}

impl Deref for Kubernetes {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

fn start_script(role: &str, dir: &Path) -> String {
    let (project, dir, control) = (project().display(), dir.display(), address(CONTROL_PLANE));
    format!(
        "bash {project}/tests/swarm/lab/kubernetes.sh {role} {project}/target/tools {dir} {control}"
    )
}

impl Kubernetes {
    pub fn on(lab: Lab) -> Self {
        let server = format!("https://{}:6443", address(CONTROL_PLANE));
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
            "users": [{"name": "lab", "user": {"token": "lab"}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        });
        lab.file("kubeconfig", &config.to_string());
        let pause = format!("FROM {CURRENT}\nENTRYPOINT [\"sleep\", \"infinity\"]");
        feed(lab.client(1).args(["build", "--tag", "slotinit/pause:lab", "-"]), &pause).ok();
        lab.docker(1, &format!("tag {CURRENT} {POD_IMAGE}")).ok();
        let archive = lab.file("images.tar", "");
        lab.docker(1, &format!("save --output {archive} {POD_IMAGE} slotinit/pause:lab")).ok();

        let this = Self { control_plane: lab.host(CONTROL_PLANE), lab };
        this.control_plane.run(&start_script("control", &this.control_plane.dir));
        this.numbers().for_each(|number| this.start_kubelet(number));
        until("the nodes are ready", || {
            this.kubectl("get nodes").out.matches(" Ready ").count() == 3
        });
        this
    }

    fn start_kubelet(&self, number: usize) {
        // The kubelet needs the node's control group, which Docker makes for its first container.
        self.docker(number, &format!("run --rm --network none --entrypoint true {CURRENT}")).ok();
        let script = start_script("node", &self.disk(number));
        self.on_node(number, &format!("{script} {number} {}", self.cgroup(number)));
    }

    pub fn boot(&self, number: usize) {
        self.lab.boot(number);
        self.start_kubelet(number);
    }

    fn client(&self, line: &str) -> Command {
        let mut command =
            Command::new(project().join("target/tools/kubernetes-client/bin/kubectl"));
        command.env("KUBECONFIG", self.dir.join("files/kubeconfig")).env("HOME", &self.dir);
        command.arg("--request-timeout=60s").args(line.split(' '));
        command
    }

    pub fn kubectl(&self, line: &str) -> Ran {
        let mut client = self.client(line);
        self.control_plane.inside(|| run(&mut client))
    }

    pub fn apply(&self, manifest: &str) {
        let mut client = self.client("apply --filename -");
        self.control_plane.inside(|| feed(&mut client, manifest)).ok();
    }

    /// A folder on each node's own disk, for a claim of up to 10 GiB.
    pub fn offer_local_volumes(&self) {
        let volume = |number| -> Value {
            let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [format!("node{number}")]});
            json!({
                "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": format!("disk{number}")},
                "spec": {
                    "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
                    "local": {"path": self.volume(number)},
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
                },
            })
        };
        self.numbers().for_each(|number| self.apply(&volume(number).to_string()));
    }

    /// What the pods that a node still has have said.
    pub fn log_on(&self, number: usize) -> String {
        let script = r#"find "$1/kubernetes/var/log/pods" -name '*.log' -exec cat {} + | sort"#;
        sh(&format!("{script} || true"), &[&self.disk(number)])
    }
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.kubectl("get nodes,pods,events --output wide").out);
            let copy =
                r#"cd "$1"; for log in */kubernetes/*.log; do cp "$log" "$2/${log//\//-}"; done"#;
            let folder = logs::failure_folder().with_extension("kubernetes");
            let _ = std::fs::create_dir(&folder);
            sh(copy, &[&self.dir, &folder]);
            for number in self.numbers() {
                let _ = std::fs::write(folder.join(format!("pods-{number}")), self.log_on(number));
            }
        }
    }
}
