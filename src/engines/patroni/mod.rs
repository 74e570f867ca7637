//! PostgreSQL under Patroni, which does every failover. `docs/postgresql.md` says what this adds.

mod config;

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::process::Command;

use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::numbered::{Numbered, ProbeResult, Run, Start, Steps};
use super::private::Private;
use super::{Context, Profile, argv, await_engine, has, host_name, init_scripts, variables};
use crate::core::Scheme;
use crate::core::numbered::RegistryOptions;
use crate::core::timing;
use crate::error::FatalError;
use crate::net::{hosts, http};
use crate::storage::{SeatDir, Version};
use config::{API_PORT, Config};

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
const NODE_COUNT: &str = "synchronous_node_count";
/// Holds the user's count while a handover has raised it, for whichever member leads next.
const USUAL_COUNT: &str = "slotinit_usual_node_count";
const LARGEST_ANSWER: usize = 1 << 20;
/// A replica whose replay is this far behind is catching up.
const MOST_LAG: u64 = 16 << 20;

/// The timeline, and how far the log reaches, if that is known.
type Position = Option<(u64, u64)>;

pub struct Patroni {
    config: Config,
    /// PostgreSQL's major version.
    major: u32,
    client: Client,
    holds_back: bool,
    /// The members' positions, this one's first, and since when they have stood there.
    standing: Option<(Vec<Position>, Instant)>,
    /// It has done a new primary's chores.
    has_settled: bool,
    /// The replicas that a commit waits for.
    synchronous: Vec<u32>,
}

impl Patroni {
    pub async fn prepare(context: Context) -> Result<Numbered<Self>, FatalError> {
        let folder = Private::shown(context.owner())?;
        let config = Config::read(folder, &context.argv[1..]).map_err(FatalError::Settings)?;
        let mut ask = Command::new("postgres");
        ask.arg("--version");
        // PostgreSQL's second number counts only fixes.
        let [major, _] = context.version(ask, "(PostgreSQL)").await?;
        let client = http::client()?;
        let this = Self {
            config,
            major,
            client,
            holds_back: false,
            standing: None,
            has_settled: false,
            synchronous: Vec::new(),
        };
        Ok(Numbered::new(context, [major, 0], this))
    }

    async fn change(
        &self,
        run: &Run,
        method: Method,
        path: &str,
        body: Value,
    ) -> Result<(), String> {
        let (name, password) = config::accounts(run).swap_remove(0);
        let request =
            self.client.request(method, url(run.launch.address, path)).timeout(timing::HANDOVER);
        match send(request.basic_auth(name, Some(password)).body(body.to_string())).await? {
            (status, _) if status.is_success() => Ok(()),
            (status, text) => Err(format!("Patroni answers {status}: {}", text.trim())),
        }
    }

    /// Whether it is the primary and has the leader's key, and what it says of itself.
    async fn state(&self, address: IpAddr) -> Result<(bool, Value), String> {
        let (status, text) = send(self.client.get(url(address, "primary"))).await?;
        Ok((status.is_success(), serde_json::from_str(&text).map_err(|it| it.to_string())?))
    }

    /// An etcd that has lost its keys would let the first member lead, however far behind.
    async fn may_race(&mut self, run: &Run, own: &Value) -> Result<bool, String> {
        if send(self.client.get(url(run.launch.address, "config"))).await?.0.is_success() {
            return Ok(true);
        }
        let mut positions = vec![position(own)];
        for number in run.members().filter(|number| *number != run.number) {
            let state = match hosts::address(&host_name(number)) {
                Some(address) => self.state(address).await.ok(),
                None => None,
            };
            positions.push(state.and_then(|(_, state)| position(&state)));
        }
        // A member that is still replaying its log does not know how far that reaches.
        self.standing.take_if(|(before, _)| *before != positions);
        let (positions, since) = self.standing.get_or_insert((positions, Instant::now()));
        Ok(since.elapsed() >= timing::REPLAY && is_freshest(positions[0], &positions[1..]))
    }

    async fn settings(&self, run: &Run) -> Result<Value, String> {
        let (_, text) = send(self.client.get(url(run.launch.address, "config"))).await?;
        serde_json::from_str(&text).map_err(|it| it.to_string())
    }

    async fn restore_count(&self, run: &Run) -> Result<(), String> {
        let Some(usual) = self.settings(run).await?[USUAL_COUNT].get(0).cloned() else {
            return Ok(());
        };
        let restored = json!({NODE_COUNT: usual, USUAL_COUNT: null});
        self.change(run, Method::PATCH, "config", restored).await
    }

    async fn make_accounts(&self, run: &Run) -> Result<(), String> {
        let Config { folder, superuser, .. } = &self.config;
        folder.write("accounts.sql", config::accounts_script(run)).map_err(|it| it.to_string())?;
        let mut psql = Command::new("psql");
        psql.args([
            "--no-psqlrc",
            "--quiet",
            "--set=ON_ERROR_STOP=1",
            "--set=VERBOSITY=terse",
            "--file",
        ]);
        psql.arg(folder.join("accounts.sql"))
            .env("PGUSER", superuser)
            .env("PGDATABASE", "postgres");
        run.tool(psql, timing::STATEMENT).await.map(drop)
    }
}

fn url(address: IpAddr, path: &str) -> String {
    format!("http://{}/{path}", SocketAddr::new(address, API_PORT))
}

async fn send(request: RequestBuilder) -> Result<(StatusCode, String), String> {
    let response = request.send().await.map_err(http::root_cause)?;
    let status = response.status();
    let body = http::body(response, LARGEST_ANSWER).await.map_err(http::root_cause)?;
    Ok((status, String::from_utf8_lossy(&body.unwrap_or_default()).into_owned()))
}

fn position(state: &Value) -> Position {
    let ends = ["location", "received_location", "replayed_location"];
    let end = ends.iter().filter_map(|name| state["xlog"][name].as_u64()).max()?;
    Some((state["timeline"].as_u64()?, end)).filter(|_| state["state"] == "running")
}

/// A synchronous commit is on two members, so all but one must have been compared.
fn is_freshest(own: Position, others: &[Position]) -> bool {
    let unknown = others.iter().filter(|position| position.is_none()).count();
    own.is_some() && unknown <= 1 && others.iter().all(|position| *position <= own)
}

impl Steps for Patroni {
    /// A base backup writes this file last.
    async fn is_whole(&self, seat: &SeatDir) -> Result<bool, String> {
        has(seat, "global/pg_control").await
    }

    async fn can_open(
        &mut self,
        seat: &SeatDir,
        folder: &Path,
        _: Option<Version>,
    ) -> Result<(), String> {
        let lock = folder.join("postmaster.pid");
        if folder != seat.data() && seat.exists(lock).await.map_err(|error| error.to_string())? {
            return Err("a server may still use the data. Stop it, or delete postmaster.pid if it has crashed".into());
        }
        let mark = seat.read(folder.join("PG_VERSION")).await.map_err(|error| error.to_string())?;
        match mark.as_deref().map(str::trim).filter(|theirs| !theirs.is_empty()) {
            Some(theirs) if theirs != self.major.to_string() => {
                Err(format!("the data is PostgreSQL {theirs}'s. Use an image of that version"))
            }
            _ => Ok(()),
        }
    }

    async fn initialise(&mut self, context: &Context, seat: &SeatDir) -> Result<(), String> {
        let password = variables::get("POSTGRES_PASSWORD")?;
        let password =
            password.ok_or("the superuser needs a password. Set POSTGRES_PASSWORD_FILE")?;
        let database = variables::get("POSTGRES_DB")?.unwrap_or(self.config.superuser.clone());
        let mut script = init_scripts::command(FIRST_DATA);
        script.env("PGDATA", seat.data()).env("PGHOST", &*self.config.folder);
        script.env("POSTGRES_USER", &self.config.superuser).env("POSTGRES_DB", database);
        script.env("POSTGRES_PASSWORD", password);
        context.finish("initdb or an init script", script, seat).await
    }

    async fn command(&mut self, run: &Run) -> Result<Command, String> {
        if run.launch.join.is_none() && !self.is_whole(&run.seat).await? {
            return Err("the first data is gone. Run `slotinit discard`".into());
        }
        self.holds_back = matches!(run.start, Start::Join | Start::Resume);
        (self.standing, self.has_settled) = (None, false);
        self.config.write(run, self.holds_back)?;
        let mut command = run.context.program();
        command.arg(&*self.config.folder).env_remove(config::USERS_SETTINGS);
        Ok(command)
    }

    async fn probe(&mut self, run: &Run) -> Result<ProbeResult, String> {
        let Ok((has_key, state)) = self.state(run.launch.address).await else {
            return Ok(ProbeResult { leads: Some(false), ..ProbeResult::default() });
        };
        if self.holds_back && self.may_race(run, &state).await? {
            self.config.write(run, false)?;
            self.change(run, Method::POST, "reload", json!({})).await?;
            self.holds_back = false;
        }
        // It has the key a moment before its promotion is done.
        let leads = has_key && state["xlog"]["location"].is_u64();
        if leads && !self.has_settled {
            let made = self.make_accounts(run).await;
            made.inspect_err(|why| tracing::warn!("cannot make the replicas' account: {why}"))?;
        }
        self.has_settled = leads && (self.has_settled || self.restore_count(run).await.is_ok());
        let replicas = state["replication"].as_array().into_iter().flatten();
        let waited_for =
            replicas.filter(|it| it["sync_state"] == "sync" || it["sync_state"] == "quorum");
        let number =
            |it: &Value| run.members().find(|number| it["application_name"] == host_name(*number));
        self.synchronous = waited_for.filter_map(number).collect();
        let place = |name: &str| state["xlog"][name].as_u64().unwrap_or(0);
        let lags = place("replayed_location") + MOST_LAG < place("received_location");
        let serves = leads || state["replication_state"] == "streaming";
        Ok(ProbeResult { serves, synced: !lags && !self.holds_back, leads: Some(leads) })
    }

    fn preferred_successor(&self) -> Option<u32> {
        self.synchronous.first().copied()
    }

    /// Only a synchronous replica is sure to have every commit, so another heir first becomes one.
    async fn hand_over(&mut self, run: &Run, successor: u32) -> Result<(), String> {
        let switch = json!({"leader": run.host(), "candidate": host_name(successor)});
        if self.synchronous.is_empty() || self.synchronous.contains(&successor) {
            return self.change(run, Method::POST, "switchover", switch).await;
        }
        let settings = self.settings(run).await?;
        let usual = settings.get(USUAL_COUNT).cloned().unwrap_or(json!([settings[NODE_COUNT]]));
        let raised = json!({NODE_COUNT: run.members().count(), USUAL_COUNT: usual});
        self.has_settled = false;
        self.change(run, Method::PATCH, "config", raised).await?;
        // Patroni refuses until then.
        await_engine("the heir is synchronous", timing::STATEMENT, async || {
            Ok(self.change(run, Method::POST, "switchover", switch.clone()).await.is_ok())
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_freshest_of_all_but_one_may_race() {
        let (old, new, diverged) = (Some((2, 5)), Some((2, 9)), Some((1, 20)));
        assert!(is_freshest(new, &[old, None]) && is_freshest(old, &[diverged, old]));
        assert!(!is_freshest(old, &[new, None]) && !is_freshest(diverged, &[old, None]));
        assert!(!is_freshest(new, &[None, None]) && !is_freshest(None, &[None]));
    }
}
