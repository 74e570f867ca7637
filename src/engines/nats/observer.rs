//! Finds out whether the server serves, and whether it has caught up.

use std::io::ErrorKind;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

use super::extra_voter::ExtraVoter;
use super::inspector::{Findings, Latest};
use super::server::Server;
use super::survey::{Clients, peer_id};
use super::wire::request_error;
use crate::engines::support::registered::{ProbeResult, Run};
use crate::engines::{Members, Observation, Observer};
use crate::error::EngineError;
use crate::storage::Version;

pub struct NatsObserver {
    run: Run,
    host: String,
    clients: Clients,
    extra_voter: Option<ExtraVoter>,
    member_count: watch::Sender<usize>,
    relay_listens: watch::Receiver<bool>,
    latest: Latest,
    started: Instant,
    /// A race in the start of a 2.10 server can drop every Raft message that it sends, for as long
    /// as it runs. It then neither votes nor catches up, though its health check may pass.
    can_be_mute: bool,
    /// The last probe has shown the sign of that.
    may_hang: bool,
    /// After a failed write, as on a full disk, the server turns JetStream off until it is restarted.
    is_turned_off: bool,
    /// How far its streams had come at the last probe.
    progress: Option<u64>,
    /// Why the server was last found not ready or not synced. It is kept so that it is logged once.
    last_problem: String,
}

#[async_trait(?Send)]
impl Observer for NatsObserver {
    async fn observe(&mut self, members: &Members) -> Result<Observation, EngineError> {
        self.run.note_members(members);
        // The relay needs the count between steps too, and only the observer is told of it then.
        let count = self.run.members().count();
        self.member_count.send_if_modified(|old| std::mem::replace(old, count) != count);

        let awaits_finish = self.extra_voter.as_ref().is_some_and(ExtraVoter::needs_restart);
        let probe = match self.probe(members.is_open).await {
            // The server may be unable to answer until the extra voter is back.
            Err(_) if awaits_finish => ProbeResult::default(),
            probe => probe?,
        };
        Ok(Observation {
            awaits_finish,
            may_hang: self.is_turned_off || (self.may_hang && !probe.synced && !members.is_open),
            needs_full_copy: self.needs_full_copy(),
            ..self.run.observation(probe, members)
        })
    }
}

impl NatsObserver {
    pub fn new(server: &Server, version: Version) -> Self {
        Self {
            run: server.run.clone(),
            host: server.run.host(),
            clients: Clients::new(&server.logins),
            extra_voter: server.extra_voter.clone(),
            member_count: server.member_count.clone(),
            relay_listens: server.relay_listens.clone(),
            latest: server.latest.clone(),
            started: Instant::now(),
            can_be_mute: version == [2, 10],
            may_hang: false,
            is_turned_off: false,
            progress: None,
            last_problem: String::new(),
        }
    }

    async fn probe(&mut self, is_open: bool) -> Result<ProbeResult, EngineError> {
        self.may_hang = false;
        self.is_turned_off = false;
        let not_ready = match self.clients.monitor("JSZ").await {
            Ok(state) if state["disabled"] == true => {
                self.is_turned_off = true;
                Some("it has turned JetStream off".into())
            }
            Ok(state) if state["meta_cluster"]["leader"].as_str().is_none_or(str::is_empty) => {
                self.may_hang = self.can_be_mute && self.reaches_majority(&state).await;
                Some("JetStream has no leader".into())
            }
            Ok(_) => self.why_not_ready(),
            // The port opens only once the streams are read, which can take long.
            Err(error) if error.kind() == ErrorKind::ConnectionRefused && !is_open => {
                Some("it takes no clients yet".into())
            }
            Err(error) => {
                self.log_problem(format!("the server does not answer: {error}"));
                return Err(request_error(error));
            }
        };
        if let Some(why) = not_ready {
            self.log_problem(format!("the server is not ready: {why}"));
            return Ok(ProbeResult::default());
        }
        let not_synced = if is_open { None } else { self.why_not_synced().await };
        match &not_synced {
            Some(why) => self.log_problem(format!("the server is not synced: {why}")),
            None => self.last_problem.clear(),
        }
        Ok(ProbeResult { serves: true, synced: not_synced.is_none(), leads: None })
    }

    fn log_problem(&mut self, problem: String) {
        if problem != self.last_problem {
            log::info!("{problem}");
            self.last_problem = problem;
        }
    }

    /// Whether it has routes to enough servers for an election.
    async fn reaches_majority(&mut self, state: &Value) -> bool {
        let size = state["meta_cluster"]["cluster_size"].as_u64();
        match (size, self.clients.other_servers().await) {
            (Some(size), Ok(others)) => 2 * (others.len() as u64 + 1) > size,
            _ => false,
        }
    }

    /// Why a client would not be served, although JetStream has a leader.
    fn why_not_ready(&self) -> Option<String> {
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

    async fn why_not_synced(&mut self) -> Option<String> {
        let health = match self.clients.monitor("HEALTHZ").await {
            Ok(health) => health,
            Err(error) => return Some(error.to_string()),
        };
        let findings = self.latest.borrow().clone();
        let comparison = findings.as_ref().map(|findings| &findings.comparison);
        // A catch-up may take long, so only one that gains nothing beside its leaders is a hang.
        let progress = comparison.and_then(|it| it.progress(&self.host));
        let stands_still =
            std::mem::replace(&mut self.progress, progress) == progress && progress.is_some();
        if health["status"] != "ok" {
            let why = health["error"].as_str().unwrap_or("its health check fails");
            self.may_hang = why.contains("not current with the meta leader")
                || (why.contains("is not current") && stands_still);
            return Some(why.into());
        }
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
        let why = comparison.why_not_synced(&self.host);
        // A server that has applied the log passes its health check, whatever its copy holds. It
        // fetches the missing end of a stream at the next write, or at its next start.
        self.may_hang = stands_still && comparison.streams().any(|it| it.is_behind(&self.host));
        why
    }

    /// The seat may also hold a stream's only copy, which must not be set aside with the rest.
    fn needs_full_copy(&self) -> bool {
        self.latest.borrow().as_ref().is_some_and(|findings| {
            self.damaged_stream(findings).is_some()
                && findings.comparison.can_spare(&self.host).is_ok()
        })
    }
}
