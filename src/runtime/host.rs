//! A member of a cluster in the real world: its clock, its peers and its volume.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use nix::unistd::AccessFlags;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::answer::{self, Clocks, Present};
use super::commands::{Command, Reply};
use super::front::{CommandQueue, Servers, StatusSource};
use super::world::{ChildEnv, Hands, Link, World};
use super::{Agent, Config, TaskContext};
use crate::api::status::Status;
use crate::config::Cluster;
use crate::config::forward::Forwarding;
use crate::config::secret::Secrets;
use crate::core::primary::{Role, destination};
use crate::core::timing;
use crate::core::{EndedEngines, OperatorOrders, Policy, Reason, RunId, SeatId, TaskState};
use crate::engines::Driver;
use crate::error::FatalError;
use crate::net::forward;
use crate::net::wire::{self, Keys};
use crate::net::{Exchange, PeerReports, Report, hosts};
use crate::process::{Exit, Supervisor, User};
use crate::random;
use crate::storage::{Freezer, Layout, Mounted, SeatDir, Stored};

/// All that was checked before the start.
pub struct Setup {
    pub driver: &'static str,
    pub fingerprint: String,
    pub settings: Cluster,
    pub secrets: Secrets,
    pub volume: PathBuf,
    pub layout: Layout,
}

struct MemberDesk {
    cluster: String,
    expected: Option<u16>,
    own: watch::Receiver<Arc<Report>>,
    clocks: watch::Receiver<Clocks>,
    supervisor: Supervisor,
    exchange: Arc<Exchange>,
    freezer: Freezer,
}

impl MemberDesk {
    fn present(&self) -> Present {
        self.clocks.borrow().present(self.supervisor.has_main(), self.freezer.reason())
    }

    fn report(&self) -> Arc<Report> {
        answer::correct(self.own.borrow().clone(), &self.present())
    }
}

impl StatusSource for MemberDesk {
    fn status(&self) -> Status {
        let own = (self.report(), self.present().since_report);
        Status::new(&self.cluster, self.expected, own, self.exchange.heard())
    }

    fn route(&self) -> Option<IpAddr> {
        let mut heard = self.exchange.heard();
        heard.reports.push((self.report(), Duration::ZERO));
        let run = destination(&heard.candidates())?.task.run;
        heard.reports.iter().find(|(report, _)| report.task.run == run)?.0.address
    }

    fn rerouted(&self) -> Option<&Notify> {
        Some(&self.exchange.any_news)
    }
}

pub async fn run<D: Driver<Seat = SeatDir>>(
    setup: Setup,
    driver: D,
    kit: &TaskContext,
) -> Result<Exit, FatalError> {
    let Setup { settings, secrets, .. } = setup;
    let supervisor = &kit.supervisor;
    let config = Config {
        run: RunId(random::number()),
        slot: settings.identity.slot.clone(),
        policy: Policy { discounts_empty_votes: driver.discounts_empty_votes(), ..settings.policy },
        driver: setup.driver.to_owned(),
        fingerprint: setup.fingerprint,
        cluster: settings.name.clone(),
        name: settings.identity.name.clone(),
        stop_timeout: kit.stop_timeout,
    };
    if config.policy.options().is_some() || driver.host(SeatId(0), &config.name).is_some() {
        nix::unistd::eaccess("/etc/hosts", AccessFlags::W_OK).map_err(|error| {
            FatalError::Settings(format!(
                "cannot write the members' names to /etc/hosts: {error}. Remove `user:` and \
                 `read_only:` from the service. The engine runs as its own user all the same"
            ))
        })?;
    }
    kit.describe(ChildEnv {
        name: &config.name,
        slot: config.slot.as_ref(),
        role: "standby",
        peers: Vec::new(),
    });
    let (own, watched) = watch::channel(Arc::new(first_report(&config, &driver)));
    let keys = Keys::new(&secrets, setup.driver, &settings.name);
    let exchange = Exchange::start(&settings, keys, watched.clone())?;
    let freezer = Freezer::new(supervisor.clone());
    let (clocks, watched_clocks) = watch::channel(Clocks::new());
    let desk = Arc::new(MemberDesk {
        cluster: settings.name.clone(),
        expected: config.policy.expected(config.slot.as_ref()),
        own: watched,
        clocks: watched_clocks,
        supervisor: supervisor.clone(),
        exchange: exchange.clone(),
        freezer: freezer.clone(),
    });
    let peer_routes = Router::new().route(wire::PATH, post(answer_peer)).with_state(desk.clone());
    let front = Servers { kit, settings: &settings, freezer, desk, peer_routes };
    let place = (setup.volume.as_path(), setup.layout, kit.user.as_ref().map(User::owner));
    front
        .run(place, async |volume, mailbox| {
            let reports = own.subscribe();
            let stored = volume.watch_inventory(move || {
                reports.borrow().task.seats.iter().any(|it| it.is_running() && !it.serves())
            });
            let forwarding = settings.forwarding.clone();
            let link = HostLink {
                start: Instant::now(),
                exchange,
                own,
                clocks,
                stored,
                mailbox,
                forwarding,
            };
            let agent = Agent::<Host<D>>::new(config, volume, driver, link, kit.clone());
            agent.run(supervisor.stop_requested()).await
        })
        .await
}

async fn answer_peer(
    State(desk): State<Arc<MemberDesk>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let Some(signature) = headers.get(wire::SIGNATURE) else {
        return StatusCode::UNAUTHORIZED.into_response();
    };
    let body =
        match timeout(timing::EXCHANGE, axum::body::to_bytes(body, wire::LARGEST_QUESTION)).await {
            Ok(Ok(body)) => body,
            Ok(Err(_)) => return StatusCode::PAYLOAD_TOO_LARGE.into_response(),
            Err(_) => return StatusCode::REQUEST_TIMEOUT.into_response(),
        };
    match desk.exchange.answer(&body, signature.as_bytes(), desk.report()) {
        Some(answer) => ([(wire::SIGNATURE, answer.signature)], answer.body).into_response(),
        None => StatusCode::UNAUTHORIZED.into_response(),
    }
}

fn first_report(config: &Config, driver: &impl Driver) -> Report {
    Report {
        task: TaskState {
            run: config.run,
            slot: config.slot.clone(),
            seats: Vec::new(),
            proposal: None,
            orders: OperatorOrders::default(),
            halted: false,
            leaving: false,
            holds_back: false,
            gone: EndedEngines::default(),
        },
        address: None,
        engine_version: driver.version(),
        reason: Reason::Looking.explain(),
        healthy: false,
        ready: false,
        stored: Vec::new(),
        role: Role::default(),
        lease: None,
        risks: Vec::new(),
    }
}

struct Host<D>(PhantomData<D>);

impl<D: Driver<Seat = SeatDir>> World for Host<D> {
    type Seat = SeatDir;
    type Volume = Mounted;
    type Driver = D;
    type Link = HostLink;
    type Hands = TaskContext;
}

struct HostLink {
    start: Instant,
    exchange: Arc<Exchange>,
    own: watch::Sender<Arc<Report>>,
    clocks: watch::Sender<Clocks>,
    stored: watch::Receiver<Vec<Stored>>,
    mailbox: CommandQueue,
    forwarding: Forwarding,
}

impl Link for HostLink {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn random(&self) -> u64 {
        random::number()
    }

    fn heard(&self) -> PeerReports {
        self.exchange.heard()
    }

    fn publish(&self, report: Report) {
        let (address, stored) = (self.exchange.address(false), self.stored.borrow().clone());
        let report = Report { address, stored, ..report };
        self.clocks.send_modify(|clocks| clocks.note(&report));
        self.own.send_replace(Arc::new(report));
        self.exchange.any_news.notify_one();
    }

    fn engine_address(&self) -> Option<IpAddr> {
        self.exchange.address(true)
    }

    fn ask_at(&self, addresses: &[IpAddr]) {
        addresses.iter().for_each(|address| self.exchange.meet(*address));
    }

    fn closed_target(&self) -> Option<String> {
        forward::closed_target(&self.forwarding, self.exchange.address(false)?)
    }

    fn name_hosts(&self, names: &BTreeMap<String, Option<IpAddr>>) -> std::io::Result<()> {
        hosts::keep(names)
    }

    async fn idle(&mut self, limit: Duration) {
        // A stopping agent takes no commands, so one that waits must not wake it again and again.
        let listens = !self.own.borrow().task.leaving;
        let limit = if limit == timing::STEADY { crate::ticks::until_tick(limit) } else { limit };
        tokio::select! {
            _ = timeout(limit, self.exchange.news.notified()) => {}
            () = self.mailbox.arrival(), if listens => {}
        }
    }

    async fn drain(&self, notice: Duration) {
        forward::drain(&self.forwarding, notice).await;
    }

    fn command(&mut self) -> Option<Command> {
        self.mailbox.command()
    }

    fn reply(&mut self, reply: Reply) {
        self.mailbox.reply(reply);
    }
}
