//! Connects a cluster's member to its peers, its servers and its volume.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use nix::unistd::AccessFlags;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::about::Introduction;
use super::backups::{BackupDesk, BackupService, BackupSetup};
use super::context::ChildEnv;
use super::execute::{Executor, Resources, Workload};
use super::progress::{self, Progress};
use super::run::Link;
use super::servers::{Servers, StatusSource};
use super::{TaskContext, events};
use crate::api::page::Page;
use crate::api::status::Status;
use crate::backup::ReadingSetup;
use crate::config::Cluster;
use crate::config::backup::BackupConfig;
use crate::config::secret::Secrets;
use crate::core::engine::HostNames;
use crate::core::member::{Member, MemberConfig};
use crate::core::node::Lifecycle;
use crate::core::report::{PeerReports, Report, Topology};
use crate::core::{Duty, Explanation, Policy, Reason, RunId, SeatState, backup, timing};
use crate::engines::{self, Upkeep};
use crate::error::FatalError;
use crate::net::wire::{self, Keys};
use crate::net::{Exchange, forward};
use crate::process::{Exit, User};
use crate::storage::{Freezer, Layout, Stored};
use crate::{journal, random};

/// All that was checked before the start.
pub struct Setup {
    pub driver: &'static str,
    pub fingerprint: String,
    pub settings: Cluster,
    pub secrets: Secrets,
    pub volume: PathBuf,
    pub layout: Layout,
    pub backups: Option<BackupConfig>,
    pub page: Option<Page>,
}

pub async fn run(
    setup: Setup,
    mut engine: engines::Member,
    task: &TaskContext,
) -> Result<Exit, FatalError> {
    let Setup { mut settings, secrets, .. } = setup;
    if settings.policy.is_witness {
        settings.forwarding.add_own_ports(&engine.engine().client_ports());
    }
    let traits = engine.engine().traits();
    if traits.host_names != HostNames::None {
        check_hosts_file()?;
    }
    let identity = &settings.identity;
    let introduction = Introduction::new(identity, Some(setup.fingerprint.clone()));
    let member = Member::new(MemberConfig {
        run: RunId(random::number()),
        seed: random::number(),
        name: identity.name.clone(),
        slot: identity.slot.clone(),
        policy: Policy {
            discounts_empty_votes: traits.discounts_empty_votes,
            may_import: setup.backups.is_some(),
            ..settings.policy
        },
        engine: traits.clone(),
        driver: setup.driver.to_owned(),
        fingerprint: setup.fingerprint,
        cluster: settings.name.clone(),
        stop_timeout: task.stop_timeout,
        forget_after: settings.forget_after,
        takeover_hooks: task.hooks.for_takeover(),
    });
    task.set_child_env(
        identity,
        ChildEnv { name: &identity.name, role: "standby", peers: Vec::new() },
    );
    let (own, reports) =
        watch::channel(Arc::new(member.report(Reason::Looking.explain(), Vec::new())));
    let exchange =
        Exchange::start(&settings, Keys::of(&secrets, setup.driver, &settings), reports.clone())?;
    let freezer = Freezer::new(task.supervisor.clone());
    let progress = watch::Sender::new(Progress::new());
    let owner = task.user.as_ref().map(User::owner);
    let resources =
        Rc::new(Resources { archive: engine.engine().archive()?.into(), ..Default::default() });
    let backups = setup.backups.map(|config| {
        let (driver, version, volume) = (setup.driver, traits.version, setup.volume.clone());
        BackupService::new(BackupSetup { config, driver, version, volume, owner }, task, &resources)
    });
    let backups = backups.as_ref();
    let source = Arc::new(MemberStatus {
        backups: backups.map(BackupService::desk),
        reading: ReadingSetup {
            archive: resources.archive.borrow().clone(),
            volume: setup.volume.clone(),
            owner,
        },
        cluster: settings.name.clone(),
        expected: settings.policy.expected(identity.slot.as_ref()),
        own: reports.clone(),
        progress: progress.subscribe(),
        exchange: exchange.clone(),
        freezer: freezer.clone(),
    });
    let peer_routes = Router::new().route(wire::PATH, post(answer_peer)).with_state(source.clone());
    let route = watch::Sender::default();
    engine.engine().serve_clients(&route)?;
    let servers = Servers {
        task,
        settings: &settings,
        freezer,
        source,
        peer_routes,
        route,
        page: setup.page,
    };
    let place = (setup.volume.as_path(), setup.layout, owner);
    let work = async |volume: crate::storage::Volume, commands| {
        let stored = volume.watch_inventory(move || {
            let is_copying =
                |seat: &SeatState| seat.is_running() && !seat.serves() && !seat.is_witness();
            let report = reports.borrow();
            report.reason.is_catching_up() || report.task.seats.iter().any(is_copying)
        });
        introduction.keep_measuring(&volume);
        let executor = Executor {
            task: task.clone(),
            volume,
            forwarding: settings.forwarding.clone(),
            workload: Workload::Engine(engine, exchange.clone()),
            resources,
        };
        let link = MemberLink {
            task,
            settings: &settings,
            exchange,
            own,
            progress,
            stored,
            backups,
            introduction,
        };
        let node = async |commands| super::run::run(member, link, executor, commands).await;
        BackupService::beside(backups, commands, node).await
    };
    servers.run(place, work).await
}

fn check_hosts_file() -> Result<(), FatalError> {
    nix::unistd::eaccess("/etc/hosts", AccessFlags::W_OK).map_err(|error| {
        FatalError::Settings(format!(
            "cannot write the members' names to /etc/hosts: {error}. Remove `user:` and \
             `read_only:` from the service. The engine runs as its own user all the same"
        ))
    })
}

struct MemberLink<'a> {
    task: &'a TaskContext,
    settings: &'a Cluster,
    exchange: Arc<Exchange>,
    own: watch::Sender<Arc<Report>>,
    progress: watch::Sender<Progress>,
    stored: watch::Receiver<Vec<Stored>>,
    backups: Option<&'a BackupService>,
    introduction: Introduction,
}

impl Link for MemberLink<'_> {
    type Lifecycle = Member;

    fn peers(&self) -> PeerReports {
        let repository = self.backups.map(BackupService::finding).unwrap_or_default();
        PeerReports { repository, ..self.exchange.heard() }
    }

    fn news(&self) -> Option<&Notify> {
        Some(&self.exchange.news)
    }

    fn closed_port(&self) -> Option<String> {
        let is_primary = self.own.borrow().role.leads;
        if is_primary {
            forward::closed_target(&self.settings.forwarding, self.exchange.address(false)?)
        } else {
            None
        }
    }

    fn publish(
        &mut self,
        member: &Member,
        reason: &Explanation,
        peers: &PeerReports,
        resources: &Resources,
    ) {
        let upkeep = resources.upkeep.borrow();
        let mut report = Report {
            about: Some(self.introduction.about()),
            backups: self.backups.and_then(BackupService::state),
            address: self.exchange.address(false),
            stored: self.stored.borrow().clone(),
            lease: resources.lease_number(member.folder()),
            ..member
                .report(reason.clone(), upkeep.as_ref().and_then(Upkeep::risks).unwrap_or_default())
        };
        self.progress.send_modify(|progress| {
            progress.note(&report);
            report.reason.progress = progress.copy(&report, peers);
        });
        // Beside a live cluster, a task turns healthy only once it has joined.
        let accepted = member.folder().filter(|_| report.healthy && !report.task.halted);
        events::set_home(resources, accepted, report.ready);
        let mut log_needed_from = None;
        if let Some(backups) = self.backups {
            let duty = backup::duty(member, &report, peers);
            let needed = if backups.has_room() { duty.log_needed_from } else { u64::MAX };
            log_needed_from = report.backups.as_ref().map(|_| needed);
            backups.assign(duty, reason);
        }
        if let Some(upkeep) = &*upkeep {
            upkeep.assign(member.duty(peers).map(|duty| Duty { log_needed_from, ..duty }));
        }
        let identity = &self.settings.identity;
        let seat = report.task.seats.first();
        let role = match seat {
            None => "standby",
            Some(seat) if seat.is_witness() => "witness",
            Some(_) if member.wants_primary_jobs() => "primary",
            Some(_) => "member",
        };
        let name = seat.map_or(&identity.name, |seat| &seat.name);
        let peers = peers.reports.iter().filter_map(|(report, _)| report.address).collect();
        self.task.set_child_env(identity, ChildEnv { name, role, peers });
        journal::set_member(name);
        if **self.own.borrow() != report {
            self.own.send_replace(Arc::new(report));
            self.exchange.any_news.notify_one();
        }
    }
}

struct MemberStatus {
    cluster: String,
    expected: Option<u16>,
    own: watch::Receiver<Arc<Report>>,
    progress: watch::Receiver<Progress>,
    exchange: Arc<Exchange>,
    freezer: Freezer,
    backups: Option<BackupDesk>,
    reading: ReadingSetup,
}

impl MemberStatus {
    fn report(&self) -> Arc<Report> {
        progress::correct(
            self.own.borrow().clone(),
            self.freezer.reason(),
            self.progress.borrow().gained.elapsed(),
        )
    }
}

impl StatusSource for MemberStatus {
    fn status(&self) -> Status {
        let own = (self.report(), self.progress.borrow().reported.elapsed());
        Status::new(&self.cluster, self.expected, own, self.exchange.heard())
    }

    fn route(&self) -> Topology {
        Topology::of(&self.report(), &self.exchange.heard())
    }

    fn rerouted(&self) -> Option<&Notify> {
        Some(&self.exchange.any_news)
    }

    fn reading_setup(&self) -> Option<&ReadingSetup> {
        Some(&self.reading)
    }

    fn backups(&self) -> Option<&BackupDesk> {
        self.backups.as_ref()
    }
}

async fn answer_peer(
    State(source): State<Arc<MemberStatus>>,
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
    source.exchange.await_news(&body, signature.as_bytes()).await;
    match source.exchange.answer(&body, signature.as_bytes(), source.report()) {
        Some(answer) => ([(wire::SIGNATURE, answer.signature)], answer.body).into_response(),
        None => StatusCode::UNAUTHORIZED.into_response(),
    }
}
