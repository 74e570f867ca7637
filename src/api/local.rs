//! The local socket: one line of JSON each way.
//!
//! It is an abstract socket, which needs no writable folder. Its name holds the PID namespace,
//! so that two containers on the host's network each find their own agent.

use std::io::{self, BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use crate::core::commands::{Command, Refusal};
use crate::core::timing;
use crate::error::FatalError;
pub use crate::formats::local::{Reply, Request};
use crate::runtime::servers::{CommandRequest, StatusSource};

const LARGEST_REQUEST: u64 = 64 * 1024;

fn address() -> io::Result<SocketAddr> {
    let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |meta| meta.ino());
    SocketAddr::from_abstract_name(format!("slotinit-{namespace}"))
}

pub fn ask<T: DeserializeOwned>(request: &Request) -> Result<T, FatalError> {
    let exchange = || -> io::Result<T> {
        let mut stream = UnixStream::connect_addr(&address()?)?;
        // A command waits for the step in hand, which has no bound.
        stream.set_read_timeout(
            (!matches!(request, Request::Command(_))).then_some(timing::STATEMENT),
        )?;
        stream.write_all(&line(request))?;
        let mut answer = String::new();
        BufReader::new(stream).read_line(&mut answer)?;
        Ok(serde_json::from_str(&answer)?)
    };
    exchange().map_err(|error| {
        FatalError::NoAgent(format!(
            "no agent answers ({error}). Run this inside a task whose slotinit has a driver, a wait, a sidecar or a hook: \
             docker exec CONTAINER slotinit …"
        ))
    })
}

pub fn serve(
    source: Arc<dyn StatusSource>,
    requests: mpsc::Sender<CommandRequest>,
) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address()?)?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    drop(tokio::spawn(answer(source.clone(), requests.clone(), stream)))
                }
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
) -> io::Result<()> {
    let mut request = String::new();
    let mut reader = tokio::io::BufReader::new(&mut stream).take(LARGEST_REQUEST);
    tokio::time::timeout(timing::REQUEST, reader.read_line(&mut request)).await??;
    let answer = match serde_json::from_str(&request)? {
        Request::Health => {
            let status = source.status();
            let reason = status.reason.to_string();
            line(&if status.healthy { Reply::Done(reason) } else { Reply::Refused(reason) })
        }
        Request::Status => line(&source.status()),
        Request::Command(command) if may_command(&stream) => line(&relay(&requests, command).await),
        Request::Command(_) => line(&Reply::Refused(
            "only root or slotinit's own user may do this, from inside the task".into(),
        )),
    };
    stream.write_all(&answer).await
}

/// A caller outside this PID namespace shows as process 0.
fn may_command(stream: &tokio::net::UnixStream) -> bool {
    let allowed = [0, nix::unistd::Uid::effective().as_raw()];
    stream
        .peer_cred()
        .is_ok_and(|caller| allowed.contains(&caller.uid()) && caller.pid() != Some(0))
}

async fn relay(requests: &mpsc::Sender<CommandRequest>, command: Command) -> Reply {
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
