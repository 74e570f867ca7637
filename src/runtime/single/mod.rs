//! Connects a task of `single` to the service's other tasks, its servers and its volume.

mod callers;
mod other_tasks;
mod program;
mod status;

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Notify, watch};

use super::about::Introduction;
use super::backups::{BackupService, BackupSetup};
use super::context::ChildEnv;
use super::execute::{Executor, Resources, Workload};
use super::run::Link;
use super::servers::Servers;
use super::{TaskContext, events};
use crate::api::page::Page;
use crate::config::Cluster;
use crate::config::backup::BackupConfig;
use crate::config::target::Target;
use crate::core::single::{OtherTasks, Single, SingleConfig, SingleReport, SingleState};
use crate::core::{Explanation, Reason, RunId};
use crate::error::FatalError;
use crate::net::forward;
use crate::process::Exit;
use crate::random;
use crate::storage::{Freezer, Layout, Volume};
use callers::Callers;
use other_tasks::Seen;
use program::Probe;
pub(super) use program::Program;
use status::{Own, SingleStatus};

/// Its name in the backups.
pub const DRIVER: &str = "single";

pub struct Setup {
    pub argv: Vec<OsString>,
    pub settings: Cluster,
    pub volume: PathBuf,
    pub ready: Option<Target>,
    pub backups: Option<BackupConfig>,
    pub page: Option<Page>,
}

pub async fn run(
    Setup { argv, settings, volume: root, ready, backups, page }: Setup,
    task: &TaskContext,
) -> Result<Exit, FatalError> {
    let identity = &settings.identity;
    let introduction = Introduction::new(identity, None);
    let forwarded = settings.forwarding.pairs.first();
    let probe = match ready {
        Some(target) => Some(Probe { target, goes_on: true }),
        None => forwarded.map(|pair| Probe {
            target: Target::Tcp { host: Ipv4Addr::LOCALHOST.to_string(), port: pair.target },
            goes_on: false,
        }),
    };
    let config = SingleConfig {
        run: RunId(random::number()),
        cluster: settings.name.clone(),
        name: identity.name.clone(),
        slot: identity.slot.clone(),
        volume: root.display().to_string(),
        is_shared: false,
        may_move: identity.service.is_some() && settings.storage.is_none(),
        bootstrap: settings.policy.bootstrap,
        has_peers: !settings.peers.is_empty(),
        probe: probe.as_ref().map(|probe| probe.target.to_string()),
        stop_timeout: task.stop_timeout,
        takeover_hooks: task.hooks.for_takeover(),
    };
    task.set_child_env(
        identity,
        ChildEnv { name: &identity.name, role: "standby", peers: Vec::new() },
    );
    let report = Single::new(config.clone()).report(Reason::Looking.explain());
    let own = watch::Sender::new(Own { report, healthy: false, route: None, holder: None });
    let callers = Callers::default();
    let seen = other_tasks::watch(&settings, own.subscribe(), callers.clone())?;
    let freezer = Freezer::new(task.supervisor.clone());
    let resources = Rc::default();
    let backups = backups.map(|config| {
        let volume = root.clone();
        let setup = BackupSetup { config, driver: DRIVER, version: [0, 0], volume, owner: None };
        BackupService::new(setup, task, &resources)
    });
    let backups = backups.as_ref();
    let source = Arc::new(SingleStatus {
        backups: backups.map(BackupService::desk),
        own: own.subscribe(),
        seen: seen.clone(),
        callers,
        freezer: freezer.clone(),
        forwards: forwarded.is_some(),
    });
    let servers = Servers {
        route: Default::default(),
        task,
        settings: &settings,
        freezer,
        source: source.clone(),
        peer_routes: source.peer_routes(),
        page,
    };
    let work = async |volume: Volume, commands| {
        let single = Single::new(SingleConfig { is_shared: volume.is_shared(), ..config });
        introduction.keep_measuring(&volume);
        let executor = Executor {
            task: task.clone(),
            volume,
            forwarding: settings.forwarding.clone(),
            workload: Workload::Program(Program { task: task.clone(), argv, probe, child: None }),
            resources,
        };
        let link = SingleLink { task, settings: &settings, own, seen, backups, introduction };
        let node = async |commands| super::run::run(single, link, executor, commands).await;
        BackupService::beside(backups, commands, node).await
    };
    servers.run((&root, Layout::Whole, None), work).await
}

struct SingleLink<'a> {
    task: &'a TaskContext,
    settings: &'a Cluster,
    own: watch::Sender<Own>,
    seen: watch::Receiver<Seen>,
    backups: Option<&'a BackupService>,
    introduction: Introduction,
}

impl Link for SingleLink<'_> {
    type Lifecycle = Single;

    fn peers(&self) -> OtherTasks {
        let repository = self.backups.map(BackupService::finding).unwrap_or_default();
        OtherTasks { repository, ..self.seen.borrow().now() }
    }

    /// A standby reads the lease in each round, so its rounds are always short.
    fn news(&self) -> Option<&Notify> {
        None
    }

    fn closed_port(&self) -> Option<String> {
        forward::closed_target(&self.settings.forwarding, self.seen.borrow().tasks.own_address)
    }

    fn publish(
        &mut self,
        single: &Single,
        reason: &Explanation,
        peers: &OtherTasks,
        resources: &Resources,
    ) {
        let report = SingleReport {
            lease: resources.lease_number(single.folder()),
            about: Some(self.introduction.about()),
            ..single.report(reason.clone())
        };
        let runs = matches!(report.state, SingleState::Starting | SingleState::Serving);
        events::set_home(resources, single.folder(), runs);
        let role = if runs { "primary" } else { "standby" };
        let peers = peers.listed.iter().map(|(address, _)| *address).collect();
        self.task
            .set_child_env(&self.settings.identity, ChildEnv { name: &report.name, role, peers });
        self.backups.iter().for_each(|backups| backups.assign(single.backup_duty(), reason));
        self.own.send_replace(Own {
            report,
            healthy: single.is_healthy,
            route: single.route,
            holder: single.holder.clone(),
        });
    }
}
