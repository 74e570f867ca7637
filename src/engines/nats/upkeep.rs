//! An open member's regular work. It gives the existing streams their replicas, names those that
//! are at risk, and retires the extra voter.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::extra_voter::ExtraVoter;
use super::inspector::{Difference, Findings, Latest};
use super::meta_snapshot::MetaSnapshots;
use super::survey::{Clients, Logins, Removal};
use super::wire::{refusal, request_error};
use super::{relay, replicas};
use crate::core::report::Risk;
use crate::core::{Duty, timing};
use crate::engines::Upkeep;
use crate::engines::support::upkeep::Round;
use crate::error::EngineError;

struct Worker {
    clients: Clients,
    latest: Latest,
    extra_voter: Option<ExtraVoter>,
    snapshots: MetaSnapshots,
    /// When each stream's count last failed to change, and why.
    failures: BTreeMap<String, (Instant, EngineError)>,
}

pub fn start(
    logins: &Logins,
    snapshots: MetaSnapshots,
    latest: Latest,
    extra_voter: Option<ExtraVoter>,
) -> Upkeep {
    let clients = Clients::new(logins);
    let worker = Worker { clients, latest, extra_voter, snapshots, failures: BTreeMap::new() };
    let worker = Arc::new(Mutex::new(worker));
    Upkeep::start(move |duty| {
        let worker = worker.clone();
        async move { worker.lock().await.round(&duty).await }
    })
}

impl Worker {
    async fn round(&mut self, duty: &Duty) -> Result<Round, EngineError> {
        if duty.registry.entries.values().filter(|entry| entry.counts).count() > 1 {
            self.retire_extra_voter().await?;
        }
        let findings = self.latest.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        let findings =
            findings.ok_or_else(|| EngineError::Unreachable("the server has stopped".into()))?;
        let members = duty.registry.entries.len();
        self.failures.retain(|name, _| findings.comparison.later.streams.contains_key(name));
        // A stream must not gain a second replica that a crash would delete.
        if duty.is_coordinator && duty.all_synced && !self.snapshots.are_owed() {
            for stream in findings.comparison.streams().filter(|stream| stream.is_settled()) {
                let Some(count) = replicas::asked(stream.config()) else { continue };
                if let Some(next) = replicas::next(count, stream.size(), members) {
                    self.change(stream.name, count, next).await;
                }
            }
        }
        if self.snapshots.are_owed() {
            self.snapshots.take().await.map_err(request_error)?;
        }
        Ok(Round { risks: risks(&findings, members), pause: timing::ENGINE_POLL_STEADY })
    }

    async fn retire_extra_voter(&mut self) -> Result<(), EngineError> {
        let Some(extra_voter) = &self.extra_voter else { return Ok(()) };
        match self.clients.remove_server(&extra_voter.name).await {
            Ok(Removal::NoMember) => {
                extra_voter.retire().await?;
                self.extra_voter = None;
            }
            // A 2.10 server reports success before the removal is committed, so only the next
            // answer shows that this vote is not needed for a majority.
            Ok(Removal::Begun) => {}
            Err(why) => log::debug!("{why}"),
        }
        Ok(())
    }

    async fn change(&mut self, name: &str, from: usize, to: usize) {
        let failure = self.failures.get(name);
        if failure.is_some_and(|(time, _)| time.elapsed() < timing::UPKEEP_AGAIN) {
            return;
        }
        let logged = failure.map(|(_, why)| why.clone());
        match self.update(name, from, to).await {
            Ok(()) => drop(self.failures.remove(name)),
            Err(why) => {
                if logged.as_ref() != Some(&why) {
                    log::info!("cannot give the stream {name} {to} replicas yet: {why}");
                }
                self.failures.insert(name.into(), (Instant::now(), why));
            }
        }
    }

    /// An update replaces the whole config, so that is read just before it.
    async fn update(&mut self, name: &str, from: usize, to: usize) -> Result<(), EngineError> {
        let mut info = self.ask(&format!("$JS.API.STREAM.INFO.{name}"), &Value::Null).await?;
        let config = &mut info["config"];
        if replicas::asked(config) == Some(from) {
            config["num_replicas"] = to.into();
            let updated = self.ask(&relay::direct("UPDATE", name), config).await;
            if !matches!(updated, Err(EngineError::Refused { .. })) {
                self.snapshots.owe();
            }
            updated?;
            log::info!("the stream {name} now has {to} replicas");
        }
        Ok(())
    }

    async fn ask(&mut self, subject: &str, body: &Value) -> Result<Value, EngineError> {
        let answer = self.clients.streams.ask::<Value>(subject, body, timing::STATEMENT).await;
        let answer = answer.map_err(request_error)?;
        match answer["error"]["description"].as_str() {
            Some(why) => Err(refusal(&answer["error"], why.into())),
            None => Ok(answer),
        }
    }
}

fn risks(findings: &Findings, members: usize) -> Vec<Risk> {
    let mut risks = Vec::new();
    for stream in findings.comparison.streams() {
        let name = stream.name;
        if members > 1 && replicas::asked(stream.config()) == Some(1) {
            risks.push(Risk {
                code: "unreplicated-stream".into(),
                text: format!("the stream {name} has one replica"),
                remedy: format!("It gains more once all members are synced. Or run: nats stream edit {name} --replicas 2"),
            });
        }
    }
    for Difference { stream, host, is_damage } in &findings.lasting {
        risks.push(if *is_damage {
            Risk {
                code: "damaged-stream".into(),
                text: format!("the stream {stream} has lost messages on {host}"),
                remedy: format!("It is copied anew beside a synced majority. Or run in the task of {host}: slotinit discard"),
            }
        } else {
            Risk {
                code: "diverged-stream".into(),
                text: format!("the stream {stream} has messages that only {host} has kept"),
                remedy: format!(
                    "To save them, repeat `nats stream cluster step-down {stream}` until {host} leads, and run `nats stream backup {stream} FOLDER`. Then run in its task: slotinit discard"
                ),
            }
        });
    }
    risks
}
