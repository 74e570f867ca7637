//! One run of the server, and the agent's work beside it.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::access::{STREAMS_USER, SYSTEM_USER};
use super::compare::Comparison;
use super::config::{Config, Member};
use super::inspector::{self, Findings, Latest};
use super::replicas::NO_MEMBER;
use super::survey::{Clients, Logins, peer_id};
use super::wire::Login;
use super::witness::Witness;
use super::{relay, upkeep};
use crate::core::timing;
use crate::engines::Upkeep;
use crate::engines::numbered::{ProbeResult, Run};
use crate::storage::Version;

pub struct Server {
    host: String,
    logins: Logins,
    clients: Clients,
    witness: Option<Witness>,
    started: Instant,
    /// A race in the start of a 2.10 server can drop every Raft message that it sends, for as long
    /// as it runs. It then neither votes nor catches up, though its health check may pass.
    can_be_mute: bool,
    /// The last probe has shown the sign of that.
    pub may_hang: bool,
    /// Why it was last found not ready, or not synced.
    complaint: String,
    members: watch::Sender<usize>,
    is_open: watch::Sender<bool>,
    relay_listens: watch::Receiver<bool>,
    latest: Latest,
    _tasks: JoinSet<()>,
}

impl Server {
    pub fn new(
        run: &Run,
        version: Version,
        config: &Config,
        member: &Member,
        witness: Option<Witness>,
    ) -> Self {
        let login = |user, password: &String| Login {
            address: SocketAddr::new(run.launch.address, config.port),
            websocket: config.websocket,
            user,
            password: password.clone(),
        };
        let logins = Logins {
            system: login(SYSTEM_USER, &member.keys.system),
            streams: login(STREAMS_USER, &member.keys.streams),
        };
        let (members, count) = watch::channel(run.members().count());
        let (is_open, opened) = watch::channel(false);
        let (listens, relay_listens) = watch::channel(false);
        let (found, latest) = watch::channel(None);
        let mut tasks = JoinSet::new();
        let token = member.relay.to_owned();
        tasks.spawn(relay::serve(logins.streams.clone(), token, count.clone(), listens));
        tasks.spawn(inspector::inspect(logins.clone(), run.host(), count, opened, found));
        Self {
            host: run.host(),
            clients: Clients::new(&logins),
            logins,
            witness,
            started: Instant::now(),
            can_be_mute: version == [2, 10],
            may_hang: false,
            complaint: String::new(),
            members,
            is_open,
            relay_listens,
            latest,
            _tasks: tasks,
        }
    }

    pub async fn probe(&mut self, run: &Run) -> Result<ProbeResult, String> {
        let members = run.members().count();
        self.members.send_if_modified(|old| std::mem::replace(old, members) != members);
        self.may_hang = false;
        if let Some(witness) = &mut self.witness {
            witness.tend(run)?;
        }
        let obstacle = match self.clients.monitor("JSZ").await {
            Ok(state) if state["meta_cluster"]["leader"].as_str().is_none_or(str::is_empty) => {
                self.may_hang = self.can_be_mute && self.reaches_majority(&state).await;
                Some("JetStream has no leader".into())
            }
            Ok(_) => self.obstacle(),
            // The port opens only once the streams are read, which can take long.
            Err(error) if error.kind() == ErrorKind::ConnectionRefused && !run.is_open => {
                Some("it takes no clients yet".into())
            }
            Err(error) => {
                self.complain(format!("the server does not answer: {error}"));
                return Err(error.to_string());
            }
        };
        if let Some(why) = obstacle {
            self.complain(format!("the server is not ready: {why}"));
            return Ok(ProbeResult::default());
        }
        let shortfall = if run.is_open { None } else { self.shortfall().await };
        if let Some(why) = &shortfall {
            self.complain(format!("the server is not synced: {why}"));
        } else {
            self.complaint.clear();
        }
        if run.launch.registry.entries.values().filter(|place| place.counts).count() > 1 {
            self.retire_witness(run).await?;
        }
        Ok(ProbeResult { serves: true, synced: shortfall.is_none(), leads: None })
    }

    fn complain(&mut self, complaint: String) {
        if complaint != self.complaint {
            tracing::info!("{complaint}");
            self.complaint = complaint;
        }
    }

    /// Whether it has routes to enough servers for an election.
    async fn reaches_majority(&mut self, state: &Value) -> bool {
        let size = state["meta_cluster"]["cluster_size"].as_u64();
        let others = self.clients.other_servers().await.ok();
        size.zip(others).is_some_and(|(size, others)| 2 * (others.len() as u64 + 1) > size)
    }

    /// Why a client would not be served, although JetStream has a leader.
    fn obstacle(&self) -> Option<String> {
        if !*self.relay_listens.borrow() {
            return Some("nothing takes the requests for new streams".into());
        }
        let findings = self.latest.borrow().clone()?;
        let stream = self.damaged_stream(&findings)?;
        Some(format!("its copy of the stream {stream} has lost messages"))
    }

    fn damaged_stream<'a>(&self, findings: &'a Findings) -> Option<&'a str> {
        let damage = findings.lasting.iter().find(|it| it.is_damage && it.host == self.host);
        damage.map(|damage| damage.stream.as_str())
    }

    async fn shortfall(&mut self) -> Option<String> {
        let health = match self.clients.monitor("HEALTHZ").await {
            Ok(health) => health,
            Err(error) => return Some(error.to_string()),
        };
        if health["status"] != "ok" {
            let why = health["error"].as_str().unwrap_or("its health check fails");
            self.may_hang = why.contains("not current with the meta leader");
            return Some(why.into());
        }
        let findings = self.latest.borrow().clone();
        let comparison = findings.as_ref().map(|findings| &findings.comparison);
        let Some((cluster, comparison)) =
            comparison.and_then(|it| Some((it.later.cluster.as_ref()?, it)))
        else {
            return Some("its streams have not been compared yet".into());
        };
        let own = cluster.followers.iter().find(|follower| follower.peer == peer_id(&self.host));
        let silence = Duration::from_nanos(own.map_or(0, |own| own.active));
        let is_heard = !silence.is_zero() && silence < self.started.elapsed();
        if self.can_be_mute && cluster.leader != self.host && !is_heard {
            self.may_hang = true;
            return Some("JetStream's leader has not heard it".into());
        }
        comparison.shortfall(&self.host)
    }

    async fn retire_witness(&mut self, run: &Run) -> Result<(), String> {
        let Some(name) = self.witness.as_ref().map(|witness| witness.name.clone()) else {
            return Ok(());
        };
        // A 2.10 server reports success before the removal is committed, so only the next answer
        // shows that the witness is not needed for a majority.
        match (self.remove(&name).await, &self.witness) {
            (Ok(Removal::NoMember), Some(witness)) => {
                witness.retire(run).await?;
                self.witness = None;
                tracing::info!("the cluster needs its witness no more");
            }
            (Err(why), _) => tracing::debug!("{why}"),
            (Ok(_), _) => {}
        }
        Ok(())
    }

    pub async fn remove(&mut self, host: &str) -> Result<Removal, String> {
        let peer = json!({"peer": host, "peer_id": peer_id(host)});
        let answer = self.clients.system.ask("$JS.API.SERVER.REMOVE", &peer, timing::PROBE).await;
        let answer: Value = answer.map_err(|error| format!("cannot remove {host}: {error}"))?;
        if answer["success"] == true {
            Ok(Removal::Begun)
        } else if answer["error"]["err_code"] == NO_MEMBER {
            Ok(Removal::NoMember)
        } else {
            Err(format!("cannot remove {host}: {}", answer["error"]["description"]))
        }
    }

    pub async fn compare(&self) -> Result<Comparison, String> {
        inspector::compare(&mut Clients::new(&self.logins)).await
    }

    /// Its seat may also hold a stream's only copy, which must not be set aside with the rest.
    pub fn needs_full_copy(&self) -> bool {
        self.latest.borrow().as_ref().is_some_and(|findings| {
            self.damaged_stream(findings).is_some()
                && findings.comparison.can_spare(&self.host).is_ok()
        })
    }

    pub fn start_upkeep(&self) -> Upkeep {
        self.is_open.send_replace(true);
        upkeep::start(&self.logins, self.latest.clone())
    }
}

pub enum Removal {
    Begun,
    NoMember,
}
