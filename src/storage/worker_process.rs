//! The keeper as a process of its own, with one line of JSON for each job and each answer.
//!
//! On shared storage PID 1 has no descriptor on the volume. With one, a hung mount would also
//! hang each child that it spawns.

use std::collections::HashMap;
use std::io::{self, BufRead, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};

use super::worker::{Job, VolumeWorker};
use crate::process::{Child, KillScope, Spawn, Supervisor, reexec};

/// The name under which this binary is a helper.
pub const ROLE: &str = "slotinit-volume";

type Answer = Result<Value, String>;

/// The helper's own side. It keeps all signals blocked, and ends when its input does.
pub fn serve() -> u8 {
    let _ = nix::sys::prctl::set_name(c"slotinit-volume");
    let worker = Arc::new(VolumeWorker::default());
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        let (id, job): (u64, Job) = serde_json::from_str(&line).expect("this binary wrote it");
        let worker = worker.clone();
        std::thread::spawn(move || {
            let answer: Answer = worker.run(job).map_err(|error| error.to_string());
            let line = serde_json::to_string(&(id, answer)).expect("an answer is plain data");
            let _ = writeln!(io::stdout(), "{line}");
        });
    }
    0
}

/// The agent's side. Dropping it ends the process.
pub(super) struct WorkerProcess {
    jobs: mpsc::UnboundedSender<(Job, oneshot::Sender<Answer>)>,
    pub process: Child,
}

impl WorkerProcess {
    pub fn start(supervisor: &Supervisor, scope: KillScope) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = reexec::myself(ROLE);
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let process = supervisor.spawn(command, &Spawn { scope, ..Spawn::default() });
        let process = process.map_err(io::Error::other)?;
        ours.set_nonblocking(true)?;
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::spawn(converse(tokio::net::UnixStream::from_std(ours)?, queue));
        Ok(Self { jobs, process })
    }

    pub async fn run(&self, job: Job) -> io::Result<Value> {
        let (sender, answer) = oneshot::channel();
        let _ = self.jobs.send((job, sender));
        answer
            .await
            .unwrap_or(Err("the volume's helper process has ended".into()))
            .map_err(io::Error::other)
    }
}

async fn converse(
    stream: tokio::net::UnixStream,
    mut queue: mpsc::UnboundedReceiver<(Job, oneshot::Sender<Answer>)>,
) -> io::Result<()> {
    let (answers, mut jobs) = stream.into_split();
    let mut answers = BufReader::new(answers).lines();
    let mut waiting = HashMap::new();
    for id in 0_u64.. {
        tokio::select! {
            next = queue.recv() => {
                let Some((job, sender)) = next else { break };
                waiting.insert(id, sender);
                jobs.write_all((serde_json::to_string(&(id, job))? + "\n").as_bytes()).await?;
            }
            line = answers.next_line() => {
                let Some(line) = line? else { break };
                let (id, answer): (u64, Answer) = serde_json::from_str(&line)?;
                waiting.remove(&id).map(|sender| sender.send(answer));
            }
        }
    }
    Ok(())
}
