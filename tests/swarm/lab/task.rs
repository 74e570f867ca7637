//! A running task, found among this machine's processes and spoken to on its own loopback.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row};
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::ROOT_PASSWORD;

pub const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub slot: u32,
    pub node: usize,
    pub container: String,
    pub pid: i32,
    group: PathBuf,
}

fn read(pid: i32, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default())
        .into_owned()
}

/// In clock ticks since the boot. `None` once the process has gone.
fn start_time(pid: i32) -> Option<u64> {
    read(pid, "stat").rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}

pub fn command_line(pid: i32) -> String {
    read(pid, "cmdline").replace('\0', " ")
}

/// The control group of a lab. Below it is one for each node, and below those one for each container.
fn group(lab: &str) -> PathBuf {
    let version_1 = Path::new("/sys/fs/cgroup/pids");
    if version_1.is_dir() { version_1 } else { version_1.parent().unwrap() }
        .join("slotinit-lab")
        .join(lab)
}

fn members(group: &Path) -> Vec<i32> {
    let list = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
    list.lines().filter_map(|pid| pid.parse().ok()).collect()
}

fn subgroups(group: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(group).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

/// Kubernetes puts further levels between a node's group and its containers'.
fn descendants(group: &Path) -> Vec<PathBuf> {
    subgroups(group).flat_map(|child| descendants(&child).into_iter().chain([child])).collect()
}

pub fn signal(pid: i32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid), signal);
}

pub fn find(lab: &str) -> Vec<Task> {
    let name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
    let is_init = |pid: &i32| {
        read(*pid, "comm") == "slotinit\n"
            && read(*pid, "status")
                .lines()
                .any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
    };
    let top = group(lab);
    let task = |group: PathBuf| {
        let pid = members(&group).into_iter().find(is_init)?;
        let variables = read(pid, "environ");
        let value = |name| variables.split('\0').find_map(|variable| variable.strip_prefix(name));
        value("SLOTINIT_DRIVER=").filter(|driver| !driver.is_empty())?;
        if value("SLOTINIT_TASK=").is_some_and(|task| task.starts_with("postgres_etcd.")) {
            return None;
        }
        let node = group.strip_prefix(&top).ok()?.iter().next()?.to_str()?.parse().ok()?;
        // Without a slot number, the node's stands in.
        let slot = value("SLOTINIT_TASK=")
            .and_then(|task| task.split('.').nth(1)?.parse().ok())
            .unwrap_or(node as u32);
        Some(Task { slot, node, container: name(&group)?, pid, group })
    };
    let mut tasks: Vec<Task> = descendants(&top).into_iter().filter_map(task).collect();
    tasks.sort_by_key(|task| task.slot);
    tasks
}

pub fn block_on<T>(job: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(job)
}

pub fn in_network<T: Send>(network: File, job: impl FnOnce() -> T + Send) -> Option<T> {
    let entered = || setns(network, CloneFlags::CLONE_NEWNET).ok().map(|()| job());
    std::thread::scope(|scope| scope.spawn(entered).join().unwrap())
}

/// As root, in this thread's network.
pub fn query(server: (&str, u16), query: &str) -> Result<String, String> {
    block_on(rows(server, "root", ROOT_PASSWORD, query))
}

/// Each row is one line, with tabs between its values.
async fn rows(
    server: (&str, u16),
    user: &str,
    password: &str,
    query: &str,
) -> Result<String, String> {
    let mut connection = connect(server, user, password).await?;
    let rows: Vec<Row> = patiently(connection.query(query)).await?;
    let _ = patiently(connection.disconnect()).await;
    let cell = |value| mysql_async::from_value::<Option<String>>(value).unwrap_or("NULL".into());
    let line = |row: Row| row.unwrap().into_iter().map(cell).collect::<Vec<_>>().join("\t");
    Ok(rows.into_iter().map(line).collect::<Vec<_>>().join("\n"))
}

pub async fn connect(
    (host, port): (&str, u16),
    user: &str,
    password: &str,
) -> Result<Conn, String> {
    let options = OptsBuilder::default()
        .ip_or_hostname(host)
        .tcp_port(port)
        .prefer_socket(false)
        .user(Some(user))
        .pass(Some(password));
    patiently(Conn::new(options)).await
}

pub async fn patiently<T>(job: impl Future<Output = mysql_async::Result<T>>) -> Result<T, String> {
    let outcome = tokio::time::timeout(PATIENCE, job).await.map_err(|_| "no answer")?;
    outcome.map_err(|error| error.to_string())
}

impl Task {
    /// Runs `job` in the task's network. `None` if the task is gone.
    pub fn inside<T: Send>(&self, job: impl FnOnce() -> T + Send) -> Option<T> {
        let network = File::open(format!("/proc/{}/ns/net", self.pid)).ok()?;
        // A process number that was used again must not lead to another network.
        self.processes().contains(&self.pid).then_some(())?;
        in_network(network, job)
    }

    pub fn sql_as(&self, user: &str, password: &str, query: &str) -> Result<String, String> {
        self.inside(|| block_on(rows(("127.0.0.1", 3306), user, password, query)))
            .ok_or("the task is gone")?
    }

    pub fn try_sql(&self, query: &str) -> Result<String, String> {
        self.sql_as("root", ROOT_PASSWORD, query)
    }

    #[track_caller]
    pub fn sql(&self, query: &str) -> String {
        self.try_sql(query).unwrap_or_else(|error| panic!("{query} on {self:?}: {error}"))
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        Some(
            self.try_sql(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))
                .ok()?
                .split_once('\t')?
                .1
                .into(),
        )
    }

    pub fn cluster_size(&self) -> Option<usize> {
        self.variable("wsrep_cluster_size")?.parse().ok()
    }

    /// By the engine's own word: it takes a query on a table.
    pub fn serves(&self) -> bool {
        self.try_sql("SELECT COUNT(*) FROM mysql.db").is_ok()
    }

    pub fn is_settled(&self, count: usize) -> bool {
        self.sees_synced(count) && self.serves()
    }

    /// It sees `count` members, all synced, and each has only the others on its roster.
    pub fn sees_synced(&self, count: usize) -> bool {
        let Some(Value::Array(members)) = self.status().map(|mut status| status["members"].take())
        else {
            return false;
        };
        let settled = |member: &Value| {
            member["state"] == "synced" && member["roster"].as_array().unwrap().len() == count - 1
        };
        members.len() == count && members.iter().all(settled)
    }

    /// Sends bytes to slotinit's port, and returns all that comes back before it hangs up.
    pub fn http(&self, request: &[u8]) -> Option<String> {
        self.inside(|| {
            let mut stream = TcpStream::connect("127.0.0.1:7468").ok()?;
            stream.set_read_timeout(Some(PATIENCE)).ok()?;
            let _ = stream.write_all(request);
            let mut answer = Vec::new();
            let timed_out = stream
                .read_to_end(&mut answer)
                .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock);
            (!timed_out).then(|| String::from_utf8_lossy(&answer).into_owned())
        })?
    }

    pub fn get(&self, path: &str) -> Option<(u16, String)> {
        let answer = self.http(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        Some((answer.split(' ').nth(1)?.parse().ok()?, answer.split_once("\r\n\r\n")?.1.into()))
    }

    pub fn status(&self) -> Option<Value> {
        serde_json::from_str(&self.get("/status")?.1).ok()
    }

    /// This task's own row of the status.
    pub fn member(&self) -> Value {
        let status = crate::common::get("the task answers", || self.status());
        status["members"]
            .as_array()
            .unwrap()
            .iter()
            .find(|member| member["this"] == true)
            .unwrap()
            .clone()
    }

    pub fn reason(&self) -> Option<String> {
        Some(self.get("/ready")?.1)
    }

    pub fn is_healthy(&self) -> bool {
        self.get("/health").is_some_and(|(code, _)| code == 200)
    }

    pub fn processes(&self) -> Vec<i32> {
        members(&self.group)
    }

    pub fn command_lines(&self) -> String {
        self.processes().into_iter().map(command_line).collect::<Vec<_>>().join("\n")
    }

    fn processes_named(&self, name: &str) -> impl Iterator<Item = i32> {
        self.processes().into_iter().filter(move |pid| read(*pid, "comm").trim_end() == name)
    }

    /// The oldest process of this name. A server's children can have its name, and lower ids.
    pub fn process(&self, name: &str) -> Option<i32> {
        let starts = self.processes_named(name).filter_map(|pid| Some((start_time(pid)?, pid)));
        starts.min().map(|(_, pid)| pid)
    }

    /// Returns false if there is no such process.
    pub fn signal_one(&self, name: &str, which: Signal) -> bool {
        self.process(name).inspect(|pid| signal(*pid, which)).is_some()
    }

    /// Signals every process of this name.
    pub fn signal_each(&self, name: &str, which: Signal) {
        self.processes_named(name).for_each(|pid| signal(pid, which));
    }

    pub fn signal_engine(&self, which: Signal) {
        self.processes()
            .into_iter()
            .filter(|pid| *pid != self.pid)
            .for_each(|pid| signal(pid, which));
    }

    pub fn signal_all(&self, which: Signal) {
        self.processes().into_iter().for_each(|pid| signal(pid, which));
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid, which);
    }
}
