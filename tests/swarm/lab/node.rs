//! Machines and the switch between them. Each lives only as long as this process holds its input.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::common::{run, until};

/// A process in new namespaces, which has said that it is ready.
fn hold(command: &mut Command) -> Child {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("unshare runs");
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n", "cannot make namespaces. These tests need root");
    child
}

pub struct Switch(Child);

impl Switch {
    pub fn new() -> Self {
        let script = "ip link add switch up type bridge && echo ready && read -r _";
        Self(hold(Command::new("unshare").args(["--net", "sh", "-c", script])))
    }

    /// Its packets vanish, and its link stays up.
    pub fn cut(&self, number: usize) {
        self.ip(&format!("link set node{number} nomaster")).ok();
    }

    pub fn heal(&self, number: usize) {
        self.ip(&format!("link set node{number} master switch")).ok();
    }

    fn ip(&self, line: &str) -> crate::common::Ran {
        run(Command::new("nsenter")
            .arg(format!("--net=/proc/{}/ns/net", self.0.id()))
            .arg("ip")
            .args(line.split(' ')))
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// A running machine. Dropping it is a crash: only its disk stays.
pub struct Machine {
    keeper: Child,
    /// Its first process, as this machine numbers it.
    pub init: i32,
}

pub fn address(number: usize) -> String {
    format!("10.77.0.{}", 10 + number)
}

pub fn docker(dir: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.args(["300", "docker"]).env("DOCKER_HOST", host(dir));
    command
}

pub fn host(dir: &Path) -> String {
    format!("unix://{}/docker.sock", dir.display())
}

impl Machine {
    /// Its first process is bash with `script`.
    pub fn boot(
        switch: &Switch,
        number: usize,
        script: &str,
        args: &[&dyn AsRef<OsStr>],
        log: File,
    ) -> Self {
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc"]);
        command.args(["bash", "-c", script, "machine"]).args(args.iter().map(|arg| arg.as_ref()));
        let mut keeper = hold(command.stderr(log));
        let children = run(Command::new("pgrep").args(["-P", &keeper.id().to_string()])).ok();
        let init = children.parse().unwrap();
        // The cable of a crashed node stays until the kernel has cleaned up after it.
        switch.ip(&format!("link delete node{number}"));
        switch.ip(&format!("link add node{number} type veth peer name eth0 address 02:77:00:00:00:0{number} netns {init}")).ok();
        switch.ip(&format!("link set node{number} master switch up")).ok();
        keeper.stdin.as_mut().unwrap().write_all(b"go\n").unwrap();
        Self { keeper, init }
    }

    /// Runs `job` in its network.
    pub fn inside<T: Send>(&self, job: impl FnOnce() -> T + Send) -> T {
        let network = File::open(format!("/proc/{}/ns/net", self.init));
        super::task::in_network(network.unwrap(), job).unwrap()
    }

    pub fn input(&self) -> &ChildStdin {
        self.keeper.stdin.as_ref().unwrap()
    }

    pub fn with_docker(switch: &Switch, number: usize, dir: &Path, cgroup: &str) -> Self {
        let log = File::options().create(true).append(true).open(dir.join("dockerd.log")).unwrap();
        let (name, lab, address) =
            (format!("node{number}"), dir.parent().unwrap(), address(number));
        let node = Self::boot(
            switch,
            number,
            include_str!("node.sh"),
            &[&name, &dir, &lab, &cgroup, &address],
            log,
        );
        until("dockerd answers", || {
            let log = || fs::read_to_string(dir.join("dockerd.log")).unwrap();
            assert!(!log().contains("failed to start daemon"), "{}", log());
            run(docker(dir).arg("version")).code == 0
        });
        node
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.init), Signal::SIGKILL);
        let _ = self.keeper.wait();
    }
}
