//! PostgreSQL under Patroni, which does every failover. `docs/postgresql.md` says what this adds.

mod api;
mod config;
mod observer;

use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;

use super::support::private::Private;
use super::support::processes::Processes;
use super::support::registered::{self, Run, not_running};
use super::support::{argv, await_engine, has, init_scripts, variables};
use super::{
    Context, Engine, EngineTraits, Handover, HostNames, Inspection, Member, Members, Peer, Profile,
    RegistryEngine, Running, StartSpec, Upkeep,
};
use crate::core::engine::numbered_host;
use crate::core::protocol::registry::RegistryOptions;
use crate::core::registry::RegistryChange;
use crate::core::{Scheme, timing};
use crate::error::{EngineError, FatalError};
use crate::net::http;
use crate::process::Exit;
use crate::storage::{SeatDir, Version};
use api::Api;
use config::Config;
use observer::{PatroniObserver, PrimaryState};

pub const PROFILE: Profile = Profile {
    name: "patroni",
    volume: "/var/lib/postgresql/data",
    user: Some("postgres"),
    scheme: Scheme::Registry(RegistryOptions {
        in_turn: false,
        majority: false,
        together: false,
        only_copies: false,
        elects: true,
    }),
    stray_folders: &["", "pgdata"],
    stray_names: &["PG_VERSION"],
    command: |line| argv::command(line, &["patroni"]),
    is_query: argv::is_query,
};

const FIRST_DATA: &str = include_str!("first_data.sh");
/// A base backup writes this file last, so the data is whole if it is there.
const CONTROL_FILE: &str = "global/pg_control";

struct Patroni {
    context: Context,
    config: Rc<Config>,
    /// PostgreSQL's major version.
    major: u32,
    api: Api,
    processes: Processes,
    run: Option<Run>,
    primary: Rc<PrimaryState>,
}

pub async fn prepare(context: Context) -> Result<Member, FatalError> {
    let folder = Private::shown(context.owner())?;
    let config = Config::read(folder, &context.argv[1..])?;
    let mut ask = Command::new("postgres");
    ask.arg("--version");
    // PostgreSQL's second number counts only fixes.
    let [major, _] = context.version(ask, "(PostgreSQL)").await?;
    Ok(Member::Registry(Box::new(Patroni {
        context,
        config: Rc::new(config),
        major,
        api: Api(http::client()?),
        processes: Processes::default(),
        run: None,
        primary: Rc::default(),
    })))
}

#[async_trait(?Send)]
impl Engine for Patroni {
    fn traits(&self) -> EngineTraits {
        EngineTraits {
            version: [self.major, 0],
            host_names: HostNames::ByNumber,
            ..EngineTraits::default()
        }
    }

    async fn can_open(
        &mut self,
        seat: &SeatDir,
        folder: &Path,
        _: Option<Version>,
    ) -> Result<(), EngineError> {
        let lock = folder.join("postmaster.pid");
        if folder != seat.data() && seat.exists(lock).await.map_err(EngineError::failed)? {
            return Err(EngineError::config(
                "a server may still use the data. Stop it, or delete postmaster.pid if it has crashed",
            ));
        }
        let version = seat.read(folder.join("PG_VERSION")).await.map_err(EngineError::failed)?;
        let version = version.as_deref().unwrap_or_default().trim();
        if version.is_empty() || version == self.major.to_string() {
            return Ok(());
        }
        Err(EngineError::Config(format!(
            "the data is PostgreSQL {version}'s. Use an image of that version"
        )))
    }

    async fn inspect(&mut self, seat: &SeatDir) -> Result<Inspection, EngineError> {
        Ok(registered::inspection(has(seat, CONTROL_FILE).await?))
    }

    async fn create(&mut self, seat: &SeatDir) -> Result<(), EngineError> {
        let Some(password) = variables::get("POSTGRES_PASSWORD")? else {
            return Err(EngineError::config(
                "the superuser needs a password. Set POSTGRES_PASSWORD_FILE",
            ));
        };
        let database = variables::get("POSTGRES_DB")?.unwrap_or(self.config.superuser.clone());
        let mut script = init_scripts::command(FIRST_DATA);
        script.env("PGDATA", seat.data()).env("PGHOST", &*self.config.folder);
        script.env("POSTGRES_USER", &self.config.superuser).env("POSTGRES_DB", database);
        script.env("POSTGRES_PASSWORD", password);
        self.context.finish("initdb or an init script", script, seat).await
    }

    async fn start(&mut self, seat: &SeatDir, spec: &StartSpec) -> Result<Running, EngineError> {
        let run = Run::begin(&self.context, seat, spec)?;
        if spec.mode.begins_epoch() && !has(seat, CONTROL_FILE).await? {
            let why = "the first data is gone. Run `slotinit discard`";
            return Err(EngineError::BadData(why.into()));
        }
        let holds_back = !spec.mode.begins_epoch();
        self.config.write(&run, holds_back)?;
        let mut command = self.context.program();
        command.arg(&*self.config.folder).env_remove(config::USERS_SETTINGS);
        self.processes.start(&self.context, seat, command)?;
        self.run = Some(run.clone());
        self.primary = Rc::default();
        Ok(self.processes.running(PatroniObserver {
            run,
            config: self.config.clone(),
            api: self.api.clone(),
            primary: self.primary.clone(),
            holds_back,
            positions: None,
        }))
    }

    async fn open(&mut self) -> Result<Option<Upkeep>, EngineError> {
        Ok(None)
    }

    async fn stop(&mut self, limit: Duration) -> Result<Option<Exit>, EngineError> {
        self.run = None;
        self.processes.stop(&self.context, limit).await
    }

    fn note_members(&mut self, members: &Members) {
        if let Some(run) = &mut self.run {
            run.note_members(members);
        }
    }

    fn handover(&mut self) -> Option<&mut dyn Handover> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl RegistryEngine for Patroni {
    /// The members find each other through etcd, so Patroni need not be told.
    async fn apply(&mut self, _: RegistryChange) -> Result<(), EngineError> {
        Ok(())
    }
}

#[async_trait(?Send)]
impl Handover for Patroni {
    async fn hand_over(&mut self, successor: &Peer, _: &[Peer]) -> Result<(), EngineError> {
        let run = self.run.as_ref().ok_or_else(not_running)?;
        let request = self.switch_over(run, run.number_of(successor)?);
        let still_leads =
            async || self.api.state(run.spec.address).await.is_ok_and(|(leads, _)| leads);
        registered::hand_over(request, still_leads).await
    }
}

impl Patroni {
    /// Only a synchronous replica is sure to have every commit, so any other first becomes one.
    async fn switch_over(&self, run: &Run, successor: u32) -> Result<(), EngineError> {
        let body = json!({"leader": run.host(), "candidate": numbered_host(successor)});
        let synchronous = self.primary.synchronous.borrow().clone();
        if synchronous.is_empty() || synchronous.contains(&successor) {
            return self.api.change(run, Method::POST, "switchover", body).await;
        }
        let mut is_set_up = self.primary.is_set_up.lock().await;
        *is_set_up = false;
        self.api.raise_count(run).await?;
        // Patroni refuses until then.
        await_engine("the heir is synchronous", timing::STATEMENT, async || {
            Ok(self.api.change(run, Method::POST, "switchover", body.clone()).await.is_ok())
        })
        .await
    }
}
