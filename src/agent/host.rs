//! An agent in the real world: its clock, its peers, its volume and its two servers.

use std::marker::PhantomData;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};

use super::commands::{Command, Reply};
use super::status::Status;
use super::world::{Link, World};
use super::{Agent, Config, local, routes};
use crate::decide::{Orders, Reason, RunId, Task};
use crate::drivers::Driver;
use crate::failure::Failure;
use crate::peers::wire::Keys;
use crate::peers::{Exchange, Heard, Report};
use crate::process::{Exit, Supervisor};
use crate::settings::Cluster;
use crate::settings::secret::{self, Secrets};
use crate::volume::{Local, SeatDir, Store, Stored};

/// All that was checked before the start.
pub struct Setup {
    pub driver: &'static str,
    pub settings: Cluster,
    pub secrets: Secrets,
    pub store: Store,
    pub stop_timeout: Duration,
}

type Letter = (Command, oneshot::Sender<Reply>);

/// What the servers answer from. It never waits for the agent's step.
pub(super) struct Desk {
    cluster: String,
    own: watch::Receiver<Arc<Report>>,
    pub exchange: Arc<Exchange>,
    pub commands: mpsc::Sender<Letter>,
}

impl Desk {
    pub fn report(&self) -> Arc<Report> {
        self.own.borrow().clone()
    }

    pub fn health(&self) -> Reply {
        let report = self.report();
        if report.healthy { Ok(report.reason.to_string()) } else { Err(report.reason.to_string()) }
    }

    pub fn status(&self) -> Status {
        Status::new(&self.cluster, &self.report(), &self.exchange.heard())
    }
}

pub async fn run<D: Driver<Seat = SeatDir>>(
    setup: Setup,
    driver: D,
    supervisor: &Supervisor,
) -> Result<Exit, Failure> {
    let Setup { settings, secrets, store, stop_timeout, .. } = setup;
    let config = Config {
        run: RunId(secret::random()),
        slot: settings.identity.slot.clone(),
        policy: settings.policy,
        driver: setup.driver.to_owned(),
        cluster: settings.name.clone(),
        stop_timeout,
    };
    let (own, watched) = watch::channel(Arc::new(first_report(&config, &driver)));
    let exchange = Exchange::start(
        &settings,
        Keys::new(&secrets, setup.driver, &settings.name),
        watched.clone(),
    )?;
    let (sender, commands) = mpsc::channel(8);
    let desk = Arc::new(Desk {
        cluster: settings.name,
        own: watched,
        exchange: exchange.clone(),
        commands: sender,
    });
    routes::serve(desk.clone(), settings.port).await.map_err(|error| {
        Failure::Settings(format!(
            "SLOTINIT_PORT: cannot listen on {}: {error}. Choose a free port",
            settings.port
        ))
    })?;
    local::serve(desk).map_err(Failure::internal(
        "open the local socket, which one agent in a container can have",
    ))?;

    let volume = Local::new(store);
    let stored = volume.watch_inventory();
    let link = HostLink { start: Instant::now(), exchange, own, stored, commands, replying: None };
    Agent::<Host<D>>::new(config, volume, driver, link).run(supervisor.stop_requested()).await
}

fn first_report(config: &Config, driver: &impl Driver) -> Report {
    Report {
        task: Task {
            run: config.run,
            slot: config.slot.clone(),
            seats: Vec::new(),
            ask: None,
            orders: Orders::default(),
            halted: false,
            leaving: false,
            holds_back: false,
        },
        address: None,
        engine_version: driver.version(),
        reason: Reason::Looking.explain(),
        healthy: false,
        ready: false,
        stored: Vec::new(),
    }
}

struct Host<D>(PhantomData<D>);

impl<D: Driver<Seat = SeatDir>> World for Host<D> {
    type Seat = SeatDir;
    type Volume = Local;
    type Driver = D;
    type Link = HostLink;
}

struct HostLink {
    start: Instant,
    exchange: Arc<Exchange>,
    own: watch::Sender<Arc<Report>>,
    stored: watch::Receiver<Vec<Stored>>,
    commands: mpsc::Receiver<Letter>,
    replying: Option<oneshot::Sender<Reply>>,
}

impl Link for HostLink {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn random(&self) -> u64 {
        secret::random()
    }

    fn heard(&self) -> Heard {
        self.exchange.heard()
    }

    fn publish(&self, report: Report) {
        let (address, stored) = (self.exchange.address(false), self.stored.borrow().clone());
        self.own.send_replace(Arc::new(Report { address, stored, ..report }));
    }

    fn engine_address(&self) -> Option<IpAddr> {
        self.exchange.address(true)
    }

    async fn idle(&mut self, limit: Duration) {
        let _ = tokio::time::timeout(limit, self.exchange.news.notified()).await;
    }

    fn command(&mut self) -> Option<Command> {
        let mut letters = std::iter::from_fn(|| self.commands.try_recv().ok());
        let (command, sender) = letters.find(|(_, sender)| !sender.is_closed())?;
        self.replying = Some(sender);
        Some(command)
    }

    fn reply(&mut self, reply: Reply) {
        if let Some(sender) = self.replying.take() {
            let _ = sender.send(reply);
        }
    }
}
