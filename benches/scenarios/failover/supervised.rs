//! The engine under slotinit. Each measure begins and ends with three synced members.

use std::collections::BTreeSet;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{Fault, kill_host};
use crate::benchmark::haproxy::Running;
use crate::benchmark::writer::Writer;
use crate::benchmark::{OUTSIDE, machines, moment, show_agents};
use crate::common::{get, number, throughout, until};
use crate::conformance::elected::{lead_on, server_of};
use crate::conformance::{Cluster, Engine};
use crate::lab::Task;

pub struct Supervised(Cluster);

impl Supervised {
    /// `tag` is that of the image.
    pub fn running(engine: Engine, tag: &str) -> Self {
        let cluster = machines(engine, tag);
        let idle = json!({
            "entrypoint": ["sleep", "infinity"],
            "deploy": {"placement": {"constraints": [format!("node.hostname == node{OUTSIDE}")]}},
        });
        cluster.deploy_with(json!({"image": format!("{}:{tag}", cluster.image())}), idle);
        cluster.await_synced(3);
        cluster.shell(&cluster.primary(), "/clients/by-hand make_table").ok();
        Self(cluster)
    }

    /// It runs on the node that has no member.
    fn outside_writer(&self, clients: &[&'static str]) -> Writer {
        let find = || Some(self.0.docker(OUTSIDE, "ps --quiet --filter name=_writer").ok());
        let container = get("the writer's task runs", || find().filter(|id| !id.is_empty()));
        Writer::start(&self.0, OUTSIDE, &container, clients)
    }

    fn longest_stall(&self, writer: &Writer, client: &str) -> f64 {
        let (start, end) = writer.longest_stall(client);
        show_agents(&self.0, start, end);
        end - start
    }

    /// The longest stall, and how many requests failed for a client that connects for each.
    pub fn update(&self) -> (f64, f64) {
        let writer = self.outside_writer(&["steady:named", "brief:named"]);
        writer.across(|| self.0.replace_each(|| self.0.update("--force")));
        let failures = writer.failures("brief:named");
        for failure in &failures {
            let time = failure.split(' ').next().unwrap().parse().unwrap();
            println!("A request failed: {failure}");
            show_agents(&self.0, time, time);
        }
        self.0.await_synced(3);
        (self.longest_stall(&writer, "steady:named"), failures.len() as f64)
    }

    /// A stream or a queue has a leader of its own, so the primary role is moved to that one.
    fn leader(&self) -> Task {
        if !["nats", "rabbitmq"].contains(&self.0.engine.image) {
            return self.0.primary();
        }
        let leads =
            |task: &Task| self.0.shell(task, "/clients/by-hand say_if_leader").out == "leader\n";
        get("the primary leads the writes", || {
            let leader = self.0.tasks().into_iter().find(leads)?;
            Some(lead_on(&self.0, leader.node)).filter(leads)
        })
    }

    /// The client uses the forwarded port of a task that is spared, as the baseline's HAProxy is.
    pub fn fail(&self, fault: Fault) -> f64 {
        let (cluster, victim) = (&self.0, self.leader());
        let spared = cluster.tasks().into_iter().find(|task| *task != victim).unwrap();
        let writer = Writer::start(cluster, spared.node, &spared.container, &["steady:local"]);
        writer.across(|| match fault {
            Fault::Crash => victim.signal_each(&server_of(cluster.engine), Signal::SIGKILL),
            Fault::HostDeath => kill_host(cluster, victim.node),
        });
        let stall = self.longest_stall(&writer, "steady:local");
        drop(writer);
        if fault == Fault::HostDeath {
            cluster.boot(victim.node);
        }
        cluster.await_synced(3);
        stall
    }

    /// From the start of the last new container to the first write.
    pub fn outage(&self) -> f64 {
        let (cluster, old) = (&self.0, self.0.tasks());
        old.iter().for_each(|task| task.signal(Signal::SIGKILL));
        until("they are gone", || cluster.tasks().iter().all(|task| !old.contains(task)));
        let writer = self.outside_writer(&["eager:named"]);
        writer.await_writes();
        let written = writer.acknowledgements("eager:named")[0];
        drop(writer);
        cluster.await_synced(3);
        let starts = cluster.tasks().into_iter().map(|task| moment(cluster, &task, "StartedAt"));
        let began = starts.fold(0.0, f64::max);
        assert!(began < written, "a task has started after the first write");
        show_agents(cluster, began, written);
        written - began
    }

    /// Counts the terms that begin and the engines that are started again, while each core has two loops.
    pub fn failovers_on_busy_cores(&self) -> f64 {
        let cluster = &self.0;
        let spin =
            |_| Running(Command::new("sh").args(["-c", "while :; do :; done"]).spawn().unwrap());
        let (mut primaries, mut servers) = (vec![cluster.primary()], BTreeSet::new());
        let mut writes = 0;
        let _loops: Vec<_> =
            (0..2 * std::thread::available_parallelism().unwrap().get()).map(spin).collect();
        // A writer lives no longer than any other command of the lab.
        for _ in 0..number("BUSY").unwrap_or(600).div_ceil(60) {
            let writer = self.outside_writer(&["steady:named"]);
            throughout(60, "the tasks run", || {
                let tasks = cluster.tasks();
                let server = server_of(cluster.engine);
                servers.extend(tasks.iter().filter_map(|task| task.process(&server)));
                primaries.extend(
                    tasks.into_iter().filter(|it| it.get("/primary").is_some_and(|it| it.0 == 200)),
                );
                primaries.dedup();
                !servers.is_empty()
            });
            writes += writer.acknowledgements("steady:named").len();
        }
        assert!(writes > 0);
        println!("{} primaries and {} servers:\n{}", primaries.len(), servers.len(), cluster.log());
        (primaries.len() - 1 + servers.len() - 3) as f64
    }
}
