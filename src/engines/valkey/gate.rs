//! The ports that clients reach. On the primary, each reply waits here for a barrier.
//!
//! It passes bytes on and reads no command, so pipelines and scripts need nothing of it.

use std::io;
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::sleep;

use super::barrier::Tickets;
use super::config::{INNER_TLS_PORT, PORT};
use super::options::Options;
use crate::background;
use crate::core::timing;
use crate::error::FatalError;
use crate::net::forward;
use crate::process;
use crate::storage::files::{self, Owner};
use crate::tls::Acceptor;

const BUFFER: usize = 16 << 10;
/// So many pieces of one connection's replies can wait at once. The server keeps the rest.
const MOST_HELD: usize = 64;
const MONITOR: &[u8] = b"*1\r\n$7\r\nMONITOR\r\n";
/// These are the server's own words, which client libraries know.
const FULL: &[u8] = b"-ERR max number of clients reached\r\n";

/// Each change closes every connection, with the replies that it still holds.
#[derive(Clone, Default)]
pub(super) enum Mode {
    #[default]
    Shut,
    Replica,
    Primary(Tickets),
}

#[derive(Clone)]
pub(super) struct Gate {
    mode: watch::Sender<Mode>,
    server: PathBuf,
    /// It is for the clients that begin TLS on the usual port.
    acceptor: Acceptor,
    /// The user's own `tls-port`, whose TLS is the server's.
    tls_port: Option<u16>,
    /// The user's `unixsocket`, with its permissions.
    socket: Option<(PathBuf, u32)>,
    owner: Owner,
    /// Each client holds one of the places that `maxclients` allows.
    places: Arc<Semaphore>,
}

impl Gate {
    pub fn new(server: &Path, options: &Options, acceptor: Acceptor, owner: Owner) -> Self {
        let (tls_port, socket) = (options.tls_port, options.socket.clone());
        Self {
            mode: watch::Sender::default(),
            server: server.into(),
            acceptor,
            tls_port,
            socket,
            owner,
            places: Arc::new(Semaphore::new(options.max_clients as usize)),
        }
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    pub fn listen(&self) -> Result<(), FatalError> {
        process::raise_file_limit();
        let this = self.clone();
        serve(PORT, move |client| this.clone().pass_with_or_without_tls(client))?;
        if let Some(port) = self.tls_port {
            let this = self.clone();
            serve(port, move |client| this.clone().pass_to_tls_port(client))?;
        }
        let Some((path, permissions)) = &self.socket else { return Ok(()) };
        let bind = || {
            files::remove(path)?;
            let listener = UnixListener::bind(path)?;
            std::fs::set_permissions(path, PermissionsExt::from_mode(*permissions))?;
            files::give(path, self.owner).map(|()| listener)
        };
        let listener = bind().map_err(|error| {
            FatalError::Settings(format!(
                "cannot listen on {}: {error}. Mend `unixsocket`",
                path.display()
            ))
        })?;
        let this = self.clone();
        background::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => drop(background::spawn(this.clone().pass_to_socket(client))),
                    Err(_) => sleep(timing::ACCEPT_RETRY).await,
                }
            }
        });
        Ok(())
    }

    async fn pass_with_or_without_tls(self, client: TcpStream) -> io::Result<()> {
        if matches!(*self.mode.borrow(), Mode::Shut) {
            return Ok(());
        }
        let client = self.acceptor.accept_or_pass(client).await?;
        self.pass_to_socket(client).await
    }

    async fn pass_to_socket(self, client: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        self.pass(client, UnixStream::connect(&self.server)).await
    }

    async fn pass_to_tls_port(self, client: TcpStream) -> io::Result<()> {
        let connect = async {
            let server = TcpStream::connect((Ipv4Addr::LOCALHOST, INNER_TLS_PORT)).await?;
            server.set_nodelay(true).map(|()| server)
        };
        self.pass(client, connect).await
    }

    async fn pass<S: AsyncRead + AsyncWrite>(
        &self,
        client: impl AsyncRead + AsyncWrite,
        connect: impl Future<Output = io::Result<S>>,
    ) -> io::Result<()> {
        let mut mode = self.mode.subscribe();
        let tickets = match mode.borrow_and_update().clone() {
            Mode::Shut => return Ok(()),
            Mode::Replica => None,
            Mode::Primary(tickets) => Some(tickets),
        };
        let Ok(_place) = self.places.try_acquire() else {
            let mut client = std::pin::pin!(client);
            client.write_all(FULL).await?;
            return client.shutdown().await;
        };
        tokio::select! {
            biased;
            _ = mode.changed() => Ok(()),
            ended = async { carry(client, connect.await?, tickets).await } => ended,
        }
    }
}

async fn carry(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    mut tickets: Option<Tickets>,
) -> io::Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    // A monitor is shown each barrier, and would so call for the next one without end.
    let is_monitor = AtomicBool::new(false);
    let requests = async {
        let mut buffer = Vec::with_capacity(BUFFER);
        while from_client.read_buf(&mut buffer).await? > 0 {
            is_monitor.store(buffer.eq_ignore_ascii_case(MONITOR), Relaxed);
            // The server may have sent a last reply before it closed, which the client must still get.
            if to_server.write_all(&buffer).await.is_err() {
                break;
            }
            buffer.clear();
        }
        let _ = to_server.shutdown().await;
        std::future::pending().await
    };
    let (hold, mut held) = mpsc::channel(MOST_HELD);
    let taker = tickets.clone();
    let collect = async {
        let (hold, mut buffer) = (hold, Vec::with_capacity(BUFFER));
        while let Ok(1..) = from_server.read_buf(&mut buffer).await {
            let is_exempt = is_monitor.load(Relaxed) && begins_with_a_time(&buffer);
            let ticket = taker.as_ref().filter(|_| !is_exempt).map(Tickets::take);
            let _ = hold.send((buffer.clone(), ticket)).await;
            buffer.clear();
        }
        drop(hold);
        std::future::pending().await
    };
    let release = async {
        while let Some((bytes, ticket)) = held.recv().await {
            if let Some((tickets, ticket)) = tickets.as_mut().zip(ticket)
                && !tickets.may_go(ticket).await
            {
                break;
            }
            to_client.write_all(&bytes).await?;
            to_client.flush().await?;
        }
        to_client.shutdown().await
    };
    tokio::select! {
        biased;
        ended = requests => ended,
        ended = collect => ended,
        ended = release => ended,
    }
}

/// Each line for a monitor begins so, and the reply to an earlier command does not.
fn begins_with_a_time(reply: &[u8]) -> bool {
    matches!(reply, [b'+', b'0'..=b'9', _, _, _, _, _, _, _, _, _, b'.', ..])
}

/// Waits out a lack of descriptors. The connection sends at once, and notices a dead host.
pub(super) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener
            .accept()
            .await
            .and_then(|(stream, _)| forward::keep_alive(&stream).map(|()| stream))
        {
            Ok(stream) => return stream,
            Err(_) => sleep(timing::ACCEPT_RETRY).await,
        }
    }
}

/// Has `handle` take each connection to this port, for as long as the task runs.
pub(super) fn serve<F>(
    port: u16,
    handle: impl Fn(TcpStream) -> F + Send + 'static,
) -> Result<(), FatalError>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let listener = forward::listen(port).map_err(|error| {
        FatalError::Settings(format!(
            "cannot listen on {port}: {error}. The driver needs that port"
        ))
    })?;
    background::spawn(async move {
        loop {
            let stream = accept(&listener).await;
            background::spawn(handle(stream));
        }
    });
    Ok(())
}
