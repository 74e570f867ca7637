//! Helpers for the engines whose list of members slotinit keeps.

use std::process::Command;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::Context;
use crate::core::VoterView;
use crate::core::engine::numbered_host;
use crate::core::{EngineId, EngineView, Progress, SeatId, timing};
use crate::engines::{Inspection, Members, Observation, Peer, StartSpec};
use crate::error::EngineError;
use crate::storage::SeatDir;

/// An error quotes at most this many words of a tool's output.
const MOST_WORDS: usize = 80;

/// One run of the engine. The engine and its observer each keep a copy.
#[derive(Clone)]
pub struct Run {
    pub context: Context,
    pub seat: SeatDir,
    pub spec: StartSpec,
    /// This member's number in the registry.
    pub number: u32,
}

/// What an engine says of itself.
#[derive(Clone, Copy, Default)]
pub struct ProbeResult {
    pub serves: bool,
    /// The engine has caught up. That matters only until it is open.
    pub synced: bool,
    /// `None` if the engine chooses no primary.
    pub leads: Option<bool>,
}

impl Run {
    pub fn begin(context: &Context, seat: &SeatDir, spec: &StartSpec) -> Result<Self, EngineError> {
        let Some(number) = spec.registry.number_of(spec.seat) else {
            return Err(EngineError::failed("this seat has no number"));
        };
        log::info!("the engine starts as {}", numbered_host(number));
        Ok(Self { context: context.clone(), seat: seat.clone(), spec: spec.clone(), number })
    }

    /// The registry changes while the engine runs, so each copy of the run must be told of it.
    pub fn note_members(&mut self, members: &Members) {
        self.spec.registry.clone_from(&members.registry);
    }

    pub fn host(&self) -> String {
        numbered_host(self.number)
    }

    /// Every member's number.
    pub fn members(&self) -> impl Iterator<Item = u32> {
        self.spec.registry.entries.keys().copied()
    }

    /// The numbers of the members that served at the start.
    pub fn live(&self) -> impl Iterator<Item = u32> {
        self.spec.peers.iter().filter_map(|peer| self.spec.registry.number_of(peer.seat))
    }

    pub fn number_of(&self, peer: &Peer) -> Result<u32, EngineError> {
        let number = self.spec.registry.number_of(peer.seat);
        number.ok_or_else(|| EngineError::failed("it is no member"))
    }

    /// These engines report no position and no list of their own, so the view repeats `members`.
    pub fn observation(&self, probe: ProbeResult, members: &Members) -> Observation {
        let engine_id = |seat: SeatId| EngineId(seat.to_string());
        let is_synced = probe.synced || members.is_open;
        Observation::from(EngineView {
            evicted: None,
            me: engine_id(self.spec.seat),
            quorum: probe.serves,
            progress: if is_synced { Progress::Synced } else { Progress::CatchingUp },
            position: 0,
            origin: String::new(),
            members: members.seats.iter().map(|seat| (engine_id(*seat), *seat)).collect(),
            list: probe.leads.map(|leads| VoterView { leads, ..VoterView::default() }),
        })
    }

    /// Runs one of the engine's tools to its end, and returns what it printed.
    pub async fn tool(&self, command: Command, limit: Duration) -> Result<String, EngineError> {
        let how = self.context.spawn(Some(&self.seat));
        let ended = self.context.supervisor.capture_within(command, &how, limit).await;
        let (exit, output) = ended?;
        if exit.success() {
            return Ok(output);
        }
        let words: Vec<&str> = output.split_whitespace().take(MOST_WORDS).collect();
        if words.is_empty() {
            Err(EngineError::Failed(format!("it ended with {exit}")))
        } else {
            Err(EngineError::Failed(format!("it ended with {exit}: {}", words.join(" "))))
        }
    }

    /// Makes an empty file in the data folder, which says that the data there is whole. An engine
    /// may not have flushed all that it made at its first start, so that comes first.
    pub async fn write_marker(&self, name: &str) -> Result<(), EngineError> {
        self.seat.flush().await.map_err(EngineError::failed)?;
        let path = self.seat.data().join(name);
        self.seat.replace(path, String::new()).await.map_err(EngineError::failed)
    }
}

/// These engines have no one position, so all whole copies count as equal.
pub async fn inspection(seat: &SeatDir, is_whole: bool) -> Result<Inspection, EngineError> {
    Ok(if super::has(seat, super::import::NAME).await? {
        Inspection::Unreplicated
    } else if is_whole {
        Inspection::At { origin: String::new(), position: 0, doubtful: false }
    } else {
        Inspection::Incomplete
    })
}

/// Takes a last step in an engine that is about to stop, and returns what is left of `limit`.
/// The stop must go on in any case, so the step gets at most half of that, and a failure is only logged.
pub async fn step_before_stop(
    step: impl Future<Output = Result<(), EngineError>>,
    limit: Duration,
) -> Duration {
    let began = Instant::now();
    match timeout(timing::HANDOVER.min(limit / 2), step).await {
        Ok(Ok(())) => {}
        Ok(Err(why)) => log::warn!("the step before the stop failed: {why}"),
        Err(_) => log::warn!("the step before the stop took too long"),
    }
    limit.saturating_sub(began.elapsed())
}

/// Makes the `request` for a new primary, and waits until this engine leads no more.
pub async fn hand_over(
    request: impl Future<Output = Result<(), EngineError>>,
    mut still_leads: impl AsyncFnMut() -> bool,
) -> Result<(), EngineError> {
    let handover = async {
        request.await?;
        while still_leads().await {
            sleep(timing::POLL).await;
        }
        Ok(())
    };
    match timeout(timing::HANDOVER, handover).await {
        Ok(result) => result,
        Err(_) => Err(EngineError::Unreachable("the engine took too long".into())),
    }
}
