//! The local socket: a line of JSON for each request and each answer.
//!
//! It is an abstract socket, which needs no writable folder. Its name holds the PID namespace,
//! so that two containers on the host's network each find their own agent.

use std::io::{self, BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use super::status::Status;
use crate::background;
use crate::core::commands::{Command, Refusal};
use crate::core::timing;
use crate::error::FatalError;
use crate::formats::local::SetupReply;
pub use crate::formats::local::{BackupRequest, Reply, Request};
use crate::journal;
use crate::runtime::backups::BackupDesk;
use crate::runtime::servers::{CommandRequest, StatusSource};

const LARGEST_REQUEST: u64 = 64 * 1024;

fn address() -> io::Result<SocketAddr> {
    let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |meta| meta.ino());
    SocketAddr::from_abstract_name(format!("slotinit-{namespace}"))
}

pub fn ask<T: DeserializeOwned>(request: &Request) -> Result<T, FatalError> {
    answers(request)?()
}

/// Each call of the result waits for the next answer.
pub fn answers<T: DeserializeOwned>(
    request: &Request,
) -> Result<impl FnMut() -> Result<T, FatalError>, FatalError> {
    let send = || -> io::Result<_> {
        let mut stream = UnixStream::connect_addr(&address()?)?;
        // A command waits for the step in hand, which has no bound.
        let is_quick = matches!(request, Request::Health | Request::Status | Request::Events);
        stream.set_read_timeout(is_quick.then_some(timing::STATEMENT))?;
        stream.write_all(&line(request))?;
        Ok(BufReader::new(stream))
    };
    let mut stream = send().map_err(no_agent)?;
    Ok(move || {
        let mut answer = String::new();
        let read = stream.read_line(&mut answer);
        read.and_then(|_| Ok(serde_json::from_slice(answer.as_bytes())?)).map_err(no_agent)
    })
}

fn no_agent(error: io::Error) -> FatalError {
    FatalError::NoAgent(format!(
        "no agent answers ({error}). Run this inside a task whose slotinit has a driver, a wait, a sidecar or a hook: \
         docker exec CONTAINER slotinit …"
    ))
}

pub fn serve(
    source: Arc<dyn StatusSource>,
    requests: mpsc::Sender<CommandRequest>,
) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address()?)?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let start_ends = Instant::now() + timing::FIRST_CHECK;
    background::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(background::spawn(answer(
                    source.clone(),
                    requests.clone(),
                    stream,
                    start_ends,
                ))),
                Err(_) => tokio::time::sleep(timing::ACCEPT_RETRY).await,
            }
        }
    });
    Ok(())
}

async fn answer(
    source: Arc<dyn StatusSource>,
    requests: mpsc::Sender<CommandRequest>,
    mut stream: tokio::net::UnixStream,
    start_ends: Instant,
) -> io::Result<()> {
    let mut request = String::new();
    let mut reader = tokio::io::BufReader::new(&mut stream).take(LARGEST_REQUEST);
    tokio::time::timeout(timing::REQUEST, reader.read_line(&mut request)).await??;
    let answer = match serde_json::from_slice(request.as_bytes())? {
        Request::Health => line(&health(|| source.status(), start_ends).await),
        Request::Status => line(&source.status()),
        Request::Events => line(&journal::read().events),
        Request::Command(command) if may_command(&stream) => line(&relay(&requests, command).await),
        Request::Backup(request) if may_command(&stream) => match source.backups() {
            Some(desk) => return follow(desk, request, stream).await,
            None => {
                line(&Reply::Refused("this task has no repository. Set SLOTINIT_BACKUP".into()))
            }
        },
        Request::ReadingSetup if may_command(&stream) => match source.reading_setup() {
            Some(setup) => line(&SetupReply::Setup(setup)),
            None => line(&Reply::Refused(Refusal::ForClusters.to_string())),
        },
        Request::Command(_) | Request::Backup(_) | Request::ReadingSetup => line(&Reply::Refused(
            "only root or slotinit's own user may do this, from inside the task".into(),
        )),
    };
    stream.write_all(&answer).await
}

/// Until `start_ends`, it waits for the task to turn healthy.
async fn health(mut look: impl FnMut() -> Status, start_ends: Instant) -> Reply {
    loop {
        let status = look();
        if status.healthy {
            return Reply::Done(status.reason.to_string());
        }
        if Instant::now() >= start_ends {
            return Reply::Refused(status.reason.to_string());
        }
        tokio::time::sleep(timing::POLL).await;
    }
}

/// Passes the replies on until the last, or until the caller hangs up.
async fn follow(
    desk: &BackupDesk,
    request: BackupRequest,
    mut stream: tokio::net::UnixStream,
) -> io::Result<()> {
    let (sender, mut replies) = mpsc::unbounded_channel();
    if desk.duty.borrow().folder.is_none() {
        return stream.write_all(&line(&Reply::Refused(Refusal::NoSeat.to_string()))).await;
    }
    if desk.requests.try_send((request, sender)).is_err() {
        return stream
            .write_all(&line(&Reply::Refused("too many commands are waiting".into())))
            .await;
    }
    loop {
        let reply = tokio::select! {
            reply = replies.recv() => reply.unwrap_or(Reply::Refused(Refusal::Interrupted.to_string())),
            _ = stream.read_u8() => return Ok(()),
        };
        stream.write_all(&line(&reply)).await?;
        if !matches!(reply, Reply::Progress(_)) {
            return Ok(());
        }
    }
}

/// A caller outside this PID namespace shows as process 0.
fn may_command(stream: &tokio::net::UnixStream) -> bool {
    let allowed = [0, nix::unistd::Uid::effective().as_raw()];
    stream
        .peer_cred()
        .is_ok_and(|caller| allowed.contains(&caller.uid()) && caller.pid() != Some(0))
}

pub async fn relay(requests: &mpsc::Sender<CommandRequest>, command: Command) -> Reply {
    let (sender, reply) = oneshot::channel();
    if requests.try_send((command, sender)).is_err() {
        return Reply::Refused("too many commands are waiting".into());
    }
    reply.await.unwrap_or_else(|_| Reply::Refused(Refusal::Stopping.to_string()))
}

fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("a message is plain data");
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_an_early_health_check_waits_for_the_task() {
        for (patience, passes) in [(timing::LONG_GONE, true), (std::time::Duration::ZERO, false)] {
            let mut answers = [false, false, true].into_iter();
            let look = || Status { healthy: answers.next().unwrap(), ..Status::default() };
            let reply = health(look, Instant::now() + patience).await;
            assert_eq!(matches!(reply, Reply::Done(_)), passes);
        }
    }
}
