//! Carrying TCP connections to the current primary.

mod drain;
mod proxy;
mod target;

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::config::forward::{Forwarding, Pair};
use crate::core::report::Topology;
use crate::core::timing;
use crate::counters;
use crate::error::FatalError;
use crate::process;
pub use drain::drain;
pub use target::{closed_port, closed_target};

const MOST_WAITING: usize = 1024;
const MOST_CONNECTIONS: u64 = 16_384;
/// Descriptors that forwarding leaves to the health check, the peers, the page and the lease.
const RESERVED_FILES: u64 = 704;
const BUFFER: usize = 32 * 1024;

pub type Route = watch::Receiver<Topology>;

#[derive(Clone)]
pub struct Forwarder(Arc<Shared>);

struct Shared {
    route: Route,
    patience: Duration,
    /// For the connections to a primary that has a successor.
    grace: Duration,
    most: u32,
    open: Arc<Semaphore>,
    /// The connections that wait, oldest first. Dropping one's sender turns it away.
    queue: Mutex<VecDeque<oneshot::Sender<()>>>,
    closing: watch::Sender<bool>,
    complained_at: Mutex<Option<Instant>>,
}

impl Forwarder {
    pub fn start(settings: &Forwarding, route: Route, grace: Duration) -> Result<Self, FatalError> {
        let files = if settings.pairs.is_empty() { 0 } else { process::raise_file_limit() };
        let most = (files.saturating_sub(RESERVED_FILES) / 2).clamp(16, MOST_CONNECTIONS) as u32;
        let this = Self(Arc::new(Shared {
            route,
            patience: settings.patience,
            grace,
            most,
            open: Semaphore::new(most as usize).into(),
            queue: Mutex::default(),
            closing: watch::Sender::new(false),
            complained_at: Mutex::default(),
        }));
        for &pair in &settings.pairs {
            // Its connections inherit the options.
            let tuned = |listener| tune(&listener).map(|()| listener);
            let listener = listen(pair.listen).and_then(tuned).map_err(|error| {
                FatalError::Settings(format!(
                    "SLOTINIT_FORWARD: cannot listen on {}: {error}. Choose a free port",
                    pair.listen
                ))
            })?;
            tokio::spawn(this.clone().accept(listener, pair));
        }
        Ok(this)
    }

    /// Refuses new connections, so that a load balancer tries another task.
    pub fn close(&self) {
        self.0.closing.send_replace(true);
    }

    /// Gives the open connections a moment to end.
    pub async fn finish(&self) {
        self.close();
        let _ = timeout(timing::DRAIN, self.0.open.acquire_many(self.0.most)).await;
    }

    async fn accept(self, listener: TcpListener, pair: Pair) {
        let mut closing = self.0.closing.subscribe();
        loop {
            let next = async {
                let client = listener.accept().await;
                (client, self.0.open.clone().acquire_owned().await.expect("it is never closed"))
            };
            let next = tokio::select! {
                next = next => next,
                _ = closing.wait_for(|closing| *closing) => break,
            };
            match next {
                (Ok((client, _)), permit) => {
                    drop(tokio::spawn(self.clone().serve(client, pair, permit)))
                }
                (Err(_), _) => sleep(timing::ACCEPT_RETRY).await,
            }
        }
        // The kernel has already said yes to these, and closing the port would reset them.
        while let Poll::Ready(Ok((client, _))) =
            listener.poll_accept(&mut Context::from_waker(Waker::noop()))
            && let Ok(permit) = self.0.open.clone().try_acquire_owned()
        {
            tokio::spawn(self.clone().serve(client, pair, permit));
        }
    }

    async fn serve(self, mut client: TcpStream, pair: Pair, _permit: OwnedSemaphorePermit) {
        if let Err(error) = self.carry(&mut client, pair).await {
            tracing::debug!("a connection to port {} is reset: {error}", pair.listen);
        }
    }

    async fn carry(&self, client: &mut TcpStream, pair: Pair) -> io::Result<()> {
        let connected = async { timeout(self.0.patience, self.connect(pair)).await? };
        let (mut server, member) = connected.await.inspect_err(|_| counters::TURNED_AWAY.add(1))?;
        counters::FORWARDED.add(1);
        let _open = counters::OPEN.enter();
        tune(&server)?;
        if let Some(version) = pair.proxy {
            server
                .write_all(&proxy::header(version, client.peer_addr()?, client.local_addr()?))
                .await?;
        }
        // A primary that is only paused keeps its connections. One with a successor does not. A
        // reader stays for as long as its member answers.
        let is_over = |now: &Topology| match pair.reads {
            true => !now.tasks.contains(&member),
            false => now.primary.is_some_and(|primary| primary != member),
        };
        let mut route = self.0.route.clone();
        let deposed = async {
            if route.wait_for(is_over).await.is_err() {
                std::future::pending::<()>().await;
            }
            sleep(self.0.grace).await;
        };
        tokio::select! {
            carried = copy_bidirectional_with_sizes(client, &mut server, BUFFER, BUFFER) => carried?,
            () = deposed => return Err(io::Error::other("the primary has changed")),
        };
        reset_on_close(client, false).and(reset_on_close(&server, false))
    }

    /// No byte has been read from the client yet, so each failure can be tried again.
    async fn connect(&self, pair: Pair) -> io::Result<(TcpStream, IpAddr)> {
        let port = pair.target;
        let choose = |now: &Topology| if pair.reads { now.reader() } else { now.primary };
        let mut route = self.0.route.clone();
        let mut waits = None;
        loop {
            let chosen = choose(&route.borrow_and_update());
            if let Some(primary) = chosen {
                tokio::select! {
                    true = async { route.wait_for(|now| choose(now) != chosen).await.is_ok() } => continue,
                    connected = timeout(timing::EXCHANGE, TcpStream::connect((primary, port))) => {
                        match connected.map_err(io::Error::from).flatten() {
                            Ok(server) => return Ok((server, primary)),
                            Err(error) => self.complain(SocketAddr::new(primary, port), &error),
                        }
                    }
                }
            }
            let (_, place) =
                waits.get_or_insert_with(|| (counters::WAITING.enter(), self.queue_up()));
            tokio::select! {
                _ = place => return Err(io::Error::other("too many wait")),
                Ok(_) = route.changed() => {}
                () = sleep(timing::FORWARD_RETRY) => {}
            }
        }
    }

    /// Each waiting connection tries five times a second, so the log has only one failure in a while.
    fn complain(&self, target: SocketAddr, error: &io::Error) {
        let mut last = self.0.complained_at.lock().expect("a panic ends the process");
        if last.is_none_or(|last| last.elapsed() >= timing::REMIND) {
            *last = Some(Instant::now());
            tracing::warn!("forwarded connections wait, since {target} takes none: {error}");
        }
    }

    /// A client that has given up looks like one that has half closed, so the oldest makes room.
    fn queue_up(&self) -> oneshot::Receiver<()> {
        let (sender, place) = oneshot::channel();
        let mut queue = self.0.queue.lock().expect("a panic ends the process");
        queue.retain(|waiter| !waiter.is_closed());
        if queue.len() >= MOST_WAITING {
            queue.pop_front();
        }
        queue.push_back(sender);
        place
    }
}

/// On every address, of both families where the host has both.
pub fn listen(port: u16) -> io::Result<TcpListener> {
    let bind = |socket: io::Result<TcpSocket>, any: IpAddr| {
        let socket = socket?;
        socket.set_reuseaddr(true)?;
        if any.is_ipv6() {
            setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
        }
        socket.bind(SocketAddr::new(any, port))?;
        socket.listen(4096)
    };
    bind(TcpSocket::new_v6(), Ipv6Addr::UNSPECIFIED.into())
        .or_else(|_| bind(TcpSocket::new_v4(), Ipv4Addr::UNSPECIFIED.into()))
}

fn tune(stream: &impl AsFd) -> io::Result<()> {
    keep_alive(stream).and_then(|()| reset_on_close(stream, true))
}

/// Keep-alive finds a dead host, and keeps an idle connection known to Swarm's load balancer. Small
/// writes also go out at once.
pub fn keep_alive(stream: &impl AsFd) -> io::Result<()> {
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &(timing::KEEP_ALIVE.as_secs() as u32))?;
    Ok(setsockopt(stream, sockopt::TcpNoDelay, &true)?)
}

/// An orderly end would pass a cut-off answer off as whole, even when this process is killed.
fn reset_on_close(stream: &impl AsFd, reset: bool) -> io::Result<()> {
    Ok(setsockopt(stream, sockopt::Linger, &libc::linger { l_onoff: reset.into(), l_linger: 0 })?)
}
