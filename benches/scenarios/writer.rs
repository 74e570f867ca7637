//! `clients/writer` in a container, and what it has been told.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use crate::common::{now, until};
use crate::lab::Lab;

/// It writes until it is dropped.
pub struct Writer {
    process: Child,
    output: PathBuf,
    clients: Vec<&'static str>,
}

impl Writer {
    pub fn start(lab: &Lab, node: usize, container: &str, clients: &[&'static str]) -> Self {
        let output = lab.dir.join(format!("writer-{}", now()));
        let mut command = lab.client(node);
        command.args(["exec", "--interactive", container, "/clients/writer"]).args(clients);
        command.stdin(Stdio::piped()).stdout(File::create(&output).unwrap());
        Self { process: command.spawn().unwrap(), output, clients: clients.into() }
    }

    /// What follows the outcome in each of a client's lines.
    fn lines(&self, client: &str, outcome: &str) -> Vec<String> {
        let (text, start) =
            (fs::read_to_string(&self.output).unwrap(), format!("{client} {outcome} "));
        let whole_lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        whole_lines.filter_map(|line| Some(line.strip_prefix(&start)?.into())).collect()
    }

    pub fn acknowledgements(&self, client: &str) -> Vec<f64> {
        self.lines(client, "acknowledged").iter().map(|time| time.parse().unwrap()).collect()
    }

    pub fn failures(&self, client: &str) -> Vec<String> {
        self.lines(client, "failed")
    }

    /// Waits until each client has had twenty more writes acknowledged.
    #[track_caller]
    pub fn await_writes(&self) {
        let since = now();
        for client in &self.clients {
            until(&format!("{client} writes"), || {
                self.acknowledgements(client).iter().filter(|time| **time > since).count() >= 20
            });
        }
    }

    /// Makes a change while all clients write, and returns once they do so again.
    #[track_caller]
    pub fn across(&self, change: impl FnOnce()) {
        self.await_writes();
        change();
        self.await_writes();
    }

    /// The start and the end of a client's longest time without an acknowledged write.
    pub fn longest_stall(&self, client: &str) -> (f64, f64) {
        let times = self.acknowledgements(client);
        let stalls = times.windows(2).map(|pair| (pair[0], pair[1]));
        stalls.max_by(|a, b| (a.1 - a.0).total_cmp(&(b.1 - b.0))).unwrap()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
