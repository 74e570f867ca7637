//! The baseline: an engine's own cluster in the same image, with `clients/by-hand` in place of slotinit.

use std::ops::Deref;
use std::process::Stdio;

use super::writer::Writer;
use super::{MEMBERS, OUTSIDE, machines};
use crate::common::{get, run};
use crate::conformance::{Cluster, Engine};
use crate::lab::address;

const CONTAINER: &str = "by-hand";

pub struct ByHand(Cluster);

impl Deref for ByHand {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

fn host(node: usize) -> String {
    format!("db-node{node}")
}

impl ByHand {
    /// Each node has a container on its own network, in which nothing runs yet.
    pub fn new(engine: Engine) -> Self {
        let cluster = machines(engine, "latest");
        let password = cluster.file("password", "benchmark");
        let names = MEMBERS
            .map(|node| format!("--add-host {1}:{0} --add-host db:{0}", address(node), host(node)));
        for node in cluster.numbers() {
            let line = format!(
                "run --detach --init --name {CONTAINER} --hostname {} --network host --no-healthcheck {} \
                 --env MEMBERS={} --volume state:/state --volume {password}:/run/secrets/db_root \
                 --volume {} --entrypoint sleep {} infinity",
                host(node),
                names.join(" "),
                MEMBERS.map(host).join(","),
                cluster.mount(),
                cluster.image()
            );
            cluster.docker(node, &line).ok();
        }
        Self(cluster)
    }

    /// Starts these members for the first time, and returns the seconds until all are current.
    pub fn found(&self, nodes: &[usize]) -> f64 {
        let began = self.start(&nodes[..1], nodes[0]);
        std::thread::scope(|scope| {
            let mut set_up = self.command(nodes[0], &["set_up"]);
            scope.spawn(move || run(&mut set_up).ok());
            self.start(&nodes[1..], nodes[0]);
        });
        self.await_current(nodes) - began
    }

    /// Three members that take writes.
    pub fn running(engine: Engine) -> Self {
        let cluster = Self::new(engine);
        cluster.found(&MEMBERS);
        cluster.step(OUTSIDE, &["make_table"]);
        cluster
    }

    fn command(&self, node: usize, words: &[&str]) -> std::process::Command {
        let mut command = crate::lab::Lab::client(self, node);
        command.args(["exec", CONTAINER, "/clients/by-hand"]).args(words);
        command
    }

    pub fn step(&self, node: usize, words: &[&str]) -> String {
        run(&mut self.command(node, words)).ok()
    }

    /// Takes a step on these nodes at once, and returns the latest of the times that it prints.
    fn together(&self, nodes: &[usize], words: &[&str]) -> f64 {
        let spawn =
            |node: &usize| self.command(*node, words).stdout(Stdio::piped()).spawn().unwrap();
        let steps: Vec<_> = nodes.iter().map(spawn).collect();
        let times = steps.into_iter().map(|step| {
            let output = step.wait_with_output().unwrap();
            assert!(output.status.success(), "the step {words:?} failed");
            String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
        });
        times.fold(0.0, f64::max)
    }

    /// Returns the time at which the last one began.
    pub fn start(&self, nodes: &[usize], leader: usize) -> f64 {
        self.together(nodes, &["start", &host(leader)])
    }

    /// Returns the time at which the last one was current.
    pub fn await_current(&self, nodes: &[usize]) -> f64 {
        self.together(nodes, &["await_current"])
    }

    fn leads(&self, node: usize) -> bool {
        run(&mut self.command(node, &["say_if_leader"])).out == "leader\n"
    }

    pub fn leader_among(&self, nodes: &[usize]) -> usize {
        get("a member leads", || nodes.iter().copied().find(|node| self.leads(*node)))
    }

    /// Starts a member that is down, and waits until it is current.
    pub fn bring_back(&self, node: usize) {
        self.docker(node, &format!("start {CONTAINER}")).ok();
        self.start(&[node], self.leader_among(&others(node)));
        self.await_current(&MEMBERS);
    }

    /// Stops and starts a member. A leader first hands over.
    pub fn restart(&self, node: usize) {
        if self.leads(node) {
            self.step(node, &["hand_over", &host(others(node)[0])]);
        }
        self.step(node, &["stop"]);
        self.bring_back(node);
    }

    /// Kills all that runs in these members' containers, which then stand ready again.
    pub fn kill(&self, nodes: &[usize]) {
        for verb in ["kill", "start"] {
            nodes
                .iter()
                .for_each(|node| drop(self.docker(*node, &format!("{verb} {CONTAINER}")).ok()));
        }
    }

    pub fn writer(&self, clients: &[&'static str]) -> Writer {
        Writer::start(self, OUTSIDE, CONTAINER, clients)
    }
}

impl Drop for ByHand {
    fn drop(&mut self) {
        for node in MEMBERS.into_iter().filter(|_| std::thread::panicking()) {
            eprintln!(
                "{}",
                self.docker(node, &format!("exec {CONTAINER} tail -n 15 /state/log")).out
            );
        }
    }
}

pub fn others(node: usize) -> Vec<usize> {
    MEMBERS.into_iter().filter(|other| *other != node).collect()
}
