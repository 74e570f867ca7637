//! Carrying TCP connections to the current primary.

mod connection;
mod drain;
mod end;
mod proxy;
mod relay;
mod scratch;
mod socket;
mod target;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use mio::Waker;
use mio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::background;
use crate::config::forward::{Forwarding, Pair};
use crate::core::report::Topology;
use crate::core::timing;
use crate::error::FatalError;
pub use drain::{await_last_requests, drain};
use relay::Relay;
pub use socket::{keep_alive, listen};
pub use target::{closed_port, closed_target};

pub type Route = watch::Receiver<Topology>;

#[derive(Clone)]
pub struct Forwarder {
    /// The relay holds its only receiver, until the last connection has ended.
    closer: watch::Sender<bool>,
    /// There is no relay if no port is forwarded.
    waker: Option<Arc<Waker>>,
}

impl Forwarder {
    pub fn start(
        settings: &Forwarding,
        mut route: Route,
        grace: Duration,
    ) -> Result<Self, FatalError> {
        let (closer, closing) = watch::channel(false);
        if settings.pairs.is_empty() {
            return Ok(Self { closer, waker: None });
        }
        let listeners = settings.pairs.iter().map(open_port).collect::<Result<_, _>>()?;
        let started = Relay::new(listeners, settings, route.clone(), closing, grace).and_then(
            |(relay, waker)| {
                std::thread::Builder::new().spawn(|| relay.run()).map(|_| Arc::new(waker))
            },
        );
        let waker = started.map_err(FatalError::internal("start to forward"))?;
        let this = Self { closer, waker: Some(waker.clone()) };
        background::spawn(async move {
            while route.changed().await.is_ok() {
                let _ = waker.wake();
            }
        });
        Ok(this)
    }

    /// Refuses new connections, so that a load balancer tries another task.
    pub fn close(&self) {
        self.closer.send_replace(true);
        let _ = self.waker.as_deref().map(Waker::wake);
    }

    /// Gives the open connections a moment to end.
    pub async fn finish(&self) {
        self.close();
        let _ = timeout(timing::DRAIN, self.closer.closed()).await;
    }
}

fn open_port(pair: &Pair) -> Result<TcpListener, FatalError> {
    let open = || -> io::Result<_> {
        let listener = listen(pair.listen)?.into_std()?;
        socket::tune(&listener).map(|()| TcpListener::from_std(listener))
    };
    open().map_err(|error| {
        FatalError::Settings(format!(
            "SLOTINIT_FORWARD: cannot listen on {}: {error}. Choose a free port",
            pair.listen
        ))
    })
}
